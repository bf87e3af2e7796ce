"""Attention with a soft cap, and with a sliding window, from one shared step. Run this file to check them."""

import math

import tilewright as tw

Int = tw.Constant[int]
LOG2_E = math.log2(math.e)


def load_head(array, index, ROWS, D, heads):
    """Tile `index` of this block's head. `array` may have fewer than `heads`."""
    head = tw.bid(1) // (heads // array.shape[1])
    return tw.load(array, (tw.bid(2), head, index, 0), (1, 1, ROWS, D)).reshape((ROWS, D))


def start(BM, D):
    return tw.full((BM, 1), -math.inf, tw.float32), tw.zeros((BM, 1), tw.float32), tw.zeros((BM, D), tw.float32)


def absorb(scores, scale, value, peak, total, acc):
    """One step of the running softmax of `2 ** (scores * scale)`."""
    new_peak = tw.maximum(peak, tw.max(scores, 1, keepdims=True) * scale)
    shift = tw.where(new_peak == -math.inf, 0.0, new_peak)
    weights = tw.exp2(scores * scale - shift, flush_to_zero=True)
    decay = tw.exp2(peak - shift, flush_to_zero=True)
    total = total * decay + tw.sum(weights, 1, keepdims=True)
    return new_peak, total, tw.mma(weights.astype(value.dtype), value, acc * decay)


def finish(out, total, acc):
    acc = acc * tw.where(total == 0, 0.0, 1 / total)
    tw.store(out, (tw.bid(2), tw.bid(1), tw.bid(0), 0), acc.astype(out.dtype)[None, None])


@tw.kernel
def soft_cap_kernel(q, k, v, out, scale, cap, BM: Int, BN: Int, D: Int):
    heads, keys = q.shape[1], k.shape[2]
    queries = load_head(q, tw.bid(0), BM, D, heads)
    peak, total, acc = start(BM, D)
    for j in range(tw.cdiv(keys, BN)):
        scores = tw.mma(queries, load_head(k, j, BN, D, heads).transpose(), tw.zeros((BM, BN), tw.float32))
        scores = tw.tanh(scores * (scale / cap), rounding_mode=tw.RoundingMode.APPROX)
        scores = tw.where(j * BN + tw.arange(BN, dtype=tw.int32) < keys, scores, -math.inf)
        peak, total, acc = absorb(scores, cap * LOG2_E, load_head(v, j, BN, D, heads), peak, total, acc)
    finish(out, total, acc)


@tw.kernel
def window_kernel(q, k, v, out, scale, window, BM: Int, BN: Int, D: Int):
    heads, first_row = q.shape[1], tw.bid(0) * BM + k.shape[2] - q.shape[2]
    rows = first_row + tw.arange(BM, dtype=tw.int32)[:, None]
    queries = load_head(q, tw.bid(0), BM, D, heads)
    peak, total, acc = start(BM, D)
    for j in range(max(first_row - window + 1, 0) // BN, tw.cdiv(first_row + BM, BN)):
        scores = tw.mma(queries, load_head(k, j, BN, D, heads).transpose(), tw.zeros((BM, BN), tw.float32))
        columns = j * BN + tw.arange(BN, dtype=tw.int32)
        scores = tw.where((columns <= rows) & (columns > rows - window), scores, -math.inf)
        peak, total, acc = absorb(scores, scale * LOG2_E, load_head(v, j, BN, D, heads), peak, total, acc)
    finish(out, total, acc)


def launch(kernel, q, k, v, out, option):
    batch, heads, length, size = q.shape
    out = tw.empty(q.shape, q.dtype, like=q) if out is None else out
    kernel[tw.cdiv(length, 128), heads, batch](q, k, v, out, size**-0.5, option, 128, 128 if size <= 128 else 64, size)
    return out


def soft_cap_attention(q, k, v, cap, out=None):
    """Every query sees every key, with scores of `cap * tanh(scores / cap)`."""
    return launch(soft_cap_kernel, q, k, v, out, float(cap))


def window_attention(q, k, v, window, out=None):
    """Causal, and each query sees only the last `window` keys."""
    return launch(window_kernel, q, k, v, out, window)


if __name__ == "__main__":
    from checking import check, exact_attention, random

    arrays, exact = zip(random(1, 4, 600, 128), random(1, 2, 600, 128), random(1, 2, 600, 128), strict=True)
    check("soft cap", soft_cap_attention(*arrays, 2.0), exact_attention(*exact, cap=2.0))
    check("sliding window", window_attention(*arrays, 300), exact_attention(*exact, window=300))
