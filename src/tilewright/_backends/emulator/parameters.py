"""Packs a launch's arguments into the kernel's `Params`, and refuses the tensor maps that the driver would."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

from tilewright._backends.base import Argument, ArrayArgument, Grid, byte_range, passed
from tilewright._backends.gpu.interface import TENSOR_MAP_BYTES, Field, Interface, ListTable, TensorMap
from tilewright._errors import TileError

PARAMS_ALIGNMENT = 64

_MAX_RANK = 5
#: `TensorView` and its signature, in native/machine.h and native/copies.cpp.
_TENSOR_VIEW = struct.Struct("=Q5Q5Q5I2IH2?4s")
_SIGNATURE = b"tmap"


class _Params(bytes):
    #: The memory that the parameters point at, which must last as long as they do.
    tables: list[ctypes.Array[ctypes.c_char]]


def pack_params(interface: Interface, arguments: Sequence[Argument], grid: Grid, first_block: Sequence[int]) -> bytes:
    values: list[Any] = list(map(passed, arguments))
    tables = []

    def pack(field: Field) -> bytes:
        match field.kind:
            case "address" | "scalar":
                value = values[field.argument]
            case "table" | "table_address":
                table = ListTable(arguments[field.argument]).at(values[field.argument])
                if field.kind == "table":
                    return table.ljust(field.size_bytes, b"\0")
                tables.append(ctypes.create_string_buffer(table))
                value = ctypes.addressof(tables[-1])
            case "counter":
                value = 0  # Emulated launches never overlap.
            case _:
                value = field.fixed_value(arguments, interface.in_pieces(grid), first_block)
        return struct.pack(f"={field.format}", value)

    def encode(map_: TensorMap) -> bytes:
        maps = b"".join(_encode(map_, array) for array in _arrays(arguments[map_.argument]))
        return maps.ljust(map_.capacity * TENSOR_MAP_BYTES, b"\0")

    packed = b"".join([*map(encode, interface.tensor_maps), *map(pack, interface.fields)])
    params = _Params(packed + bytes(-len(packed) % PARAMS_ALIGNMENT if packed else PARAMS_ALIGNMENT))
    params.tables = tables
    return params


def byte_ranges(arguments: Sequence[Argument], itemsizes: Sequence[int]) -> list[tuple[int, int]]:
    """One for each argument, which is empty for a scalar; then those of the lists' other items."""
    ranges = [
        [byte_range(*array, itemsize) for array in _arrays(argument)] or [(0, 0)]
        for argument, itemsize in zip(arguments, itemsizes, strict=True)
    ]
    return [first for first, *_ in ranges] + [other for _, *others in ranges for other in others]


def _arrays(argument: Argument) -> list[ArrayArgument]:
    return argument if isinstance(argument, list) else [argument] if isinstance(argument, ArrayArgument) else []


def _encode(map_: TensorMap, array: ArrayArgument) -> bytes:
    extents, strides, box = map_.geometry(array.shape, array.strides)
    if rule := _broken_rule(map_, array.address, extents, strides, box):
        raise TileError(
            f"the copy engine cannot take argument {map_.argument}, of shape {array.shape} and strides "
            f"{array.strides} at {array.address:#x}, as {map_}: {rule}"
        )
    unused = [0] * (_MAX_RANK - len(extents))
    per_axis = [*extents, *unused, *strides, *unused, *box, *unused]
    elements = map_.itemsize, map_.swizzle_bytes, map_.to_tfloat32, map_.adds
    view = _TENSOR_VIEW.pack(array.address, *per_axis, len(extents), *elements, _SIGNATURE)
    return view.ljust(TENSOR_MAP_BYTES, b"\0")


def _broken_rule(
    map_: TensorMap, address: int, extents: list[int], stride_bytes: list[int], box: list[int]
) -> str | None:
    if not 1 <= len(extents) == len(box) <= _MAX_RANK:
        return f"the map and its box must have one rank, from 1 to {_MAX_RANK}"
    row_bytes = box[0] * map_.itemsize
    rules = {
        "elements must have 1, 2, 4 or 8 bytes": map_.itemsize in (1, 2, 4, 8),
        "the address must be a multiple of 16": address % 16 == 0,
        "extents must be from 1 to 2**32": all(1 <= extent <= 2**32 for extent in extents),
        "the inner axis must be contiguous": stride_bytes[0] == map_.itemsize or extents[0] == 1,
        "outer strides must be multiples of 16 bytes, from 0 to under 2**40": all(
            stride % 16 == 0 and 0 <= stride < 2**40 for stride in stride_bytes[1:]
        ),
        "the sides of the box must be from 1 to 256": all(1 <= side <= 256 for side in box),
        "the inner side of the box must be a multiple of 16 bytes": row_bytes % 16 == 0,
        "the swizzle must span 0, 32, 64 or 128 bytes": map_.swizzle_bytes in (0, 32, 64, 128),
        # The driver accepts a narrower box, but the layout that results is not documented.
        "the inner side of the box must be as wide as the swizzle": map_.swizzle_bytes in (0, row_bytes),
    }
    return next((rule for rule, holds in rules.items() if not holds), None)
