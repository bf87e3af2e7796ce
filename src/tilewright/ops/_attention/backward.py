"""The gradients of attention. One kernel sums over keys and another over queries, so every sum has a fixed order."""

import math
from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import Array, Int, dtype_of, empty, sum_dtype
from tilewright.ops._attention.rules import Pairs, Rules, Sequence, positions, sequence_of
from tilewright.ops._attention.softmax import LOG2_E, exp2, product
from tilewright.ops._attention.tiles import key_gradient_tiles, query_gradient_tiles
from tilewright.ops._attention.visits import Visit, list_visits, steps, visit

#: Each sequence's statistics start at a multiple of this, and so of every tile of queries.
_ALIGNMENT = 384


@dataclass(frozen=True)
class Scores:
    """Where a tile of scores lies."""

    pairs: Pairs
    tile: Visit
    head: Any
    rows: tw.Tile
    columns: tw.Tile

    def weights(self, products: tw.Tile, log_sums: tw.Tile, past_end: bool) -> tw.Tile:
        scores, factor = self.pairs.scored(products, self.head, self.rows, self.columns)
        scores = self.tile.masked(self.pairs, scores, self.head, self.rows, self.columns, past_end)
        return exp2(scores * factor - log_sums)

    def gradient(self, products: tw.Tile, weights: tw.Tile, excess: tw.Tile) -> tw.Tile:
        """Of the products, but for the softmax's scale, which is left for the sums."""
        gradient = weights * excess
        if self.pairs.rules.cap is not None or self.pairs.rules.score_mod is not None:
            gradient *= self.pairs.slope(products, self.head, self.rows, self.columns)
        if self.pairs.rules.score_mod is not None:  # its slope need not be finite where the score is hidden
            gradient = tw.where(weights == 0, 0, gradient)
        return gradient.astype(self.pairs.dtype)


