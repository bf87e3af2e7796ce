"""Matrix products, against float64."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2, float8_e8m0fnu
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
        (float8_e5m2, float8_e4m3fn, np.float32, (64, 32, 32)),
        (np.int8, np.int8, np.int32, (64, 32, 32)),
        (np.int8, np.uint8, np.int32, (16, 16, 32)),
    ],
)
def test_ragged_gemm(run, a_dtype, b_dtype, c_dtype, tile):
    a, b = small_integers(19, 70), small_integers(70, 37, low=0) * (60 if b_dtype is np.uint8 else 1)
    c = np.ones((19, 37), c_dtype)
    run(gemm, (tw.cdiv(19, tile[0]), tw.cdiv(37, tile[1])), a.astype(a_dtype), b.astype(b_dtype), c, tile)
    assert_array_equal(c, a @ b)


@pytest.mark.parametrize(("factor", "expected"), [(None, 1 + 2**-12), (tw.tfloat32, 1)])
def test_t10_float32_keeps_its_bits_unless_asked(run, factor, expected):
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


def test_matmul_follows_numpy(check):
    def products(deep, stack, half, byte, fp8):
        return tw.matmul(deep, stack), half @ deep, byte @ byte, fp8 @ fp8

    dtypes = np.float32, bfloat16, np.float16, np.int8, float8_e4m3fn
    numbers = [small_integers(*shape) for shape in [(2, 1, 8, 4), (3, 4, 5), (8,), (32, 32), (32, 32)]]
    deep, stack, half, byte, fp8 = numbers
    expected = [np.float32(deep @ stack), np.float32(half @ deep), np.int32(byte @ byte * 25).astype(np.int8)]
    numbers[3] = byte * 5
    inputs = [x.astype(dtype) for x, dtype in zip(numbers, dtypes, strict=True)]
    check(products, inputs, [*expected, (fp8 @ fp8).astype(float8_e4m3fn)])


def test_fast_accumulation(check):
    def fast(x, y, acc):
        return (tw.mma(x, y, acc, use_fast_acc=True),)

    x, y, acc = small_integers(64, 32), small_integers(32, 64), small_integers(64, 64)
    check(fast, [x.astype(float8_e4m3fn), y.astype(float8_e4m3fn), np.float32(acc)], [np.float32(acc + x @ y)])


@tw.kernel
def scaled_gemm(a, a_scales, b, b_scales, c, factor: tw.Constant, scale: tw.Constant, block: tw.Constant):
    acc = tw.ones((64, 32), tw.float32)
    for k in range(tw.num_tiles(a, 1, (64, 64))):
        x, y = tw.load(a, (0, k), (64, 64)).astype(factor), tw.load(b, (k, 0), (64, 32)).astype(factor)
        x_scale, y_scale = tw.load(a_scales, (0, k), (64, 64 // block)), tw.load(b_scales, (k, 0), (64 // block, 32))
        acc = tw.mma_scaled(x, tw.bitcast(x_scale, scale), y, tw.bitcast(y_scale, scale), acc)
    tw.store(c, (0, 0), acc)


@pytest.mark.parametrize(
    ("factor", "scale", "block"),
    [
        (tw.float8_e4m3fn, tw.float8_e8m0fnu, 32),
        (tw.float8_e5m2, tw.float8_e8m0fnu, 32),
        (tw.float4_e2m1fn, tw.float8_e8m0fnu, 16),
        (tw.float4_e2m1fn, tw.float8_e4m3fn, 16),
        (tw.float4_e2m1fn, tw.float8_e5m3fnu, 32),
    ],
    ids=str,
)
def test_mma_scaled(run, factor, scale, block):
    one, steps = {tw.float8_e8m0fnu: (127, 1), tw.float8_e4m3fn: (56, 8), tw.float8_e5m3fnu: (120, 8)}[scale]
    a, b, c = small_integers(64, 128), small_integers(128, 32) / 2, np.zeros((64, 32), np.float32)
    codes = [one + small_integers(*shape) for shape in [(64, 128 // block), (128 // block, 32)]]
    a_scales, b_scales = ((1 + code % steps / steps) * 2 ** ((code - one) // steps) for code in codes)
    arguments = np.float32(a), np.uint8(codes[0]), np.float32(b), np.uint8(codes[1]), c, factor, scale, block
    run(scaled_gemm, (1,), *arguments)
    assert_allclose(c, 1 + (a * a_scales.repeat(block, 1)) @ (b * b_scales.repeat(block, 0)), rtol=1e-5, atol=1e-3)


def test_scaled_batches_broadcast(check):
    def scaled(x, x_scale, y, y_scale):
        return (tw.mma_scaled(x, x_scale, y, y_scale, acc=tw.zeros((2, 4, 8), tw.float32)),)

    x, y = small_integers(2, 4, 32), small_integers(32, 8)
    x_scale, y_scale = 2 ** small_integers(2, 4, 1), 2 ** small_integers(1, 8)
    inputs = map(np.ndarray.astype, (x, x_scale, y, y_scale), (float8_e4m3fn, float8_e8m0fnu) * 2)
    check(scaled, inputs, [np.float32((x * x_scale) @ (y * y_scale))])
