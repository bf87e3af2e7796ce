"""Which loads and stores can be asynchronous copies, and in what pieces."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tilewright._backends.gpu.interface import OFFSET_STEP_BYTES, TENSOR_MAP_BYTES, TensorMap
from tilewright._backends.gpu.layouts.layout import Layout, blocked, split_digits
from tilewright._backends.gpu.memory.accesses import Accesses, pads_with_zero
from tilewright._backends.gpu.placed import SWIZZLE_ROWS, InShared, swizzled
from tilewright._backends.gpu.target import Target
from tilewright._ir import VECTOR_BYTES, ArrayType, ListType, Op, Shape, Value
from tilewright._ir.dtypes import int32
from tilewright._ir.ops import starts_of

STAGING_BYTES = 2048
_LINE_BYTES = 128
SHORTEST_COPY_BYTES = 4
#: Half of what a launch can pass.
_LIST_MAPS_BYTES = 16000


@dataclass(frozen=True, eq=False)
class Stream:
    """The tiles of one `load` or `gather`, which the loader copies into a ring; or of several that lie side by side."""

    buffer: InShared
    #: None if the loader's threads copy it, in runs. Otherwise the copy engine does, in boxes.
    tensor_map: TensorMap | None = None
    box: Shape = ()
    #: How many loads fill a slot, and the axis along which they are joined. Each has its number as `part`.
    parts: int = 1
    axis: int = 0
    #: The rows may start at any element, so threads copy single words, and put together those that are not aligned.
    is_loose: bool = False
    #: Nothing else is likely to want these bytes, so L2 should not keep them in place of others.
    is_read_once: bool = False

    def __repr__(self) -> str:
        return f"boxes{list(self.box)}" if self.tensor_map else "runs"

    def corner_of(self, part: int) -> list[int]:
        return [part * extent // self.parts * (axis == self.axis) for axis, extent in enumerate(self.buffer.shape)]


@dataclass(frozen=True)
class Staging:
    """A store through shared memory. Each warp has its own boxes, so no warp waits for another."""

    #: One box, and the part of a warp's registers that fills it.
    buffer: InShared
    layout: Layout
    #: None if the warp reads the box back in longer runs, and stores those.
    tensor_map: TensorMap | None = None

    def __repr__(self) -> str:
        return f"boxes{list(self.buffer.shape)}"

    def in_runs(self, whole: Layout, lanes: int) -> tuple[Layout, Layout]:
        """The layouts in which a warp reads a box back, and in which that leaves the `whole` tile."""
        part = blocked(self.buffer.shape, lanes, lanes, self.buffer.inner, VECTOR_BYTES // self.buffer.dtype.itemsize)
        boxes, warps = split_digits(whole.registers, part.count), split_digits(whole.threads, lanes)
        assert boxes and warps
        return part, Layout(whole.shape, part.registers + boxes[1], part.threads + warps[1])


def plan_boxes(op: Op, accesses: Accesses, target: Target) -> Stream | str:
    """The way for the copy engine to bring a tile into shared memory, or the reason that there is none."""
    tile, inner = op.result, _inner_axis(op, accesses, target)
    if isinstance(inner, str):
        return inner
    if not pads_with_zero(op):
        return "it pads with zeros only"
    buffer = swizzled(tile.dtype, tile.shape, inner)
    if not buffer.swizzle_bytes and (buffer.rows >= SWIZZLE_ROWS or tile.shape[inner] * tile.dtype.itemsize % 32):
        return f"the tile needs rows of a multiple of 32 bytes, and up to {SWIZZLE_ROWS} rows or a multiple of that"
    assert target.copy_engine
    largest = target.copy_engine.largest_box_extent
    box = [buffer.panel_elems if axis == inner else extent for axis, extent in enumerate(tile.shape)]
    if len(box) == 2 and buffer.swizzle_bytes:
        box[1 - inner] = max(rows for rows in range(SWIZZLE_ROWS, largest + 1, SWIZZLE_ROWS) if buffer.rows % rows == 0)
    if max(box) > largest:
        return f"an axis of the tile is longer than {largest}"
    if not accesses.axes_on_grid(op, box).issuperset(_sliced_axes(op)):
        return "the tile may straddle the start of its slice"
    tensor_map = replace(_tensor_map(op, buffer, box, accesses), to_tfloat32="to_tfloat32" in op.attrs)
    return Stream(buffer, tensor_map, tuple(box))


def read_once(op: Op, stream: Stream) -> Stream:
    """If its rows are short and never move on, then what follows them is not wanted either."""
    map_ = stream.tensor_map
    if map_ and starts_of(op)[map_.axes[0]].constant is not None:
        row_bytes = stream.buffer.shape[stream.buffer.inner] * map_.itemsize
        map_ = replace(map_, fetch_bytes=_LINE_BYTES) if row_bytes <= _LINE_BYTES else map_
    return replace(stream, tensor_map=map_, is_read_once=True)


def plan_runs(op: Op, accesses: Accesses) -> Stream | None:
    """The way for the loader's threads to bring a tile into shared memory, if there is a quick one."""
    tile, inner = op.result, accesses.contiguous_axis(op)
    buffer = swizzled(tile.dtype, tile.shape, len(tile.shape) - 1 if inner is None else inner)
    if accesses.vector_elems(op) * tile.dtype.itemsize >= SHORTEST_COPY_BYTES:
        return Stream(buffer)
    if inner is None or len(op.attrs.get("axes", ())) != 2 or not (buffer.swizzle_bytes and pads_with_zero(op)):
        return None
    return (
        Stream(buffer, is_loose=True) if op.attrs["axes"][1 - inner] in accesses.axes_on_grid(op, tile.shape) else None
    )


