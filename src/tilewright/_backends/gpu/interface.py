"""What generated GPU source expects of whoever builds and launches it."""

from __future__ import annotations

import itertools
import math
import struct
from array import array
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, cast

from tilewright._backends.base import Argument, ArrayArgument, Grid, Remark
from tilewright._errors import Location
from tilewright._ir import DType

TENSOR_MAP_BYTES = 128
#: The length of `tw_tile_counters`, which the prelude defines.
TILE_COUNTERS = 1024
_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_PARTS = 65536
#: An axis of extent 1 is never stepped along, so any legal stride serves.
IDLE_STEP_BYTES = 16
OFFSET_RADIX, OFFSET_STEP_BYTES = 2**30, (2**4, 2**34)


@dataclass(frozen=True)
class TensorMap:
    """How the copy engine sees the array that is argument number `argument`. Axes run innermost first.

    The engine clips only at the end of an axis, so each `sliced` axis is one box long, and `count` elements are taken
    from its end. Such a map has only the tile's axes, and then two for the digits of an offset, which wraps at 2**64
    and brings that end to where they are. It must start within the array: the engine reads there for its padding.
    """

    argument: int
    itemsize: int
    #: Axes of the array, the unit axis first.
    axes: tuple[int, ...]
    box: tuple[int, ...]
    #: 32, 64 or 128; 0 for none.
    swizzle_bytes: int
    #: Axes of the array, never the unit axis, along which the kernel takes slices at run time.
    sliced: tuple[int, ...] = ()
    #: If the argument is a list, its capacity: `Params` then holds that many maps side by side, one for each item.
    capacity: int = 0
    #: The elements are float32, and the engine rounds them to the nearest even tfloat32 as it loads them.
    to_tfloat32: bool = False
    #: The elements are float32, and the engine adds boxes to them.
    adds: bool = False
    #: How much of a row L2 fetches at once: 128 or 256.
    fetch_bytes: int = 256

    def geometry(self, shape: Sequence[int], strides: Sequence[int]) -> tuple[list[int], list[int], list[int]]:
        """The extents, the strides in bytes and the box, as they are encoded."""
        extents = [side if axis in self.sliced else shape[axis] for axis, side in zip(self.axes, self.box, strict=True)]
        steps = [strides[axis] * self.itemsize if shape[axis] > 1 else IDLE_STEP_BYTES for axis in self.axes]
        digits = OFFSET_STEP_BYTES if self.sliced else ()
        return [*extents, *[OFFSET_RADIX] * len(digits)], [*steps, *digits], [*self.box, *[1] * len(digits)]


FieldKind = Literal[
    "address", "extent", "stride", "scalar", "length", "table", "table_address", "grid", "first_block", "counter"
]


@dataclass(frozen=True)
class Field:
    """One member of the kernel's `Params` struct.

    address, extent, stride     of array `argument` (along `axis`)
    scalar                      the value of `argument`
    length, table               of list `argument`; see `ListTable`
    table_address               where that table lies in global memory, if it is too large to be passed
    grid                        the user's grid along `axis`; see `Interface.in_pieces`
    first_block                 what to add to the block index along the hardware's `axis`: a grid too large for the
                                hardware is launched in several parts
    counter                     an index into `tw_tile_counters` that no launch which may run at the same time uses,
                                or -1 if there is none. The kernel leaves its counter at zero.
    """

    kind: FieldKind
    #: A format character of the `struct` module.
    format: str
    argument: int = 0
    axis: int = 0
    #: More than one only for a table.
    count: int = 1

    @property
    def size_bytes(self) -> int:
        return self.count * struct.calcsize(self.format)

    def fixed_value(self, arguments: Sequence[Argument], grid: Grid, first_block: Sequence[int]) -> int:
        """For the kinds that follow from shapes, strides and the grid alone."""
        if self.kind in ("grid", "first_block"):
            return (grid if self.kind == "grid" else first_block)[self.axis]
        if isinstance(argument := arguments[self.argument], list):
            return len(argument)
        _, shape, strides = cast(ArrayArgument, argument)
        return (shape if self.kind == "extent" else strides)[self.axis]


class ListTable:
    """A list of arrays as a kernel reads it: for each a row of int64, with its address, its extents and its strides."""

    def __init__(self, items: Argument) -> None:
        assert isinstance(items, list)
        self._words = array("q", [word for item in items for word in (0, *item.shape, *item.strides)])
        self._width = self.width(len(items[0].shape))

    @staticmethod
    def width(rank: int) -> int:
        return 1 + 2 * rank

    def at(self, addresses: Sequence[int]) -> bytes:
        words = self._words[:]
        words[:: self._width] = array("q", addresses)
        return words.tobytes()


