"""Carries the state from chunk to chunk.

The state is the left factor of every product that it is in, so it never leaves the registers, and its rows do not
depend on each other. Where there are too few rows to fill the device, sequences are cut into segments. A segment maps
the state that enters it to `S * decay + S correction + addition`. Those three are found for all segments at once, and a
short pass joins them.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._arrays import HALVES, Array, Int, dtype_of, empty, power_of_two, round_up, sum_dtype
from tilewright.ops._attention.rules import Sequence, own_tile, positions, sequence_of, tile_grid
from tilewright.ops._attention.softmax import product
from tilewright.ops._recurrent.chunks import Chunks, prepare, slots
from tilewright.ops._recurrent.recurrence import (
    Recurrence,
    follow_previous_kernel,
    launch,
    load_matrix,
    load_state,
    store_matrix,
    sum_dtype_of,
)
from tilewright.ops._recurrent.steps import run_steps

#: Sequences of up to so many tokens, on average, go one token at a time.
_MOST_STEPS = 4
#: In the time of scanning a chunk: summarising one, and the two further launches that segments need.
_SUMMARY_COST, _JOIN_COST = 0.7, 6
#: Of a segment, since joining one takes about as long as scanning a chunk.
_FEWEST_CHUNKS = 4
#: Packed sequences may be uneven, so they are cut unless they fill the device so many times over.
_MOST_WAVES = 2
#: Few, since what one processor can load sets the pace of the join.
_JOINED_ROWS = 16


class Tiles(NamedTuple):
    """The tokens of a chunk, and the rows and padded columns of a block's state."""

    C: int
    BV: int
    K: int


@dataclass(frozen=True)
class Segments:
    """Arrays of the shape (segments, heads, rows, columns), as in `Chunks`. Only the delta rule has a correction."""

    decay: Any
    correction: Any
    addition: Any


@dataclass(frozen=True)
class _Chunk:
    """One head's tiles of `Chunks`. A decay is 1 where there is none."""

    keys: tw.Tile
    inverse: Any
    since: Any
    until: Any
    decay: Any

    def advance(self, state: tw.Tile, values: tw.Tile) -> tuple[tw.Tile, tw.Tile]:
        """The next state, and U."""
        dtype, updates = self.keys.dtype, values
        if self.inverse is not None:
            errors = values - product(state.astype(dtype), self.keys.T) * self.since
            updates = self._solved(errors)
        return tw.mma((updates * self.until).astype(dtype), self.keys, state * self.decay), updates.astype(dtype)

    def _solved(self, errors: tw.Tile) -> tw.Tile:
        """If the inverse has less range than the keys, each row is scaled to fit."""
        if self.inverse.dtype == self.keys.dtype:
            return product(errors.astype(self.inverse.dtype), self.inverse.T)
        peaks = tw.maximum(tw.max(abs(errors), 1, keepdims=True), 1e-30)
        scaled = errors * tw.truediv(1.0, peaks, rounding_mode=tw.RoundingMode.APPROX)
        return product(scaled.astype(self.inverse.dtype), self.inverse.T) * peaks


