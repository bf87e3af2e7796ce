"""The gradients of attention.

One kernel sums over the keys and another over the queries, so every sum has a fixed order. That computes the scores
twice. For long sequences it is quicker if the second kernel also adds to the queries' gradient, atomically.
"""

from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import Array, Bool, Int, empty
from tilewright.ops._attention import statistics as stats
from tilewright.ops._attention.rules import Pairs, Rules, own_tile, positions, tile_grid
from tilewright.ops._attention.softmax import exp2, product
from tilewright.ops._attention.tiles import is_one_pass_quicker, key_gradient_tiles, query_gradient_tiles
from tilewright.ops._attention.visits import Visit, list_visits, steps, visit

#: The work on the keys is divided until there are this many blocks for each processor.
_WAVES = 1.9
_SUMMED_ROWS = 8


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
        exponents = scores * factor - log_sums
        # If a mask has made all of a row's scores huge, the rounding error of `log_sums` is huge too.
        return exp2(exponents if self.pairs.rules.score_mod is None else tw.minimum(exponents, 0, propagate_nan=True))

    def gradient(self, products: tw.Tile, weights: tw.Tile, excess: tw.Tile) -> tw.Tile:
        """Of the products, but for the softmax's scale, which is left for the sums."""
        gradient = weights * excess
        if self.pairs.rules.cap is not None or self.pairs.rules.score_mod is not None:
            gradient *= self.pairs.slope(products, self.head, self.rows, self.columns)
        if self.pairs.rules.score_mod is not None:  # its slope need not be finite where the score is hidden
            gradient = tw.where(weights == 0, 0, gradient)
        return gradient.astype(self.pairs.dtype)


@tw.kernel
def attention_query_gradient(
    q: Array, k: Array, v: Array, out: Array, lse: Array, dout: Array, dlse: Array, dq: Array, statistics: Array,
    lists: Array, rules: Rules, BM: Int, BN: Int, D: Int, DV: Int,
) -> None:  # fmt: skip
    (own, i), head = own_tile(q, rules.query_starts, BM), tw.bid(1)
    if own.ends_before(i * BM):
        return
    kv_head, pairs = head // (q.shape[2] // k.shape[2]), rules.sequences(q, k, own.batch)
    queries, grads = own.load(q, head, i, BM, D), own.load(dout, head, i, BM, DV)
    log_sums, offsets = stats.keep_statistics(statistics, own, head, i, grads, out, lse, dlse)
    acc = tw.zeros((BM, D), lse.dtype)
    for step in range(*steps(lists, pairs, head, i, pairs.key_tiles(i, BM, BN))):
        tile = visit(lists, pairs, head, i, step)
        scores = Scores(pairs, tile, head, positions(i, BM)[:, None], positions(tile.index, BN)[None, :])
        keys = pairs.keys.load(k, kv_head, tile.index, BN, D)
        products = product(queries, keys.transpose())
        dweights = product(grads, pairs.keys.load(v, kv_head, tile.index, BN, DV).transpose())
        weights = scores.weights(products, log_sums, past_end=True)
        acc = tw.mma(scores.gradient(products, weights, dweights + offsets), keys, acc)
    own.store(dq, head, i, acc * rules.scale)


@tw.kernel
def attention_key_gradient(
    q: Array, k: Array, v: Array, dout: Array, statistics: Array, dq_sums: Array, dk: Array, dv: Array, lists: Array,
    rules: Rules, PAST_END: Bool, BM: Int, BN: Int, D: Int, DV: Int,
) -> None:  # fmt: skip
    """Its scores are transposed, so that they are the left factors. Each head of `dk` sums as many of `q`."""
    (own, j), part = own_tile(k, rules.key_starts, BN), tw.bid(1)
    if own.ends_before(j * BN):
        return
    kv_head, group = part // (dk.shape[2] // k.shape[2]), q.shape[2] // dk.shape[2]
    pairs = rules.sequences(q, k, own.batch)
    keys, values = own.load(k, kv_head, j, BN, D), own.load(v, kv_head, j, BN, DV)
    key_acc, value_acc = tw.zeros((BN, D), statistics.dtype), tw.zeros((BN, DV), statistics.dtype)
    for member in range(group):
        head = part * group + member
        for step in range(*steps(lists, pairs, head, j, pairs.query_tiles(j, BM, BN))):
            tile = visit(lists, pairs, head, j, step)
            scores = Scores(pairs, tile, head, positions(tile.index, BM)[None, :], positions(j, BN)[:, None])
            queries = pairs.queries.load(q, head, tile.index, BM, D)
            both = stats.load_statistics(statistics, pairs.queries, head, tile.index, BM)
            grads = pairs.queries.load(dout, head, tile.index, BM, DV)
            products = product(keys, queries.transpose())
            excess = tw.mma(values, grads.transpose(), tw.broadcast_to(stats.statistic(both, 1), (BN, BM)))
            weights = scores.weights(products, stats.statistic(both, 0), PAST_END)
            dproducts = scores.gradient(products, weights, excess)
            value_acc = tw.mma(weights.astype(v.dtype), grads, value_acc)
            update = None if dq_sums is None else product(dproducts.transpose(), keys)[None]
            key_acc = tw.mma(dproducts, queries, key_acc)
            if update is not None:
                place = stats.place_of(pairs.queries, tile.index, BM)
                dq_sums.tiled_view(update.shape).atomic_store_add((head, place, 0), update)
    own.store(dk, part, j, key_acc * rules.scale)
    own.store(dv, part, j, value_acc)


