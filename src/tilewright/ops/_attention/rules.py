"""What all kernels of one call share: where each sequence lies, which keys a query sees, and how they are scored."""

import math
from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import Array
from tilewright.ops._attention.softmax import LOG2_E, tanh


@dataclass(frozen=True)
class Sequence:
    """Its place in arrays of the shape (batch, length, heads, size). Packed sequences share a batch of one."""

    batch: tw.Tile
    start: tw.Tile | None
    length: Any

    def load(self, array: tw.Array, head: Any, index: Any, rows: int, size: int, across: Any = 0) -> tw.Tile:
        """`across` counts tiles along the last axis."""
        tile = tw.load(self._part(array), (self._entry(), index, head, across), (1, rows, 1, size))
        return tile.reshape((rows, size))

    def store(self, array: tw.Array, head: Any, index: Any, tile: tw.Tile, across: Any = 0) -> None:
        tw.store(self._part(array), (self._entry(), index, head, across), tile.astype(array.dtype)[None, :, None])

    def ends_before(self, position: Any) -> Any:
        """A grid has some blocks to spare after each packed sequence."""
        return self.start is not None and self.length <= position

    def first_tile(self, rows: int) -> Any:
        """Its number, if each sequence starts a new tile. That takes at most one more than packing them does."""
        return (self.batch * self.length if self.start is None else self.start) // rows + self.batch

    def _entry(self) -> Any:
        return self.batch if self.start is None else 0

    def _part(self, array: tw.Array) -> tw.Array:
        return array if self.start is None else array.slice(1, self.start, self.start + self.length)


def sequence_of(array: tw.Array, starts: tw.Array | None, batch: Any) -> Sequence:
    if starts is None:
        return Sequence(batch, None, array.shape[1])
    start = tw.minimum(tw.maximum(tw.load(starts, batch, ()), 0), array.shape[1]).astype(tw.int32)
    stop = tw.minimum(tw.maximum(tw.load(starts, batch + 1, ()), start), array.shape[1]).astype(tw.int32)
    return Sequence(batch, start, stop - start)


def tile_grid(array: Array, starts: Array | None, heads: int, rows: int) -> tuple[int, int, int]:
    """Blocks for all tiles of `rows`, of each head and sequence."""
    if starts is None:
        return tw.cdiv(array.shape[1], rows), heads, array.shape[0]
    return array.shape[1] // rows + starts.shape[0] - 1, heads, int(starts.shape[0] > 1)


def own_tile(array: tw.Array, starts: tw.Array | None, rows: int) -> tuple[Sequence, Any]:
    """The sequence of a block of `tile_grid`, and which of its tiles it has."""
    if starts is None:
        return sequence_of(array, None, tw.bid(2)), tw.bid(0)
    low, high = tw.int32(0), starts.shape[0] - 1
    while high - low > 1:
        middle = (low + high) >> 1
        is_reached = sequence_of(array, starts, middle).first_tile(rows) <= tw.bid(0)
        low, high = tw.where(is_reached, middle, low), tw.where(is_reached, high, middle)
    own = sequence_of(array, starts, low)
    index = tw.bid(0) - own.first_tile(rows)
    return own, tw.where(index < 0, tw.cdiv(own.length, rows), index)


def positions(index: Any, count: int) -> tw.Tile:
    return tw.add(index * count, tw.arange(count, dtype=tw.int32))


@dataclass(frozen=True)
class Rules:
    scale: Any
    cap: Any
    #: How many keys a query sees on each side of its own, or None for all.
    left: Any
    right: tw.Constant[Any]
    score_mod: tw.Constant[Any]
    mask_mod: tw.Constant[Any]
    aux: tuple[Any, ...]
    #: Of packed sequences.
    query_starts: Any
    key_starts: Any

    def count(self, q: Any) -> int:
        """Of sequences."""
        return int(q.shape[0] if self.query_starts is None else self.query_starts.shape[0] - 1)

    def keys_seen(self, k: Any) -> float:
        """By a typical query, roughly."""
        keys = k.shape[0] * k.shape[1] / max(self.count(k), 1)
        return sum(keys / 2 if side is None else min(side, keys / 2) for side in (self.left, self.right))

    def sequences(self, q: tw.Array, k: tw.Array, batch: tw.Tile) -> "Pairs":
        return Pairs(self, sequence_of(q, self.query_starts, batch), sequence_of(k, self.key_starts, batch), q.dtype)


