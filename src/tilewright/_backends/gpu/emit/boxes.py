"""Where the boxes of the copy engine lie in their tensor maps."""

from collections.abc import Sequence

from tilewright._backends.gpu.emit.emitter import Emitter
from tilewright._backends.gpu.emit.indexing import all_of, total
from tilewright._backends.gpu.interface import IDLE_STEP_BYTES, OFFSET_RADIX, OFFSET_STEP_BYTES, TensorMap
from tilewright._backends.gpu.memory.copies import slices_of
from tilewright._ir import Op
from tilewright._ir.ops import starts_of


def map_of(out: Emitter, op: Op, tensor_map: TensorMap) -> str:
    return out.tensor_map(tensor_map, slices_of(op.operands[0])[0])


def box_corner(out: Emitter, op: Op, tensor_map: TensorMap, within: Sequence[str]) -> list[str]:
    """The coordinates of the box at `within` in the tile."""
    array, offsets = op.operands[0], dict(zip(op.attrs["axes"], within, strict=True))
    (whole, cuts), sides = slices_of(array), dict(zip(tensor_map.axes, tensor_map.box, strict=True))
    positions, inside, left = {}, {}, {}
    for axis, start in enumerate(starts_of(op)):
        index, length = out[start].text, out.extent(array, axis) if cuts else None
        index = f"int_add<i32>({index}, {offsets[axis]})" if offsets.get(axis, "0") != "0" else index
        own = [cut for cut in cuts if cut.attrs["axis"] == axis]
        moved = [cut.operands for cut in own if cut.operands[1].constant != 0]
        starts = [f"int_min(non_negative({out[first]}), {out.extent(cut, axis)})" for cut, first, _ in moved]
        inside[axis], left[axis] = f"(u32({index}) < u32({length}))", f"{length} - {index}"
        positions[axis] = f"int_add<i32>({total(starts)}, {index})" if starts else index
        if own and not tensor_map.sliced:
            positions[axis] = f"({inside[axis]} ? {positions[axis]} : -1)"
    if not tensor_map.sliced:
        return [positions[axis] for axis in tensor_map.axes]

    folded, terms = [axis for axis in positions if axis not in sides], []
    for axis in [*folded, *tensor_map.sliced]:
        first, step = f"u64({positions[axis]})", f"u64({out.stride(whole, axis)}) * {tensor_map.itemsize}"
        if axis in sides:
            wanted, side = all_of([inside[each] for each in (axis, *folded)]), sides[axis]
            positions[axis] = out.constant("i32", f"{side} - ({wanted} ? int_min({left[axis]}, {side}) : 0)", "skip")
            first = f"({first} - {positions[axis]})"
            step = f"({out.extent(whole, axis)} > 1 ? {step} : {IDLE_STEP_BYTES})"
        terms.append(f"{first} * {step}")
    offset = out.constant("u64", total(terms), "offset")
    digits = [f"i32({offset} / {step}ull % {OFFSET_RADIX})" for step in OFFSET_STEP_BYTES]
    return [*(positions[axis] for axis in tensor_map.axes), *digits]