@tw.kernel
def scale_query_gradient(dq_sums: Array, starts: Array, dq: Array, scale: float, BM: Int, D: Int) -> None:
    (own, i), head = own_tile(dq, starts, BM), tw.bid(1)
    if not own.ends_before(i * BM):
        sums = tw.load(dq_sums, (head, stats.place_of(own, i, BM), 0), (1, BM, D))
        own.store(dq, head, i, sums.reshape((BM, D)) * scale)


@tw.kernel
def sum_heads(parts: Array, out: Array, D: Int) -> None:
    i, head, batch, count = tw.bid(0), tw.bid(1), tw.bid(2), parts.shape[2] // out.shape[2]
    total = tw.zeros((1, _SUMMED_ROWS, 1, D), parts.dtype)
    for part in range(head * count, (head + 1) * count):
        total += tw.load(parts, (batch, i, part, 0), total.shape)
    tw.store(out, (batch, i, head, 0), total.astype(out.dtype))


def backward(
    inputs: tuple[Array, ...], results: tuple[Array, ...], gradients: tuple[Array, ...], rules: Rules,
    deterministic: bool,
) -> None:  # fmt: skip
    """All arrays but the sinks are (batch, length, heads, size)."""
    (q, k, v, sinks), (out, lse, dout, dlse), (dq, dk, dv, dsinks) = inputs, results, gradients
    heads, starts, statistics = q.shape[2], rules.query_starts, stats.new_statistics(q, rules.count(q))
    if not deterministic and is_one_pass_quicker(q, k, v, rules):
        BM, _, D, DV = key_gradient_tiles(q, v)
        dq_sums, grid = empty(statistics, (heads, statistics.shape[2], D)), tile_grid(q, starts, heads, BM)
        stats.attention_statistics[grid](out, lse, dout, dlse, starts, statistics, dq_sums, BM, D, DV)
        _key_gradient(q, k, v, dout, statistics, dq_sums, dk, dv, rules)
        scale_query_gradient[grid](dq_sums, starts, dq, rules.scale, BM, D)
    else:
        tiles = query_gradient_tiles(q, v)
        lists, grid = list_visits(q, k, rules, tiles.BM, tiles.BN), tile_grid(q, starts, heads, tiles.BM)
        attention_query_gradient[grid](q, k, v, out, lse, dout, dlse, dq, statistics, lists, rules, *tiles)
        _key_gradient(q, k, v, dout, statistics, None, dk, dv, rules)
    if sinks is not None:
        stats.sink_gradient[heads,](q, starts, sinks, statistics, dsinks, rules.count(q))


def _key_gradient(
    q: Array, k: Array, v: Array, dout: Array, statistics: Array, dq_sums: Array, dk: Array, dv: Array, rules: Rules
) -> None:
    tiles, heads, kv_heads = key_gradient_tiles(q, v), q.shape[2], k.shape[2]
    lists = list_visits(q, k, rules, tiles.BM, tiles.BN, by_key=True)
    enough = _WAVES * tw.device(q).processors / max(k.shape[0] * tw.cdiv(k.shape[1], tiles.BN), 1)
    parts = next((n for n in range(kv_heads, heads, kv_heads) if heads % n == 0 and n >= enough), max(heads, kv_heads))
    sums = [x if parts == kv_heads else empty(statistics, (*x.shape[:2], parts, x.shape[3])) for x in (dk, dv)]
    # Keys past the end spoil only their own gradients, which are not stored, and those of the queries.
    past_end = dq_sums is not None and (rules.key_starts is not None or k.shape[1] % tiles.BN > 0)
    grid = tile_grid(k, rules.key_starts, parts, tiles.BN)
    attention_key_gradient[grid](q, k, v, dout, statistics, dq_sums, *sums, lists, rules, past_end, *tiles)
    if parts != kv_heads:
        for summed, total, size in zip(sums, (dk, dv), tiles[2:], strict=True):
            sum_heads[tile_grid(k, None, kv_heads, _SUMMED_ROWS)](summed, total, size)
