"""Where the boxes of the copy engine lie in their tensor maps."""

from collections.abc import Sequence

from tilewright._backends.gpu.emit.emitter import Emitter
from tilewright._backends.gpu.emit.indexing import (
    total,
)
from tilewright._backends.gpu.interface import TensorMap
from tilewright._backends.gpu.memory.copies import slices_of
from tilewright._ir import Op
from tilewright._ir.ops import starts_of


def map_of(out: Emitter, op: Op, tensor_map: TensorMap) -> str:
    return out.tensor_map(tensor_map, slices_of(op.operands[0])[0])


def box_corner(out: Emitter, op: Op, tensor_map: TensorMap, within: Sequence[str]) -> list[str]:
    """The coordinates of the box at `within` in the tile."""
    array, offsets = op.operands[0], dict(zip(op.attrs["axes"], within, strict=True))
    corner, slice_ends = [], {}
    for axis in tensor_map.axes:
        index = out[starts_of(op)[axis]].text
        index = f"int_add<i32>({index}, {offsets[axis]})" if offsets.get(axis, "0") != "0" else index
        cuts = [cut for cut in slices_of(array)[1] if cut.attrs["axis"] == axis]
        starts = [f"int_min(non_negative({out[c.operands[1]]}), {out.extent(c.operands[0], axis)})" for c in cuts]
        length = out.extent(array, axis) if cuts else None
        inside, position = f"u32({index}) < u32({length})", f"int_add<i32>({total(starts)}, {index})"
        if axis in tensor_map.sliced:
            side = tensor_map.side(axis)
            count = f"({inside} ? int_min({length} - {index}, {side}) : 0)"
            index, slice_ends[axis] = f"({side} - {count})", f"int_add<i32>({position}, {count})"
        elif cuts:
            index = f"({inside} ? {position} : -1)"
        corner.append(index)
    return corner + [slice_ends[axis] for axis in tensor_map.sliced]
