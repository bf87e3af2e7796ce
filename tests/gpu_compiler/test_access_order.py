"""Barriers between a block's accesses to global memory: where they must be, and where they need not."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import tilewright as tw

N = 2048


def columns(start=0, step=1):
    return start + step * tw.arange(N, dtype=tw.int32)


def rotate_halves(x, y, n):
    low, high = tw.load(x, (n, 0), (1, N)), tw.load(x, (n, 1), (1, N))
    tw.store(x, (n, 0), low - high)
    tw.store(x, (n, 1), low + high)


def rotate_pairs(x, y, n):
    even, odd = tw.gather(x, (n, columns(n, 2))), tw.gather(x, (n, columns(n + 1, 2)))
    tw.scatter(x, (n, columns(n, 2)), even - odd)
    tw.scatter(x, (n, columns(n + 1, 2)), even + odd)


def two_passes(x, y, n):
    for j in range(n):
        tw.store(x, (0, j), tw.load(y, (0, j), (1, N)))
    for j in range(n):
        tw.store(x, (0, j), tw.load(x, (0, j), (1, N)) * 3)


def scatter_from_any_start(x, y, n):
    for start in range(n, 3 * N, N):
        tw.scatter(x, (1, columns(start).astype(tw.int64)), start)


def ragged_rows(x, y, n):
    for row in range(n):
        tw.store_at(x, (row, row * row), tw.load(y, (row, 0), (1, N)))


def scalars(x, y, n):
    for j in range(n):
        tw.store(x, (0, j // 2), j)


def shifted_in_place(x, y, n):
    tw.store_at(x, (0, n), tw.load(x, (0, 0), (1, N)))


def last_element_shared(x, y, n):
    tw.store(x, (0, 0), tw.load(y, (0, 0), (1, N)))
    tw.store_at(x, (0, N - 1), tw.load(y, (1, 0), (1, N)))


def sliding_window(x, y, n):
    for j in range(n):
        tw.scatter(x, (0, columns(j * (N // 16))), j)


def sliding_slice(x, y, n):
    for j in range(n):
        tw.store(x.slice(1, 260 * j, 4 * N), (0, 0), tw.full((1, N), j, tw.int32))


def reversed_in_place(x, y, n):
    tw.scatter(x, (0, columns(N - 1, -1)), tw.gather(x, (0, columns())))


def rows_again(x, y, n):
    for turn in range(n):
        for row in range(2):
            tw.store_at(x, (row, turn * 260), tw.full((1, N), turn, tw.int32))


def sliding_after_a_loop(x, y, n):
    for turn in range(n):
        for _ in range(n):
            tw.store(y, (0, 0), tw.full((1, N), turn, tw.int32))
        tw.scatter(x, (0, columns(turn % 7 * 260)), turn)


def read_by_all(x, y, n):
    tw.store(x, (0, 0), tw.load(y, (0, 0), (1, N)) + tw.load(x, (0, 0), ()))


def two_rows(x, y, n):
    tw.store(x, (0, 0), tw.load(y, (0, 0), (1, N)))
    tw.store(y, (1, 0), tw.load(x, (1, 0), (1, N)))


FREE = rotate_halves, rotate_pairs, two_passes, scatter_from_any_start, ragged_rows, scalars, two_rows
BOUND = shifted_in_place, last_element_shared, sliding_window, sliding_slice, reversed_in_place, rows_again, read_by_all
BOUND += (sliding_after_a_loop,)


def arrays():
    return np.random.default_rng(0).integers(-99, 99, (2, 4, 4 * N), dtype=np.int32)


def barriers(kernel, *args):
    source = tw.compile(kernel, args, target="emulate:sm_90").source
    return source[source.rindex("TW_KERNEL(") :].count("sync_threads(1,")


@pytest.mark.parametrize("body", FREE + BOUND)
def test_accesses_keep_program_order_with_only_the_barriers_that_it_takes(run, body):
    kernel, results, expected = tw.kernel(body), arrays(), arrays()
    run(kernel, (1,), *results, 3)
    with tw.target("interpreter"):
        kernel[1,](*expected, 3)
    np.testing.assert_array_equal(results, expected)
    assert (barriers(kernel, *results, 3) == 0) == (body in FREE)


def test_the_barriers_of_a_sum_order_global_memory_too(run):
    @tw.kernel
    def flip(x, y, n):
        for _ in range(n):
            row = tw.gather(x, (0, columns()))
            tw.scatter(y, (0, columns(N - 1, -1)), row + tw.sum(row))
            row = tw.gather(y, (0, columns())) % 7
            tw.scatter(x, (0, columns(N - 1, -1)), row + tw.max(row))

    results, (x, y) = arrays(), arrays()[:, 0, :N]
    run(flip, (1,), *results, 3)
    for _ in range(3):
        y = x[::-1] + x.sum()
        x = y[::-1] % 7 + (y % 7).max()
    np.testing.assert_array_equal(results[:, 0, :N], [x, y])


def test_a_warp_orders_its_own_staged_stores(run):
    @tw.kernel
    def products(a, c, n):
        for t in range(n):
            tile = tw.load(a, (t, 0), (128, 64))
            tw.store(c, (t // 2, 0), tw.mma(tile, tile.T, tw.zeros((128, 128), tw.float32)))

    a, c = arrays().ravel()[: 512 * 64].reshape(512, 64).astype(np.float16), np.zeros((256, 128), np.float32)
    run(products, (1,), a, c, 4)
    last = a.astype(np.float32).reshape(4, 128, 64)[1::2]
    np.testing.assert_array_equal(c.reshape(2, 128, 128), last @ last.mT)
    assert barriers(products, a, c, 4) == 0


def test_rows_that_overlap_in_memory_are_not_taken_to_be_apart(run):
    x, y = arrays()
    expected = np.concatenate([y[0, 260:N], x[0, N : N + 260]])
    overlapping = as_strided(x, strides=(260 * x.itemsize, x.itemsize))
    run(tw.kernel(two_rows), (1,), overlapping, y, 3)
    np.testing.assert_array_equal(y[1, :N], expected)
    assert barriers(tw.kernel(two_rows), overlapping, y, 3) == 1
