"""Engram's gate and short convolution, which follow its lookup and its projections."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arrays import FLOATS, Array, Int, dtype_of, empty, sum_dtype
from tilewright.ops._checks import check
from tilewright.ops._operator import operator
from tilewright.ops._rows.activations import ACTIVATIONS
from tilewright.ops._rows.passes import Passes, Summary, add_each, launch_passes, rows_of
from tilewright.ops._rows.tiling import Shape, Tile, launch_next, tiling_of

_WIDEST, _MOST_TAPS = 4096, 16
#: A tile of the convolution has the lesser number of tokens if the greater would leave the device idle.
_TOKENS, _FEW_TOKENS, _WIDTH = 16, 2, 256
_silu = ACTIVATIONS["silu"]


def engram(
    h: Array,
    k: Array,
    v: Array,
    h_weight: Array,
    k_weight: Array,
    conv_weight: Array,
    taps: Array,
    *,
    dilation: int = 1,
    eps: float = 1e-6,
) -> Array:
    """`u + silu(conv(rms_norm(u, conv_weight)))`, where `u` is `v` times a gate. It has no gradient.

    The hidden states `h`, the keys `k` and the values `v` are [B, T, D]. A token's gate is the sigmoid of the dot
    product of `rms_norm(h, h_weight)` and `rms_norm(k, k_weight)`, over `sqrt(D)`. The convolution is causal, and
    treats each of the D channels by itself. `taps` is [up to 16, D]: the last is for the token itself, and each earlier
    one reaches `dilation` tokens further back.
    """
    return _engram(h, k, v, h_weight, k_weight, conv_weight, taps, dilation, eps)


@operator()
def _engram(
    h: Array,
    k: Array,
    v: Array,
    h_weight: Array,
    k_weight: Array,
    conv_weight: Array,
    taps: Array,
    dilation: int,
    eps: float,
) -> Iterator[Array]:
    check("h", h, ("B", "T", "D"), FLOATS)
    batch, length, width = h.shape
    for name, array in ("k", k), ("v", v):
        check(name, array, h.shape, (dtype_of(h),))
    for name, array in ("h_weight", h_weight), ("k_weight", k_weight), ("conv_weight", conv_weight):
        check(name, array, (width,), FLOATS)
    check("taps", taps, ("taps", width), FLOATS)
    if not 0 < taps.shape[0] <= _MOST_TAPS:
        raise ValueError(f"`taps` must have 1 to {_MOST_TAPS} rows, but has {taps.shape[0]}")
    if not 0 < dilation < 2**24:
        raise ValueError(f"`dilation` must be from 1 to 2**24 - 1, not {dilation}")
    yield (out := empty(v))
    if 0 in h.shape:
        return
    gates = empty(h, (batch, length, 2), sum_dtype(dtype_of(h)))
    arguments = h, k, v, h_weight, k_weight, np.float64(eps), gates
    launch_passes(gates_kernel, tiling_of(h, _WIDEST, _WIDEST), *arguments, writes_rows=False)
    tokens = _TOKENS if batch * length * width >= _TOKENS * _WIDTH * tw.device(h).processors else _FEW_TOKENS
    grid = tw.cdiv(length, tokens), tw.cdiv(width, _WIDTH), batch
    launch_next(convolution_kernel, grid, v, gates, conv_weight, taps, dilation, out, taps.shape[0], tokens)


@tw.kernel
def gates_kernel(
    h: Array, k: Array, v: Array, h_weight: Array, k_weight: Array, eps: Tile, gates: Array,
    parts: Array, TILE: Shape, PASSES: Passes,
) -> None:  # fmt: skip
    """For each token, what `v` is multiplied by to give `u`, and to give `u` normalised."""
    rows, wide = rows_of(h, parts, TILE, PASSES), gates.dtype
    readers, share, eps = tuple(rows.reader(x) for x in (h, k, v)), 1 / h.shape[2].astype(wide), eps.astype(wide)

    def sums(j: Tile) -> Summary:
        hidden, key, value = tuple(read(j) for read in readers)
        gain = tw.load(h_weight, j, TILE[2]).astype(wide) * tw.load(k_weight, j, TILE[2]).astype(wide)
        terms = hidden * hidden, key * key, value * value, hidden * key * gain
        return tuple(tw.sum(term, 2, keepdims=True) for term in terms)

    hh, kk, vv, hk = rows.summarise(sums, add_each, (0, 0, 0, 0), wide)
    gate = tw.sigmoid(hk * tw.rsqrt(hh * share + eps) * tw.rsqrt(kk * share + eps) * tw.sqrt(share))
    if rows.is_leader():
        rows.store(gates, 0, gate)
        rows.store(gates, 1, gate * tw.rsqrt(gate * gate * vv * share + eps))


@tw.kernel(num_warp_groups=1)  # so that several tokens share each thread's taps
def convolution_kernel(
    v: Array, gates: Array, weight: Array, taps: Array, dilation: Tile, out: Array, TAPS: Int, TOKENS: Int
) -> None:
    tw.grid_dependency_control_wait()
    batch, first, j, wide = tw.bid(2), tw.bid(0) * TOKENS, tw.bid(1), gates.dtype

    def values(back: Tile) -> Tile:
        return tw.load_at(v, (batch, first - back, j * _WIDTH), (1, TOKENS, _WIDTH)).astype(wide)

    def factors(back: Tile, which: int) -> Tile:
        return tw.load_at(gates, (batch, first - back, which), (1, TOKENS, 1))

    def tap(step: int) -> Tile:
        return tw.load(taps, (TAPS - 1 - step, j), (1, _WIDTH)).astype(wide)

    own = values(0)
    total: Any = own * factors(0, 1) * tap(0)
    for step in tw.static_iter(range(1, TAPS)):
        total += values(step * dilation) * factors(step * dilation, 1) * tap(step)
    result = own * factors(0, 0) + _silu(total * tw.load(weight, j, _WIDTH).astype(wide), v.dtype)[0]
    tw.store(out, (batch, tw.bid(0), j), result.astype(out.dtype))
