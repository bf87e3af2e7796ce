"""Draws tokens from logits, with no sort.

A token lies within the top p if those more likely than it have less than p between them, which one pass can tell. If it
does not, nor does any that is less likely, and the next draw is from the rest. That is the sampler of FlashInfer.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arrays import FLOATS, Array, Int, empty, is_tensor, power_of_two
from tilewright.ops._checks import check
from tilewright.ops._operator import operator
from tilewright.ops._rows.dropout import check_seed, number_or_array, scalar_of
from tilewright.ops._rows.selection import MOST_K, SCORES, topk
from tilewright.ops._rows.tiling import LOG2_E, Tile, as_matrix, columns

_PIECE = 8192
_LARGEST = float(np.finfo(np.float32).max)


def sample(
    logits: Array,
    *,
    temperature: float | Array = 1.0,
    top_k: int | None = None,
    top_p: float | Array = 1.0,
    seed: int | Array | None = None,
) -> Array:
    """An int64 index along the last axis of `logits`, drawn from `softmax(logits / temperature)`.

    As in Transformers, it keeps the `top_k` most likely, up to 4,096, and of those the fewest whose share reaches
    `top_p`; but tokens that tie with the last of these stay too. A `temperature` of 0 takes the first of the largest.
    `temperature` and `top_p` may be arrays with a number for each row. `seed` is as for `dropout`.

    Logits of -inf and NaN are never drawn, but NaN takes a place in the `top_k`. A row with no others gives -1.
    """
    options = (*_number_or_rows("temperature", temperature, math.inf), *_number_or_rows("top_p", top_p, 1))
    if top_k is not None and not (isinstance(top_k, (int, np.integer)) and top_k > 0):
        raise ValueError(f"`top_k` must be a positive integer or None, not {top_k!r}")
    return _sample(logits, top_k or 0, *options, *number_or_array(seed, logits))


def _number_or_rows(name: str, value: Any, most: float) -> tuple[float, Array | None]:
    if not isinstance(value, (int, float, np.number)):
        return 0.0, value
    if not 0 <= value <= most:
        raise ValueError(f"`{name}` must be from 0 to {most}, not {value}")
    return float(value), None


@operator()
def _sample(
    logits: Array,
    top_k: int,
    one_temperature: float,
    temperature: Array | None,
    one_top_p: float,
    top_p: Array | None,
    number: int,
    seed: Array | None,
) -> Iterator[Array]:
    check("logits", logits, None, SCORES)
    if not logits.ndim or not logits.shape[-1]:
        raise ValueError(f"`logits` must have a last axis of tokens, but has the shape {tuple(logits.shape)}")
    check("temperature", temperature, logits.shape[:-1], FLOATS)
    check("top_p", top_p, logits.shape[:-1], FLOATS)
    check_seed(seed)
    if MOST_K < top_k < logits.shape[-1]:
        raise ValueError(f"`top_k` must be at most {MOST_K}, or else keep every token, not {top_k}")
    yield (out := empty(logits, logits.shape[:-1], tw.int64))
    logits, tokens = as_matrix(logits), None
    if 0 < top_k < logits.shape[1]:
        logits, tokens = topk(logits.detach() if is_tensor(logits) else logits, top_k, sorted=False)
    pairs = (one_temperature, temperature), (one_top_p, top_p)
    options = (one if each is None else each.reshape(-1) for one, each in pairs)
    source, width = np.int64(number) if seed is None else seed, min(power_of_two(logits.shape[1]), _PIECE)
    sample_kernel[logits.shape[0],](logits, tokens, *options, source, out.reshape(-1), width)


def _own(option: Any) -> Tile:
    return (tw.load(option, tw.bid(0), ()) if isinstance(option, tw.Array) else option).astype(tw.float32)


def _clamped(logits: Tile) -> Tile:
    """NaN becomes -inf, and inf a number."""
    return tw.minimum(tw.maximum(logits.astype(tw.float32), -math.inf), _LARGEST)


def _draw(weights: Any, count: Tile, point: Tile) -> Tile:
    """The token at which the running sum passes `point`. If rounding leaves it short, the last with any weight."""
    piece, before, total = 0, 0.0, 0.0
    for j in range(count):
        weight: Tile = tw.sum(weights(j))
        if weight > 0 and total <= point:
            piece, before = j, total
        total += weight
    own = weights(piece)
    reached = (own > 0) & (before + tw.cumsum(own) - own <= point)
    where = columns(piece, own.shape[0])
    return max(tw.max(tw.where(reached, where, -1)), tw.min(tw.where(own > 0, where, 2**31 - 1)))


@tw.kernel
def sample_kernel(x: Array, tokens: Array, temperature: Any, top_p: Any, seed: Any, out: Array, WIDTH: Int) -> None:
    i, count, heat, share = tw.bid(0), tw.cdiv(x.shape[1], WIDTH).astype(tw.int32), _own(temperature), _own(top_p)

    def logits(j: Tile) -> Tile:
        return _clamped(tw.load(x, (i, j), (1, WIDTH), padding_mode=tw.PaddingMode.NEG_INF)[0])

    peaks = tw.full((WIDTH,), -math.inf, tw.float32)
    for j in range(count):
        peaks = tw.maximum(peaks, logits(j))
    peak, sharpness = tw.max(peaks), min(LOG2_E / max(heat, 0), _LARGEST)

    def weights_above(bound: Tile) -> Any:
        def weights(j: Tile) -> Tile:
            piece = logits(j)
            return tw.where(
                piece > bound, tw.exp2(tw.maximum(piece - peak, -_LARGEST) * sharpness, flush_to_zero=True), 0
            )

        return weights

    def mass_above(bound: Tile) -> Tile:
        sums = tw.zeros((WIDTH,), tw.float32)
        for j in range(count):
            sums += weights_above(bound)(j)
        return tw.sum(sums)

    token, bound, turn = -1, -math.inf, 0
    mass = whole = mass_above(bound)
    while mass > 0:
        point = tw.rand(scalar_of(seed), tw.int64(turn) << 32 | tw.int64(i)) * mass if heat > 0 else 0.0
        token = _draw(weights_above(bound), count, point)
        if share >= 1:
            break
        bound, turn = _clamped(tw.load(x, (i, token), ())), turn + 1
        mass = mass_above(bound)
        if mass < share * whole:
            break
    tw.store(out, i, token if tokens is None else tw.gather(tokens, (i, token), padding_value=-1))
