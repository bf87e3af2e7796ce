"""Manifold-constrained hyper-connections: a residual of several streams, which each layer reads and mixes anew."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arrays import FLOATS, Array, Int, dtype_of, empty, power_of_two, round_up, sum_dtype
from tilewright.ops._checks import check
from tilewright.ops._operator import operator
from tilewright.ops._rows.tiling import Tile, hinted, launch_next

_MOST_STREAMS = 8
#: The tokens and the depth of a step of the projection, and the most blocks that share its depth.
_TOKENS, _DEPTH, _MOST_SPLITS = 64, 64, 32
_MIXED_TOKENS = 4
#: A block's part of each stream. A few tokens are soonest done in narrow parts.
_WIDE, _NARROW = 1024, 256


def mhc_pre(
    residual: Array,
    weight: Array,
    scale: Array,
    bias: Array,
    *,
    rms_eps: float = 1e-6,
    eps: float = 1e-6,
    sinkhorn_iters: int = 20,
) -> tuple[Array, Array, Array]:
    """What precedes a layer in mHC, as in vLLM: gives `post`, `comb` and the layer's input. It has no gradient.

    `residual` is [..., n, C], for up to 8 streams. Each token's n * C numbers are RMS-normalised and multiplied by
    `weight`, [2n + n * n, n * C]. The parts of n, n and n * n results are multiplied by the three numbers in `scale`,
    and `bias` is added.

    | Result | Shape | From the part |
    |---|---|---|
    | `post` | [..., n] | Twice the sigmoid of the second |
    | `comb` | [..., n, n] | The softmax of the third, plus `eps`; its columns and rows then sum to 1 by turns |
    | The input | [..., C] | The sum of the streams, weighted by the sigmoid of the first plus `eps` |

    `post` and `comb` are float32, or float64 if `residual` is.
    """
    post, comb, out = _mhc_pre(residual, weight, scale, bias, rms_eps, eps, sinkhorn_iters)
    return post, comb, out


def mhc_post(x: Array, residual: Array, post: Array, comb: Array) -> Array:
    """The residual after a layer whose output is `x`, [..., C]. It has no gradient.

    Stream j is `post[j] * x` plus the sum over i of `comb[i, j] * residual[i]`. `mhc_pre` gives `post` and `comb`.
    """
    return _mhc_post(x, residual, post, comb)


def _streams_of(residual: Array) -> Any:
    check("residual", residual, None, FLOATS)
    if residual.ndim < 2 or not 0 < residual.shape[-2] <= _MOST_STREAMS or not residual.shape[-1]:
        raise ValueError(f"`residual` must be [..., 1 to {_MOST_STREAMS} streams, C], but is {tuple(residual.shape)}")
    return residual.shape[:-2], *residual.shape[-2:]


@operator(results=("post", "comb", "out"))
def _mhc_pre(
    residual: Array, weight: Array, scale: Array, bias: Array, rms_eps: float, eps: float, sinkhorn_iters: int
) -> Iterator[Array]:
    leading, n, width = _streams_of(residual)
    check("weight", weight, (count := 2 * n + n * n, n * width), FLOATS)
    check("scale", scale, (3,), FLOATS)
    check("bias", bias, (count,), FLOATS)
    if sinkhorn_iters < 1:
        raise ValueError(f"`sinkhorn_iters` must be 1 or more, not {sinkhorn_iters}")
    wide = sum_dtype(dtype_of(residual))
    post, comb = empty(residual, (*leading, n), wide), empty(residual, (*leading, n, n), wide)
    yield post, comb, (out := empty(residual, (*leading, width)))
    if not (tokens := math.prod(leading)):
        return

    x, blocks = residual.reshape(tokens, n * width), tw.cdiv(tokens, _TOKENS)
    splits = min(tw.cdiv(2 * tw.device(x).processors, blocks), tw.cdiv(n * width, _DEPTH), _MOST_SPLITS)
    products, squares = empty(x, (tokens, splits, round_up(count, 8)), wide), empty(x, (tokens, splits), wide)
    projection_kernel[blocks, splits](x, weight, products, squares, products.shape[2])
    pre = empty(x, (tokens, n), wide)
    arrays = products, squares, scale, bias, pre, post.reshape(tokens, n), comb.reshape(tokens, n, n)
    numbers = n * width, np.float64(rms_eps), np.float64(eps), sinkhorn_iters
    launch_next(coefficients_kernel, (tw.cdiv(tokens, _MIXED_TOKENS),), *arrays, *numbers, n, power_of_two(splits))
    _launch_on_streams(gathering_kernel, x.reshape(tokens, n, width), pre, out.reshape(tokens, width))


@tw.kernel
def projection_kernel(x: Array, weight: Array, products: Array, squares: Array, COLUMNS: Int) -> None:
    i, split, wide = tw.bid(0), tw.bid(1), products.dtype
    acc, square = tw.zeros((_TOKENS, COLUMNS), wide), tw.zeros((_TOKENS,), wide)
    for k in range(split, tw.cdiv(x.shape[1], _DEPTH).astype(tw.int32), tw.num_blocks(1)):
        tile = tw.load(x, (i, k), (_TOKENS, _DEPTH))
        weights = tw.load(weight, (0, k), (COLUMNS, _DEPTH)).astype(wide).T
        acc += _precise_product(tile, weights) if x.dtype.bitwidth == 16 else tile.astype(wide) @ weights
        square += tw.sum(tile.astype(wide) * tile.astype(wide), 1)
    tw.store(products, (i, split, 0), acc[:, None])
    tw.store(squares, (i, split), square[:, None])


def _precise_product(tile: Tile, weights: Tile) -> Tile:
    """Of a 16-bit tile and float32 weights. Those are a sum of narrow parts, which tensor cores can multiply."""
    narrow, count = (tw.bfloat16, 3) if tile.dtype == tw.bfloat16 else (tw.tfloat32, 2)
    parts: Any = ()
    for _ in tw.static_iter(range(count)):
        parts += (weights.astype(narrow),)
        weights -= parts[-1].astype(tw.float32)
    sums = tw.zeros((tile.shape[0], weights.shape[1]), tw.float32)
    for part in parts[::-1]:
        sums = tw.mma(tile.astype(narrow), part, sums)
    return sums


@tw.kernel
def coefficients_kernel(
    products: Array, squares: Array, scale: Array, bias: Array, pre: Array, post: Array, comb: Array,
    depth: Tile, rms_eps: Tile, eps: Tile, turns: Tile, N: Int, SPLITS: Int,
) -> None:  # fmt: skip
    tw.grid_dependency_control_wait()
    i, wide, eps = tw.bid(0), pre.dtype, eps.astype(pre.dtype)
    square = tw.sum(tw.load(squares, (i, 0), (_MIXED_TOKENS, SPLITS)), 1, keepdims=True)
    norm = tw.rsqrt(square / depth + rms_eps.astype(wide))

    def part(which: int, size: int) -> Tile:
        product = tw.sum(tw.load_at(products, (i * _MIXED_TOKENS, 0, which * N), (_MIXED_TOKENS, SPLITS, size)), 1)
        return (product * norm * tw.load(scale, which, ()) + tw.load_at(bias, which * N, size)).astype(wide)

    first, second, mix = part(0, N), part(1, N), part(2, N * N).reshape((_MIXED_TOKENS, N, N))
    tw.store(pre, (i, 0), tw.sigmoid(first) + eps)
    tw.store(post, (i, 0), 2 * tw.sigmoid(second))
    mix = tw.exp(mix - tw.max(mix, 2, keepdims=True))
    mix = _normalised(_normalised(mix, 2, 0) + eps, 1, eps)
    for _ in range(turns - 1):
        mix = _normalised(_normalised(mix, 2, eps), 1, eps)
    tw.store(comb, (i, 0, 0), mix)


def _normalised(mix: Tile, axis: int, eps: Tile) -> Tile:
    """Exact divisions would take most of the time, and each turn corrects the one before anyway."""
    rounding = tw.RoundingMode.APPROX if mix.dtype == tw.float32 else None
    return tw.truediv(mix, tw.sum(mix, axis, keepdims=True) + eps, rounding_mode=rounding)


def _launch_on_streams(kernel: Any, residual: Array, *arrays: Array) -> None:
    tokens, n, width = residual.shape
    part = _WIDE if tokens * width > _NARROW * tw.device(residual).processors else _NARROW
    launch_next(hinted(kernel, num_warp_groups=1), (tokens, tw.cdiv(width, part)), residual, *arrays, n, part)


def _own_streams(residual: Array, n: int, width: int) -> tuple[Tile, ...]:
    pieces = tuple(tw.load(residual, (tw.bid(0), k, tw.bid(1)), (1, 1, width))[0] for k in range(n))
    return tuple(piece.astype(sum_dtype(residual.dtype)) for piece in pieces)


@tw.kernel
def gathering_kernel(residual: Array, pre: Array, out: Array, N: Int, WIDTH: Int) -> None:
    tw.grid_dependency_control_wait()
    streams = _own_streams(residual, N, WIDTH)
    total: Tile = sum(tuple(streams[k] * tw.load(pre, (tw.bid(0), k), ()) for k in range(N)))
    tw.store(out, (tw.bid(0), tw.bid(1)), total.astype(out.dtype))


@operator()
def _mhc_post(x: Array, residual: Array, post: Array, comb: Array) -> Iterator[Array]:
    leading, n, width = _streams_of(residual)
    check("x", x, (*leading, width), FLOATS)
    check("post", post, (*leading, n), FLOATS)
    check("comb", comb, (*leading, n, n), FLOATS)
    yield (out := empty(residual))
    tokens = math.prod(leading)
    arrays = (each.reshape(tokens, *each.shape[len(leading) :]) for each in (residual, x, post, comb, out))
    _launch_on_streams(mixing_kernel, *arrays)


@tw.kernel
def mixing_kernel(residual: Array, x: Array, post: Array, comb: Array, out: Array, N: Int, WIDTH: Int) -> None:
    tw.grid_dependency_control_wait()
    tw.grid_dependency_control_launch_dependents()
    i, streams = tw.bid(0), _own_streams(residual, N, WIDTH)
    terms = (*streams, tw.load(x, (i, tw.bid(1)), (1, WIDTH)).astype(streams[0].dtype))
    shares = tuple(
        (*tuple(tw.load(comb, (i, k, j), ()) for k in range(N)), tw.load(post, (i, j), ())) for j in range(N)
    )
    for j in tw.static_iter(range(N)):
        total: Tile = sum(tuple(terms[k] * shares[j][k] for k in range(N + 1)))
        tw.store(out, (i, j, tw.bid(1)), total.astype(out.dtype)[None])
