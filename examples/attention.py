"""Attention in one pass over the keys: causal or not, grouped queries, any length. Run this file to check it."""

import math

import tilewright as tw


@tw.kernel
def attention_kernel(
    q, k, v, out, scale, CAUSAL: tw.Constant[bool], BM: tw.Constant[int], BN: tw.Constant[int], D: tw.Constant[int]
):
    i, head, batch = tw.bid(0), tw.bid(1), tw.bid(2)
    kv_head = head // (q.shape[1] // k.shape[1])
    keys = k.shape[2]
    first_row = i * BM + keys - q.shape[2]  # the last query lines up with the last key
    rows = first_row + tw.arange(BM, dtype=tw.int32)[:, None]
    queries = tw.load(q, (batch, head, i, 0), (1, 1, BM, D)).reshape((BM, D))

    peak = tw.full((BM, 1), -math.inf, tw.float32)
    total = tw.zeros((BM, 1), tw.float32)
    acc = tw.zeros((BM, D), tw.float32)
    for j in range(tw.cdiv(min(first_row + BM, keys) if CAUSAL else keys, BN)):
        key = tw.load(k, (batch, kv_head, j, 0), (1, 1, BN, D)).reshape((BN, D))
        scores = tw.mma(queries, key.transpose(), tw.zeros((BM, BN), tw.float32))
        columns = j * BN + tw.arange(BN, dtype=tw.int32)[None, :]
        scores = tw.where(columns <= rows if CAUSAL else columns < keys, scores, -math.inf)

        new_peak = tw.maximum(peak, tw.max(scores, 1, keepdims=True) * scale)
        shift = tw.where(new_peak == -math.inf, 0.0, new_peak)  # a row may have seen no key yet
        weights = tw.exp2(scores * scale - shift, flush_to_zero=True)
        decay = tw.exp2(peak - shift, flush_to_zero=True)
        peak, total = new_peak, total * decay + tw.sum(weights, 1, keepdims=True)

        value = tw.load(v, (batch, kv_head, j, 0), (1, 1, BN, D)).reshape((BN, D))
        acc = tw.mma(weights.astype(v.dtype), value, acc * decay)

    acc = acc * tw.where(total == 0, 0.0, 1 / total)
    tw.store(out, (batch, head, i, 0), acc.astype(out.dtype).reshape((1, 1, BM, D)))


def attention(q, k, v, causal=False, out=None):
    """Arrays are (batch, heads, length, head size). `k` and `v` may have fewer heads than `q`, and another length."""
    batch, heads, length, size = q.shape
    out = tw.empty(q.shape, q.dtype, like=q) if out is None else out
    bm, bn = (192, 128) if size <= 64 else (128, 128) if size <= 128 else (128, 64)
    scale = math.log2(math.e) / math.sqrt(size)  # the kernel works in powers of two
    attention_kernel[tw.cdiv(length, bm), heads, batch](q, k, v, out, scale, causal, bm, bn, size)
    return out


if __name__ == "__main__":
    from checking import check, exact_attention, random

    (q, exact_q), (k, exact_k), (v, exact_v) = random(2, 4, 300, 128), random(2, 2, 333, 128), random(2, 2, 333, 128)
    check("attention", attention(q, k, v), exact_attention(exact_q, exact_k, exact_v))
    check("causal attention", attention(q, k, v, causal=True), exact_attention(exact_q, exact_k, exact_v, window=333))
