"""Comparisons and selection."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.conformance._samples import ARITHMETIC, pairs


def comparisons(x, y):
    ordered = tw.less(x, y), tw.less_equal(x, y), tw.greater(x, y), tw.greater_equal(x, y)
    return (*ordered, tw.equal(x, y), tw.not_equal(x, y), tw.where(x, x, y))


@pytest.mark.parametrize("dtype", ARITHMETIC, ids=str)
def test_comparisons(check, dtype):
    x, y = pairs(dtype)
    with np.errstate(invalid="ignore"):
        expected = [x < y, x <= y, x > y, x >= y, x == y, x != y, np.where(x != 0, x, y)]
    check(comparisons, [x, y], expected)
