"""The source for AMD's GPUs on the emulator, whose MFMA follows AMD's formulae and not the compiler's tables."""

import attention
import matmul
import ml_dtypes
import numpy as np
import pytest
from checking import exact_attention
from gpu_compiler.matrices import BF16, Int, integers, normal, poisoned, wide

import tilewright as tw

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


@pytest.fixture(autouse=True)
def _on_gfx942():
    with tw.target("emulate:gfx942"):
        yield


@tw.kernel
def _product(a, b, c, M: Int, N: Int, K: Int, DTYPE: tw.Constant):
    x, y = tw.load(a, (0, 0), (M, K)), tw.load(b, (0, 0), (K, N))
    x, y = (x, y) if DTYPE is None else (x.astype(DTYPE), y.astype(DTYPE))
    tw.store(c, (0, 0), tw.mma(x, y, tw.load(c, (0, 0), (M, N))))


def product(architecture, a, b, c, dtype=None):
    arguments = a, b, c, *c.shape, a.shape[1], dtype
    with tw.target(f"emulate:{architecture}"):
        _product[(1,)](*arguments)
        assert any("runs on mfma" in remark.message for remark in tw.compile(_product, arguments).remarks)
    return c


@pytest.mark.parametrize(
    ("architecture", "dtype", "acc", "orders", "cast"),
    [
        ("gfx942", np.float16, np.float32, "FC", None),
        ("gfx942", BF16, np.float32, "CF", None),
        ("gfx942", np.int8, np.int32, "FC", None),
        ("gfx90a", np.int8, np.int32, "CF", None),
        ("gfx942", np.float32, np.float32, "CC", None),
        ("gfx942", np.float32, np.float32, "FF", tw.tfloat32),
        ("gfx90a", np.float64, np.float64, "CC", None),
    ],
)
def test_each_instruction_with_operands_that_lie_either_way(architecture, dtype, acc, orders, cast):
    a, b = np.asarray(integers(64, 64, dtype=dtype), order=orders[0]), integers(64, 96, dtype=dtype)
    b, c = np.asarray(b, order=orders[1]), integers(64, 96, dtype=acc, seed=1)
    expected = wide(a) @ wide(b) + c
    np.testing.assert_array_equal(product(architecture, a, b, c, cast), expected)


@pytest.mark.parametrize(("architecture", "dtypes"), [("gfx942", (E4M3, E4M3)), ("gfx90a", (E5M2, E4M3))])
def test_every_8_bit_float_keeps_its_meaning(architecture, dtypes):
    """Negative zero is NaN in the hardware's format, NaN is a number, and all else is half as much."""
    a, b = np.zeros((256, 64), dtypes[0]), np.zeros((64, 256), dtypes[1])
    a[:, 5], b[5] = (np.arange(256, dtype=np.uint8).view(dtype) for dtype in dtypes)
    with np.errstate(invalid="ignore"):
        expected = wide(a[:, 5:6]) * wide(b[5:6])
    np.testing.assert_array_equal(product(architecture, a, b, np.zeros((256, 256), np.float32)), expected)


def test_the_matmul_example_with_an_h100_s_tiles():
    a, b, c = integers(150, 136), integers(136, 264), poisoned(150, 264)
    matmul.matmul_kernel[2, 2](a, b, c, 128, 256, 64)
    np.testing.assert_array_equal(c, wide(a) @ wide(b))


@pytest.mark.parametrize(("size", "causal"), [(128, True), (64, False)])
def test_the_attention_example(size, causal):
    q, k, v = normal(1, 2, 140, size), normal(1, 1, 290, size, seed=1), normal(1, 1, 290, size, seed=2)
    expected = exact_attention(wide(q), wide(k), wide(v), window=290 if causal else None)
    np.testing.assert_allclose(wide(attention.attention(q, k, v, causal)), expected, atol=0.02)


def test_folds_and_moves_span_64_lanes():
    @tw.kernel
    def shuffle(x, out):
        tile = tw.load(x, (0, 0), (8, 192))
        turned = tile.reshape((8, 3, 64)).permute((0, 2, 1)).reshape((8, 192))
        tw.store(out, (0, 0), tw.cumsum(turned, 1) + tw.max(tile, 1, keepdims=True) * tw.sum(tile, 0, keepdims=True))

    x, out = integers(8, 192, dtype=np.int32), poisoned(8, 192, dtype=np.int32)
    shuffle[(1,)](x, out)
    turned = x.reshape(8, 3, 64).swapaxes(1, 2).reshape(8, 192)
    np.testing.assert_array_equal(out, turned.cumsum(1) + x.max(1, keepdims=True) * x.sum(0))


def test_directed_rounding_is_nvidia_s():
    """There the emulator sets the host's mode for each function. Here all are made from fma."""

    @tw.kernel
    def directed(x, out):
        a, b = tw.load(x, (0,), (16,))[:, None], tw.load(x, (0,), (16,))[None, :]
        for row, mode in tw.static_iter(enumerate((tw.RoundingMode.RZ, tw.RoundingMode.RM, tw.RoundingMode.RP))):
            for column, function in tw.static_iter(enumerate((tw.sub, tw.mul, tw.truediv))):
                tw.store(out, (row, column), function(a, b, rounding_mode=mode))
            tw.store(out, (row, 3), tw.sqrt(a * b, rounding_mode=mode))

    x = np.float32([0, 1e-45, 3e-39, 1 / 3, 1, 7, 3e38, np.inf])
    x, (ours, theirs) = np.concatenate([x, -x]), poisoned(2, 48, 64)
    directed[(1,)](x, ours)
    with tw.target("emulate:sm_90"):
        directed[(1,)](x, theirs)
    np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(np.signbit(ours[ours == 0]), np.signbit(theirs[ours == 0]))
