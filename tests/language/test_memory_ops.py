"""Loads, stores, gathers, scatters and atomics, at the edges of arrays and on awkward views."""

import itertools
import math

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

import tilewright as tw


def test_each_block_knows_its_place(run):
    @tw.kernel
    def places(out):
        x, y, z = tw.bid(0), tw.bid(1), tw.bid(axis=2)
        grid = 100 * tw.num_blocks(0) + 10 * tw.num_blocks(1) + tw.num_blocks(2)
        tw.store(out, (x, y, z), 1000 * grid + 100 * x + 10 * y + z)

    out = np.zeros((4, 3, 2), np.int32)
    run(places, (4, 3, 2), out)
    assert_array_equal(out, np.fromfunction(lambda x, y, z: 432000 + 100 * x + 10 * y + z, out.shape))


def test_arrays_tell_their_extents_and_strides(run):
    @tw.kernel
    def measure(a, out):
        rows, columns = a.shape
        tw.store(out, 0, 100 * rows + columns)
        tw.store(out, 1, 100 * a.strides[0] + a.strides[-1])
        tw.store(out, 2, tw.num_tiles(a, axis=1, shape=(2, 4)))
        tw.store(out, 3, tw.num_tiles(a, 0, (2, 4), order="F"))
        tw.store(out, 4, a.slice(1, 2, 7).shape[1] * a.ndim)

    out = np.zeros(5, np.int32)
    run(measure, (1,), np.zeros((5, 18), np.float32)[:, ::2], out)
    assert out.tolist() == [509, 1802, 3, 5, 10]


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_padding_is_exactly_what_was_asked_for(run, dtype):
    @tw.kernel
    def pad(a, out):
        tw.store(out, 0, tw.load(a, 0, 8))
        tw.store(out, 1, tw.load(a, 0, 8, padding_mode=tw.PaddingMode.ZERO))
        tw.store(out, 2, tw.load(a, 0, 8, padding_mode=tw.PaddingMode.NEG_ZERO))
        tw.store(out, 3, tw.load(a, 0, 8, padding_mode=tw.PaddingMode.NAN))
        tw.store(out, 4, tw.load(a, 0, 8, padding_mode=tw.PaddingMode.POS_INF))
        tw.store(out, 5, tw.load(a, 0, 8, padding_mode=tw.PaddingMode.NEG_INF, latency=3, allow_tma=False))
        i = tw.arange(8, dtype=tw.int32)
        tw.store(out, 6, tw.gather(a, i, mask=i < 5, padding_value=0))
        tw.store(out, 7, tw.gather(a, i, padding_value=-2.5))

    buffer, out = np.array([99] * 8 + [1, 2, 3, 4, 5] + [99] * 8, dtype), np.ones(64, dtype)
    run(pad, (1,), buffer[8:13], out)
    paddings = [0.0, 0.0, -0.0, math.nan, math.inf, -math.inf, 0.0, -2.5]
    assert str(out.astype(float).reshape(8, 8).tolist()) == str([[1.0, 2.0, 3.0, 4.0, 5.0, p, p, p] for p in paddings])


def test_tiles_wholly_outside_load_padding_and_store_nothing(run):
    @tw.kernel
    def outside(a, out, i, j):
        tw.store(
            out, (0, 0), tw.load(a, (i, j), (4, 8)) + tw.load(a, (0, 2**29), (4, 8)) + tw.load(a, (4 * i, 8 * j), ())
        )
        tw.store(a, (i, j), tw.full((4, 8), 5, a.dtype))

    for i, j in [(-1, 0), (0, -1), (1, 0), (0, 1), (1000, -1000)]:
        buffer, out = np.full((12, 24), 99, np.int32), np.ones((4, 8), np.int32)
        run(outside, (1,), buffer[4:8, 8:16], out, i, j)
        assert_array_equal(out, 0)
        assert_array_equal(buffer, 99)