def _load_chunk(chunks: Chunks, own: Sequence, head: Any, key_head: Any, i: Any, C: int, K: int) -> _Chunk:
    slot = own.first_tile(C) + i
    factors: tuple[Any, Any, Any] = 1.0, 1.0, 1.0
    if chunks.decays is not None:
        decays = load_matrix(chunks.decays, slot, head, 0, 3, C)
        factors = decays[:1], decays[1:2], decays[2:, :1]
    if chunks.key_decays is not None:
        factors = 1.0, 1.0, load_matrix(chunks.key_decays, slot, head, 0, 2, K // 2).reshape((1, K))
    inverse = None if chunks.inverse is None else load_matrix(chunks.inverse, slot, head, 0, C, C)
    return _Chunk(own.load(chunks.k, key_head, i, C, K), inverse, *factors)


def _head_and_part(r: Recurrence, chunks: Chunks) -> tuple[Any, Any, Any]:
    """With the head of the keys between them."""
    head, part = divmod(tw.bid(1), tw.num_blocks(1) // r.v.shape[2])
    return head, head // (r.v.shape[2] // chunks.k.shape[2]), part


@tw.kernel
def summarize_segments(r: Recurrence, chunks: Chunks, segments: Segments, span: int, C: Int, BV: Int, K: Int) -> None:
    """The addition is what becomes of zeros. Further blocks find what becomes of the identity, with no values."""
    follow_previous_kernel()
    (own, segment), (head, key_head, part) = own_tile(r.v, r.starts, span * C), _head_and_part(r, chunks)
    if own.length <= (segment + 1) * span * C:
        return
    wide, value_parts = sum_dtype_of(r.v), tw.cdiv(r.v.shape[3], BV)
    is_correction = r.beta is not None and part >= value_parts
    diagonal = (positions(part - value_parts, BV)[:, None] == positions(0, K)) & is_correction
    state, decay = diagonal.astype(wide), tw.ones((1, 1 if chunks.key_decays is None else K), wide)
    for i in range(segment * span, (segment + 1) * span):
        chunk = _load_chunk(chunks, own, head, key_head, i, C, K)
        values = own.load(r.v, head, i, C, BV, tw.minimum(part, value_parts - 1)).T.astype(wide)
        state, _ = chunk.advance(state, tw.where(is_correction, 0.0, values))
        decay *= chunk.decay
    slot = own.first_tile(span * C) + segment
    if is_correction:
        store_matrix(segments.correction, slot, head, part - value_parts, state - tw.where(diagonal, decay, 0.0))
    else:
        store_matrix(segments.addition, slot, head, part, state)
    if part == 0:
        store_matrix(segments.decay, slot, head, 0, tw.broadcast_to(decay, (1, K)).reshape((2, K // 2)))


@tw.kernel
def join_segments(
    r: Recurrence, segments: Segments, initial: Array, entering: Array, tokens: int, BV: Int, K: Int
) -> None:
    follow_previous_kernel()
    part, head, own = tw.bid(0), tw.bid(1), sequence_of(r.v, r.starts, tw.bid(2))
    state, first = load_state(initial, own.batch, head, part, BV, K, entering.dtype), own.first_tile(tokens)
    store_matrix(entering, first, head, part, state)
    for slot in range(first, first + tw.cdiv(own.length, tokens) - 1):
        kept = state * load_matrix(segments.decay, slot, head, 0, 2, K // 2).reshape((1, K))
        if segments.correction is not None:
            kept = tw.mma(state.astype(r.v.dtype), load_matrix(segments.correction, slot, head, 0, K, K), kept)
        state = kept + load_matrix(segments.addition, slot, head, part, BV, K)
        store_matrix(entering, slot + 1, head, part, state)


@tw.kernel
def scan_chunks(
    r: Recurrence, chunks: Chunks, entering: Array, out: Array, final: Array, span: int | None, C: Int, BV: Int, K: Int
) -> None:
    """A segment has `span` chunks. With None it is a whole sequence, and `entering` has the initial states."""
    follow_previous_kernel()
    head, key_head, part = _head_and_part(r, chunks)
    if span is None:
        own = sequence_of(r.v, r.starts, tw.bid(2))
        slot, start, stop = own.batch, 0, tw.cdiv(own.length, C)
    else:
        own, segment = own_tile(r.v, r.starts, span * C)
        if segment > 0 and own.ends_before(segment * span * C):
            return
        slot, start = own.first_tile(span * C) + segment, segment * span
        stop = tw.minimum(start + span, tw.cdiv(own.length, C))
    state = load_state(entering, slot, head, part, BV, K, sum_dtype_of(r.v))
    for i in range(start, stop):
        chunk = _load_chunk(chunks, own, head, key_head, i, C, K)
        values = own.load(r.v, head, i, C, BV, part).T.astype(state.dtype)
        read = product(state.astype(r.v.dtype), own.load(chunks.q, key_head, i, C, K).T) * chunk.since
        state, updates = chunk.advance(state, values)
        read = tw.mma(updates, load_matrix(chunks.scores, own.first_tile(C) + i, head, 0, C, C).T, read)
        r.store_output(out, own, head, i, part, read, values)
    if stop * C >= own.length:
        store_matrix(final, own.batch, head, part, state)


def run_chunks(r: Recurrence, initial: Array, out: Array, final: Array) -> None:
    tiles = _tiles(r)
    chunks, blocks = prepare(r, tiles.C, tiles.K), r.v.shape[2] * tw.cdiv(r.v.shape[3], tiles.BV)
    if span := _span(r, tiles, blocks):
        entering, grid = (
            _entering_states(r, chunks, initial, span, tiles),
            tile_grid(r.v, r.starts, blocks, span * tiles.C),
        )
    else:
        entering, grid = initial, (1, blocks, r.count())
    launch(scan_chunks, grid, r, chunks, entering, out, final, span, *tiles)


def _entering_states(r: Recurrence, chunks: Chunks, initial: Array, span: int, tiles: Tiles) -> Array:
    def each(rows: int, dtype: tw.DType | None, columns: int = tiles.K) -> Array:
        return empty(r.v, (slots(r, tokens), heads, rows, columns), dtype)

    (heads, size), tokens, wide = r.v.shape[2:], span * tiles.C, sum_dtype(dtype_of(r.v))
    segments = Segments(each(2, wide, tiles.K // 2), None if r.beta is None else each(tiles.K, None), each(size, wide))
    parts = tw.cdiv(size, tiles.BV) + (0 if r.beta is None else tw.cdiv(tiles.K, tiles.BV))
    launch(summarize_segments, tile_grid(r.v, r.starts, heads * parts, tokens), r, chunks, segments, span, *tiles)
    entering, rows = each(size, wide), _JOINED_ROWS
    launch(
        join_segments, (tw.cdiv(size, rows), heads, r.count()), r, segments, initial, entering, tokens, rows, tiles.K
    )
    return entering


def _tiles(r: Recurrence) -> Tiles:
    K, dtype = round_up(r.k.shape[3], 16), dtype_of(r.v)
    if dtype in HALVES or not tw.device(r.v).shared_bytes:
        return Tiles(64, 128 if r.v.shape[3] > 64 and K <= 128 else 64, K)
    side = 32 if power_of_two(K) * dtype.bitwidth <= 4096 else 16
    return Tiles(side, side, K)


def _span(r: Recurrence, tiles: Tiles, blocks: int) -> int | None:
    """The chunks of a segment, such that one wave of blocks does all. `blocks` are those of one segment."""
    processors, chunks = tw.device(r.v).processors, tw.cdiv(r.v.shape[1], tiles.C)
    if r.count() * blocks > _MOST_WAVES * processors:
        return None
    span = max(tw.cdiv(chunks, max(processors // (blocks * r.v.shape[0]), 1)), _FEWEST_CHUNKS)
    return span if span * (1 + _SUMMARY_COST) + _JOIN_COST < chunks else None


def run(r: Recurrence, initial: Array, out: Array, final: Array) -> None:
    """The states are (sequences, heads, value size, key size), or None."""
    if 0 in (r.count(), *r.v.shape[2:]):
        return
    is_short = r.v.shape[0] * r.v.shape[1] <= _MOST_STEPS * r.count()
    (run_steps if is_short else run_chunks)(r, initial, out, final)
