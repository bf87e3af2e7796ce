"""Attention of a few new queries over a cache. The query heads that share a cache head are the rows of one tile."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._arrays import Array, Int, dtype_of, empty, power_of_two, round_up
from tilewright.ops._attention.cache import Cache, append
from tilewright.ops._attention.rules import Pairs, Rules, Sequence, positions
from tilewright.ops._attention.shares import OVERHEAD, Shares, merge
from tilewright.ops._attention.softmax import product, start_softmax

#: A worker with fewer steps than this costs more to merge than it saves.
_FEWEST_STEPS = 2
_STEP_BYTES, _MERGED_SLOTS = 32768, 32


class Tiles(NamedTuple):
    """Query heads to a head of the cache; a tile's tokens, heads and keys; the keys that are copied as one box, or
    0 if they are gathered; the padded sizes of a key and a value."""

    GROUP: int
    TOKENS: int
    HEADS: int
    BN: int
    BOX: int
    D: int
    DV: int


def _pairs(q: Array, cache: Cache, rules: Rules, batch: Any) -> Pairs:
    return Pairs(rules, Sequence(batch, None, q.shape[1]), Sequence(batch, None, cache.length(batch)), q.dtype)


def _first_key(pairs: Pairs) -> Any:
    """That any query sees."""
    return 0 if pairs.rules.left is None else tw.maximum(pairs.keys.length - pairs.queries.length - pairs.rules.left, 0)


@tw.kernel
def decode(
    q: Array, qv: Array, cache: Cache, sinks: Array, out: Array, lse: Array, rules: Rules, shares: Shares,
    GROUP: Int, TOKENS: Int, HEADS: Int, BN: Int, BOX: Int, D: Int, DV: Int,
) -> None:  # fmt: skip
    """Without `shares` each sequence is a worker's. Neighbouring blocks read the same rows of the cache.

    With `qv` the values are part of the keys too, and that is the matching part of the queries."""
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

    def load(array: Array, batch: Any, size: int) -> tw.Tile:
        return tw.load_at(array, (batch, i * TOKENS, first_head, 0), (1, TOKENS, HEADS, size)).reshape((BM, size))

    def steps_of(batch: Any) -> Any:
        pairs = _pairs(q, cache, rules, batch)
        return tw.cdiv(pairs.keys.length, BN) - _first_key(pairs) // BN

    # The run takes `share` steps, from number `first` of the sequence. That is negative in all later ones.
    batch, first, share = (worker, 0, 1) if shares is None else shares.plan(worker, steps_of, kv_head + part + i == 0)
    while batch < q.shape[0] and first + share > 0:
        queries, value_queries = load(q, batch, D), None if qv is None else load(qv, batch, DV)
        pairs, cost = _pairs(q, cache, rules, batch), steps_of(batch) + OVERHEAD
        wanted, (start, stop) = (_first_key(pairs), pairs.keys.length), pairs.key_tiles(i, TOKENS, BN)
        if shares is not None:
            start, stop = max(start, wanted[0] // BN + first), min(stop, wanted[0] // BN + first + share)
        softmax = start_softmax(BM, DV, q.dtype)
        for j in range(start, stop):
            read, columns = cache.reader(batch, kv_head, j, wanted, BN, BOX), positions(j, BN)[None, :]
            products = product(queries, read(cache.keys, D).transpose())
            if value_queries is not None:
                values = read(cache.values, DV)
                products = tw.mma(value_queries, values.transpose(), products)
            scores, factor = pairs.scored(products, heads, tokens, columns)
            scores = pairs.hide(scores, tokens, columns)
            softmax = softmax.absorb(scores, factor, read(cache.values, DV) if qv is None else values)
        sink = None if sinks is None else tw.where(first <= 0, tw.gather(sinks, heads), -math.inf)
        result, log_sums = softmax.finish(sink)
        if shares is None or (first <= 0 and first + share >= cost):
            store(out, lse, batch, result, log_sums)
        else:
            store(shares.parts, shares.part_lse, batch + worker, result, log_sums)
        batch, first = batch + 1, first - cost


def run_decode(
    q: Array, cache: Cache, out: Array, lse: Array, rules: Rules, may_split: bool,
    k: Array = None, v: Array = None, sinks: Array = None, qv: Array = None,
) -> None:  # fmt: skip
    (sequences, tokens, heads, size), (_, _, kv_heads, value_size) = q.shape, cache.values.shape
    kernel, tiles, blocks = _choose(tw.device(q), dtype_of(q), cache.page, tokens, heads // kv_heads, size, value_size)
    columns = tw.cdiv(tiles.GROUP, tiles.HEADS) * kv_heads * tw.cdiv(tokens, tiles.TOKENS)
    reach = cache.capacity if rules.left is None else min(cache.capacity, rules.left + tokens)
    runs = reach // (_FEWEST_STEPS * tiles.BN)
    workers = min(blocks // max(columns, 1), sequences * runs)
    workers -= workers % _MERGED_SLOTS if workers % _MERGED_SLOTS * 16 < workers else 0  # a few would cost a step
    shares = None
    if may_split and columns and workers > 1 and runs > 1:
        marks, slots = empty(q, (3, max(sequences, workers)), tw.int32), sequences + workers
        parts = empty(lse, (slots, tokens, heads, value_size)), empty(lse, (slots, heads, tokens))
        shares = Shares(sequences, workers, marks, *parts)
    if k is not None:
        some = min(power_of_two(kv_heads), 8)
        _launch(append, (k.shape[1], sequences, tw.cdiv(kv_heads, some)), cache, k, v, some, tiles.D, tiles.DV)
    _launch(kernel, columns * (workers if shares else sequences), q, qv, cache, sinks, out, lse, rules, shares, *tiles)
    if shares:
        _merge(shares, out, lse, tiles.DV)


def _merge(shares: Shares, out: Array, lse: Array, size: int) -> None:
    (_, tokens, heads, _), cut = out.shape, min(shares.sequences, shares.workers)
    if shares.workers >= 8 * shares.sequences:
        kernel, slots, rows = _merge_many, _MERGED_SLOTS // tw.cdiv(size, 256), 1
    else:
        kernel, slots, rows = merge, 4 if size <= 128 else 2, 4
    _launch(kernel, (tokens * tw.cdiv(heads, rows), cut), shares, out, lse, slots, rows, size)


def _launch(kernel: Any, grid: Any, *args: Any) -> None:
    tw.launch(None, grid, kernel, args, programmatic_dependent_launch=True)


#: More bytes on their way only make each wait longer, and the blocks end further apart.
_decode_few = decode.replace_hints(num_stages=2, num_warp_groups=1)
_merge_many = merge.replace_hints(num_warp_groups=1)


@lru_cache(maxsize=256)
def _choose(
    device: Any, dtype: tw.DType, page: int | None, tokens: int, group: int, size: int, value_size: int
) -> tuple[Any, Tiles, int]:
    """A kernel, its tiles, and how many blocks the device holds."""
    rows, itemsize = power_of_two(tokens) * power_of_two(group), dtype.bitwidth // 8

    def tiles(rows: int, keys: int, step: int, least_box: int) -> Tiles:
        heads, box = min(power_of_two(group), rows), math.gcd(page or 0, keys)
        sizes = round_up(size, step), round_up(value_size, step)
        return Tiles(group, rows // heads, heads, keys, box if box >= least_box else 0, *sizes)

    if not device.shared_bytes:
        return decode, tiles(min(rows, 64), 128, 16, 16), 4 * device.processors
    if itemsize == 2 and value_size > 256:
        # Two groups of warps share the columns of 64 rows, if those fit beside two steps and the weights.
        wide = tiles(64 if rows > 32 else max(rows, 8), 64, 64, 16)
        if (3 * (wide.D + wide.DV) + 64) * 64 * itemsize < device.shared_bytes:
            return decode if rows > 32 else _decode_few, wide, device.processors
    keys = min(max(_STEP_BYTES // power_of_two((size + value_size) * itemsize), 16), 128)
    if itemsize > 2 or max(size, value_size) > 256:
        return decode, tiles(min(rows, 16), keys, 32, 16), 2 * device.processors
    if rows > 64:
        return decode, tiles(128, 64, 32, 16), device.processors
    if rows > 16:
        return _decode_few, tiles(64, 64, 32, 64), device.processors
    # The tensor cores take 64 keys or values by as few as 8 queries. Boxes with padding are slower than gathers.
    few = tiles(max(rows, 8), max(keys, 64), 64, 64)
    if size % 64 or value_size % 64:
        few = tiles(max(rows, 8), few.BN, 32, 1)._replace(BOX=0)
    return _decode_few, few, device.processors * (2 if device.shared_bytes > few.BN * (few.D + few.DV) * 8 else 1)