@tw.kernel
def add(a, b, out):
    index = tw.bid(0), tw.bid(1)
    tw.store(out, index, tw.load(a, index, (3, 4)) + tw.load(b, index, (3, 4)))


VIEWS = {
    "transposed": lambda x: x.T,
    "last columns": lambda x: x[:, 4:],
    "every second column": lambda x: x[:, ::2],
    "reversed": lambda x: x[::-1, ::-1],
    "expanded scalar": lambda x: np.broadcast_to(x[1, 1], (4, 8)),
    "one row": lambda x: x[2:3, 1:],
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_act_like_copies_and_stores_are_clipped(run, view):
    a = VIEWS[view](np.arange(32, dtype=np.float32).reshape(4, 8))
    b, buffer = 100 * a.copy(), np.full((10, 20), -1, np.float32)
    where = np.s_[1 : 1 + a.shape[0], 1 : 1 + 2 * a.shape[1] : 2]
    expected = buffer.copy()
    expected[where] = a + b
    run(add, (tw.cdiv(a.shape[0], 3), tw.cdiv(a.shape[1], 4)), a, b, buffer[where])
    assert_array_equal(buffer, expected)


def test_empty_work_changes_nothing(run):
    empty, out = np.zeros((0, 64), np.float32), np.ones((3, 4), np.float32)
    run(add, (0, 16), out, out, out)
    run(add, (1, 1), out, out, empty)
    assert_array_equal(out, 1)
    run(add, (1, 1), empty, empty, out)
    assert_array_equal(out, 0)


def test_arrays_of_rank_0(run):
    @tw.kernel
    def scalars(a, out):
        tw.store(out, (), tw.load(a, (), ()) + tw.gather(a, ()))
        tw.atomic_add(out, (), 1)

    out = np.array(0, np.int32)
    run(scalars, (1,), np.array(20, np.int32), out)
    assert out == 41


@pytest.mark.parametrize("order", ["F", (1, 2, 0), (0, -1, 1)])
def test_order_permutes_the_axes_before_indexing(run, order):
    @tw.kernel
    def reorder(a, permuted, restored, element):
        index = tw.bid(0), tw.bid(1), tw.bid(2)
        tile = tw.load(a, index, (2, 4, 3), order=order)
        tw.store(permuted, index, tile)
        tw.store(restored, index, tile, order=order)
        tw.store(element, 0, tw.load(a, (0, 1, 2), (), order=order))

    a = np.arange(3 * 5 * 7, dtype=np.int32).reshape(3, 5, 7)
    expected = a.transpose((2, 1, 0) if order == "F" else order)
    permuted, restored, element = np.zeros(expected.shape, np.int32), np.zeros_like(a), np.zeros(1, np.int32)
    run(reorder, tuple(map(tw.cdiv, expected.shape, (2, 4, 3))), a, permuted, restored, element)
    assert_array_equal(permuted, expected)
    assert_array_equal(restored, a)
    assert element[0] == expected[0, 1, 2]


def test_slices_clip_packed_sequences(run):
    @tw.kernel
    def centre(x, bounds, out):
        start, stop = tw.load(bounds, tw.bid(0), ()), tw.load(bounds, tw.bid(0) + 1, 1).item()
        rows = tw.load(x.slice(0, start, stop), (0, 0), (4, 8))
        tw.store(out.slice(axis=0, start=start, stop=stop), (0, 0), rows - tw.sum(rows, 0))

    x, out = np.arange(40, dtype=np.float32).reshape(5, 8), np.zeros((5, 8), np.float32)
    bounds = [-2, 0, 1, 1, 3, 9]
    run(centre, (5,), x, np.int64(bounds), out)
    parts = [x[max(start, 0) : stop] for start, stop in itertools.pairwise(bounds)]
    assert_array_equal(out, np.concatenate([part - part.sum(0) for part in parts]))


def test_which_array_a_variable_holds_may_be_decided_at_run_time(run):
    @tw.kernel
    def ping_pong(a, b, turns):
        source, target = (a, b) if turns > 0 else (b, a)
        for _ in range(abs(turns)):
            tw.store(target, 0, tw.load(source, 0, 4) + 1)
            source, target = target, source

    for turns, expected in [(3, (2, 3)), (-1, (11, 10))]:
        a, b = np.zeros(4, np.int32), np.full(4, 10, np.int32)
        run(ping_pong, (1,), a, b, turns)
        assert_array_equal([a, b], np.repeat(expected, 4).reshape(2, 4))


def test_a_block_reads_back_its_own_stores(run):
    @tw.kernel
    def read_back(written, read, out):
        tw.store(written, (0, 0), tw.arange(2048, dtype=tw.float32).reshape((8, 256)))
        tw.store(out, (0, 0), tw.load(read, (0, 0), (256, 8), order="F"))

    scratch, out = np.full((8, 256), np.nan, np.float32), np.zeros((256, 8), np.float32)
    run(read_back, (1,), scratch, scratch, out)
    assert_array_equal(out, np.arange(2048).reshape(8, 256).T)


def test_each_turn_reads_what_the_last_one_stored(run):
    @tw.kernel
    def chain(x, w):
        for i in range(1, tw.num_tiles(x, 0, (64, 64))):
            previous = tw.load(x, (0, i - 1), (64, 64), order="F")
            product = tw.mma(previous, tw.load(w, (0, 0), (64, 64)), tw.ones((64, 64), tw.float32))
            tw.store(x, (i, 0), product.astype(x.dtype))

    rng = np.random.default_rng(0)
    x, w = np.full((4, 64, 64), np.nan, np.float16), np.eye(64, dtype=np.float16)[rng.permutation(64)]
    x[0] = rng.integers(0, 100, (64, 64))
    run(chain, (1,), x.reshape(256, 64), w)
    for i in range(1, 4):
        assert_array_equal(x[i], x[i - 1].T @ w + 1)
    assert np.isfinite(x).all()


@pytest.mark.parametrize("index_dtype", [np.int8, np.int32, np.uint32, np.int64])
def test_gather_and_scatter_check_each_axis(run, index_dtype):
    @tw.kernel
    def move(a, rows, columns, gathered, scattered):
        i, j = tw.load(rows, 0, 5)[:, None], tw.load(columns, 0, 4)
        fill = tw.arange(4, dtype=tw.int16) - 9
        tw.store(gathered, (0, 0), tw.gather(a, (i, j), mask=j != 1, padding_value=fill))
        tw.scatter(scattered, (i, j), 10 * tw.gather(a, (0, j)), mask=i != 0)

    a, gathered = np.arange(1, 13, dtype=np.int32).reshape(3, 4), np.zeros((5, 4), np.int32)
    buffer = np.zeros((5, 6), np.int32)
    # In int64 the last row would be a valid one if it were cut to 32 bits.
    rows = np.array([2, -1, 0, 3, 2**32 + 1 if index_dtype is np.int64 else 100]).astype(index_dtype)
    run(move, (1,), a, rows, np.array([3, 4, 1, 0], index_dtype), gathered, buffer[1:4, 1:5])
    fill = [-9, -8, -7, -6]
    assert gathered.tolist() == [[12, -8, -7, 9], fill, [4, -8, -7, 1], fill, fill]
    assert buffer.tolist() == [[0] * 6] * 3 + [[0, 10, 20, 0, 40, 0], [0] * 6]


def test_advanced_indexing(run):
    @tw.kernel
    def pick(a, indices, by_rows, by_columns, start):
        i = tw.load(indices, 0, 4)
        tw.store(by_rows, (0, 0), tw.load_advanced_indexing(a, (i, tw.Slice(start, 8))))
        columns = tw.load_advanced_indexing(a, (tw.Slice(1, 2), i), padding_mode=tw.PaddingMode.NEG_INF)
        tw.store(by_columns, (0, 0), columns)

    a = np.arange(60, dtype=np.float32).reshape(6, 10)
    by_rows, by_columns = np.ones((4, 8), np.float32), np.ones((2, 4), np.float32)
    run(pick, (1,), a, np.int32([5, 0, 11, 5]), by_rows, by_columns, 3)
    assert_array_equal(by_rows, np.pad(a, (0, 6))[[5, 0, 11, 5], 3:11])
    assert by_columns.tolist() == [[15, 10, -math.inf, 15], [25, 20, -math.inf, 25]]


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64, np.int32, np.int64])
def test_atomic_add_counts_every_repeat(run, dtype):
    @tw.kernel
    def accumulate(totals, indices, updates):
        tw.atomic_add(totals, tw.load(indices, 0, 6), tw.load(updates, 0, 6))

    buffer = np.zeros(4, dtype)
    run(accumulate, (1,), buffer[1:3], np.int32([0, 0, 1, 0, -1, 2]), np.array([1, 2, 3, 4, 5, 6], dtype))
    assert buffer.astype(float).tolist() == [0, 7, 3, 0]


