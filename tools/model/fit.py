"""Fits the constants of `_analysis/behaviour.py` to the measurements of the fitting set. It needs SciPy.

    python tools/model/fit.py h100.json [--profile NAME_OR_FILE] [--steps 8]

It prints the values, and changes no file.
"""

import math
from dataclasses import asdict, replace
from functools import partial

import cases
import numpy as np
from judging import DRAM_READS, HIT_RATE, L2_READS, measured, open_inputs, parser_for, read_bytes, table
from scipy.optimize import least_squares
from workers import in_parallel

from tilewright._analysis.behaviour import BEHAVIOUR
from tilewright._analysis.pricing import price
from tilewright._analysis.transfers import SECTOR_BYTES

#: Errors above this count by their size, as in the score, and not by its square.
_SMALL_ERROR = 0.03
#: Changing a constant by a factor of e costs as much as this error in one case. So those that no case tests stay put.
_STIFFNESS = 0.05
#: The model has kinks, which a fine step would take for slopes.
_STEP, _FIRST_REACH = 0.05, 0.3
_LARGEST_FACTOR = 10
#: What errors count for, beside the logarithm of a ratio of times: in a hit rate; in the bytes that DRAM and L2
#: deliver; in the time of one way of a space; and in how the fast ways of a space compare.
_HIT_WEIGHT, _BYTES_WEIGHT, _WAY_WEIGHT, _RANK_WEIGHT = 3, 0.4, 0.3, 0.8


def fit(start, samples, steps):
    """A sample is some predictions, and a function for the errors of others like them. Unknowns are logarithms."""
    values = asdict(start)

    def behaviour(x):
        return replace(start, **dict(zip(values, (np.exp(x) * list(values.values())).tolist(), strict=True)))

    def residuals(*points):
        return np.hstack([errors(samples, list(map(behaviour, points))), _STIFFNESS * np.array(points)])

    def slopes(x):
        here, *nearby = residuals(x, *(x + _STEP * np.eye(len(x))))
        return (nearby - here).T / _STEP

    reach = math.log(_LARGEST_FACTOR)
    # With an exponent below 1, two demands would take longer than their sum.
    lowest = [max(-reach, -math.log(value)) if name.endswith("_overlap") else -reach for name, value in values.items()]
    highest = [-math.log(value) + 1e-9 if name.endswith("_share") else reach for name, value in values.items()]
    found = least_squares(
        lambda x: residuals(x)[0],
        np.zeros(len(values)),
        slopes,
        (lowest, highest),
        loss="soft_l1",
        x_scale=_FIRST_REACH,
        f_scale=_SMALL_ERROR,
        max_nfev=steps,
    )
    return behaviour(found.x)


def errors(samples, behaviours):
    """A row for each behaviour."""

    def columns(sample):
        predictions, judge = sample
        return [judge([replace(each, how=how) for each in predictions]) for how in behaviours]

    return np.hstack(in_parallel(columns, samples))


def _time_errors(entries, predictions):
    return np.log([each.time_us / entry["us"] for entry, each in zip(entries, predictions, strict=True)])


def _counter_errors(entries, predictions):
    (metrics,), (prediction,) = entries, predictions
    dram = read_bytes(prediction, "dram_bytes") / metrics[DRAM_READS]
    l2 = read_bytes(prediction, "served_bytes") / metrics[L2_READS] / SECTOR_BYTES
    return [_HIT_WEIGHT * (prediction.l2_hit_rate - metrics[HIT_RATE] / 100), *_BYTES_WEIGHT * np.log([dram, l2])]


def _space_errors(entries, predictions):
    errors, times = _time_errors(entries, predictions), np.array([entry["us"] for entry in entries])
    nearness = (times.min() / times) ** 2
    return [*_WAY_WEIGHT * errors, *_RANK_WEIGHT * nearness * (errors - np.average(errors, weights=nearness**2))]


def _samples(stored, profile):
    """By the family of cases. Ways that compile to the same launch count once."""
    suite, samples = cases.FITTING, {}
    parts = [
        ("times", [[case] for case in suite.timed], _time_errors),
        ("counters", [[case] for case in suite.counted], _counter_errors),
        ("sweeps", suite.spaces, _space_errors),
    ]
    for section, groups, judge in parts:
        for group in groups:
            prices = [
                (price(case.kernel, case.grid, case.args, profile), entry)
                for case, entry in measured(stored, section, group)
            ]
            if distinct := {priced.identity: (priced.prediction, entry) for priced, entry in prices}:
                predictions, entries = zip(*distinct.values(), strict=True)
                samples.setdefault(f"{section}, {group[0].family}", []).append((predictions, partial(judge, entries)))
    return samples


def main(arguments=None):
    parser = parser_for(__doc__)
    parser.add_argument("--steps", type=int, default=8, help="the most that the search takes")
    options = parser.parse_args(arguments)
    if not (families := _samples(*open_inputs(options))):
        parser.error(f"{options.file} has no measurement of the fitting set")
    fitted = fit(BEHAVIOUR, [sample for samples in families.values() for sample in samples], options.steps)
    rows = [(name, *100 * abs(errors(samples, [BEHAVIOUR, fitted])).mean(1)) for name, samples in families.items()]
    table(("Mean weighted error, %", "Now", "Fitted"), rows)
    rows = [(name, f"{value:.3g}", f"{getattr(fitted, name):.3g}") for name, value in asdict(BEHAVIOUR).items()]
    table(("Constant", "Now", "Fitted"), rows)


if __name__ == "__main__":
    main()
