"""Kernels whose control flow and data flow strain the rings, the roles and the schedule."""

import numpy as np
import pytest
from matrices import BF16, Int, integers, poisoned, remarks, wide

import tilewright as tw

T = 64
#: Rows of a tile: for `mma.sync`, one consumer group, and two.
ROWS = pytest.mark.parametrize("rows", [32, 64, 128])


def tile(array, i, j, rows=T):
    return tw.load(array, (i, j), (rows, T))


def zeros(rows):
    return tw.zeros((rows, T), tw.float32)


@tw.kernel
def skipping(a, b, keep, c, M: Int):
    acc = zeros(M)
    for k in range(keep.shape[1]):
        if tw.load(keep, (tw.bid(0), k), ()) != 0:
            acc = tw.mma(tile(a, tw.bid(0), k, M), tile(b, k, 0), acc)
    tw.store(c, (tw.bid(0), 0), acc)


@ROWS
def test_steps_skipped_by_a_mask(run, rows):
    keep = np.array([[1, 0, 0, 1], [0, 0, 0, 0], [1, 1, 1, 1], [0, 1, 0, 0]] * 2, np.int32)
    a, b, c = integers(8 * rows, 4 * T), integers(4 * T, T), poisoned(8 * rows, T)
    run(skipping, (8,), a, b, keep, c, rows)
    np.testing.assert_array_equal(c, (wide(a) * np.kron(keep, np.ones((rows, T)))) @ wide(b))
    assert "cannot run ahead" not in remarks(skipping, a, b, keep, c, rows)


@tw.kernel
def paged(a, b, pages, lengths, c, M: Int):
    i = tw.bid(0)
    length = tw.load(lengths, i, 1).item()
    if length < 0:
        return
    acc, k = zeros(M), 0
    while k < length:
        acc = tw.mma(tile(a, i, k, M), tile(b, tw.gather(pages, (i, k)), 0), acc)
        k += 1
    tw.store(c, (i, 0), acc)


@ROWS
def test_a_page_table_with_lengths_and_an_early_return(run, rows):
    lengths = np.array([3, 0, -1, 1, 2, 3, -1, 3], np.int32)
    pages = np.random.default_rng(0).integers(0, 5, (8, 3)).astype(np.int32)
    a, b, c = integers(8 * rows, 3 * T), integers(5 * T, T), poisoned(8 * rows, T)
    run(paged, (8,), a, b, pages, lengths, c, rows)
    for left, result, page, length in zip(np.split(wide(a), 8), np.split(c, 8), pages, lengths, strict=True):
        right = wide(b).reshape(5, T, T)[page[: max(length, 0)]].reshape(-1, T)
        np.testing.assert_array_equal(result, 99 if length < 0 else left[:, : len(right)] @ right)
    assert "cannot run ahead" not in remarks(paged, a, b, pages, lengths, c, rows)


