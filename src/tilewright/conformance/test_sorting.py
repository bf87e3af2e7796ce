"""Sorts, against Python's own stable sort."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.conformance._samples import ARITHMETIC, sample


def ranking(x, axis, descending=False):
    def rank(row):
        keys = [(True, 0) if number != number else (False, number) for number in row.tolist()]
        return np.int32(sorted(range(len(keys)), key=keys.__getitem__, reverse=descending))

    return np.apply_along_axis(rank, axis, x)


@pytest.mark.parametrize(
    ("dtype", "shape", "axis"),
    [
        *((dtype, (4, 16), 1) for dtype in ARITHMETIC),
        (np.float32, (512,), 0),
        (np.int16, (37, 3), 0),
        (np.float16, (2, 5, 3), -2),
    ],
    ids=str,
)
def test_nan_is_greatest_and_ties_keep_their_order(evaluate, dtype, shape, axis):
    def sorts(x):
        values, indices = tw.topk(x, 3, axis)
        least, places = tw.topk(x, 1, axis, largest=False)
        ordered = tw.sort(x, axis), tw.sort(x, axis, descending=True)
        return tw.argsort(x, axis), tw.argsort(x, axis, descending=True), indices, places, *ordered, values, least

    x = sample(dtype, shape)
    up, down = ranking(x, axis), ranking(x, axis, descending=True)
    indices = [up, down, down.take(range(3), axis), up.take([0], axis)]
    expected = [*indices, *(np.take_along_axis(x, each, axis) for each in indices)]
    for result, wanted in zip(evaluate(sorts, [x], expected), expected, strict=True):
        np.testing.assert_array_equal(
            *(each.astype(float) if each.dtype.kind == "V" else each for each in (result, wanted))
        )
