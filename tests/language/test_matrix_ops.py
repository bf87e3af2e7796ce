"""Matrix products, against float64."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw


@tw.kernel
def gemm(a, b, c, tile: tw.Constant, factor: tw.Constant = None):
    m, n, k = tile
    i, j = tw.bid(0), tw.bid(1)
    acc = tw.zeros((m, n), c.dtype)
    for step in range(tw.num_tiles(a, 1, (m, k))):
        x, y = tw.load(a, index=(i, step), shape=(m, k)), tw.load(b, index=(step, j), shape=(k, n))
        if factor is not None:
            x, y = x.astype(factor), y.astype(factor)
        acc = tw.mma(x, y, acc=acc)
    tw.store(c, index=(i, j), tile=acc)


def small_integers(*shape, low=-3):
    """Every dtype multiplies and sums these exactly."""
    return np.random.default_rng(sum(shape)).integers(low, 4, shape).astype(float)


@pytest.mark.parametrize(
    ("a_dtype", "b_dtype", "c_dtype", "tile"),
    [
        (bfloat16, bfloat16, np.float32, (64, 64, 32)),
        (bfloat16, bfloat16, np.float32, (3, 5, 7)),
        (np.float16, np.float16, np.float32, (16, 24, 16)),
        (np.float16, np.float16, np.float16, (16, 16, 16)),
        (np.float32, np.float32, np.float32, (32, 16, 8)),
        (np.float64, np.float64, np.float64, (8, 8, 4)),
        (float8_e4m3fn, float8_e4m3fn, np.float32, (64, 32, 32)),
        (float8_e5m2, float8_e5m2, np.float16, (16, 16, 32)),
        (np.int8, np.int8, np.int32, (64, 32, 32)),
        (np.int8, np.uint8, np.int32, (16, 16, 32)),
    ],
)
def test_ragged_gemm(run, a_dtype, b_dtype, c_dtype, tile):
    a, b = small_integers(19, 70), small_integers(70, 37, low=0) * (60 if b_dtype is np.uint8 else 1)
    c = np.ones((19, 37), c_dtype)
    run(gemm, (tw.cdiv(19, tile[0]), tw.cdiv(37, tile[1])), a.astype(a_dtype), b.astype(b_dtype), c, tile)
    assert_array_equal(c, a @ b)


def test_bfloat16_multiplies_values_not_bit_patterns(run):
    c = np.zeros((16, 16), np.float32)
    run(gemm, (1, 1), np.full((16, 16), 2, bfloat16), np.full((16, 16), 3, bfloat16), c, (16, 16, 16))
    assert_array_equal(c, 96)


@pytest.mark.parametrize(("factor", "expected"), [(None, 1 + 2**-12), (tw.tfloat32, 1)])
def test_float32_keeps_its_bits_unless_asked(run, factor, expected):
    a, c = np.full((16, 16), 1 + 2**-12, np.float32), np.zeros((16, 16), np.float32)
    run(gemm, (1, 1), a, np.eye(16, dtype=np.float32), c, (16, 16, 16), factor)
    assert_array_equal(c, expected)


def test_no_steps_give_zeros(run):
    c = np.ones((16, 16), np.float32)
    run(gemm, (1, 1), np.ones((16, 0), np.float16), np.ones((0, 16), np.float16), c, (16, 16, 16))
    assert_array_equal(c, 0)


def test_batches_broadcast_and_vectors_lose_their_axis(run):
    @tw.kernel
    def products(a, b, batched, vectors):
        x, y = tw.load(a, (0, 0, 0), (2, 16, 16)), tw.load(b, (0, 0, 0), (2, 16, 16))
        first, row = x.extract((0, 0, 0), (1, 16, 16)), y.extract((0, 0, 0), (1, 1, 16)).reshape(16)
        ones = tw.ones((2, 16, 16), tw.float32)
        tw.store(batched, (0, 0, 0), tw.mma(x, y, ones))
        tw.store(batched, (1, 0, 0), tw.mma(first, y, ones))
        tw.store(batched, (2, 0, 0), y @ first.reshape((16, 16)))
        tw.store(vectors, (0, 0), x @ row)
        tw.store(vectors, (1, 0), tw.matmul(row, x) + row @ row)

    x, y = small_integers(2, 16, 16), small_integers(3, 16, 16)[:2]
    batched, vectors, row = np.zeros((6, 16, 16), np.float32), np.zeros((4, 16), np.float32), y[0, 0]
    run(products, (1,), x.astype(np.float16), y.astype(np.float16), batched, vectors)
    assert_array_equal(batched, np.concatenate([x @ y + 1, x[0] @ y + 1, y @ x[0]]))
    assert_array_equal(vectors, np.concatenate([x @ row, row @ x + row @ row]))


@pytest.mark.parametrize(
    ("factor", "scale", "block"),
    [(tw.float8_e4m3fn, tw.float8_e8m0fnu, 32), (tw.float4_e2m1fn, tw.float8_e4m3fn, 16)],
)
def test_mma_scaled(run, factor, scale, block):
    @tw.kernel
    def scaled(a, a_scales, b, b_scales, c):
        x, y = tw.load(a, (0, 0), (16, 64)).astype(factor), tw.load(b, (0, 0), (64, 8)).astype(factor)
        x_scale, y_scale = tw.load(a_scales, (0, 0), (16, 64 // block)), tw.load(b_scales, (0, 0), (64 // block, 8))
        tw.store(c, (0, 0), tw.mma_scaled(x, x_scale, y, y_scale, tw.ones((16, 8), tw.float32)))

    a, b, c = small_integers(16, 64), small_integers(64, 8) / 2, np.zeros((16, 8), np.float32)
    mantissa = 1.875 if scale is tw.float8_e4m3fn else 1
    a_scales, b_scales = (mantissa * 2 ** small_integers(*shape) for shape in [(16, 64 // block), (64 // block, 8)])
    run(scaled, (1,), np.float32(a), a_scales.astype(scale.numpy), np.float32(b), b_scales.astype(scale.numpy), c)
    assert_allclose(c, 1 + (a * a_scales.repeat(block, 1)) @ (b * b_scales.repeat(block, 0)), rtol=1e-5, atol=1e-3)
