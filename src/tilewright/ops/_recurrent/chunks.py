"""All that can be known of each chunk of tokens without its state. Chunks are prepared in parallel."""

from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import HALVES, Array, Int, dtype_of, empty, sum_dtype
from tilewright.ops._attention.rules import own_tile, positions, tile_grid
from tilewright.ops._attention.softmax import LOG2_E, exp2, product
from tilewright.ops._recurrent.recurrence import (
    Recurrence,
    follow_previous_kernel,
    launch,
    load_matrix,
    store_matrix,
    sum_dtype_of,
)

#: The key channels whose gates are multiplied up at a time, and the heads whose gates are summed.
_CHANNELS, _HEADS = 32, 8


@dataclass(frozen=True)
class Chunks:
    """With a column for each token of a chunk, and S as it enters the chunk:

        U = (V - S K * since) inverse'
        out = S Q * since + U scores'
        S = S * decay + (U * until) K'

    The arrays after `k` are (chunks, heads, rows, columns). One that would change nothing is None. Vectors are kept
    as matrices, since only those are loaded ahead of their use.
    """

    #: Normalised, or with the gates of their channels in them, or else the caller's.
    q: Any
    k: Any
    scores: Any
    inverse: Any = None
    #: For the gates of heads, three rows: the decay since the chunk's start, until its end, and over all of it.
    decays: Any = None
    #: For those of channels, the decay over the chunk, folded into two rows.
    key_decays: Any = None


@tw.kernel
def sum_gates(r: Recurrence, sums: Array, decays: Array, C: Int, HEADS: Int) -> None:
    """`sums` gets two rows: the binary logarithm of the decay since the chunk's start, and the weights.

    Decays come from differences of the first, so a huge gate would cost its neighbours their digits. It is cut off
    where it leaves nothing that the results could show.
    """
    follow_previous_kernel()
    (own, i), part = own_tile(r.v, r.starts, C), tw.bid(1)
    if own.ends_before(i * C):
        return

    def store(array: Array, row: int, tile: tw.Tile) -> None:
        by_head = tw.broadcast_to(tile, (C, HEADS)).T.astype(array.dtype)
        tw.store(array, (own.first_tile(C) + i, part, row, 0), by_head[None, :, None])

    gates, weights = r.gates_and_weights(own, i, part, C, HEADS)
    gates = tw.maximum(gates, -30.0 if r.v.dtype in HALVES else -80.0, propagate_nan=True).astype(sums.dtype) * LOG2_E
    since = tw.cumsum(gates, 0)
    until = exp2((since[-1:] - since).astype(decays.dtype))
    store(sums, 0, since)
    store(sums, 1, weights)
    store(decays, 0, exp2(since.astype(decays.dtype)))
    store(decays, 1, until * weights if r.beta is None else until)
    store(decays, 2, exp2(since[-1:].astype(decays.dtype)))


