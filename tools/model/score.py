"""Compares the model with the measurements of `measure.py`. It needs no GPU.

    python tools/model/score.py h100.json [--profile NAME_OR_FILE] [--fitting] [--worst 10]

The exit code is 0 if every bar is met. A case that could not be measured or priced is listed, and fails its bars.
"""

import sys
import time
from collections.abc import Hashable
from statistics import fmean, median
from typing import NamedTuple

import cases
import numpy as np
from judging import DRAM_READS, HIT_RATE, measured, open_inputs, parser_for, read_bytes, table
from launches import Case

from tilewright._analysis.pricing import price
from tilewright._bench.results import Bar
from tilewright._tuning.ranking import merit


class Pair(NamedTuple):
    """What was measured of a case, and what is predicted."""

    case: Case
    measured: dict
    time_us: float
    roofline_us: float
    l2_hit_rate: float | None
    dram_read_bytes: float
    identity: Hashable

    def error(self, field="time_us"):
        """In percent of the measured time."""
        return 100 * (getattr(self, field) / self.measured["us"] - 1)


class Scorer:
    def __init__(self, stored, profile):
        self.stored, self.profile = stored, profile
        self.pricing_ms, self.bars = [], []

    def pairs(self, section, chosen):
        found = []
        for case, entry in measured(self.stored, section, chosen):
            try:
                start = time.thread_time()
                priced = price(case.kernel, case.grid, case.args, self.profile)
                time_us = priced.time_us
                self.pricing_ms.append((time.thread_time() - start) * 1e3)
                traffic = priced.l2_hit_rate, read_bytes(priced.prediction, "dram_bytes")
                found.append(Pair(case, entry, time_us, priced.roofline_us, *traffic, priced.identity))
            except Exception as error:
                print(f"MISSING {case.name}: not priced: {error!r}")
        return found

    def judge(self, what, values, count, bar, summary=fmean):
        """There should be `count` values."""
        status = bar.judge(summary(values)) if values and len(values) == count else "failed"
        self.bars.append((what, f"{len(values)} of {count}", float(summary(values)) if values else "", bar, status))

    def times(self, chosen, worst):
        pairs, rows = self.pairs("times", chosen), []
        for family in (*dict.fromkeys(case.family for case in chosen), "all"):
            members = [pair for pair in pairs if family in ("all", pair.case.family)]
            count = sum(family in ("all", case.family) for case in chosen)
            errors = [abs(pair.error()) for pair in members]
            self.judge(f"Mean absolute error, {family}, %", errors, count, Bar("<=", 10 if family == "all" else 15))
            if members:
                roofline = fmean(abs(pair.error("roofline_us")) for pair in members)
                spread = median(errors), np.percentile(errors, 90), fmean(map(Pair.error, members))
                rows.append((family, len(members), fmean(errors), roofline, *spread))
        table(("Family", "Cases", "Mean error, %", "Roofline's", "Median", "90th percentile", "Mean signed"), rows)
        pairs.sort(key=lambda pair: -abs(pair.error()))
        rows = [(pair.case.name, pair.measured["us"], pair.time_us, pair.error()) for pair in pairs[:worst]]
        table(("Worst cases", "Measured, µs", "Predicted", "Error, %"), rows)

    def hits(self, chosen):
        pairs = self.pairs("counters", chosen)
        rates = [(100.0 * pair.l2_hit_rate, float(pair.measured[HIT_RATE])) for pair in pairs]
        reads = [(pair.dram_read_bytes / 1e6, pair.measured[DRAM_READS] / 1e6) for pair in pairs]
        rows = [(pair.case.name, *rate, *read) for pair, rate, read in zip(pairs, rates, reads, strict=True)]
        table(("Product", "L2 hits, %", "Nsight Compute's", "Read from DRAM, MB", "Nsight Compute's"), rows)
        errors = [abs(predicted - counted) for predicted, counted in rates]
        self.judge("L2 hit rate, mean error in points", errors, len(chosen), Bar("<=", 5))

    def picks(self, spaces):
        """As in `tw.autotune`, ways that compile to the same launch take one place, and a hint must promise a gain."""
        rows = []
        for space in spaces:
            if len(pairs := self.pairs("sweeps", space)) < len(space):
                continue
            distinct = {}
            for pair in pairs:
                distinct.setdefault(pair.identity, pair)
            ranked = sorted(distinct.values(), key=lambda pair: merit(pair.time_us, len(pair.case.hints)))
            best = min(pairs, key=lambda pair: pair.measured["us"])
            speeds = [100 * best.measured["us"] / pair.measured["us"] for pair in ranked]
            ways = (pair.case.name.removeprefix(f"{pair.case.problem} ") for pair in (ranked[0], best))
            rows.append((best.case.problem, len(ranked), speeds[0], max(speeds[:5]), *ways))
        table(("Search", "Ways", "First pick, %", "Top five, %", "Picked", "Best"), rows)
        self.judge("First pick, % of the best speed", [row[2] for row in rows], len(spaces), Bar(">=", 95))
        self.judge("Best of the top five, %", [row[3] for row in rows], len(spaces), Bar(">=", 99))

    def costs(self, tuned):
        """Pricing is timed here and now, as CPU time. The first price also pays for imports."""
        pricing_ms = self.pricing_ms[1:]
        for what, summary in ("median", median), ("slowest", max):
            self.judge(f"Pricing one configuration, {what}, ms", pricing_ms, len(pricing_ms), Bar("<=", 50), summary)
        seconds = [entry["seconds"] for _, entry in measured(self.stored, "tuning", tuned)]
        self.judge("Tuning a new GEMM, slowest, s", seconds, len(tuned), Bar("<=", 10), max)


def main(arguments=None):
    parser = parser_for(__doc__)
    parser.add_argument("--fitting", action="store_true", help="show the fitting set, and nothing that is held out")
    parser.add_argument("--worst", type=int, default=10, help="how many cases to list")
    options = parser.parse_args(arguments)
    scorer, suite = Scorer(*open_inputs(options)), cases.FITTING if options.fitting else cases.HELD_OUT
    scorer.times(suite.timed, options.worst)
    scorer.hits(suite.counted)
    scorer.picks(suite.spaces)
    scorer.costs(cases.TUNED)
    table(("What", "Cases", "Figure", "Bar", "Status"), scorer.bars)
    return int(any(status != "met" for *_, status in scorer.bars))


if __name__ == "__main__":
    sys.exit(main())
