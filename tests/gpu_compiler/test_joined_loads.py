"""Tiles that are loaded in parts, such as the pages of a cache, and joined with `cat`."""

import numpy as np
import pytest
from matrices import Int, integers, poisoned, remarks, wide

import tilewright as tw

T, JOINED = 64, "cat moves nothing"


def flat(pages):
    return tw.cat(tuple(page.reshape((-1, page.shape[3])) for page in pages), 0)


def stacked(pages):
    return tw.cat(pages, 0).reshape((T, -1))


def in_pairs(pages):
    return tw.cat((tw.cat(pages[:2], 1), tw.cat(pages[2:], 1)), 1).reshape((T, -1))


def transposed(pages):
    return tw.cat(tuple(page.reshape((-1, page.shape[3])).transpose() for page in pages), 1).transpose()


@tw.kernel
def paged(a, cache, table, lengths, c, JOIN: tw.Constant, PAGE: Int, N: Int):
    i = tw.bid(0)
    length, acc = tw.load(lengths, i, ()), tw.zeros((T, N), tw.float32)

    def page(number):
        valid = cache.slice(1, 0, length - number * PAGE)
        return tw.load(valid, (tw.load(table, (i, number), ()), 0, 1, 0), (1, PAGE, 1, N))

    for k in range(tw.cdiv(length, T)):
        pages = tuple(page(k * (T // PAGE) + part) for part in range(T // PAGE))
        acc = tw.mma(tw.load(a, (i, k), (T, T)), JOIN(pages), acc)
    tw.store(c, (i, 0), acc)


def paged_remarks(run, join, page=16, columns=128, pitch=128):
    """Whatever lies past a sequence's end is NaN."""
    lengths = np.array([700, 0, 17, 64, 1], np.int32)
    table = np.random.default_rng(0).permutation(5 * 704 // page).reshape(5, -1).astype(np.int32)
    a, rows, c = integers(5 * T, 704), integers(5, 704, columns), poisoned(5 * T, columns)
    valid = np.arange(704)[:, None] < lengths[:, None, None]
    cache = np.full((table.size, page, 2, pitch), np.nan, a.dtype)[..., :columns]
    cache[table, :, 1] = np.where(valid, rows, np.nan).reshape(5, -1, page, columns)
    run(paged, (5,), a, cache, table, lengths, c, join, page, columns)
    np.testing.assert_array_equal(c, np.concatenate(wide(a).reshape(5, T, -1) @ (wide(rows) * valid)))
    return remarks(paged, a, cache, table, lengths, c, join, page, columns)


@pytest.mark.parametrize("join", [flat, stacked, in_pairs, transposed])
def test_pages_cut_at_a_length_fill_one_slot_by_the_copy_engine(run, join):
    said = paged_remarks(run, join)
    assert JOINED in said and "cannot" not in said and "threads" not in said


def test_pages_too_short_for_the_swizzle_are_joined_in_registers(run):
    assert JOINED not in paged_remarks(run, flat, page=4, columns=32)


@tw.kernel
def halves(a, b, c, TMA: tw.Constant[bool], STORE: tw.Constant[bool]):
    acc = tw.zeros((T, 2 * T), tw.float32)
    for k in range(tw.cdiv(b.shape[0], T)):
        left = tw.load(b, (k, 3), (T, T), allow_tma=TMA)
        rows = tw.load(a, (tw.bid(0), k), (T, T))
        if STORE:
            tw.store(b, (k, 3), left * 0)
        acc = tw.mma(rows, tw.cat((left, tw.load(b, (k, 0), (T, T), allow_tma=TMA)), 1), acc)
    tw.store(c, (tw.bid(0), 0), acc)


@pytest.mark.parametrize(
    ("kernel", "tma", "store"),
    [
        (halves, True, False),
        (halves, False, False),
        (halves.replace_hints(cluster=2), True, False),
        (halves, True, True),
    ],
    ids=["boxes", "runs", "paired", "overwritten"],
)
def test_columns_from_two_places(run, kernel, tma, store):
    blocks = 1 if store else 4
    a, b, c = integers(blocks * T, 696), integers(696, 4 * T), poisoned(blocks * T, 2 * T)
    expected = wide(a) @ np.hstack([wide(b)[:, 3 * T :], wide(b)[:, :T]])
    run(kernel, (blocks,), a, b, c, tma, store)
    np.testing.assert_array_equal(c, expected)
    assert (JOINED in remarks(kernel, a, b, c, tma, store)) != store
