"""Three changes to the matmul that need nothing from the compiler. Run this file to check them."""

import math

import tilewright as tw

Int = tw.Constant[int]
GELU_SCALE = math.sqrt(2 / math.pi)


def tanh(x):
    return tw.tanh(x, rounding_mode=tw.RoundingMode.APPROX)


@tw.kernel
def linear_gelu_residual_kernel(x, w, bias, residual, out, BM: Int, BN: Int, BK: Int):
    i, j = tw.bid(0), tw.bid(1)
    acc = tw.zeros((BM, BN), tw.float32)
    for k in range(tw.cdiv(x.shape[1], BK)):
        acc = tw.mma(tw.load(x, (i, k), (BM, BK)), tw.load(w, (k, j), (BK, BN)), acc)
    y = acc + tw.load(bias, j, BN)
    y = 0.5 * y * (1 + tanh(GELU_SCALE * (y + 0.044715 * y * y * y)))
    tw.store(out, (i, j), (y + tw.load(residual, (i, j), (BM, BN))).astype(out.dtype))


@tw.kernel
def swiglu_kernel(x, w_gate, w_up, out, BM: Int, BN: Int, BK: Int):
    i, j = tw.bid(0), tw.bid(1)
    gate = up = tw.zeros((BM, BN), tw.float32)
    for k in range(tw.cdiv(x.shape[1], BK)):
        rows = tw.load(x, (i, k), (BM, BK))
        gate = tw.mma(rows, tw.load(w_gate, (k, j), (BK, BN)), gate)
        up = tw.mma(rows, tw.load(w_up, (k, j), (BK, BN)), up)
    sigmoid = tw.truediv(1.0, 1 + tw.exp(-gate), rounding_mode=tw.RoundingMode.APPROX)
    tw.store(out, (i, j), (gate * sigmoid * up).astype(out.dtype))


@tw.kernel
def batched_matmul_kernel(a, b, out, BM: Int, BN: Int, BK: Int):
    i, j, batch = tw.bid(0), tw.bid(1), tw.bid(2)
    acc = tw.zeros((BM, BN), tw.float32)
    for k in range(tw.cdiv(a.shape[2], BK)):
        left = tw.load(a, (batch, i, k), (1, BM, BK)).reshape((BM, BK))
        right = tw.load(b, (batch, k, j), (1, BK, BN)).reshape((BK, BN))
        acc = tw.mma(left, right, acc)
    tw.store(out, (batch, i, j), acc.astype(out.dtype)[None])


def linear_gelu_residual(x, w, bias, residual, out=None):
    """`gelu(x @ w + bias) + residual`, with GELU in its tanh form."""
    m, n = residual.shape
    out = tw.empty((m, n), x.dtype, like=x) if out is None else out
    linear_gelu_residual_kernel[tw.cdiv(m, 128), tw.cdiv(n, 256)](x, w, bias, residual, out, 128, 256, 64)
    return out


def swiglu(x, w_gate, w_up, out=None):
    """`silu(x @ w_gate) * (x @ w_up)`."""
    m, n = x.shape[0], w_gate.shape[1]
    out = tw.empty((m, n), x.dtype, like=x) if out is None else out
    swiglu_kernel[tw.cdiv(m, 128), tw.cdiv(n, 128)](x, w_gate, w_up, out, 128, 128, 64)
    return out


def batched_matmul(a, b, out=None):
    batch, m, n = a.shape[0], a.shape[1], b.shape[2]
    out = tw.empty((batch, m, n), a.dtype, like=a) if out is None else out
    batched_matmul_kernel[tw.cdiv(m, 128), tw.cdiv(n, 256), batch](a, b, out, 128, 256, 64)
    return out


if __name__ == "__main__":
    import numpy as np
    from checking import check, random

    (x, exact_x), (w, exact_w), (up, exact_up) = random(300, 200), *(random(200, 520, scale=0.1) for _ in range(2))
    (bias, exact_bias), (residual, exact_residual) = random(520), random(300, 520)
    y = exact_x @ exact_w + exact_bias
    gelu = 0.5 * y * (1 + np.tanh(GELU_SCALE * (y + 0.044715 * y**3)))
    check("linear + bias + GELU + residual", linear_gelu_residual(x, w, bias, residual), gelu + exact_residual)
    gate = exact_x @ exact_w
    check("SwiGLU", swiglu(x, w, up), gate / (1 + np.exp(-gate)) * (exact_x @ exact_up))
    (a, exact_a), (b, exact_b) = random(3, 200, 136), random(3, 136, 264)
    check("batched matmul", batched_matmul(a, b), exact_a @ exact_b)