@dataclass(frozen=True)
class Interface:
    """The kernel takes one struct: the tensor maps, then the fields, widest first, so that there are no gaps.

    The struct's size is rounded up to 64 bytes. A persistent kernel runs on a 1-D grid of
    `min(tiles, blocks that the device holds at once)` blocks; any other on the user's grid.
    """

    symbol: str
    threads: int
    shared_bytes: int
    persistent: bool
    tensor_maps: tuple[TensorMap, ...]
    fields: tuple[Field, ...]
    #: `TW_AT(i)` in the source says that what follows comes from `lines[i]`, a file and a line number.
    lines: tuple[tuple[str, int], ...]
    #: Each of the user's blocks runs as this many, side by side along axis 0.
    pieces: int = 1
    #: Unless the kernel is persistent: the grid's axis for each of the hardware's, and how many blocks along the
    #: first of those one block of the hardware runs.
    axes: tuple[int, ...] = (0, 1, 2)
    packed: int = 1
    #: A persistent kernel that is launched with as many blocks as tiles.
    block_per_tile: bool = False
    #: A persistent kernel is launched in clusters of two if the grid's extent along this axis is even.
    paired_axis: int | None = None

    def location(self, index: int) -> Location:
        return Location(*self.lines[index])

    def in_pieces(self, grid: Grid) -> Grid:
        """The grid as the kernel sees it."""
        if grid[0] * self.pieces > _MAX_GRID[0]:
            raise ValueError(
                f"{self.symbol} runs each block in {self.pieces} pieces, so its grid can have at most "
                f"{_MAX_GRID[0] // self.pieces} blocks along axis 0, not {grid[0]}"
            )
        return grid[0] * self.pieces, grid[1], grid[2]

    def cluster_blocks(self, grid: Grid) -> int:
        return 1 if self.paired_axis is None or self.in_pieces(grid)[self.paired_axis] % 2 else 2

    def launches(self, grid: Grid, resident_blocks: int) -> list[tuple[Sequence[int], Sequence[int]]]:
        """The first block and the hardware's grid for each of the launches that together cover `grid`."""
        whole = self.in_pieces(grid)
        if self.persistent:
            if (tiles := math.prod(whole)) >= 2**31:
                most = (2**31 - 1) // self.pieces
                raise ValueError(
                    f"the grid {grid} has {math.prod(grid)} blocks, and {self.symbol} can have at most {most}"
                )
            resident_blocks -= resident_blocks % self.cluster_blocks(grid)
            return [((0, 0, 0), (tiles if self.block_per_tile else min(tiles, resident_blocks), 1, 1))]
        x, y, z = (whole[axis] for axis in self.axes)
        blocks = -(-x // self.packed), y, z
        starts = [range(0, extent, limit) for extent, limit in zip(blocks, _MAX_GRID, strict=True)]
        if math.prod(map(len, starts)) > _MAX_PARTS:
            raise ValueError(
                f"the grid {grid} of {self.symbol} would take over {_MAX_PARTS} launches of up to {_MAX_GRID}"
            )
        return [
            (first, [min(limit, extent - start) for start, extent, limit in zip(first, blocks, _MAX_GRID, strict=True)])
            for first in itertools.product(*starts)
        ]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(data: dict[str, Any]) -> Interface:
        maps = [TensorMap(**m | {key: tuple(m[key]) for key in ("axes", "box", "sliced")}) for m in data["tensor_maps"]]
        fields = [Field(**field) for field in data["fields"]]
        lines = [(file, line) for file, line in data["lines"]]
        return replace(
            Interface(**data),
            tensor_maps=tuple(maps),
            fields=tuple(fields),
            lines=tuple(lines),
            axes=tuple(data["axes"]),
        )


@dataclass(frozen=True)
class MatrixCall:
    """A matrix instruction that the source calls by `name`, and that the prelude must therefore define.

    Asynchronous (wgmma), with `a` either a descriptor or four registers:
        void name(Acc* acc, u64 a, u64 b, bool accumulate)
        void name(Acc* acc, const u32* a, u64 b, bool accumulate)
    Synchronous (mma.sync, row.col), with four registers of `a` and two of `b`:
        void name(Acc* acc, const u32* a, const u32* b)

    `Acc` is `acc_type`. A double takes two registers.
    A transposed operand is stored with M or N, not K, as its contiguous axis.
    """

    asynchronous: bool
    m: int
    n: int
    k: int
    a: DType
    b: DType
    acc: DType
    a_in_registers: bool = True
    a_transposed: bool = False
    b_transposed: bool = False

    @property
    def acc_type(self) -> str:
        return f"{'f' if self.acc.is_float else 'i'}{self.acc.bitwidth}"

    @property
    def name(self) -> str:
        shape = f"m{self.m}n{self.n}k{self.k}_{self.a}" + (f"_{self.b}" if self.b != self.a else "")
        if not self.asynchronous:
            return f"mma_sync_{shape}"
        a_form = "r" if self.a_in_registers else "t" if self.a_transposed else "n"
        return f"mma_async_{shape}_{a_form}{'t' if self.b_transposed else 'n'}"


@dataclass(frozen=True)
class Program:
    """A kernel as C++. `body` follows a prelude that defines the hardware's functions and each of `matrix_calls`."""

    body: str
    matrix_calls: tuple[MatrixCall, ...]
    interface: Interface
    remarks: tuple[Remark, ...]
