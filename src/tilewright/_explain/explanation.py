"""The public face of the report. The model is imported at the first call."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tilewright._explain.collectives import Collective
from tilewright._runtime.grids import GridLike

if TYPE_CHECKING:
    from tilewright._analysis.report import Report
    from tilewright._explain.subjects import Subject

FORMAT_VERSION = 1


class Explanation:
    """What `tw.explain` found. `print` it to read it. The advice is worked out when it is first shown."""

    def __init__(self, subject: Subject, collectives: tuple[Collective, ...]) -> None:
        self._subject, self._collectives = subject, collectives

    @property
    def time_us(self) -> float:
        """The kernel's predicted time, in microseconds."""
        return self._subject.prediction.time_us

    @property
    def step_us(self) -> float:
        """That and the times of the collectives, with no overlap."""
        return self.time_us + sum(collective.time_us for collective in self._collectives)

    @property
    def limit(self) -> str:
        """The limiting resource: "tensor", "alu", "special", "shared", "l2", "dram", "latency" or "launch"."""
        return self._subject.prediction.limit

    @property
    def l2_hit_rate(self) -> float | None:
        """What Nsight Compute reports as L2's hit rate, from 0 to 1. None if the kernel touches no memory."""
        return self._subject.prediction.l2_hit_rate

    def to_dict(self) -> dict[str, Any]:
        """The whole report, in JSON's types."""
        return dict(json.loads(self.to_json()))

    def to_json(self) -> str:
        """The whole report, as the text of a JSON file."""
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self._report)}, allow_nan=False, indent=1) + "\n"

    def to_html(self) -> str:
        """The whole report, as a page that needs no other file."""
        from tilewright._explain.display.page import render_page

        return render_page(self._report)

    def __str__(self) -> str:
        from tilewright._explain.display.text import render_text

        return render_text(self._report)

    def __repr__(self) -> str:
        name, device = self._subject.launch.kernel._name, self._subject.prediction.profile.name
        return f"<Explanation of {name} on {device}: {self.time_us:.1f} µs, limit {self.limit}>"

    @cached_property
    def _report(self) -> Report:
        from tilewright._explain.reporting import make_report

        return make_report(self._subject, self._collectives)


def explain(
    kernel: Any,
    grid: GridLike,
    args: Sequence[Any],
    *,
    device: str | os.PathLike[str] | None = None,
    collectives: Iterable[Collective] = (),
    build: bool = True,
) -> Explanation:
    """Predicts the time and the memory behaviour of a launch, and gives an `Explanation`. It needs and runs no GPU.

    Any array may be an `ArrayDescription`, a pair of a shape and a dtype, or a meta tensor. `device` is a profile's
    name, such as "h100", or its path. By default it is the arrays' GPU, or else this machine's first, or else "h100".
    For a tuned kernel it explains the model's pick.

    Without `build`, or without a compiler for the device, registers and spills are estimated.

    Not in cuTile.
    """
    from tilewright._explain.subjects import find_subject

    collectives = tuple(collectives)
    if strays := [each for each in collectives if not isinstance(each, Collective)]:
        raise TypeError(f"`collectives` holds only `tw.Collective`s, not {strays[0]!r}")
    return Explanation(find_subject(kernel, grid, args, device, build), collectives)