def test_a_scalar_atomic_runs_once_for_its_block(run):
    @tw.kernel
    def tickets(counter, out):
        old = tw.atomic_add(counter, 0, 1, memory_order=tw.MemoryOrder.RELAXED, memory_scope=tw.MemoryScope.SYS)
        tw.store(out, (tw.bid(0), 0), tw.full((1, 256), old, tw.int32))

    counter, out = np.zeros(1, np.int32), np.zeros((8, 256), np.int32)
    run(tickets, (8,), counter, out)
    assert counter[0] == 8
    assert sorted(out.tolist()) == [[ticket] * 256 for ticket in range(8)]


@pytest.mark.parametrize("dtype", [np.int32, np.uint64])
def test_other_atomics_give_the_old_values(run, dtype):
    @tw.kernel
    def update(a, olds):
        i = tw.arange(4, dtype=tw.int32)
        six = tw.full(4, 6, a.dtype)
        tw.scatter(olds, (0, i), tw.atomic_max(a, (0, i), six))
        tw.scatter(olds, (1, i), tw.atomic_min(a, (1, i), 6))
        tw.scatter(olds, (2, i), tw.atomic_and(a, (2, i), six))
        tw.scatter(olds, (3, i), tw.atomic_or(a, (3, i), six))
        tw.scatter(olds, (4, i), tw.atomic_xor(a, (4, i), six))
        tw.scatter(olds, (5, i), tw.atomic_xchg(a, (5, i), six))
        tw.scatter(olds, (6, i), tw.atomic_cas(a, (6, i), 3, six))

    row, six = np.array([3, 12, -1]).astype(dtype), dtype(6)
    a, olds = np.tile(row, (7, 1)), np.ones((7, 4), dtype)
    run(update, (1,), a, olds)
    extremes = [np.maximum(row, six), np.minimum(row, six)]
    assert_array_equal(a, [*extremes, row & six, row | six, row ^ six, 0 * row + six, np.where(row == 3, six, row)])
    assert_array_equal(olds[:, :3], np.tile(row, (7, 1)))
    assert olds[:, 3].tolist() == [0] * 6 + [3]


def test_a_lock_protects_plain_accesses(run):
    @tw.kernel
    def locked(lock, total):
        while tw.atomic_cas(lock, 0, 0, 1, memory_order=tw.MemoryOrder.ACQUIRE) == 1:
            pass
        tw.store(total, 0, tw.load(total, 0, 200) + tw.bid(0))
        tw.atomic_xchg(lock, 0, 0, memory_order=tw.MemoryOrder.RELEASE)

    total = np.zeros(200, np.int32)
    run(locked, (6,), np.zeros(1, np.int32), total)
    assert_array_equal(total, 15)