def _statistics_start(queries: Sequence) -> Any:
    start = queries.batch * queries.length if queries.start is None else queries.start
    return (start // _ALIGNMENT + queries.batch) * _ALIGNMENT


@tw.kernel
def attention_query_gradient(
    q: Array, k: Array, v: Array, out: Array, lse: Array, dout: Array, dlse: Array, dq: Array, statistics: Array,
    lists: Array, rules: Rules, BM: Int, BN: Int, D: Int, DV: Int,
) -> None:  # fmt: skip
    """It also leaves each query's `statistics`: the logarithm of its weights' sum, and their mean gradient."""
    i, head = tw.bid(0), tw.bid(1)
    kv_head, pairs = head // (q.shape[2] // k.shape[2]), rules.sequences(q, k, tw.bid(2))
    own = pairs.queries
    if own.ends_before(i * BM):
        return
    rows, queries, grads = positions(i, BM)[:, None], own.load(q, head, i, BM, D), own.load(dout, head, i, BM, DV)
    log_sums = own.load(lse, head, i, BM, 1)
    log_sums = tw.where((log_sums == -math.inf) | (rows >= own.length), math.inf, log_sums * LOG2_E)
    mean = tw.sum(grads.astype(lse.dtype) * own.load(out, head, i, BM, DV), 1, keepdims=True)
    if dlse is not None:
        mean -= own.load(dlse, head, i, BM, 1)
    for which, column in enumerate((log_sums, mean)):
        tw.store_at(statistics, (head, which, _statistics_start(own) + i * BM), column.reshape((1, 1, BM)))

    acc = tw.zeros((BM, D), lse.dtype)
    for step in range(*steps(lists, pairs, head, i, pairs.key_tiles(i, BM, BN))):
        tile = visit(lists, pairs, head, i, step)
        scores = Scores(pairs, tile, head, rows, positions(tile.index, BN)[None, :])
        keys = pairs.keys.load(k, kv_head, tile.index, BN, D)
        products = product(queries, keys.transpose())
        dweights = product(grads, pairs.keys.load(v, kv_head, tile.index, BN, DV).transpose())
        weights = scores.weights(products, log_sums, past_end=True)
        acc = tw.mma(scores.gradient(products, weights, dweights - mean), keys, acc)
    own.store(dq, head, i, acc * rules.scale)


@tw.kernel
def attention_key_gradient(
    q: Array, k: Array, v: Array, dout: Array, statistics: Array, dk: Array, dv: Array, lists: Array, rules: Rules,
    BM: Int, BN: Int, D: Int, DV: Int,
) -> None:  # fmt: skip
    """Its scores are transposed, so that they are the left factors. Each head of `dk` sums as many of `q`."""
    j, part = tw.bid(0), tw.bid(1)
    kv_head, group = part // (dk.shape[2] // k.shape[2]), q.shape[2] // dk.shape[2]
    pairs = rules.sequences(q, k, tw.bid(2))
    if pairs.keys.ends_before(j * BN):
        return
    keys, values = pairs.keys.load(k, kv_head, j, BN, D), pairs.keys.load(v, kv_head, j, BN, DV)
    key_acc, value_acc = tw.zeros((BN, D), statistics.dtype), tw.zeros((BN, DV), statistics.dtype)
    for head in range(part * group, (part + 1) * group):
        for step in range(*steps(lists, pairs, head, j, pairs.query_tiles(j, BM, BN))):
            tile = visit(lists, pairs, head, j, step)
            scores = Scores(pairs, tile, head, positions(tile.index, BM)[None, :], positions(j, BN)[:, None])
            queries = pairs.queries.load(q, head, tile.index, BM, D)
            both = tw.load_at(statistics, (head, 0, _statistics_start(pairs.queries) + tile.index * BM), (1, 2, BM))
            log_sums, mean = (tw.extract(both, (0, which, 0), (1, 1, BM)).reshape((1, BM)) for which in (0, 1))
            grads = pairs.queries.load(dout, head, tile.index, BM, DV)
            products, dweights = product(keys, queries.transpose()), product(values, grads.transpose())
            weights = scores.weights(products, log_sums, past_end=False)
            dproducts = scores.gradient(products, weights, dweights - mean)
            value_acc = tw.mma(weights.astype(v.dtype), grads, value_acc)
            key_acc = tw.mma(dproducts, queries, key_acc)
    pairs.keys.store(dk, part, j, key_acc * rules.scale)
    pairs.keys.store(dv, part, j, value_acc)


@tw.kernel
def _sum_heads(parts: Array, out: Array, ROWS: Int, D: Int) -> None:
    i, head, batch, count = tw.bid(0), tw.bid(1), tw.bid(2), parts.shape[2] // out.shape[2]
    total = tw.zeros((1, ROWS, 1, D), parts.dtype)
    for part in range(head * count, (head + 1) * count):
        total += tw.load(parts, (batch, i, part, 0), (1, ROWS, 1, D))
    tw.store(out, (batch, i, head, 0), total.astype(out.dtype))


@tw.kernel
def _sink_gradient(q: Array, starts: Array, sinks: Array, statistics: Array, dsinks: Array, sequences: int) -> None:
    head, total = tw.bid(0), tw.zeros((1, 1, _ALIGNMENT), statistics.dtype)
    sink = tw.load(sinks, head, ()).astype(statistics.dtype) * LOG2_E
    for batch in range(sequences):
        queries = sequence_of(q, starts, batch)
        for i in range(tw.cdiv(queries.length, _ALIGNMENT)):
            start = _statistics_start(queries) + i * _ALIGNMENT
            log_sums, mean = (tw.load_at(statistics, (head, which, start), total.shape) for which in (0, 1))
            total -= tw.where(positions(i, _ALIGNMENT) < queries.length, tw.exp2(sink - log_sums) * mean, 0)
    tw.store(dsinks, head, tw.sum(total).astype(dsinks.dtype))


def backward(
    inputs: tuple[Array, ...], results: tuple[Array, ...], gradients: tuple[Array, ...], rules: Rules,
    longest: tuple[int, int],
) -> None:  # fmt: skip
    """All arrays but the sinks are (batch, length, heads, size)."""
    (q, k, v, sinks), (out, lse, dout, dlse), (dq, dk, dv, dsinks) = inputs, results, gradients
    heads, sequences, wide = q.shape[2], rules.count(q), sum_dtype(dtype_of(q))
    statistics = empty(q, (heads, 2, (q.shape[0] * q.shape[1] // _ALIGNMENT + sequences) * _ALIGNMENT), wide)
    tiles = query_gradient_tiles(q, v)
    lists = list_visits(q, k, rules, tiles.BM, tiles.BN)
    grid = tw.cdiv(longest[0], tiles.BM), heads, sequences
    attention_query_gradient[grid](q, k, v, out, lse, dout, dlse, dq, statistics, lists, rules, *tiles)

    tiles = key_gradient_tiles(q, v)
    lists = list_visits(q, k, rules, tiles.BM, tiles.BN, by_key=True)
    parts = _parts(q, k, tiles.BN)
    sums = [x if parts == k.shape[2] else empty(x, (*x.shape[:2], parts, x.shape[3]), wide) for x in (dk, dv)]
    grid = tw.cdiv(longest[1], tiles.BN), parts, sequences
    attention_key_gradient[grid](q, k, v, dout, statistics, *sums, lists, rules, *tiles)
    for summed, total, size in zip(sums, (dk, dv), tiles[2:], strict=True):
        if summed is not total:
            _sum_heads[tw.cdiv(k.shape[1], 8), k.shape[2], k.shape[0]](summed, total, 8, size)
    if sinks is not None:
        _sink_gradient[heads,](q, rules.query_starts, sinks, statistics, dsinks, sequences)


def _parts(q: Array, k: Array, BN: int) -> int:
    """Into how many the queries' heads are divided. One for each head of `k` may be too few blocks for the device."""
    heads, blocks = q.shape[2], k.shape[0] * tw.cdiv(k.shape[1], BN)
    counts = [count for count in range(k.shape[2], heads, k.shape[2]) if heads % count == 0]
    return next((count for count in counts if count * blocks >= 1.9 * tw.device(q).processors), max(heads, k.shape[2]))
