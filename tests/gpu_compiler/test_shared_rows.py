"""Loops in which several warps, or groups of them, share each row of a tile."""

import re

import numpy as np
import pytest
from matrices import Int, integers, wide
from numpy.testing import assert_array_equal

import tilewright as tw


def source_of(kernel, *args):
    return tw.compile(kernel, args, target="emulate:sm_90").source.partition("TW_KERNEL(tilewright")[2]


@tw.kernel
def weigh_wide_rows(x, y, out, sums):
    left, right = tw.load(x, (0, 0), (64, 512)), tw.load(x, (0, 8), (64, 64))
    acc, total = tw.zeros((64, 512), tw.float32), tw.ones((64, 1), tw.float32)
    for j in range(tw.cdiv(y.shape[0], 64)):
        rest, rows = tw.load(y, (j, 8), (64, 64)), tw.load(y, (j, 0), (64, 512))
        scores = tw.mma(left, rows.transpose(), tw.mma(right, rest.transpose(), tw.zeros((64, 64), tw.float32)))
        weights = tw.minimum(tw.maximum(scores, -3), 3)
        acc, total = tw.mma(weights.astype(x.dtype), rows, acc), total * 2 + tw.sum(weights, 1, keepdims=True)
    tw.store(out, (0, 0), acc)
    tw.store(sums, (0, 0), total)


def test_two_groups_share_the_columns_of_a_wide_accumulator(run):
    x, y = integers(64, 576), integers(192, 576)
    args = x, y, np.zeros((64, 512), np.float32), np.zeros((64, 1), np.float32)
    run(weigh_wide_rows, 1, *args)
    weights = (wide(x) @ wide(y).T).clip(-3, 3)
    assert_array_equal(args[2], weights @ wide(y)[:, :512])
    assert_array_equal(args[3][:, 0], 8 + weights @ np.repeat([4, 2, 1], 64))

    source = source_of(weigh_wide_rows, *args)
    assert len(re.findall(r"<2> ring", source)) == 2, "the loop's rings come before the staging of stores"
    step = source[source.rindex("TW_ROLLED for") : source.rindex("mma_commit")]
    assert step.count("mma_wait") == 1 and step.count("sync_threads") == 2


@tw.kernel
def add_rows(x, out, ROWS: Int, COLUMNS: Int):
    total = tw.load(out, 0, ROWS)[:, None]
    for j in range(x.shape[1] // COLUMNS):
        total += tw.sum(tw.load(x, (0, j), (ROWS, COLUMNS)), 1, keepdims=True)
    tw.store(out, 0, total.reshape((ROWS,)))


@pytest.mark.parametrize(("rows", "columns", "steps"), [(2, 2048, 3), (3, 1500, 2), (2, 2048, 0)])
def test_a_running_sum_counts_its_start_once(run, rows, columns, steps):
    x, out = integers(rows, columns * steps + 16, dtype=np.float32), np.arange(1, rows + 1, dtype=np.float32)
    expected = out + x[:, :-16].sum(1)
    run(add_rows, 1, x, out, rows, columns)
    assert_array_equal(out, expected)
