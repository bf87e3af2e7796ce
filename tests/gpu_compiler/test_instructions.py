"""What kernels of the conformance kit become on Hopper."""

import math

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn

import tilewright as tw
from tilewright.conformance.test_inline_ptx import assembled
from tilewright.conformance.test_matrix_products import scaled_gemm


def test_scaled_products_use_the_tensor_cores():
    factors, scales = np.zeros((64, 64), float8_e4m3fn), np.zeros((64, 64), np.uint8)
    arguments = (
        factors,
        scales,
        factors,
        scales,
        np.zeros((64, 32), np.float32),
        tw.float8_e4m3fn,
        tw.float8_e8m0fnu,
        32,
    )
    assert any("runs on wgmma" in str(remark) for remark in tw.compile(scaled_gemm, arguments, target="sm_90").remarks)


@tw.kernel
def one_piece(x, text: tw.Constant, fallback: tw.Constant = tw.sin):
    tw.store(x, 0, tw.inline_ptx(text, tw.load(x, 0, 8), fallback=fallback))


def test_the_text_reaches_the_assembler():
    @tw.kernel
    def kernel(x, double):
        low, high, total, three = assembled(tw.load(x, 0, 512), tw.load(x, 1, 512), tw.load(double, 0, 8))
        tw.store(x, 0, low - high * three)
        tw.store(double, 0, total)

    assert tw.compile(kernel, (np.zeros(8, np.int32), np.zeros(8)), target="sm_90").binary


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["frobnicate.f32 $0, $1;"], "assembler rejects.*frobnicate"),
        (["sin.approx.f32 $0, $1"], "assembler rejects"),
        (["add.f64 $0, $1, $1;"], "assembler rejects"),
        (["add.f32 $0, $1, $2;"], r"names \$2"),
        (["} mov.b32 $0, $1; {"], "braces"),
        (['" : : ); exit('], "cannot hold"),
        (["mov.b32 $0, é;"], "cannot hold 'é'"),
        ([math.pi], "constant string"),
        (["", tw.sum], "shape"),
        (["", tw.isnan], "no registers for bool_"),
    ],
)
def test_bad_ptx_is_reported_at_its_line(arguments, message):
    with pytest.raises(tw.TileError, match=message) as caught:
        tw.compile(one_piece, (np.zeros(8, np.float32), *arguments), target="sm_90")
    assert "tw.inline_ptx(text" in str(caught.value)
