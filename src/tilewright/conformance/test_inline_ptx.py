"""Inline PTX and its fallback."""

import numpy as np

import tilewright as tw
from tilewright.conformance._samples import sample

#: Comments, labels, local registers, and every spelling of an operand.
ORDERED = """
    .reg .pred %%p;  // "é" \\ ??/ %s {
    setp.lt.s32 %p, %2, $3;  /* $9
    */ mov.b32 $0, $2; mov.b32 $1, $3;
    @%p bra $L_done;
    mov.b32 $0, $3; mov.b32 $1, $2;
$L_done:
"""


def ordered(x, y):
    return tw.minimum(x, y), tw.maximum(x, y)


def narrowed_sum(x, y):
    return (x + y).astype(tw.float16)


def assembled(x, y, double):
    low, high = tw.inline_ptx(ORDERED, x, y, fallback=ordered)
    total = tw.inline_ptx(
        ".reg .f64 t; add.f64 t, $1, $2; cvt.rn.f16.f64 $0, t;", double, tw.float64(1), fallback=narrowed_sum
    )
    return low, high, total, tw.inline_ptx("abs.s32 $0, $1;", -3, fallback=tw.abs)


def test_ptx_and_its_fallback_agree(check):
    x, y, double = sample(np.int32, (16, 64)), sample(np.int32, 64, 1), np.linspace(-9, 9, 50)
    check(assembled, [x, y, double], [np.minimum(x, y), np.maximum(x, y), np.float16(double + 1), np.int32(3)])


def test_only_the_gpu_runs_the_ptx(check, target):
    def disagreeing(x):
        return (tw.inline_ptx("mov.b32 $0, 42;", x, fallback=tw.negative),)

    check(disagreeing, [np.int32([1, 2])], [np.int32([42, 42] if target.startswith("sm_") else [-1, -2])])
