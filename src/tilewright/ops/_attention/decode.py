"""Attention of a few new queries over a cache. The query heads that share a cache head are the rows of one tile."""

import math
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._arrays import Array, Int, dtype_of, empty, power_of_two, round_up
from tilewright.ops._attention.cache import Cache
from tilewright.ops._attention.rules import Pairs, Rules, Sequence, positions
from tilewright.ops._attention.shares import Shares, merge
from tilewright.ops._attention.softmax import product, start_softmax

#: A worker with fewer steps than this costs more to merge than it saves.
_FEWEST_STEPS = 2
_STEP_BYTES, _MERGED_ROWS = 32768, 32


class Tiles(NamedTuple):
    """The tokens and heads of the queries, the keys, and the padded sizes of a key and a value."""

    TOKENS: int
    HEADS: int
    BN: int
    D: int
    DV: int


def _pairs(q: Array, cache: Cache, rules: Rules, batch: Any) -> Pairs:
    return Pairs(rules, Sequence(batch, None, q.shape[1]), Sequence(batch, None, cache.length(batch)), q.dtype)


def _first_key(pairs: Pairs) -> Any:
    """That any query sees."""
    return 0 if pairs.rules.left is None else tw.maximum(pairs.keys.length - pairs.queries.length - pairs.rules.left, 0)


@tw.kernel
def decode_prepare(
    q: Array, k: Array, v: Array, cache: Cache, rules: Rules, shares: Shares, BN: Int, HEADS: Int, D: Int, DV: Int
) -> None:
    """Appends `k` and `v`, and plans the `shares`. Either may be None."""
    tw.grid_dependency_control_launch_dependents()
    tw.grid_dependency_control_wait()

    def steps_of(batch: tw.Tile) -> Any:
        pairs = _pairs(q, cache, rules, batch)
        return tw.cdiv(pairs.keys.length, BN) - _first_key(pairs) // BN

    planners = 0 if shares is None else shares.workers + 1
    if shares is not None and tw.bid(0) < planners:
        shares.plan(tw.bid(0), steps_of)
    elif k is not None:
        batch, token = divmod(tw.bid(0) - planners, k.shape[1])
        cache.append(cache.keys, k, batch, token, HEADS, D)
        cache.append(cache.values, v, batch, token, HEADS, DV)


@tw.kernel
def decode(
    q: Array, cache: Cache, sinks: Array, out: Array, lse: Array, rules: Rules, shares: Shares,
    TOKENS: Int, HEADS: Int, BN: Int, D: Int, DV: Int,
) -> None:  # fmt: skip
    """Without `shares` each sequence is a worker's. Neighbouring blocks read the same rows of the cache."""
    tw.grid_dependency_control_launch_dependents()
    tw.grid_dependency_control_wait()
    group, BM = q.shape[2] // cache.keys.shape[2], TOKENS * HEADS
    rest, part = divmod(tw.bid(0), tw.cdiv(group, HEADS))
    rest, kv_head = divmod(rest, cache.keys.shape[2])
    worker, i = divmod(rest, tw.cdiv(q.shape[1], TOKENS))
    first_head, end_head = kv_head * group + part * HEADS, (kv_head + 1) * group
    rows = positions(0, BM)[:, None]
    tokens, heads = i * TOKENS + rows // HEADS, first_head + rows % HEADS

    for batch in range(*((worker, worker + 1) if shares is None else shares.sequences_of(worker))):
        queries = tw.load_at(q, (batch, i * TOKENS, first_head, 0), (1, TOKENS, HEADS, D)).reshape((BM, D))
        pairs, slot = _pairs(q, cache, rules, batch), batch if shares is None else batch + worker
        wanted, (start, stop) = (_first_key(pairs), pairs.keys.length), pairs.key_tiles(i, TOKENS, BN)
        sink = None if sinks is None else tw.gather(sinks, heads)
        if shares is not None:
            origin, (first, end) = wanted[0] // BN, shares.steps_of(worker, batch)
            start, stop = max(start, origin + first), min(stop, origin + end)
            sink = None if sink is None else tw.where(first <= 0, sink, -math.inf)

        softmax = start_softmax(BM, DV, q.dtype)
        for j in range(start, stop):
            read, columns = cache.reader(batch, kv_head, j, wanted, BN), positions(j, BN)[None, :]
            scores, factor = pairs.scored(product(queries, read(cache.keys, D).transpose()), heads, tokens, columns)
            softmax = softmax.absorb(pairs.hide(scores, tokens, columns), factor, read(cache.values, DV))
        result, log_sums = softmax.finish(sink)
        tw.scatter(
            out, (slot, tokens, heads, positions(0, DV)[None, :]), result.astype(out.dtype), mask=heads < end_head
        )
        tw.scatter(lse, (slot, heads, tokens), log_sums, mask=heads < end_head)


def run_decode(
    q: Array, k: Array, v: Array, cache: Cache, sinks: Array, out: Array, lse: Array, rules: Rules, may_split: bool
) -> None:
    (sequences, tokens, heads, _), kv_heads = q.shape, cache.keys.shape[2]
    tiles, blocks = _choose_tiles(q, cache)
    columns = tw.cdiv(heads // kv_heads, tiles.HEADS) * kv_heads * tw.cdiv(tokens, tiles.TOKENS)
    reach = cache.capacity if rules.left is None else min(cache.capacity, rules.left + tokens)
    runs = reach // (_FEWEST_STEPS * tiles.BN)
    workers = min(blocks // max(columns, 1), sequences * runs)
    shares = None
    if may_split and columns and workers > 1 and runs > 1:
        shares = Shares(empty(q, (2, max(sequences, workers) + 1), tw.int32), sequences, workers)
    if count := (workers + 1 if shares else 0) + sequences * cache.added:
        new_heads = min(power_of_two(kv_heads), 8)
        _launch(decode_prepare, count, q, k, v, cache, rules, shares, tiles.BN, new_heads, tiles.D, tiles.DV)
    if not shares:
        _launch(decode, columns * sequences, q, cache, sinks, out, lse, rules, None, *tiles)
        return
    parts = empty(lse, (sequences + workers, *out.shape[1:]))
    part_lse = empty(lse, (sequences + workers, heads, tokens))
    _launch(decode, columns * workers, q, cache, sinks, parts, part_lse, rules, shares, *tiles)
    together = 1 if workers > 4 * sequences else 8
    grid = sequences * tokens, tw.cdiv(heads, together)
    _launch(merge, grid, parts, part_lse, out, lse, shares, _MERGED_ROWS // together, together, tiles.DV)


def _launch(kernel: Any, grid: Any, *args: Any) -> None:
    tw.launch(None, grid, kernel, args, programmatic_dependent_launch=True)


def _choose_tiles(q: Array, cache: Cache) -> tuple[Tiles, int]:
    """And how many blocks keep the device busy."""
    device, itemsize = tw.device(q), dtype_of(q).bitwidth // 8
    sizes = round_up(q.shape[3], 32), round_up(cache.values.shape[3], 32)
    heads = min(power_of_two(q.shape[2] // cache.keys.shape[2]), 64)
    rows = min(heads * power_of_two(q.shape[1]), 64)
    if not device.shared_bytes:
        return Tiles(rows // heads, heads, 128, *sizes), 4 * device.processors
    keys = min(max(_STEP_BYTES // power_of_two(sum(sizes) * itemsize), 16), 128)
    rows = 64 if itemsize == 2 else min(rows, 16)
    heads = min(heads, rows)
    return Tiles(rows // heads, heads, keys, *sizes), 2 * device.processors
