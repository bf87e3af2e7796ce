"""What the compiler does for kernels that pass over rows."""

import re

import ml_dtypes
import numpy as np
import pytest
from matrices import Int, integers, poisoned, wide

import tilewright as tw


def source(kernel, *args):
    return tw.compile(kernel, args, target="emulate:sm_90").source


@tw.kernel
def sum_of_pieces(x, out, START: Int, STOP: Int, STEP: Int):
    total, last = tw.zeros((256,), tw.float32), -1
    for j in range(START, STOP, STEP):
        total, last = total + tw.load(x, j, 256), j
    tw.store(out, 0, total + last)


@pytest.mark.parametrize("bounds", [(2, 2, 1), (3, 1, 1), (1, 2, 1), (1, 4, 3), (0, 4, 3), (2, 1, -1), (1, 2, -1)])
def test_a_loop_of_at_most_one_turn_is_no_loop(run, bounds):
    x, out, turns = integers(4 * 256), poisoned(256), list(range(*bounds))
    run(sum_of_pieces, (1,), x, out, *bounds)
    np.testing.assert_array_equal(out, wide(x).reshape(4, 256)[turns].sum(0) + [-1, *turns][-1])
    assert ("\n  for (i32 " in source(sum_of_pieces, x, out, *bounds)) == (len(turns) > 1)


@tw.kernel
def masked_row(x, out, SLACK: Int):
    is_inside = tw.arange(2048, dtype=tw.int32) < x.shape[0] + SLACK
    tw.store(out, 0, tw.where(is_inside, tw.load(x, 0, 2048) + 1, 0))


@pytest.mark.parametrize(("length", "slack", "equal"), [(1000, 0, 8), (1000, -4, 4), (1000, 1, 1), (1001, 0, 1)])
def test_the_end_of_an_aligned_row_is_compared_once_for_each_run(run, length, slack, equal):
    x = integers(length)
    out = poisoned(2048, dtype=x.dtype)
    run(masked_row, (1,), x, out, slack)
    expected = np.pad(wide(x), (0, 2048 - length)) + 1
    np.testing.assert_array_equal(wide(out), np.where(np.arange(2048) < length + slack, expected, 0))
    assert [n for n in (4, 8) if f"[r / {n} * {n}] <" in source(masked_row, x, out, slack)] == [equal] * (equal > 1)


@tw.kernel
def converted(x, out, WIDTH: Int):
    tw.store(out, 0, tw.load(x, 0, WIDTH).astype(out.dtype))


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
@pytest.mark.parametrize("width", [64, 192, 1024])
def test_floats_of_8_bits_keep_their_order_in_a_word(run, dtype, width):
    x, out = np.random.default_rng(0).normal(0, 30, width).astype(np.float32), np.zeros(width, dtype)
    run(converted, (1,), x, out, width)
    np.testing.assert_array_equal(wide(out), wide(x.astype(dtype)))


@pytest.mark.parametrize(("narrow", "wider", "elems"), [(np.float16, np.float32, 4), (np.int8, np.float16, 8)])
def test_a_thread_stores_widened_elements_in_single_vectors(run, narrow, wider, elems):
    x, out = integers(4096, dtype=narrow), poisoned(4096, dtype=wider)
    run(converted, (1,), x, out, 4096)
    np.testing.assert_array_equal(out, x)
    assert f"unpack<{elems}>" in source(converted, x, out, 4096)


@tw.kernel
def transposed(x, out):
    tw.store(out, (0, 0), tw.load(x, (0, 0), (32, 32)).T)


def test_an_unaligned_transpose_changes_lanes_in_shared_memory(run):
    x, out = integers(31, 29), poisoned(29, 31)
    run(transposed, (1,), x, out)
    np.testing.assert_array_equal(out, wide(x).T)
    assert tw.compile(transposed, (x, out), target="emulate:sm_90").resources.shared_bytes > 0


@tw.kernel
def folded(x, out, ROWS: Int):
    tw.store(out, 0, tw.sum(tw.load(x, 0, 4096).reshape((ROWS, -1)), 1))


@pytest.mark.parametrize(
    ("kernel", "dtype", "size", "threads"),
    [
        (converted, np.float16, 4096, 256),
        (converted, np.float32, 4096, 512),
        (folded, np.float32, 1, 256),
        (folded, np.float32, 4, 128),
    ],
)
def test_threads_take_few_elements_unless_that_parts_a_row_among_warps(kernel, dtype, size, threads):
    x, out = np.zeros((2, 4096), dtype)
    assert tw.compile(kernel, (x, out, size), target="emulate:sm_90").resources.threads == threads


@tw.kernel
def exponentials(x, out, WIDTH: Int):
    row = tw.exp(tw.load(x, 0, WIDTH).astype(tw.float32))
    tw.store(out, 0, (row / tw.sum(row)).astype(out.dtype))


@pytest.mark.parametrize(("width", "is_alone"), [(8192, False), (16384, False), (24576, False), (49152, True)])
def test_two_blocks_of_long_rows_share_a_multiprocessor_unless_they_would_spill_much(width, is_alone):
    x, out = np.zeros((2, width), ml_dtypes.bfloat16)
    resources = tw.compile(exponentials, (x, out, width), target="sm_90").resources
    assert (2 * resources.threads * resources.registers > 65536) == is_alone and resources.spill_bytes <= 64


@tw.kernel
def centred_rows(x, out, totals):
    sums = tw.zeros((2, 2048), tw.float32)
    for i in range(tw.bid(0), tw.cdiv(x.shape[0], 2), tw.num_blocks(0)):
        rows = tw.load(x, (i, 0), (2, 2048)).astype(tw.float32)
        tw.store(out, (i, 0), rows - tw.sum(rows, 1, keepdims=True))
        sums += rows
    tw.store(totals, 0, tw.sum(sums, 0))


@tw.kernel
def two_sums(x, out):
    sums = squares = tw.zeros((1, 4096), tw.float32)
    for i in range(x.shape[0]):
        row = tw.load(x, (i, 0), (1, 4096))
        sums, squares = sums + row / tw.sum(row), squares + row * row
    tw.store(out, (0, 0), tw.cat((sums, squares), 0))


def test_a_loop_gets_the_threads_for_its_own_tiles_and_not_for_larger_ones_after_it():
    x, out = np.zeros((2, 2, 4096), np.float32)
    assert tw.compile(two_sums, (x, out), target="emulate:sm_90").resources.threads == 4096 // 16


def test_a_loop_over_unaligned_rows_prefetches_sectors_and_keeps_rows_apart(run):
    x, out, totals = integers(7, 2001), poisoned(7, 2001), poisoned(2001)
    run(centred_rows, (1,), x, out, totals)
    np.testing.assert_array_equal(out, wide(x) - wide(x).sum(1, keepdims=True))
    np.testing.assert_array_equal(totals, wide(x).sum(0))
    code = source(centred_rows, x, out, totals)
    assert re.search(r"r < 16; r \+= 16\) \{\n.*prefetch_global", code)
    assert re.search(r"\n    v\d+ = shuffle_xor", code), "a thread shuffles for one row, which is no array"
