"""Measurements, the bars that they are held to, and their form as JSON."""

import math
import operator
import statistics
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

FORMAT_VERSION = 1

Status = Literal["met", "missed", "failed"]
#: All other units are rates.
_COSTS = ("us", "ms", "MB")
#: From half of the interquartile range of n normal samples to the standard error of their median, times the root of n.
_ERROR_PER_SPREAD = 1.858


@dataclass(frozen=True)
class Figure:
    samples: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """Half of the interquartile range, as a fraction of the median."""
        if len(self.samples) < 2 or not self.median:
            return 0.0
        lower, _, upper = statistics.quantiles(self.samples, n=4, method="inclusive")
        return (upper - lower) / 2 / self.median

    @property
    def noise(self) -> float:
        """Three standard errors of the median, as a fraction of it. Taken from quartiles, which outliers leave be."""
        return 3 * _ERROR_PER_SPREAD * self.spread / math.sqrt(len(self.samples))

    def rate(self, amount: float) -> "Figure":
        """From times to `amount` per unit of time."""
        return Figure(tuple(amount / time for time in self.samples))

    def to_json(self) -> dict[str, Any]:
        return {"median": self.median, "spread": self.spread, "samples": list(self.samples)}


@dataclass(frozen=True)
class Bar:
    relation: Literal[">=", "<="]
    limit: float

    def __str__(self) -> str:
        return f"{self.relation} {self.limit:g}"

    def judge(self, value: float) -> Status:
        return "met" if (value >= self.limit if self.relation == ">=" else value <= self.limit) else "missed"


#: On a GPU.
MEAN_BARS = {
    "gemm": Bar(">=", 0.98),
    "attention": Bar(">=", 1.0),
    "forward64": Bar(">=", 1.0),
    "forward128": Bar(">=", 1.05),
    "forward256": Bar(">=", 1.0),
    "backward": Bar(">=", 0.9),
    "backward_fa2": Bar(">=", 1.3),
    "flex": Bar(">=", 1.2),
    "rows": Bar(">=", 1.0),
    "bandwidth": Bar(">=", 0.93),
    "linear": Bar(">=", 1.0),
    "fp8": Bar(">=", 0.97),
    "deltanet": Bar(">=", 1.5),
    "epilogues": Bar(">=", 1.05),
}


@dataclass(frozen=True)
class Row:
    """The bar applies to the ratio if there is a peer, and otherwise to our median."""

    group: str = ""
    name: str = ""
    unit: str = ""
    ours: Figure | None = None
    peer_name: str = ""
    peer: Figure | None = None
    bar: Bar | None = None
    #: The largest relative error of any row of our result.
    error: float | None = None
    #: Why the bar is missed whatever the speed.
    shortfall: str | None = None
    #: Why there is no measurement: a wrong result, or an exception.
    failure: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def ratio(self) -> float | None:
        return self.ours.median / self.peer.median if self.ours and self.peer else None

    @property
    def ratios(self) -> Figure:
        """Of each round. What slows both contenders alike, such as a drifting clock, leaves these be."""
        assert self.ours and self.peer
        if len(self.ours.samples) != len(self.peer.samples):
            return Figure(tuple(sample / self.peer.median for sample in self.ours.samples))
        return Figure(tuple(map(operator.truediv, self.ours.samples, self.peer.samples)))

    @property
    def lower_is_better(self) -> bool:
        return self.unit in _COSTS

    @property
    def status(self) -> Status:
        if self.ours is None or self.bar is None:
            return "failed"
        if self.shortfall:
            return "missed"
        return self.bar.judge(self.ratio or self.ours.median)

    def to_json(self) -> dict[str, Any]:
        figures = {"ours": self.ours and self.ours.to_json(), "peer": self.peer and self.peer.to_json()}
        return asdict(self) | figures | {"ratio": self.ratio, "status": self.status}


@dataclass(frozen=True)
class Mean:
    group: str
    #: None if a row failed: the mean of the others would flatter.
    ratio: float | None
    bar: Bar

    @property
    def status(self) -> Status:
        return "failed" if self.ratio is None else self.bar.judge(self.ratio)


@dataclass
class Report:
    environment: dict[str, Any]
    rows: list[Row] = field(default_factory=list)

    @property
    def device_title(self) -> str:
        device = self.environment["device"]
        if device.get("kind") == "cpu":
            return f"{self.environment.get('processor', device['name'])} with {device.get('processors')} threads"
        return str(device["name"])

    def means(self) -> list[Mean]:
        means: list[Mean] = []
        if self.environment["device"].get("kind") == "cpu":
            return means
        for group, bar in MEAN_BARS.items():
            if rows := [row for row in self.rows if row.group == group]:
                ratios = [row.ratio for row in rows if row.ratio is not None]
                means.append(Mean(group, statistics.geometric_mean(ratios) if len(ratios) == len(rows) else None, bar))
        return means

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            **self.environment,
            "rows": [row.to_json() for row in self.rows],
            "geometric_means": [asdict(mean) | {"status": mean.status} for mean in self.means()],
        }
