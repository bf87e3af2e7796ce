"""Reductions and scans."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright.conformance._samples import ARITHMETIC, FLOATS, sample, tame


@pytest.mark.parametrize("dtype", ARITHMETIC, ids=str)
def test_every_dtype_is_folded(check, dtype):
    def folds(x, factors, wild):
        sums = tw.sum(x), tw.sum(x, 0), tw.sum(x, (0, -1), keepdims=True), tw.cumsum(x), tw.cumsum(x, 2, reverse=True)
        products = tw.prod(factors, 1), tw.cumprod(factors, 1), tw.cumprod(factors, 0, reverse=True)
        extremes = tw.max(wild, 2), tw.min(wild, (0, 1))
        return *sums, *products, *extremes, tw.argmax(x), tw.argmin(x, 1), tw.argmax(x, -1, keepdims=True)

    inputs = [tame(dtype, (3, 4, 40)), tame(dtype, (3, 4, 40), 1), sample(dtype, (3, 4, 40))]
    x, factors, wild = (each.astype(np.float64 if dtype in FLOATS else dtype) for each in inputs)
    wild[wild == 0] = 0  # either zero may win
    inputs[2] = wild.astype(dtype)
    sums = [x.sum(), x.sum(0), x.sum((0, 2), keepdims=True), x.cumsum(0), x[..., ::-1].cumsum(2)[..., ::-1]]
    products = [factors.prod(1), factors.cumprod(1), factors[::-1].cumprod(0)[::-1]]
    numbers = [*sums, *products, np.fmax.reduce(wild, 2), np.fmin.reduce(wild, (0, 1))]
    positions = [x.argmax(), x.argmin(1), x.argmax(-1, keepdims=True)]
    counted = np.int32 if dtype.kind == "b" else dtype
    check(folds, inputs, [*(np.asarray(each).astype(counted) for each in numbers), *map(np.int32, positions)])


@pytest.mark.parametrize(
    ("dtype", "width"), list(zip(FLOATS * 2, [4, 4, 4, 4, 200, 64, 1024, 33], strict=True)), ids=str
)
def test_t02_nan_is_skipped_wherever_it_stands_unless_propagated(check, dtype, width):
    def extremes(x, propagate_nan):
        values = tw.max(x, 1, propagate_nan=propagate_nan), tw.min(x, 1, propagate_nan=propagate_nan)
        return *values, tw.argmax(x, 1, propagate_nan=propagate_nan), tw.argmin(x, 1, propagate_nan=propagate_nan)

    def both(x):
        return *extremes(x, False), *extremes(x, True)

    rows = [np.roll(np.resize([np.nan, 2, 5, 1], width), shift) for shift in range(4)]
    lonely = [np.where(np.arange(width) == width - 1, a, b) for a, b in [(np.nan, 7), (-np.inf, np.nan), (3, 3)]]
    x = np.array([*rows, *lonely, np.full(width, np.nan)])
    skipped = [np.fmax.reduce(x, 1), np.fmin.reduce(x, 1)]
    first = [np.int32((x == best[:, None]).argmax(1)) for best in skipped]
    kept = [x.max(1).astype(dtype), x.min(1).astype(dtype), np.int32(x.argmax(1)), np.int32(x.argmin(1))]
    check(both, [x.astype(dtype)], [*(each.astype(dtype) for each in skipped), *first, *kept])


def test_subnormals_are_flushed_on_request(check):
    def flushing(x):
        sums = tw.sum(x, 1), tw.sum(x, 1, flush_to_zero=True), tw.cumsum(x, 1, flush_to_zero=True)
        return *sums, tw.max(x, 1, flush_to_zero=True), tw.min(x[:1], 0, flush_to_zero=True)

    x, zeros = np.full((2, 64), 2.0**-140, np.float32), np.zeros((2, 64), np.float32)
    check(flushing, [x], [x.sum(1), zeros[:, 0], zeros, zeros[:, 0], zeros[0]])


def compose(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@pytest.mark.parametrize(("shape", "axis"), [((1024,), 0), ((6, 37), 1), ((5, 2, 8), 0), ((1, 3), 0)])
def test_a_function_that_does_not_commute_keeps_its_order(check, shape, axis):
    def folds(scales, shifts):
        pair = scales, shifts
        backwards = tw.scan(pair, axis, compose, (1, 0), reverse=True)
        return *tw.scan(pair, axis, compose, (1, 0)), *backwards, *tw.reduce(pair, axis, compose, (1, 0))

    def running(scales, shifts):
        steps = zip(*(np.moveaxis(x[..., None], axis, 0) for x in (scales, shifts)), strict=True)
        totals = itertools.accumulate(steps, lambda left, right: compose(*left, *right))
        return [np.stack(column, axis)[..., 0] for column in zip(*totals, strict=True)]

    pair = [sample(np.int32, shape) | 1, sample(np.int32, shape, 1)]
    backwards = [np.flip(x, axis) for x in running(*(np.flip(x, axis) for x in pair))]
    check(folds, pair, [*running(*pair), *backwards, *(x.take(-1, axis) for x in running(*pair))])


def first_best(value, place, other, other_place):
    if other > value:
        return other, other_place
    return value, place


def latest(_, right):
    return right


@pytest.mark.parametrize("dtype", ARITHMETIC, ids=str)
def test_a_function_may_branch(check, dtype):
    def folds(x):
        best = tw.reduce((x, tw.arange(16, dtype=tw.int32)), -1, first_best, (0, 0), keepdims=True)
        return *best, tw.reduce(x, 0, latest, 0), tw.scan(x > 0, 1, tw.bitwise_xor, False)

    x = tame(dtype, (4, 16))
    best = [x.max(1, keepdims=True), np.int32(x.argmax(1, keepdims=True))]
    check(folds, [x], [*best, x[-1], np.logical_xor.accumulate(x > 0, 1)])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_directed_rounding(check, dtype):
    def each(x, factors, mode, *others):
        sums = tw.sum(x, 1, rounding_mode=mode), tw.cumsum(x, 1, rounding_mode=mode)[:, -1]
        return *sums, tw.prod(factors, 1, rounding_mode=mode), *(each(x, factors, *others) if others else ())

    def rounded(x, factors):
        return each(x, factors, tw.RoundingMode.RZ, tw.RoundingMode.RM, tw.RoundingMode.RP)

    # One step is inexact, whatever the order.
    step, x, factors = float(ml_dtypes.finfo(dtype).eps), np.zeros((2, 70)), np.ones((2, 70))
    x[:, 0], x[:, -1] = [1, -1], [step / 16, -step / 16]
    factors[:, 0], factors[:, -1] = [1 + step, -1 - step], 1 + step
    outward = np.array([[0, 0], [0, -1], [1, 0]]) * step
    expected = [
        (np.array([1, -1]) * size + change).astype(dtype) for change in outward for size in (1, 1, 1 + 2 * step)
    ]
    check(rounded, [x.astype(dtype), factors.astype(dtype)], expected)
