"""The k best elements of each row.

A block streams a long row past a bound, and appends what beats it to a buffer of its own. When that fills, it keeps the
best k, and the worst of those is the new bound. Each candidate is one integer, its key above its position, so none tie.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import HALVES, Array, Bool, Int, empty, power_of_two
from tilewright.ops._checks import check
from tilewright.ops._operator import operator
from tilewright.ops._rows.tiling import Shape, Tile, as_matrix, columns

SCORES = (*HALVES, tw.float32)
MOST_K = 4096
#: Rows up to this long are sorted in registers, in tiles of at least the second size.
_SHORT_ELEMS, _FEWEST_ELEMS = 512, 256
_PIECE = 2048
#: Blocks share each of a few long rows, and a second launch chooses among what they find.
_SHORTEST_SHARE = 4 * _PIECE
_BLOCKS_PER_PROCESSOR = 4
_LAST_POSITION = 2**31 - 1
#: Below every key, and below every candidate.
_NO_KEY, _NOTHING = -(2**31), -(2**63)
#: The last bits of a key, which are zeros; and the key of NaN.
_SPARE_BITS, _NAN_KEY = {tw.bfloat16: 16, tw.float16: 13, tw.float32: 0}, 0x7FC0_0000


def topk(
    x: Array,
    k: int,
    *,
    largest: bool = True,
    sorted: bool = True,
    starts: Array | None = None,
    ends: Array | None = None,
) -> tuple[Array, Array]:
    """The `k` largest elements along the last axis, or the smallest, and their int64 indices. It has no gradient.

    `k` is at most 4,096. The best come first unless `sorted` is false. NaN is larger than any number, and the lowest
    index wins a tie.

    `starts` and `ends`, of the shape of `x` without its last axis, limit each row to a range. If that has fewer than
    `k` elements, the rest have the row's length as their index, and the worst infinity as their value.
    """
    values, indices = _topk(x, k, largest, sorted, starts, ends)
    return values, indices


@operator(results=("values", "indices"))
def _topk(x: Array, k: int, largest: bool, sorted: bool, starts: Array | None, ends: Array | None) -> Iterator[Array]:
    check("x", x, None, SCORES)
    if not x.ndim or x.shape[-1] > _LAST_POSITION:
        raise ValueError(f"`x` must have a last axis of less than 2**31 elements, but has the shape {tuple(x.shape)}")
    if not 0 <= k <= min(x.shape[-1], MOST_K):
        raise ValueError(f"`k` must be from 0 to {min(x.shape[-1], MOST_K)}, not {k}")
    for name, bounds in ("starts", starts), ("ends", ends):
        check(name, bounds, x.shape[:-1], (tw.int32, tw.int64))
    yield (results := (empty(x, (*x.shape[:-1], k)), empty(x, (*x.shape[:-1], k), tw.int64)))
    if 0 in results[0].shape:
        return
    x, values, indices = map(as_matrix, (x, *results))
    (rows, length), sources = x.shape, None
    starts, ends = (None if bounds is None else bounds.reshape(-1) for bounds in (starts, ends))
    shares = min(tw.device(x).processors // rows, length // max(_SHORTEST_SHARE, 8 * k))
    if shares > 1 and starts is None and ends is None:
        best, sources = empty(x, (rows * shares, k)), empty(x, (rows * shares, k), tw.int64)
        _launch(x, None, None, None, best, sources, largest, False)
        x, sources = best.reshape(rows, -1), sources.reshape(rows, -1)
    _launch(x, starts, ends, sources, values, indices, largest, sorted)


def _launch(
    x: Array, starts: Array, ends: Array, sources: Array, values: Array, indices: Array, largest: bool, sorts: bool
) -> None:
    """`values` may have several rows for each of `x`, one for each share of it. `sources` translate the indices."""
    arguments, k = (x, starts, ends, sources, values, indices), power_of_two(values.shape[1])
    if (width := power_of_two(x.shape[1])) <= _SHORT_ELEMS:
        tile = max(_FEWEST_ELEMS // width, 1), width
        short_topk_kernel[tw.cdiv(x.shape[0], tile[0]),](*arguments, largest, k, tile)
        return
    blocks, capacity = (
        min(values.shape[0], _BLOCKS_PER_PROCESSOR * tw.device(x).processors),
        _PIECE + max(2 * k, _PIECE),
    )
    topk_kernel[blocks,](*arguments, empty(x, (blocks, capacity), tw.int64), largest, sorts, k, capacity)


def _keys(x: Array, starts: Array, ends: Array, i: Tile, j: Tile, tile: tuple[int, ...], largest: bool) -> Tile:
    """Integers that are greater for better elements."""
    values, where = tw.load(x, (i, j), tile).astype(tw.float32), columns(j, tile[1])
    bits = tw.bitcast(values, tw.int32)
    keys = tw.where(tw.isnan(values), _NAN_KEY, tw.where(bits < 0, -(bits & 2**31 - 1), bits))
    is_inside = where < x.shape[1]
    if starts is not None:
        is_inside = is_inside & (where >= tw.load(starts, i, tile[0])[:, None])
    if ends is not None:
        is_inside = is_inside & (where < tw.load(ends, i, tile[0])[:, None])
    return tw.where(is_inside, keys if largest else -keys, _NO_KEY)


def _write(x: Array, sources: Array, values: Array, indices: Array, i: Tile, where: Any, largest: bool) -> None:
    tw.store(values, (i, 0), tw.gather(x, where, padding_value=-math.inf if largest else math.inf))
    tw.store(indices, (i, 0), where[1] if sources is None else tw.gather(sources, where))


@tw.kernel
def short_topk_kernel(
    x: Array, starts: Array, ends: Array, sources: Array, values: Array, indices: Array,
    LARGEST: Bool, K: Int, TILE: Shape,
) -> None:  # fmt: skip
    i = tw.bid(0)
    keys, found = tw.topk(_keys(x, starts, ends, i, 0, TILE, LARGEST), K)
    where = columns(i, TILE[0])[:, None], tw.where(keys != _NO_KEY, found, x.shape[1])
    _write(x, sources, values, indices, i, where, LARGEST)


def _clamped(bounds: Array, i: Tile, length: Tile) -> Tile:
    return tw.minimum(tw.maximum(tw.load(bounds, i, ()), 0), length).astype(tw.int32)


def _append(buffer: Array, filled: Tile, candidates: Tile, is_kept: Tile) -> None:
    places = tw.cumsum(is_kept.astype(tw.int32)) + (filled - 1)
    tw.scatter(buffer, (tw.bid(0), places), candidates, mask=is_kept)


def _held(buffer: Array, filled: Tile, width: int) -> Tile:
    candidates = tw.load(buffer, (tw.bid(0), 0), (1, width))[0]
    return tw.where(tw.arange(width, dtype=tw.int32) < filled, candidates, _NOTHING)


def _keep_best(buffer: Array, filled: Tile, k: Tile, capacity: int, dtype: tw.DType) -> Tile:
    """Gives a key that `k` candidates reach. It is found bit by bit, among the bits that `dtype` has."""
    candidates = _held(buffer, filled, capacity)
    keys: Any = (candidates >> 32).astype(tw.int32)
    bound, reaching, bit = tw.int32(_NO_KEY), filled, 31
    while reaching > k and bit >= _SPARE_BITS[dtype]:
        trial = bound + (tw.int32(1) << bit)
        count = tw.sum(keys >= trial)
        if count >= k:
            bound, reaching = trial, count
        bit -= 1
    # The buffer is in the order of the row, so the first of those that tie are the ones to stay.
    ties = tw.where(keys == bound, tw.cumsum((keys == bound).astype(tw.int32)), capacity)
    _append(buffer, 0, candidates, (keys > bound) | (ties <= k - tw.sum(keys > bound)))
    return bound


@tw.kernel
def topk_kernel(
    x: Array, starts: Array, ends: Array, sources: Array, values: Array, indices: Array, buffer: Array,
    LARGEST: Bool, SORTED: Bool, K: Int, CAPACITY: Int,
) -> None:  # fmt: skip
    k, length = values.shape[1].astype(tw.int32), x.shape[1].astype(tw.int32)
    shares, pieces = (values.shape[0] // x.shape[0]).astype(tw.int32), tw.cdiv(length, _PIECE)
    for task in range(tw.bid(0), values.shape[0].astype(tw.int32), tw.num_blocks(0)):
        i, share = divmod(task, shares)
        first, end = share * pieces // shares, (share + 1) * pieces // shares
        if starts is not None:
            first = _clamped(starts, i, length) // _PIECE
        if ends is not None:
            end = tw.cdiv(_clamped(ends, i, length), _PIECE)
        filled, bound = 0, _NO_KEY
        for j in range(first, end):
            keys = _keys(x, starts, ends, i, j, (1, _PIECE), LARGEST)[0]
            count: Tile = tw.sum(keys > bound)
            if count > 0:
                candidates = keys.astype(tw.int64) << 32 | (_LAST_POSITION - columns(j, _PIECE)).astype(tw.int64)
                _append(buffer, filled, candidates, keys > bound)
                filled += count
            if filled > (k if j == end - 1 else CAPACITY - _PIECE):
                filled, bound = k, _keep_best(buffer, filled, k, CAPACITY, x.dtype)
        best = _held(buffer, filled, K)[None]
        best = tw.sort(best, descending=True) if SORTED else best
        found = tw.where(best != _NOTHING, _LAST_POSITION - best.astype(tw.int32), length)
        _write(x, sources, values, indices, task, (i, found), LARGEST)
