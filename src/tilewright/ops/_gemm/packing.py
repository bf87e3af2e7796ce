"""How a factor lies in memory, and copies of it that load faster."""

import math
from typing import NamedTuple

import tilewright as tw
from tilewright.ops._arrays import Array, dtype_of, empty, is_tensor, round_up, swapped
from tilewright.ops._gemm.kernels import copy_kernel

#: The copy engine needs rows that start at multiples of the first, and takes twice as long unless they do at those of
#: the second.
_VECTOR_BYTES, _SECTOR_BYTES, _LINE_BYTES = 16, 32, 128
_TILE_ELEMS = 2048

#: A shape, its strides, and the address within a sector.
Layout = tuple[tuple[int, ...], tuple[int, ...], int]


class Storage(NamedTuple):
    """Of a factor as it will be multiplied."""

    along_k: bool
    is_slow: bool = False
    #: Whether that is a copy.
    needs_copy: bool = False


def strides_of(array: Array) -> tuple[int, ...]:
    """In elements."""
    if is_tensor(array):
        return array.stride()  # type: ignore[no-any-return]
    size = 1 if isinstance(array, tw.ArrayDescription) else array.itemsize
    return tuple(stride // size for stride in array.strides)


def layout_of(factor: Array) -> Layout:
    """All of it that a plan depends on."""
    if is_tensor(factor):
        return factor.shape, factor.stride(), factor.data_ptr() % _SECTOR_BYTES
    interface = getattr(factor, "__array_interface__", None)
    address = interface["data"][0] if interface else factor.data.ptr if hasattr(factor, "data") else 0
    return factor.shape, strides_of(factor), address % _SECTOR_BYTES


def storage_of(layout: Layout, k_axis: int, itemsize: int, may_copy: bool, turns: bool) -> Storage:
    """With `turns`, it is worth a copy to make the factor contiguous along K."""
    shape, strides, offset = layout
    unit = next((axis for axis in (k_axis, -3 - k_axis) if strides[axis] == 1 and shape[axis] > 1), None)
    if not may_copy:
        return Storage(unit == k_axis)
    if unit is None or (turns and unit != k_axis):
        return Storage(True, needs_copy=True)
    steps = [strides[axis] * itemsize for axis in range(-len(shape), 0) if axis != unit and shape[axis] > 1]
    alignment = math.gcd(offset, _SECTOR_BYTES, *steps)
    if alignment < _VECTOR_BYTES or min(steps, default=0) < 0:
        return Storage(unit == k_axis, needs_copy=True)
    return Storage(unit == k_axis, alignment < _SECTOR_BYTES)


def packed(factor: Array, by_rows: bool) -> Array:
    """A copy whose rows, or else columns, are contiguous and start at whole lines."""
    source = factor if by_rows else swapped(factor, -1, -2)
    *batch, rows, width = source.shape
    out = empty(source, (*batch, rows, round_up(width, _LINE_BYTES * 8 // dtype_of(source).bitwidth)))[..., :width]
    columns = 256 if strides_of(source)[-1] == 1 else 64
    tile = _TILE_ELEMS // columns * (1 if columns > 64 else 2), columns
    grid = tw.cdiv(rows, tile[0]), tw.cdiv(width, columns), math.prod(batch)
    tw.launch(None, grid, copy_kernel, (source, out, *tile), programmatic_dependent_launch=True)
    return out if by_rows else swapped(out, -1, -2)
