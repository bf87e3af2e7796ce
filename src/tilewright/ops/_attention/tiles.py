"""The tile sizes of each kernel."""

from typing import NamedTuple

import tilewright as tw
from tilewright.ops._arrays import Array, dtype_of, power_of_two, round_up
from tilewright.ops._attention.rules import Rules

#: How many keys a query must see for taller tiles to pay, and for one pass to.
_KEYS_FOR_TALL_TILES, _KEYS_FOR_ONE_PASS = 1536, 1024


class Tiles(NamedTuple):
    """Queries, keys, and the padded sizes of a key and a value."""

    BM: int
    BN: int
    D: int
    DV: int


def forward_tiles(q: Array, k: Array, v: Array, rules: Rules) -> Tiles:
    # Narrow heads run best with a third group of warps, unless its rows would often be past the end or masked.
    narrow = 192 if rules.keys_seen(k) >= _KEYS_FOR_TALL_TILES else 128
    return _tiles(q, v, {64: (narrow, 128), 128: (128, 128), 192: (128, 96), 256: (128, 64)})


def query_gradient_tiles(q: Array, v: Array) -> Tiles:
    return _tiles(q, v, {64: (128, 128), 128: (128, 64), 192: (128, 64), 256: (128, 32)})


def key_gradient_tiles(q: Array, v: Array) -> Tiles:
    return _tiles(q, v, {64: (64, 192), 128: (64, 128), 192: (64, 64), 256: (64, 64)})


def is_one_pass_quicker(q: Array, k: Array, v: Array, rules: Rules) -> bool:
    """For the gradients. It needs a tile of keys for each of two groups, and enough work to pay for the wide sums."""
    is_balanced = key_gradient_tiles(q, v) == (64, 128, 128, 128)
    return is_balanced and rules.mask_mod is None and rules.keys_seen(k) >= _KEYS_FOR_ONE_PASS


def _tiles(q: Array, v: Array, by_size: dict[int, tuple[int, int]]) -> Tiles:
    """`by_size` has those whose accumulators fill the registers, for heads of 16-bit floats up to each size."""
    sizes = round_up(q.shape[-1], 16), round_up(v.shape[-1], 16)
    itemsize, size = dtype_of(q).bitwidth // 8, max(sizes)
    if not tw.device(q).shared_bytes:
        return Tiles(128, 128, *sizes)
    if itemsize == 2 and size <= max(by_size):
        return Tiles(*by_size[min(limit for limit in by_size if limit >= size)], *sizes)
    rows = min(max(16384 // power_of_two(size * itemsize), 8), 64)
    return Tiles(rows, rows, *sizes)
