"""Attention of a few new queries over a cache. The query heads that share a cache head are the rows of one tile."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._arrays import Array, Int, dtype_of, empty, power_of_two, round_up
from tilewright.ops._attention.cache import Cache
from tilewright.ops._attention.rules import Pairs, Rules, Sequence, positions
from tilewright.ops._attention.shares import Shares, merge
from tilewright.ops._attention.softmax import product, start_softmax

#: A worker with fewer steps than this costs more to merge than it saves.
_FEWEST_STEPS = 2
_STEP_BYTES, _MERGED_SLOTS = 32768, 32


class Tiles(NamedTuple):
    """Query heads to a head of the cache; a tile's tokens, heads and keys; the padded sizes of a key and a value."""

    GROUP: int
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


@tw.kernel(num_stages=1, num_warp_groups=1)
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
    GROUP: Int, TOKENS: Int, HEADS: Int, BN: Int, D: Int, DV: Int,
) -> None:  # fmt: skip
    """Without `shares` each sequence is a worker's. Neighbouring blocks read the same rows of the cache."""
    tw.grid_dependency_control_launch_dependents()
    tw.grid_dependency_control_wait()
    BM = TOKENS * HEADS
    rest, part = tw.bid(0) // tw.cdiv(GROUP, HEADS), tw.bid(0) % tw.cdiv(GROUP, HEADS)
    rest, kv_head = divmod(rest, cache.keys.shape[2])
    worker, i = divmod(rest, tw.cdiv(q.shape[1], TOKENS))
    first_head, end_head = kv_head * GROUP + part * HEADS, (kv_head + 1) * GROUP
    rows = positions(0, BM)[:, None]
    tokens, heads = i * TOKENS + rows // HEADS, first_head + rows % HEADS

    def store(outputs: Array, sums: Array, slot: Any, result: tw.Tile, log_sums: tw.Tile) -> None:
        indices = slot, tokens, heads, positions(0, DV)[None, :]
        tw.scatter(outputs, indices, result.astype(outputs.dtype), mask=heads < end_head)
        tw.scatter(sums, (slot, heads, tokens), log_sums, mask=heads < end_head)

    for batch in range(*((worker, worker + 1) if shares is None else shares.sequences_of(worker))):
        queries = tw.load_at(q, (batch, i * TOKENS, first_head, 0), (1, TOKENS, HEADS, D)).reshape((BM, D))
        pairs = _pairs(q, cache, rules, batch)
        wanted, (start, stop) = (_first_key(pairs), pairs.keys.length), pairs.key_tiles(i, TOKENS, BN)
        sink = None if sinks is None else tw.gather(sinks, heads)
        if shares is not None:
            origin, (first, end) = wanted[0] // BN, shares.steps_of(worker, batch)
            start, stop = max(start, origin + first), min(stop, origin + end)
            is_whole = first <= 0 and end >= shares.start_of(batch + 1) - shares.start_of(batch)
            sink = None if sink is None else tw.where(first <= 0, sink, -math.inf)

        softmax = start_softmax(BM, DV, q.dtype)
        for j in range(start, stop):
            read, columns = cache.reader(batch, kv_head, j, wanted, BN), positions(j, BN)[None, :]
            scores, factor = pairs.scored(product(queries, read(cache.keys, D).transpose()), heads, tokens, columns)
            softmax = softmax.absorb(pairs.hide(scores, tokens, columns), factor, read(cache.values, DV))
        result, log_sums = softmax.finish(sink)
        if shares is None or is_whole:
            store(out, lse, batch, result, log_sums)
        else:
            store(shares.parts, shares.part_lse, batch + worker, result, log_sums)


def run_decode(
    q: Array, k: Array, v: Array, cache: Cache, sinks: Array, out: Array, lse: Array, rules: Rules, may_split: bool
) -> None:
    (sequences, tokens, heads, size), (_, _, kv_heads, value_size) = q.shape, cache.values.shape
    kernel, tiles, blocks = _choose(tw.device(q), dtype_of(q), tokens, heads // kv_heads, size, value_size)
    columns = tw.cdiv(tiles.GROUP, tiles.HEADS) * kv_heads * tw.cdiv(tokens, tiles.TOKENS)
    reach = cache.capacity if rules.left is None else min(cache.capacity, rules.left + tokens)
    runs = reach // (_FEWEST_STEPS * tiles.BN)
    workers = min(blocks // max(columns, 1), sequences * runs)
    workers -= workers % _MERGED_SLOTS if workers % _MERGED_SLOTS * 16 < workers else 0  # a few would cost a step
    shares = None
    if may_split and columns and workers > 1 and runs > 1:
        marks, slots = empty(q, (3, max(sequences, workers) + 1), tw.int32), sequences + workers
        parts = empty(lse, (slots, tokens, heads, value_size)), empty(lse, (slots, heads, tokens))
        shares = Shares(marks, sequences, workers, *parts)
    if count := (workers + 1 if shares else 0) + sequences * cache.added:
        new_heads = min(power_of_two(kv_heads), 8)
        _launch(decode_prepare, count, q, k, v, cache, rules, shares, tiles.BN, new_heads, tiles.D, tiles.DV)
    _launch(kernel, columns * (workers if shares else sequences), q, cache, sinks, out, lse, rules, shares, *tiles)
    if shares:
        _launch(merge, (tokens * heads, min(sequences, workers)), shares, out, lse, _MERGED_SLOTS, tiles.DV)


def _launch(kernel: Any, grid: Any, *args: Any) -> None:
    tw.launch(None, grid, kernel, args, programmatic_dependent_launch=True)


#: More bytes on their way only make each wait longer, and the blocks end further apart.
_decode_few = decode.replace_hints(num_stages=2, num_warp_groups=1)


@lru_cache(maxsize=256)
def _choose(
    device: Any, dtype: tw.DType, tokens: int, group: int, size: int, value_size: int
) -> tuple[Any, Tiles, int]:
    """A kernel, its tiles, and how many blocks keep the device busy."""
    rows, itemsize = power_of_two(tokens) * power_of_two(group), dtype.bitwidth // 8

    def tiles(rows: int, keys: int, step: int) -> Tiles:
        heads = min(power_of_two(group), rows)
        return Tiles(group, rows // heads, heads, keys, round_up(size, step), round_up(value_size, step))

    if not device.shared_bytes:
        return decode, tiles(min(rows, 64), 128, 16), 4 * device.processors
    keys = min(max(_STEP_BYTES // power_of_two((size + value_size) * itemsize), 16), 128)
    if itemsize > 2 or max(size, value_size) > 256:
        return decode, tiles(min(rows, 16), keys, 32), 2 * device.processors
    if rows > 64:
        return decode, tiles(128, 64, 32), device.processors
    # The tensor cores take 64 keys or values by as few as 8 queries.
    chosen = tiles(max(rows, 8), max(keys, 64), 64) if rows <= 16 else tiles(64, 64, 32)
    return _decode_few, chosen, device.processors * (2 if chosen.D + chosen.DV <= 256 else 1)
