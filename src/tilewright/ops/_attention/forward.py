"""Attention in one pass over the keys."""

import tilewright as tw
from tilewright.ops._arrays import Array, Int
from tilewright.ops._attention.rules import Rules, own_tile, positions, tile_grid
from tilewright.ops._attention.softmax import product, start_softmax
from tilewright.ops._attention.tiles import forward_tiles
from tilewright.ops._attention.visits import list_visits, steps, visit


@tw.kernel
def attention_forward(
    q: Array, k: Array, v: Array, sinks: Array, out: Array, lse: Array, lists: Array, rules: Rules,
    BM: Int, BN: Int, D: Int, DV: Int,
) -> None:  # fmt: skip
    (own, i), head = own_tile(q, rules.query_starts, BM), tw.bid(1)
    if own.ends_before(i * BM):
        return
    kv_head, pairs = head // (q.shape[2] // k.shape[2]), rules.sequences(q, k, own.batch)
    rows, queries = positions(i, BM)[:, None], own.load(q, head, i, BM, D)
    softmax = start_softmax(BM, DV, v.dtype)
    for step in range(*steps(lists, pairs, head, i, pairs.key_tiles(i, BM, BN))):
        tile = visit(lists, pairs, head, i, step)
        keys, columns = pairs.keys.load(k, kv_head, tile.index, BN, D), positions(tile.index, BN)[None, :]
        scores, factor = pairs.scored(product(queries, keys.transpose()), head, rows, columns)
        scores = tile.masked(pairs, scores, head, rows, columns, past_end=True)
        softmax = softmax.absorb(scores, factor, pairs.keys.load(v, kv_head, tile.index, BN, DV))
    result, log_sums = softmax.finish(None if sinks is None else tw.load(sinks, head, ()))
    own.store(out, head, i, result)
    own.store(lse, head, i, log_sums)


def forward(q: Array, k: Array, v: Array, sinks: Array, out: Array, lse: Array, rules: Rules) -> None:
    """All arrays but `sinks` are (batch, length, heads, size)."""
    tiles = forward_tiles(q, k, v, rules)
    lists = list_visits(q, k, rules, tiles.BM, tiles.BN)
    grid = tile_grid(q, rules.query_starts, q.shape[2], tiles.BM)
    attention_forward[grid](q, k, v, sinks, out, lse, lists, rules, *tiles)