def join_streams(cat: Op, streams: Sequence[Stream]) -> Stream | None:
    """One stream for the operands of `cat`, if they are copied alike and each is whole swizzled pieces of the slot."""
    first, *others = streams
    buffer = swizzled(cat.result.dtype, cat.result.shape, first.buffer.inner)
    alike = all(vars(other) == vars(first) for other in others)
    # A box fills consecutive rows, and parts along an axis in the middle would take turns.
    is_outermost = cat.attrs["axis"] in (buffer.order[0], buffer.inner)
    if alike and is_outermost and buffer.swizzle_bytes and buffer.swizzle_bytes == first.buffer.swizzle_bytes:
        return replace(first, buffer=buffer, parts=len(streams), axis=cat.attrs["axis"])
    return None


def plan_staging(op: Op, layout: Layout, accesses: Accesses, target: Target) -> Staging | str:
    """The way for the copy engine to store or add a tile from `layout`, or the reason that there is none."""
    inner = _inner_axis(op, accesses, target) if len(layout.shape) == 2 else "the tile is not a matrix"
    if isinstance(inner, str):
        return inner
    if not accesses.facts(op.operands[0]).whole_vectors:
        return f"the array's rows are not a multiple of {VECTOR_BYTES} bytes long"
    for staging in _stagings(op, layout, inner, target):
        if len(accesses.axes_on_grid(op, box := staging.buffer.shape)) == len(box):  # it may not start below zero
            return replace(staging, tensor_map=_tensor_map(op, staging.buffer, box, accesses))
    return "a warp's part of the tile is not made of whole boxes"


def plan_restaging(op: Op, layout: Layout, accesses: Accesses, target: Target) -> Staging | None:
    """The way for each warp to trade the short runs of `layout` for longer ones, if that is worth it."""
    inner, itemsize = accesses.contiguous_axis(op), op.operands[0].dtype.itemsize
    if inner is None or len(layout.shape) != 2 or accesses.vector_elems(op) * itemsize < VECTOR_BYTES:
        return None
    if layout.is_coalesced(inner) and layout.run(inner) * itemsize >= VECTOR_BYTES // 2:
        return None
    options = _stagings(op, layout, inner, target)
    return next((staging for staging in options if staging.layout.count * itemsize in (16, 32, 64)), None)


