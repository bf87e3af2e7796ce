"""Attention over the blocks of keys that each query token selects.

A token's heads alone would fill few rows of the tensor cores, and loading its blocks would set the pace. So several
tokens share a tile, which visits each block that any of them selects. The products of a visit take about as long as
its load, so little is lost even if they have no block in common. Large blocks are visited in pieces.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._arrays import Array, Int, dtype_of, empty, power_of_two, round_up
from tilewright.ops._attention.rules import Rules, Sequence, own_tile, positions, tile_grid
from tilewright.ops._attention.softmax import LOG2_E, product, start_softmax
from tilewright.ops._attention.tiles import forward_tiles

_MOST_TOKENS, _FEWEST_ROWS, _MOST_ROWS = 16, 16, 128
#: How many choices are sorted at once. The fewest are as many as a step may take.
_FEWEST_SORTED, _MOST_SORTED = 32, 256


class Tiles(NamedTuple):
    """Query heads to a head of keys; a tile's tokens and heads; the keys of a piece, and the pieces of a step; the
    padded sizes of a key and a value."""

    GROUP: int
    TOKENS: int
    HEADS: int
    PIECE: int
    PIECES: int
    D: int
    DV: int


@dataclass(frozen=True)
class Visits:
    """For each tile: how many pieces it visits; where each starts and stops in its sequence; and how many of each one's
    keys each token sees, which is none after the last piece."""

    totals: Array
    bounds: Array
    seen: Array


def _origin(sequence: Sequence) -> tuple[Any, Any]:
    """Its index along the batch, and that of its first token."""
    return (sequence.batch, 0) if sequence.start is None else (0, sequence.start)


def _tile_number(k: Array, head: Any) -> Any:
    return (tw.bid(2) * k.shape[2] + head) * tw.num_blocks(0) + tw.bid(0)


@tw.kernel(num_stages=1)
def list_pieces(
    q: Array, k: Array, indices: Array, counts: Array, visits: Visits, rules: Rules, block_size: int,
    TOKENS: Int, SLOTS: Int, PIECE: Int,
) -> None:  # fmt: skip
    """Sorts the choices of a tile's tokens, which brings together those that one visit can serve."""
    (own, i), head, SORTED = own_tile(q, rules.query_starts, TOKENS), tw.bid(1), TOKENS * SLOTS
    tile, keys, (batch, first) = _tile_number(k, head), rules.sequences(q, k, own.batch).keys, _origin(own)
    tokens, shift = positions(0, TOKENS)[:, None], i * TOKENS + (keys.length - own.length)
    row = batch, first + i * TOKENS + tokens, head
    last_key = tw.where(i * TOKENS + tokens < own.length, shift + tokens, -1)
    count, total = indices.shape[3] if counts is None else tw.gather(counts, row), tw.zeros((), tw.int32)
    for j in range(visits.seen.shape[1] // SORTED):
        columns, per_block = positions(j, SLOTS)[None, :], tw.cdiv(block_size, PIECE)
        slot, piece = columns // per_block, columns % per_block
        block = tw.gather(indices, (*row, slot), mask=slot < count, padding_value=-1)
        start = block.astype(tw.int64) * block_size + piece * PIECE
        is_valid = (block >= 0) & (block <= last_key) & (start <= last_key)
        choices = tw.sort(tw.where(is_valid, start * TOKENS + tokens, -1).reshape((SORTED,)))
        earlier, is_valid = tw.take_along_axis(choices, positions(0, SORTED) - 1), choices >= 0
        # A token that repeats a block visits it again.
        is_new = is_valid & ((choices // TOKENS != earlier // TOKENS) | (choices == earlier))
        numbers = total + tw.cumsum(is_new.astype(tw.int32)) - 1
        start, token = (choices // TOKENS).astype(tw.int32), (choices % TOKENS).astype(tw.int32)
        length = tw.minimum(tw.minimum(block_size - start % block_size, keys.length - start), PIECE)
        tw.scatter(visits.bounds, (tile, numbers, 0), start, mask=is_new)
        tw.scatter(visits.bounds, (tile, numbers, 1), start + length, mask=is_new)
        tw.store(visits.seen, (tile, j, 0), tw.zeros((1, SORTED, TOKENS), tw.uint8))
        seen = tw.minimum(shift + token - start + 1, length).astype(tw.uint8)
        tw.scatter(visits.seen, (tile, numbers, token), seen, mask=is_valid)
        total += tw.sum(is_new)
    tw.store(visits.totals, tile, total)


@tw.kernel
def sparse_forward(
    q: Array, k: Array, v: Array, out: Array, visits: Visits, rules: Rules,
    GROUP: Int, TOKENS: Int, HEADS: Int, PIECE: Int, PIECES: Int, D: Int, DV: Int,
) -> None:  # fmt: skip
    (own, i), parts = own_tile(q, rules.query_starts, TOKENS), tw.cdiv(GROUP, HEADS)
    if own.ends_before(i * TOKENS):
        return
    kv_head, part, rows = tw.bid(1) // parts, tw.bid(1) % parts, positions(0, TOKENS * HEADS)[:, None]
    tile, (batch, first) = _tile_number(k, kv_head), _origin(own)
    first_key, first_head = _origin(rules.sequences(q, k, own.batch).keys)[1], kv_head * GROUP + part * HEADS
    token, head, total = rows // HEADS, rows % HEADS, tw.load(visits.totals, tile, ())
    queries = tw.load_at(q, (batch, first + i * TOKENS, first_head, 0), (1, TOKENS, HEADS, D)).reshape((-1, D))

    def load(array: Array, number: Any, size: int) -> tw.Tile:
        """The last piece also fills up its step, which is quicker than zeros."""
        bounds = tuple(first_key + tw.load(visits.bounds, (tile, min(number, total - 1), end), ()) for end in (0, 1))
        return tw.load(array.slice(1, *bounds), (batch, 0, kv_head, 0), (1, PIECE, 1, size)).reshape((PIECE, size))

    def seen_in(j: Any) -> tuple[tw.Tile, ...]:
        return tuple(tw.gather(visits.seen, (tile, j * PIECES + n, token)) for n in range(PIECES))

    softmax, seen = start_softmax(TOKENS * HEADS, DV, q.dtype), seen_in(0)
    for j in range(tw.cdiv(total, PIECES)):
        visible = tw.cat(tuple(positions(0, PIECE)[None, :] < each.astype(tw.int32) for each in seen), 1)
        # A step early, or the products would wait for it.
        numbers, seen = tuple(j * PIECES + n for n in range(PIECES)), seen_in(j + 1)
        scores = product(queries, tw.cat(tuple(load(k, n, D) for n in numbers), 0).transpose())
        values = tw.cat(tuple(load(v, n, DV) for n in numbers), 0)
        softmax = softmax.absorb(tw.where(visible, scores, -math.inf), rules.scale * LOG2_E, values)
    where = batch, first + i * TOKENS + token, first_head + head, positions(0, DV)[None, :]
    is_real = (i * TOKENS + token < own.length) & (part * HEADS + head < GROUP)
    tw.scatter(out, where, softmax.finish()[0].astype(out.dtype), mask=is_real)


def run_sparse(
    q: Array, k: Array, v: Array, indices: Array, counts: Array | None, out: Array, rules: Rules, block_size: int
) -> None:
    tiles, size = _choose(q, k, v, rules, block_size), min(block_size, max(k.shape[1], 1))
    across, kv_heads, batch = grid = tile_grid(q, rules.query_starts, k.shape[2], tiles.TOKENS)
    count, choices = math.prod(grid), tiles.TOKENS * indices.shape[3] * tw.cdiv(size, tiles.PIECE)
    at_once = min(max(power_of_two(choices), _FEWEST_SORTED), _MOST_SORTED)
    lists = count, round_up(choices, at_once)
    arrays = ((count,), tw.int32), ((*lists, 2), tw.int32), ((*lists, tiles.TOKENS), tw.uint8)
    visits = Visits(*(empty(q, *each) for each in arrays))
    list_pieces[grid](q, k, indices, counts, visits, rules, size, tiles.TOKENS, at_once // tiles.TOKENS, tiles.PIECE)
    sparse_forward[across, kv_heads * tw.cdiv(tiles.GROUP, tiles.HEADS), batch](q, k, v, out, visits, rules, *tiles)


def _choose(q: Array, k: Array, v: Array, rules: Rules, block_size: int) -> Tiles:
    dense, group = forward_tiles(q, k, v, rules), q.shape[2] // k.shape[2]
    # Only tensor cores have time to spare for the rows that do not see a block.
    has_time = tw.device(q).shared_bytes and dtype_of(q).bitwidth == 16
    rows = min(dense.BM, _MOST_ROWS if has_time else _FEWEST_ROWS)
    heads = min(power_of_two(group), rows)
    tokens = min(rows // heads, _MOST_TOKENS, power_of_two(q.shape[1]))
    heads, keys = max(heads, min(rows, _FEWEST_ROWS) // tokens), power_of_two(dense.BN + 1) // 2
    piece = min(max(power_of_two(block_size), 16), keys)
    return Tiles(group, tokens, heads, piece, keys // piece, dense.D, dense.DV)