@tw.kernel
def persistent_by_hand(a, b, c, M: Int):
    across = tw.cdiv(c.shape[1], T)
    for index in range(tw.bid(0), tw.cdiv(c.shape[0], M) * across, tw.num_blocks(0)):
        i, j = index // across, index % across
        acc = tile(c, i, j, M)
        for k in range(0, a.shape[1], 2 * T):
            acc = tw.mma(tile(a, i, k // T, M), tile(b, k // T, j), acc)
            acc = tw.mma(tile(a, i, k // T + 1, M), tile(b, k // T + 1, j), acc)
        tw.store(c, (i, j), acc)


@ROWS
def test_a_persistent_loop_that_updates_in_place_with_chained_products(run, rows):
    a, b, c = integers(300, 328), integers(328, 136), integers(300, 136, dtype=np.float32)
    expected = c + wide(a) @ wide(b)
    run(persistent_by_hand, (4,), a, b, c, rows)
    np.testing.assert_array_equal(c, expected)


@tw.kernel
def recurrence(x, w, steps, M: Int):
    for step in range(steps):
        product = tw.mma(tile(x, step, 0, M), tile(w, 0, 0), zeros(M))
        tw.store(x, (step + 1, 0), (product % 5).astype(x.dtype))


@ROWS
def test_each_step_loads_what_the_last_one_stored(run, rows):
    x, w = integers(5 * rows, T), integers(T, T)
    expected = [wide(x[:rows])]
    for _ in range(4):
        expected.append(expected[-1] @ wide(w) % 5)
    run(recurrence, (1,), x, w, 4, rows)
    np.testing.assert_array_equal(wide(x), np.concatenate(expected))


@tw.kernel
def swapping(a, b, first, second, steps, M: Int):
    x, y = zeros(M), tw.ones((M, T), tw.float32)
    for k in range(steps):
        x, y = y, tw.mma(tile(a, 0, k, M), tile(b, k, 0), x)
    tw.store(first, (0, 0), x)
    tw.store(second, (0, 0), y)


@tw.kernel
def lagging(a, b, first, second, steps, M: Int):
    x, y = zeros(M), tw.ones((M, T), tw.float32)
    for k in range(steps):
        x, y = x + y, tw.mma(tile(a, 0, k, M), tile(b, k, 0), y)
    tw.store(first, (0, 0), x)
    tw.store(second, (0, 0), y)


@tw.kernel
def overwriting(a, b, first, second, steps, M: Int):
    x, y = zeros(M), tw.ones((M, T), tw.float32)
    for k in range(steps):
        x, y = y, tw.mma(tile(a, 0, k, M), tile(b, k, 0), zeros(M))
    tw.store(first, (0, 0), x)
    tw.store(second, (0, 0), y)


@pytest.mark.parametrize(
    ("kernel", "step"),
    [
        (swapping, lambda x, y, p: (y, x + p)),
        (lagging, lambda x, y, p: (x + y, y + p)),
        (overwriting, lambda x, y, p: (y, p)),
    ],
)
def test_accumulators_that_the_loop_also_reads(run, kernel, step):
    a, b = integers(128, 5 * T), integers(5 * T, T)
    x, y = np.zeros((128, T)), np.ones((128, T))
    for steps in range(5):
        first, second = poisoned(128, T), poisoned(128, T)
        run(kernel, (1,), a, b, first, second, steps, 128)
        np.testing.assert_array_equal([first, second], [x, y])
        x, y = step(x, y, wide(a[:, steps * T :][:, :T]) @ wide(b[steps * T :][:T]))


@tw.kernel
def chained(x, up, down, out, sums, M: Int):
    rows, acc, total = tile(x, tw.bid(0), 0, M) * 2, zeros(M), tw.ones((M, 1), tw.float32)
    for j in range(tw.bid(0)):
        hidden = tw.maximum(tw.mma(rows, tile(up, 0, j), zeros(M)), 0) % 7
        total = total * 2 + tw.sum(hidden, 1, keepdims=True)
        acc = tw.mma(hidden.astype(x.dtype), tile(down, j, 0), acc)
    tw.store(out, (tw.bid(0), 0), acc)
    tw.store(sums, (tw.bid(0), 0), total)


@pytest.mark.parametrize("rows", [16, 64, 128, 192])
def test_one_product_feeding_another_for_every_trip_count(run, rows):
    x, up, down = integers(7 * rows, T), integers(T, 6 * T), integers(6 * T, T)
    out, sums = poisoned(7 * rows, T), poisoned(7 * rows, 1)
    run(chained, (7,), x, up, down, out, sums, rows)
    for steps, (part, result, total) in enumerate(zip(*(np.split(y, 7) for y in (wide(x), out, sums)), strict=True)):
        hidden = np.maximum(2 * part @ wide(up)[:, : steps * T], 0) % 7
        np.testing.assert_array_equal(result, hidden @ wide(down)[: steps * T])
        weights = np.repeat(2.0 ** np.arange(steps)[::-1], T)
        np.testing.assert_array_equal(total[:, 0], 2**steps + hidden @ weights)


@tw.kernel
def gradients(q, k, dq, dk, M: Int):
    """Each tile is an operand both as it is and transposed, and a product's transpose is another's operand."""
    keys, acc = tile(k, 0, 0, M), zeros(M)
    for i in range(tw.cdiv(q.shape[0], T)):
        queries = tile(q, i, 0)
        scores = (tw.mma(keys, queries.transpose(), zeros(M)) % 3).astype(q.dtype)
        acc = tw.mma(scores, queries, acc)
        tw.store(dq, (i, 0), tw.mma(scores.transpose(), keys, zeros(T)))
    tw.store(dk, (0, 0), acc)


@ROWS
def test_transposed_uses_of_loads_and_products(run, rows):
    q, k, dq, dk = integers(200, T), integers(rows, T), poisoned(200, T), poisoned(rows, T)
    run(gradients, (1,), q, k, dq, dk, rows)
    scores = wide(k) @ wide(q).T % 3
    np.testing.assert_array_equal(dk, scores @ wide(q))
    np.testing.assert_array_equal(dq, scores.T @ wide(k))


@tw.kernel
def split_k(a, b, c, column_peaks, M: Int):
    product = tw.mma(tile(a, 0, tw.bid(0), M), tile(b, tw.bid(0), 0), zeros(M))
    tw.atomic_add(c, (tw.arange(M, dtype=tw.int32)[:, None], tw.arange(T, dtype=tw.int32)), product)
    tw.store(column_peaks, (tw.bid(0), 0), tw.max(product, 0, keepdims=True))


@ROWS
def test_atomics_and_reductions_across_warps_on_an_accumulator(run, rows):
    a, b, c, peaks = integers(rows, 5 * T), integers(5 * T, T), np.zeros((rows, T), np.float32), poisoned(5, T)
    run(split_k, (5,), a, b, c, peaks, rows)
    parts = np.stack(np.split(wide(a), 5, axis=1)) @ np.stack(np.split(wide(b), 5))
    np.testing.assert_array_equal(c, parts.sum(0))
    np.testing.assert_array_equal(peaks, parts.max(1))


@tw.kernel
def routed(a, b, ticket, c):
    i = tw.atomic_add(ticket, 0, 1)
    product = tw.mma(tile(a, i, 0), tile(b, 0, 0), zeros(T))
    best = tw.max(product).astype(tw.int32) % 2
    tw.store(c, (i, 0), tw.mma(tile(a, i, 0), tile(b, best, 0), product))


def test_loads_that_depend_on_an_atomic_or_a_product_stay_with_the_consumers(run):
    a, b, ticket, c = integers(6 * T, T), integers(2 * T, T), np.zeros(1, np.int32), poisoned(6 * T, T)
    run(routed, (6,), a, b, ticket, c)
    for part, result in zip(np.split(wide(a), 6), np.split(c, 6), strict=True):
        product = part @ wide(b[:T])
        np.testing.assert_array_equal(result, product + part @ np.split(wide(b), 2)[int(product.max()) % 2])
    assert ticket[0] == 6
    assert "blocks keep their order" in remarks(routed, a, b, ticket, c)


@tw.kernel
def shifted(a, c):
    i, j, k = tw.bid(0), tw.bid(1), tw.bid(2)
    product = tw.mma(tile(a, i, 0), tile(a, j, 0).transpose(), zeros(T) + k + 10 * tw.num_blocks(1))
    tw.store(c, (k, i - 1, j - 1), product.astype(c.dtype)[None])


@pytest.mark.parametrize("hints", [{}, {"block_band": 2, "persistent": False}], ids=["plain", "hinted"])
def test_each_block_of_a_reordered_grid_runs_once_even_outside_the_array(run, hints):
    a, c = integers(19 * T, T) // 2, poisoned(2, 17 * T, T, dtype=BF16)
    run(shifted.replace_hints(**hints), (19, 3, 2), a, c)
    expected = wide(a[T:-T]) @ wide(a[T : 2 * T]).T + np.array([30, 31])[:, None, None]
    np.testing.assert_array_equal(wide(c), expected)


@tw.kernel(block_band=3, persistent=False)
def triangular(a, c):
    acc = zeros(T)
    for k in range(tw.bid(0) + 1):
        acc = tw.mma(tile(a, k, 0), tile(a, 0, 0), acc)
    tw.store(c, (tw.bid(0), tw.bid(1)), acc)


def test_uneven_blocks_follow_the_hints_on_their_order(run):
    a = integers(3 * T, T)
    expected = np.tile((wide(a).reshape(3, T, T).cumsum(0) @ wide(a[:T])).reshape(3 * T, T), 4)
    for _ in range(2):  # the second launch finds the counter as the first left it
        run(triangular, (3, 4), a, c := poisoned(3 * T, 4 * T))
        np.testing.assert_array_equal(c, expected)
    assert "started one by one" in remarks(triangular, a, c)


@tw.kernel
def branching(q, k, extra, out, steps):
    """The loads in branches share one ring, and shared memory has room for fewer slots than there are branches."""
    queries, acc, total = tile(q, 0, 0, 128), zeros(128), tw.zeros((128, 96), tw.float32)
    for j in range(steps):
        scores = tw.mma(queries, tile(k, j, 0), zeros(128)) % 3
        acc = tw.mma(scores.astype(q.dtype), tile(k, j + 1, 0), acc)
        if j > 0:
            total += tw.load(extra, (0, 0), (128, 96))
        if j > 1:
            total += tw.load(extra, (1, 0), (128, 96))
        if j > 2:
            total += tw.load(extra, (2, 0), (128, 96))
        if j > 3:
            total += tw.load(extra, (0, 0), (128, 96))
    tw.store(out, (0, 0), total)
    tw.store(out, (1, 0), acc)


def test_groups_that_share_a_short_ring_between_branches_do_not_deadlock(run):
    q, k, extra, out = integers(128, T), integers(6 * T, T), integers(384, 96, dtype=np.float32), poisoned(256, 96)
    run(branching, (1,), q, k, extra, out, 5)
    keys = np.split(wide(k), 6)
    np.testing.assert_array_equal(out[:128], 5 * extra[:128] + 3 * extra[128:256] + 2 * extra[256:])
    np.testing.assert_array_equal(out[128:, :T], sum((wide(q) @ keys[j] % 3) @ keys[j + 1] for j in range(5)))
    assert "cannot run ahead" not in remarks(branching, q, k, extra, out, 5)