def _stagings(op: Op, layout: Layout, inner: int, target: Target) -> Iterator[Staging]:
    """Largest first."""
    lanes, dtype = split_digits(layout.threads, target.lanes), op.operands[0].dtype
    for count in range(STAGING_BYTES // target.lanes // dtype.itemsize, 0, -1):
        if lanes and not layout.is_padded and (registers := split_digits(layout.registers, count)):
            digits = registers[0] + lanes[0]
            box = tuple(max((d.size * d.stride for d in digits if d.axis == axis), default=1) for axis in range(2))
            part, buffer = Layout(box, registers[0], lanes[0]), swizzled(dtype, box, inner)
            dense = not part.is_padded and math.prod(box) == count * target.lanes
            if dense and buffer.swizzle_bytes == box[inner] * dtype.itemsize:
                yield Staging(buffer, part)


def slices_of(array: Value) -> tuple[Value, list[Op]]:
    """The array that a view was cut from, and the cuts."""
    cuts = []
    while cut := array.made_by("slice"):
        cuts.append(cut)
        array = cut.operands[0]
    return array, cuts


def _sliced_axes(op: Op) -> tuple[int, ...]:
    """Those of the array along which the copy engine must clip a box at the end of a slice."""
    return tuple(sorted({cut.attrs["axis"] for cut in slices_of(op.operands[0])[1]}.intersection(op.attrs["axes"])))


def _inner_axis(op: Op, accesses: Accesses, target: Target) -> int | str:
    array, inner = slices_of(op.operands[0])[0], accesses.contiguous_axis(op)
    assert isinstance(array.type, ArrayType)
    if not target.copy_engine:
        return f"{target.name} has none"
    if "axes" not in op.attrs:
        return "each element has an index of its own"
    if op.attrs.get("allow_tma") is False:
        return "allow_tma is False"
    if _parameter(array) not in accesses.function.facts:
        return "the array is chosen at run time"
    if _capacity(array) and accesses.listed_tiles * _capacity(array) * TENSOR_MAP_BYTES > _LIST_MAPS_BYTES:
        return "the list is too long to pass a tensor map for each of its arrays"
    sliced, facts = _sliced_axes(op), accesses.facts(array)
    rank = len(op.attrs["axes"]) + len(OFFSET_STEP_BYTES) if sliced else array.type.ndim
    if rank > target.copy_engine.largest_rank:
        return "the tile has too many axes for a slice" if sliced else "the array has too many axes"
    if array.type.index_dtype != int32:
        return "the array has 64-bit indices"
    if inner is None:
        return "no axis of the tile is contiguous in memory"
    if facts.unit_axis in sliced:
        return "the array is sliced along its contiguous axis"
    if "order" in op.attrs and op.kind != "atomic":
        return "the access is ordered"
    if not facts.aligned or not accesses.is_round(op, VECTOR_BYTES // array.dtype.itemsize):
        return f"the array is empty, or its address, a stride or the start is not a multiple of {VECTOR_BYTES} bytes"
    return inner


def _tensor_map(op: Op, buffer: InShared, box: Sequence[int], accesses: Accesses) -> TensorMap:
    array, extents = slices_of(op.operands[0])[0], dict(zip(op.attrs["axes"], box, strict=True))
    axes = [op.attrs["axes"][axis] for axis in reversed(buffer.order)]
    axes += [axis for axis in reversed(range(len(starts_of(op)))) if axis not in extents and not _sliced_axes(op)]
    argument, whole_box = accesses.function.body.args.index(_parameter(array)), tuple(extents.get(a, 1) for a in axes)
    geometry = tuple(axes), whole_box, buffer.swizzle_bytes, _sliced_axes(op)
    return TensorMap(argument, array.dtype.itemsize, *geometry, _capacity(array), adds=op.kind == "atomic")


def _parameter(array: Value) -> Value:
    return item.operands[0] if (item := array.made_by("item")) else array


def _capacity(array: Value) -> int:
    type_ = _parameter(array).type
    return type_.capacity if isinstance(type_, ListType) else 0
