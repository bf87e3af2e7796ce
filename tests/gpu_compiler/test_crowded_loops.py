"""Loops with several sums of products, such as a backward pass has, and the tiles that they add to memory."""

import numpy as np
import pytest
from matrices import Int, integers, remarks, wide
from numpy.testing import assert_array_equal

import tilewright as tw


@tw.kernel
def add_products(a, b, sums, first_row, BM: Int, BN: Int):
    product = tw.mma(
        tw.load(a, (0, tw.bid(0)), (BM, 64)), tw.load(b, (tw.bid(0), 0), (64, BN)), tw.zeros((BM, BN), tw.float32)
    )
    for _ in range(2):
        sums.tiled_view((1, BM, BN)).atomic_store_add((1, first_row, 0), product[None])


@pytest.mark.parametrize(("width", "first_row", "by_engine"), [(120, 0, True), (120, -1, True), (119, 0, False)])
def test_a_product_is_added_within_its_array(run, width, first_row, by_engine):
    a, b, whole = integers(128, 320), integers(320, 128), integers(3, 100, 128, dtype=np.float32)
    expected = whole.copy()
    expected[1, :, :width] += 2 * (wide(a) @ wide(b))[:100, :width] * (first_row == 0)
    run(add_products, 5, a, b, whole[:, :, :width], first_row, 128, 128)
    assert_array_equal(whole, expected)
    said = remarks(add_products, a, b, whole[:, :, :width], first_row, 128, 128)
    assert ("atomic goes through shared memory and the copy engine" in said) == by_engine


def test_a_block_reads_what_it_added(run):
    @tw.kernel
    def add_then_copy(a, sums, out):
        tile = tw.load(a, (0, 0), (64, 64))
        sums.tiled_view((64, 64)).atomic_store_add((0, 0), tw.mma(tile, tile, tw.zeros((64, 64), tw.float32)))
        tw.store(out, (0, 0), tw.load(sums, (0, 0), (64, 64), order="F"))

    a, sums, out = integers(64, 64), np.ones((64, 64), np.float32), np.zeros((64, 64), np.float32)
    run(add_then_copy, 1, a, sums, out)
    assert_array_equal(out.T, wide(a) @ wide(a) + 1)


@tw.kernel
def two_chains(x, y, rows, offsets, out):
    left, right = tw.load(x, (0, 0), (128, 128)), tw.load(y, (0, 0), (128, 128))
    first = second = tw.zeros((128, 128), tw.float32)
    for i in range(tw.cdiv(rows.shape[0], 64)):
        tile, both = tw.load(rows, (i, 0), (64, 128)), tw.load(offsets, (0, i), (2, 64))
        one = tw.mma(left, tile.transpose(), tw.zeros((128, 64), tw.float32))
        other = tw.mma(right, tile.transpose(), tw.broadcast_to(tw.extract(both, (1, 0), (1, 64)), (128, 64)))
        seen = i * 64 + tw.arange(64, dtype=tw.int32) >= tw.arange(128, dtype=tw.int32)[:, None]
        one = tw.where(seen, one + tw.extract(both, (0, 0), (1, 64)), 0)
        first, second = tw.mma(one.astype(x.dtype), tile, first), tw.mma(other.astype(x.dtype), tile, second)
    tw.store(out, (0, 0), first)
    tw.store(out, (1, 0), second)


def test_two_chains_of_products_fit_the_registers(run):
    x, y, rows = (integers(n, 128, seed=n + i).clip(-1, 1) for i, n in enumerate([128, 128, 300]))
    args = x, y, rows, integers(2, 300, dtype=np.float32), np.zeros((256, 128), np.float32)
    run(two_chains, 1, *args)
    one, other = (wide(tile) @ wide(rows).T + offset for tile, offset in zip((x, y), args[3], strict=True))
    assert_array_equal(args[4], np.vstack([np.triu(one), other]) @ wide(rows))
    said = [remark.message for remark in tw.compile(two_chains, args, target="sm_90").remarks if remark.declined]
    assert not [message for message in said if "serialized" in message or "run ahead" in message]
