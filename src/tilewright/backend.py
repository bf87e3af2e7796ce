"""What an outside back end is written against. docs/backends.md is its manual.

These names, and the meaning of each op of the IR, stay as they are for as long as `PROTOCOL_VERSION` does.
"""

from tilewright._backends.arrays import Array, Library, Place, to_dtype
from tilewright._backends.base import PROTOCOL_VERSION, ArrayArgument, Artifact, Backend, Remark, Resources
from tilewright._backends.devices import Device, Driver, Rows
from tilewright._ir import ArrayFacts, ArrayType, Block, Function, ListType, Op, TileType, Value
from tilewright._ir.arrays import written_positions
from tilewright._passes import optimize

__all__ = [
    "PROTOCOL_VERSION",
    "Array",
    "ArrayArgument",
    "ArrayFacts",
    "ArrayType",
    "Artifact",
    "Backend",
    "Block",
    "Device",
    "Driver",
    "Function",
    "Library",
    "ListType",
    "Op",
    "Place",
    "Remark",
    "Resources",
    "Rows",
    "TileType",
    "Value",
    "optimize",
    "to_dtype",
    "written_positions",
]
