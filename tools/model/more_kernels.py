"""Kinds of kernel that the examples lack."""

import math

import tilewright as tw

Int = tw.Constant[int]


@tw.kernel
def typed_matmul_kernel(a, b, c, DTYPE: tw.Constant, BM: Int, BN: Int, BK: Int):
    i, j = tw.bid(0), tw.bid(1)
    acc = tw.zeros((BM, BN), tw.int32 if tw.int8 == DTYPE else tw.float32)
    for k in range(tw.cdiv(a.shape[1], BK)):
        acc = tw.mma(tw.load(a, (i, k), (BM, BK)).astype(DTYPE), tw.load(b, (k, j), (BK, BN)).astype(DTYPE), acc)
    tw.store(c, (i, j), acc.astype(c.dtype))


@tw.kernel
def split_k_kernel(a, b, c, BM: Int, BN: Int, BK: Int):
    """Adds `a @ b` to `c`. The grid's third axis divides K."""
    i, j, steps = tw.bid(0), tw.bid(1), tw.cdiv(a.shape[1], BK * tw.num_blocks(2))
    acc = tw.zeros((BM, BN), tw.float32)
    for step in range(steps):
        k = tw.bid(2) * steps + step
        acc = tw.mma(tw.load(a, (i, k), (BM, BK)), tw.load(b, (k, j), (BK, BN)), acc)
    rows, columns = i * BM + tw.arange(BM, dtype=tw.int32), j * BN + tw.arange(BN, dtype=tw.int32)
    tw.atomic_add(c, (rows[:, None], columns[None, :]), acc, memory_order=tw.MemoryOrder.RELAXED)


@tw.kernel
def narrow_rms_norm_kernel(x, weight, out, ROWS: Int, WIDTH: Int):
    rows = tw.load(x, (tw.bid(0), 0), (ROWS, WIDTH)).astype(tw.float32)
    normed = rows * tw.rsqrt(tw.sum(rows * rows, 1, keepdims=True) / x.shape[1] + 1e-6)
    tw.store(out, (tw.bid(0), 0), (normed * tw.load(weight, 0, WIDTH)).astype(out.dtype))


@tw.kernel
def looped_rms_norm_kernel(x, weight, out, STEP: Int):
    i, steps, squares = tw.bid(0), tw.cdiv(x.shape[1], STEP), tw.zeros((1, STEP), tw.float32)
    for j in range(steps):
        part = tw.load(x, (i, j), (1, STEP)).astype(tw.float32)
        squares += part * part
    scale = tw.rsqrt(tw.sum(squares) / x.shape[1] + 1e-6)
    for j in range(steps):
        part = tw.load(x, (i, j), (1, STEP)).astype(tw.float32)
        tw.store(out, (i, j), (part * scale * tw.load(weight, j, STEP)).astype(out.dtype))


@tw.kernel
def looped_softmax_kernel(x, out, STEP: Int):
    i, steps, peak, total = tw.bid(0), tw.cdiv(x.shape[1], STEP), -math.inf, 0.0
    for j in range(steps):
        part = tw.load(x, (i, j), (1, STEP), padding_mode=tw.PaddingMode.NEG_INF).astype(tw.float32)
        new_peak = tw.maximum(peak, tw.max(part))
        peak, total = new_peak, total * tw.exp(peak - new_peak) + tw.sum(tw.exp(part - new_peak))
    for j in range(steps):
        part = tw.load(x, (i, j), (1, STEP)).astype(tw.float32)
        tw.store(out, (i, j), (tw.exp(part - peak) * (1 / total)).astype(out.dtype))


@tw.kernel
def cast_kernel(x, out, BLOCK: Int):
    tw.store(out, tw.bid(0), tw.load(x, tw.bid(0), BLOCK).astype(out.dtype))


@tw.kernel
def embedding_kernel(table, indices, out, ROWS: Int, WIDTH: Int):
    rows, columns = tw.load(indices, tw.bid(0), ROWS), tw.arange(WIDTH, dtype=tw.int32)
    tw.store(out, (tw.bid(0), 0), tw.gather(table, (rows[:, None], columns[None, :])))


@tw.kernel
def bias_gelu_kernel(x, bias, out, ROWS: Int, WIDTH: Int):
    where = tw.bid(1), tw.bid(0)
    y = tw.load(x, where, (ROWS, WIDTH)).astype(tw.float32) + tw.load(bias, tw.bid(0), WIDTH)
    tw.store(out, where, (0.5 * y * (1 + tw.erf(y * math.sqrt(0.5)))).astype(out.dtype))


@tw.kernel
def noise_kernel(x, out, seed, BLOCK: Int):
    noise = tw.randn(seed, tw.bid(0) * BLOCK + tw.arange(BLOCK, dtype=tw.int32))
    tw.store(out, tw.bid(0), (tw.load(x, tw.bid(0), BLOCK) + 0.1 * noise).astype(out.dtype))


@tw.kernel
def dropout_kernel(x, out, seed, BLOCK: Int):
    """Drops a tenth."""
    is_kept = tw.rand(seed, tw.bid(0) * BLOCK + tw.arange(BLOCK, dtype=tw.int32)) >= 0.1
    tw.store(out, tw.bid(0), tw.where(is_kept, tw.load(x, tw.bid(0), BLOCK) * (1 / 0.9), 0))
