"""Moves placed tiles between layouts: within threads, by shuffles, through a buffer, or through one in pieces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tilewright._backends.gpu.layouts.banks import access_order, choose_skew
from tilewright._backends.gpu.layouts.layout import Layout
from tilewright._backends.gpu.layouts.routes import Route, Table, find_route
from tilewright._backends.gpu.placed import SWIZZLE_BYTES, InRegisters, InShared, layout_of, row_major
from tilewright._backends.gpu.target import Target
from tilewright._ir import Block, Builder, DType, Shape, Value
from tilewright._ir.dtypes import uint8

#: A thread with more elements than this keeps them in local memory, and works on them in loops.
MOST_REGISTERS = 256
#: A barrier costs about as much as this many shuffles, and a shuffle as this many selects.
_BARRIER_SHUFFLES, _SHUFFLE_SELECTS = 8, 4
_PIECE_BYTES, _NEGLIGIBLE_BYTES = 32768, 1024


def in_registers(value: Value, layout: Layout) -> InRegisters:
    return InRegisters(value.dtype, layout.shape, layout=layout)


def same_threads(one: Layout, other: Layout) -> bool:
    return one.threads == other.threads and one.covered == other.covered


@dataclass
class Mover:
    target: Target
    #: Whether shared memory is so short that no move may have a large buffer, or keep one.
    in_pieces: bool = field(default=False, kw_only=True)
    build: Builder = field(default_factory=lambda: Builder(Block()), kw_only=True)

    def map(self, fn: str, *tiles: Value, dtype: DType | None = None, **options: Any) -> Value:
        layout = layout_of(tiles[-1])
        type_ = InRegisters(dtype or tiles[-1].dtype, layout.shape, layout=layout)
        return self.build.value("map", tiles, type_, fn=fn, **options)

    def recast(self, kind: str, tile: Value, layout: Layout) -> Value:
        """A `renumber`, `reshape` or `broadcast` in which no element leaves its thread."""
        return tile if layout_of(tile) == layout else self.build.value(kind, [tile], in_registers(tile, layout))

    def route(self, tiles: Sequence[Value], layout: Layout, table: Table | None = None) -> Route | None:
        """A way around shared memory, if there is one that is quicker. See `find_route`."""
        sources, itemsize = tuple(map(layout_of, tiles)), tiles[0].dtype.itemsize
        counts = [layout.count, *(source.count for source in sources)]
        if max(counts) > MOST_REGISTERS or not (route := find_route(sources, layout, table, self.target.lanes)):
            return None
        if route.shuffles and not self.target.shuffles:
            return None
        cost = (route.shuffles + route.selects / _SHUFFLE_SELECTS) * math.ceil(itemsize / 4)
        return route if cost <= _BARRIER_SHUFFLES + sum(counts) * max(itemsize, 2) / 4 else None

    def follow(self, route: Route, tiles: Sequence[Value], layout: Layout) -> Value:
        return self.build.value("pick", tiles, in_registers(tiles[0], layout), route=route)

    def move(self, tile: Value, layout: Layout) -> Value:
        """The same elements in row-major order, in any other layout or shape."""
        route = self.route([tile], layout)
        return self.follow(route, [tile], layout) if route else self.exchange(tile, layout)

    def exchange(self, tile: Value, layout: Layout) -> Value:
        """As `move`, but always through shared memory, so that what a thread's first copy holds wins."""
        if self.needs_pieces(tile):
            return self.relay([tile], layout, layout.shape)
        sides = tuple((each, row_major(tile.dtype, each.shape)) for each in (layout_of(tile), layout))
        written, view = (replace(buffer, skew_bytes=choose_skew(sides, self.target.lanes)[1]) for _, buffer in sides)
        return self.read(self.build.value("reshape", [self.write([tile], written)], view), layout)

    def write(self, tiles: Sequence[Value], buffer: InShared, **attrs: Any) -> Value:
        ordered = [self.recast("renumber", tile, access_order(layout_of(tile), buffer, self.target)) for tile in tiles]
        return self.build.value("to_shared", ordered, buffer, **attrs)

    def read(self, buffer: Value, layout: Layout, where: Sequence[Value] = (), **attrs: Any) -> Value:
        assert isinstance(buffer.type, InShared)
        order = layout if "axis" in attrs else access_order(layout, buffer.type, self.target)
        tile = self.build.value("from_shared", [buffer, *where], in_registers(buffer, order), **attrs)
        return self.recast("renumber", tile, layout)

    def reserve(self, size_bytes: int) -> Value:
        """Bytes that their user arranges as it likes, in panels too."""
        buffer = replace(row_major(uint8, (size_bytes,)), swizzle_bytes=SWIZZLE_BYTES[0])
        return self.build.value("to_shared", [], buffer)

    def needs_pieces(self, tile: Value) -> bool:
        return tile.size * tile.dtype.itemsize > (_NEGLIGIBLE_BYTES if self.in_pieces else self.target.shared_bytes)

    def relay(
        self, tiles: Sequence[Value], layout: Layout, shape: Shape, where: Sequence[Value] = (), **attrs: Any
    ) -> Value:
        """`write` and `read` in one, a piece at a time. The reader sees the elements in `shape`."""
        most_elems = min(_PIECE_BYTES, self.target.shared_bytes // 2) // tiles[0].dtype.itemsize
        piece = row_major(tiles[0].dtype, (min(math.prod(shape), most_elems),))
        operands = [self.build.value("to_shared", [], piece), *tiles, *where]
        return self.build.value(
            "relay", operands, in_registers(tiles[0], layout), tiles=len(tiles), shape=shape, **attrs
        )