@dataclass(frozen=True)
class Pairs:
    """The queries and keys of one sequence. `rows` and `columns` are their positions, in tiles that broadcast."""

    rules: Rules
    queries: Sequence
    keys: Sequence
    dtype: tw.DType

    def key_tiles(self, i: Any, BM: int, BN: int) -> tuple[Any, Any]:
        """The range of those that tile `i` of the queries may see."""
        own = i * BM + self.keys.length - self.queries.length  # the last query lines up with the last key
        return _tiles_near(own, BM, self.rules.left, self.rules.right, self.keys.length, BN)

    def query_tiles(self, j: Any, BM: int, BN: int) -> tuple[Any, Any]:
        own = j * BN + self.queries.length - self.keys.length
        return _tiles_near(own, BN, self.rules.right, self.rules.left, self.queries.length, BM)

    def scored(self, products: tw.Tile, head: Any, rows: tw.Tile, columns: tw.Tile) -> tuple[tw.Tile, Any]:
        """Scores and a positive factor, whose product is the exponent to the base 2."""
        scores, factor = self._capped(products)
        if self.rules.score_mod is None:
            return scores, factor * LOG2_E
        # A mask may be a huge number. Rounded by itself it cancels against the peak, and towards zero it stays finite.
        changed = self._changed(scores * factor, head, rows, columns)
        return tw.mul(changed, LOG2_E, rounding_mode=tw.RoundingMode.RZ), 1.0

    def slope(self, products: tw.Tile, head: Any, rows: tw.Tile, columns: tw.Tile) -> Any:
        """Of the final scores, against the scaled products."""
        scores, factor = self._capped(products)
        slope = 1.0 if self.rules.cap is None else 1 - scores * scores
        if self.rules.score_mod is None:
            return slope
        return slope * tw.derivative(lambda x: self._changed(x, head, rows, columns), scores * factor)

    def _capped(self, products: tw.Tile) -> tuple[tw.Tile, Any]:
        scale, cap = self.rules.scale, self.rules.cap
        return (products, scale) if cap is None else (tanh(products * (scale / cap), self.dtype), cap)

    def _changed(self, scores: tw.Tile, head: Any, rows: tw.Tile, columns: tw.Tile) -> tw.Tile:
        changed = self.rules.score_mod(scores, self.keys.batch, head, rows, columns, *self.rules.aux)
        return tw.broadcast_to(changed, scores.shape).astype(scores.dtype)

    def hide(self, scores: tw.Tile, rows: tw.Tile, columns: tw.Tile, past_end: bool = True) -> tw.Tile:
        """What lies outside the window and, with `past_end`, after the last key."""
        own = rows + (self.keys.length - self.queries.length)
        visible = columns < self.keys.length if past_end and self.rules.right != 0 else True
        if self.rules.left is not None:
            visible &= columns >= own - self.rules.left
        if self.rules.right is not None:
            visible &= columns <= own + self.rules.right
        return tw.where(visible, scores, -math.inf)

    def allowed(self, head: Any, rows: tw.Tile, columns: tw.Tile) -> tw.Tile:
        return tw.astype(self.rules.mask_mod(self.keys.batch, head, rows, columns, *self.rules.aux), tw.bool_)


def _tiles_near(first: Any, count: int, before: Any, after: Any, length: Any, size: int) -> tuple[Any, Any]:
    """The tiles of `size` that reach from `before` ahead of `count` positions to `after` behind them."""
    start = 0 if before is None else max(first - before, 0) // size
    return start, tw.cdiv(length if after is None else min(first + count + after, length), size)
