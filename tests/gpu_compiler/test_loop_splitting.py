"""Masks on a loop's counter, against NumPy's own wrapping int32 arithmetic."""

import itertools

import numpy as np
import pytest

import tilewright as tw
from tilewright._frontend import ArraySpec, lower
from tilewright._ir import ArrayFacts, ArrayType
from tilewright._passes import optimize
from tilewright._passes.split_loops import split_loops

BIG = 2**31 - 1
EDGES = [-BIG - 1, -BIG + 20, -9, 0, 13, 40, BIG - 20, BIG]


def below(columns, a, b):
    return columns < a


def band(columns, a, b):
    return (columns >= a) & (columns - b <= a)


def wrapping(columns, a, b):
    return ~((columns + a > b) | (b - 3 * columns > a))


def bounded_by_a_tile(columns, a, b):
    return columns * 0 + a - 1 < columns


def counting(mask):
    def count(cases, out):
        start, stop = tw.load(cases, (tw.bid(0), 0), ()), tw.load(cases, (tw.bid(0), 1), ())
        a, b = tw.load(cases, (tw.bid(0), 2), ()), tw.load(cases, (tw.bid(0), 3), ())
        total = tw.zeros(8, tw.int32)
        for j in range(start, stop, 8):
            columns = j + tw.arange(8, dtype=tw.int32)
            total = total * 3 + tw.where(mask(columns, a, b), columns, -1)
        tw.store(out, (tw.bid(0), 0), total[None])

    return count


@pytest.mark.parametrize("mask", [below, band, wrapping, bounded_by_a_tile])
def test_a_split_loop_gives_the_same_result(run, mask):
    ranges = [(0, 0), (9, 2), (-20, 61), (3, 8), (BIG - 45, BIG), (-BIG - 1, -BIG + 50)]
    cases = np.array([(*span, a, b) for span, a, b in itertools.product(ranges, EDGES, EDGES)], np.int32)
    out, expected = np.ones((len(cases), 8), np.int32), np.zeros((len(cases), 8), np.int32)
    run(tw.kernel(counting(mask)), (len(cases),), cases, out)
    for total, case in zip(expected, cases, strict=True):
        for j in range(case[0], case[1], 8):
            columns = np.arange(j, j + 8).astype(np.int32)
            total[:] = total * 3 + np.where(mask(columns, case[2:3], case[3:]), columns, -1)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(("mask", "masked"), [(below, [False, True]), (band, [True, False, True])])
def test_the_middle_loop_has_no_mask(mask, masked):
    arrays = [ArraySpec(ArrayType(tw.int32, 2), ArrayFacts(group)) for group in range(2)]
    function = split_loops(optimize(lower(counting(mask), arrays, {}).function))
    loops = [op for op in function.body.walk() if op.kind == "for"]
    assert [any(op.attrs.get("fn") == "select" for op in loop.walk()) for loop in loops] == masked