@tw.kernel
def prepare_chunks(r: Recurrence, sums: Array, chunks: Chunks, C: Int, K: Int) -> None:
    """For gates that are the same in all channels, or none."""
    follow_previous_kernel()
    (own, i), head, wide = own_tile(r.v, r.starts, C), tw.bid(1), sum_dtype_of(r.v)
    if own.ends_before(i * C):
        return
    slot, (q, k) = own.first_tile(C) + i, r.queries_and_keys(own, head, i, C, K)
    q, k = q.astype(r.v.dtype), k.astype(r.v.dtype)
    if r.normalizes and head % (r.v.shape[2] // r.k.shape[2]) == 0:
        own.store(chunks.q, r.key_head(head), i, q)
        own.store(chunks.k, r.key_head(head), i, k)
    between: Any = 1.0
    if sums is None:
        weights = r.gates_and_weights(own, i, head, C, 1)[1].T
    else:
        since, weights = tuple(load_matrix(sums, slot, head, row, 1, C) for row in (0, 1))
        between, weights = exp2((since.T - since).astype(wide)), weights.astype(wide)
    rows, columns = _rows_and_columns(C)
    scores = product(q, k.T) * (between * weights if r.beta is None else between)
    store_matrix(chunks.scores, slot, head, 0, tw.where(rows >= columns, scores, 0.0))
    if r.beta is not None:
        lower = tw.where(rows > columns, product(k, k.T) * between * weights.T, 0.0)
        store_matrix(chunks.inverse, slot, head, 0, _inverse_of_one_plus(lower, chunks.inverse.dtype) * weights)


def _rows_and_columns(size: int) -> tuple[tw.Tile, tw.Tile]:
    return positions(0, size)[:, None], positions(0, size)[None, :]


def _joins_halves(size: int, half: int) -> tw.Tile:
    """Where the row is in the second half of a diagonal block of twice `half`, and the column in the first."""
    rows, columns = _rows_and_columns(size)
    return tw.where((rows & half) != 0, rows // half - 1, -1) == columns // half


def _inverse_of_one_plus(lower: tw.Tile, dtype: tw.DType) -> tw.Tile:
    """Inverts diagonal blocks of twice the size in each round. A series in powers of `lower` would take as many
    products, but its terms reach 1e17 where keys repeat."""
    size = lower.shape[0]
    rows, columns = _rows_and_columns(size)
    negated = (-lower).astype(dtype)
    inverse = tw.where(rows == columns, 1.0, tw.where(_joins_halves(size, 1), -lower, 0.0))
    for level in tw.static_iter(range(1, size.bit_length() - 1)):
        blocks = inverse.astype(dtype)
        corners = tw.where(_joins_halves(size, 1 << level), product(blocks, negated), 0.0)
        inverse = tw.mma(corners.astype(dtype), blocks, inverse)
    return inverse


@tw.kernel(num_stages=1)  # with no loader, two blocks fit a processor's registers
def prepare_gated_keys(r: Recurrence, chunks: Chunks, key_decays: Array, C: Int, BK: Int) -> None:
    """For a gate in each channel.

    A score must have its decay inside the product, as a factor for the query and one for the key. Between the halves of
    a block these are the decays from and to its middle, which never exceed 1. So blocks double until one is the chunk.
    """
    follow_previous_kernel()
    (own, i), head = own_tile(r.v, r.starts, C), tw.bid(1)
    if own.ends_before(i * C):
        return
    slot, dtype, wide = own.first_tile(C) + i, r.v.dtype, sum_dtype_of(r.v)
    rows, columns = _rows_and_columns(C)
    scores = tw.zeros((C, C), wide)
    for part in range(tw.cdiv(key_decays.shape[3], BK)):
        q, k = own.load(r.q, r.key_head(head), i, C, BK, part), own.load(r.k, r.key_head(head), i, C, BK, part)
        scores = tw.where(rows == columns, scores + product(q, k.T), scores)
        decay = exp2(own.load(r.key_gates, head, i, C, BK, part).astype(wide) * LOG2_E)  # over each row's block
        q, k = q * decay, k.astype(wide)
        for level in tw.static_iter(range(C.bit_length() - 1)):
            half = 1 << level
            scores = tw.where(_joins_halves(C, half), scores + product(q.astype(dtype), k.astype(dtype).T), scores)
            other, is_second = _swapped(decay, half), (rows & half) != 0
            q, k, decay = tw.where(is_second, q * other, q), tw.where(is_second, k, k * other), decay * other
        own.store(chunks.q, head, i, q, part)
        own.store(chunks.k, head, i, k, part)
        tw.store(key_decays, (slot, head, 0, part), tw.max(decay, 0, propagate_nan=True)[None, None, None])  # of equals
    store_matrix(chunks.scores, slot, head, 0, scores)


def _swapped(x: tw.Tile, half: int) -> tw.Tile:
    """Each run of `half` rows changes places with its neighbour."""
    return x.reshape((-1, 2, half, x.shape[1]))[:, ::-1].reshape(x.shape)


def slots(r: Recurrence, tokens: int) -> int:
    """How many numbers `Sequence.first_tile` needs for tiles of `tokens`."""
    return int(r.v.shape[0] * r.v.shape[1] // tokens + r.count())


def prepare(r: Recurrence, C: int, K: int) -> Chunks:
    def each(rows: int, columns: int, dtype: tw.DType | None = None) -> Array:
        return empty(r.v, (slots(r, C), r.v.shape[2], rows, columns), dtype)

    grid, wide = tile_grid(r.v, r.starts, r.v.shape[2], C), sum_dtype(dtype_of(r.v))
    if r.key_gates is not None:
        q, k, key_decays = empty(r.v, r.key_gates.shape), empty(r.v, r.key_gates.shape), each(1, K, wide)
        chunks = Chunks(q, k, each(C, C), key_decays=key_decays.reshape(*key_decays.shape[:2], 2, K // 2))
        launch(prepare_gated_keys, grid, r, Chunks(q, k, chunks.scores), key_decays, C, min(K, _CHANNELS))
        return chunks
    sums = decays = None
    if r.head_gates is not None or r.time is not None:
        sums, decays = each(2, C, tw.float32 if dtype_of(r.v) in HALVES else tw.float64), each(3, C, wide)
        launch(sum_gates, (grid[0], tw.cdiv(grid[1], _HEADS), grid[2]), r, sums, decays, C, _HEADS)
    q, k = (empty(x) if r.normalizes else x for x in (r.q, r.k))
    # Where keys repeat, so do the inverse's entries, and their rounding errors add up: bfloat16 is too coarse.
    inverse = None if r.beta is None else each(C, C, tw.float16 if dtype_of(r.v) in HALVES else None)
    chunks = Chunks(q, k, each(C, C), inverse, decays)
    launch(prepare_chunks, grid, r, sums, chunks, C, K)
    return chunks
