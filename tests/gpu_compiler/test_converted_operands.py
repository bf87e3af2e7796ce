"""Operands that threads must work on: small integers that become 16-bit floats, and rows that are not aligned."""

import ml_dtypes
import numpy as np
import pytest
from matrices import BF16, Int, integers, poisoned, remarks, wide

import tilewright as tw

HALVES = pytest.mark.parametrize("half", [BF16, np.float16])


@tw.kernel
def widen_bytes(codes, out):
    byte = tw.load(codes, 0, 2048)
    for row, dtype in tw.static_iter(enumerate((tw.int8, tw.uint8, tw.int4, tw.uint4))):
        numbers = tw.unpack_from_bytes(byte, dtype).astype(out.dtype)
        tw.store(out, (row, 0), numbers[None])


@HALVES
def test_every_small_integer_becomes_its_float(run, half):
    codes, out = np.random.default_rng(0).permutation(2048).astype(np.uint8), np.zeros((4, 4096), half)
    run(widen_bytes, (1,), codes, out)
    nibbles = np.stack([codes & 15, codes >> 4], 1).ravel()
    expected = [codes.view(np.int8), codes, nibbles.view(ml_dtypes.int4).astype(int), nibbles]
    for row, numbers in zip(out, expected, strict=True):
        assert row[: len(numbers)].tobytes() == numbers.astype(half).tobytes()


@tw.kernel
def arithmetic(x, y, out):
    a, b = tw.load(x, tw.bid(0), 1024), tw.load(y, tw.bid(0), 1024)
    tw.store(out, (0, tw.bid(0)), tw.cat(((a + b)[None], (a - b)[None], (a * b + a)[None]), 0))


@HALVES
def test_arithmetic_on_pairs_rounds_once_for_each_op(run, half):
    x = np.arange(2**16, dtype=np.uint16).view(half)
    y, out = np.random.default_rng(0).permutation(x), np.zeros((3, 2**16), half)
    run(arithmetic, (64,), x, y, out)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(wide(out), wide(np.stack([x + y, x - y, x * y + x])))


@tw.kernel
def shifted_product(a, b, c, shift, M: Int, N: Int, K: Int):
    i, acc = tw.bid(0), tw.zeros((M, N), c.dtype)
    for k in range(tw.cdiv(b.shape[0] + shift, K)):
        left = tw.load_at(a, (1, i * M, k * K - shift), (1, M, K)).reshape((M, K))
        acc = tw.mma(left, tw.load_at(b, (0, k * K - shift), (N, K), order="F").transpose(), acc)
    tw.store(c, (i, 0), acc)


@pytest.mark.parametrize(
    ("dtype", "tile", "depth", "shift"),
    [
        (BF16, (128, 136, 64), 331, 0),
        (BF16, (64, 24, 16), 70, 3),
        (np.int8, (192, 32, 64), 203, 1),
        (np.int8, (64, 16, 32), 2, 1),
    ],
)
def test_rows_of_any_pitch_run_ahead(run, dtype, tile, depth, shift):
    rows, columns = 2 * tile[0] + 11, tile[1] - 3
    a, b = integers(2, rows, depth, dtype=dtype), integers(columns, depth + 2, dtype=dtype)[:, 1:-1].T
    c = poisoned(rows, columns, dtype=np.int32 if dtype == np.int8 else np.float32)
    run(shifted_product, (3,), a, b, c, shift, *tile)
    np.testing.assert_array_equal(c, wide(a[1]) @ wide(b))
    assert remarks(shifted_product, a, b, c, shift, *tile).count("runs ahead on the loader's threads") == 2
