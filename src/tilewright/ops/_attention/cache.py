"""A cache of keys and values, paged or not, as kernels read and extend it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import Array, Int
from tilewright.ops._attention.rules import positions

INDICES = (tw.int32, tw.int64)
#: Positions are int32, and a window is added to them.
_LONGEST = 2**30


@dataclass(frozen=True)
class Cache:
    keys: Array
    values: Array
    #: Without one, each sequence has the page of its own number.
    table: Any
    #: The rows of a page, or None if no sequence has a second.
    page: tw.Constant[Any]
    #: Before this call: an array, or one number for all. `added` rows come on top.
    lengths: Any
    added: Any
    capacity: Any

    def old_length(self, batch: Any) -> tw.Tile:
        given = tw.gather(self.lengths, batch) if hasattr(self.lengths, "strides") else self.lengths
        return tw.broadcast_to(tw.minimum(tw.maximum(given, 0), self.capacity).astype(tw.int32), batch.shape)

    def length(self, batch: Any) -> tw.Tile:
        old = self.old_length(batch)
        return old + tw.minimum(self.added, self.capacity - old)

    def place(self, batch: Any, position: Any) -> tuple[tw.Tile, tw.Tile]:
        """The page and the row."""
        entry, row = (0, position) if self.page is None else divmod(position, self.page)
        return batch if self.table is None else tw.gather(self.table, (batch, entry), padding_value=-1), row

    def reader(self, batch: Any, head: Any, j: Any, wanted: Any, BN: int, BOX: int) -> Callable[[Array, int], tw.Tile]:
        """Of tile `j` of a sequence's keys or values, in boxes of `BOX` rows or else row by row.

        Rows after the `wanted` range and pages before it are not read: they may hold anything, and a weight of zero
        does not undo a NaN."""
        first, end = wanted
        if not BOX:
            rows = positions(j, BN)[:, None]
            place, mask = self.place(batch, rows), (rows < end) & (rows >= first)
            return lambda array, size: tw.gather(array, (*place, head, positions(0, size)[None, :]), mask=mask)

        def box(array: Array, size: int, start: Any, page: Any, row: Any) -> tw.Tile:
            valid = array.slice(1, 0, tw.where(start + BOX > first, end - start + row, 0))
            return tw.load_at(valid, (page, row, head, 0), (1, BOX, 1, size)).reshape((BOX, size))

        boxes = tuple((j * BN + at, *self.place(batch, j * BN + at)) for at in range(0, BN, BOX))
        return lambda array, size: tw.cat(tuple(box(array, size, *each) for each in boxes), 0)


def paged_cache(keys: Array, values: Array, table: Array | None, lengths: Any, added: int = 0) -> Cache:
    """With no `lengths` it is full."""
    capacity = min(keys.shape[1] * (1 if table is None else table.shape[1]), _LONGEST)
    page = keys.shape[1] if capacity > keys.shape[1] else None
    return Cache(keys, values, table, page, capacity if lengths is None else lengths, added, capacity)


@tw.kernel
def append(cache: Cache, k: Array, v: Array, HEADS: Int, D: Int, DV: Int) -> None:
    tw.grid_dependency_control_launch_dependents()
    tw.grid_dependency_control_wait()
    token, batch, i = tw.bid(0), tw.bid(1), tw.bid(2)
    keys = tw.load(k, (batch, token, i, 0), (1, 1, HEADS, D))
    values = tw.load(v, (batch, token, i, 0), (1, 1, HEADS, DV))
    old = cache.old_length(batch)
    page, row = cache.place(batch, old + token)
    page = tw.where(token < cache.capacity - old, page, -1)  # behind a branch, the loads would wait for the length
    tw.store(cache.keys, (page, row, i, 0), keys)
    tw.store(cache.values, (page, row, i, 0), values)
