"""Placed IR: Tile IR in which every tile's type says where it lives, with a few more ops for moving it.

window(tile, *starts)           element i is tile[i + starts], clamped to the tile. Only before placement.
to_shared(tile)                 writes a buffer, with the barriers that this takes
from_shared(buffer, *starts)    reads one; with starts, as `window` does
permute(buffer), reshape(buffer)    views of the same bytes
renumber(tile)                  the same elements on the same threads, in another register order
reduce(tile, seed?) {lanes}     folds each thread's elements, then those of the lanes at these XOR distances.
                                The axis keeps one element for each warp along it.
fold_lanes(tile) {fn, lanes}    the second half of that alone
first_lane(tile) {lanes}        zero in all but the first of those lanes
pack(tile)                      as the 32-bit words that a matrix instruction takes
mma(a, b, acc) {choice}         see `MatrixChoice`
store(...) {staging}            optionally through the copy engine; see `Staging`
sync                            orders the block's global accesses

fill(array, *starts) {stream}   the loader copies a tile into the next free slot of a ring
acquire {stream}                a consumer waits for the next full slot
release(condition?) {stream}    a consumer's warp frees the oldest slot that it holds
mma_start(a, b, acc) {choice, home}    the result may not be touched before a wait retires it. It is formed in
                                       the registers of loop variable number `home`, of `acc` if that is
                                       "acc", and otherwise in new ones.
take_turn, pass_turn            a consumer group waits for the token of `turns.py`, and hands it on
mma_wait(*values) {pending}     retires all but the newest `pending` starts; `values` are their results and buffers
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright._backends.gpu.layout import Layout
from tilewright._ir import DType, Shape, TileType, Value

#: Panel widths that the copy engine and the tensor cores can swizzle, widest first.
SWIZZLE_BYTES = (128, 64, 32)
#: The swizzle repeats after this many rows.
SWIZZLE_ROWS = 8


@dataclass(frozen=True, kw_only=True)
class InRegisters(TileType):
    layout: Layout

    def __str__(self) -> str:
        return super().__str__() + (f" {self.layout}" if math.prod(self.layout.covered) > 1 else "")


@dataclass(frozen=True, kw_only=True)
class InShared(TileType):
    """Rows along axis `order[-1]`, cut into panels that lie one after another.

    Within a swizzled panel, address bits from 7 upward are XORed into those from 4 upward, so that a column of
    16-byte pieces spreads over all banks. With no swizzle there is one panel, and the tile is plainly row-major.
    """

    #: The tile's axes, outermost first.
    order: tuple[int, ...]
    swizzle_bytes: int = 0

    def __str__(self) -> str:
        return f"{super().__str__()} shared(order={self.order} swizzle={self.swizzle_bytes})"

    @property
    def inner(self) -> int:
        return self.order[-1]

    @property
    def rows(self) -> int:
        return math.prod(self.shape[axis] for axis in self.order[:-1])

    @property
    def panel_elems(self) -> int:
        return self.swizzle_bytes // self.dtype.itemsize or self.shape[self.inner]

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def permute(self, axes: Sequence[int]) -> InShared:
        shape, order = tuple(self.shape[axis] for axis in axes), tuple(axes.index(axis) for axis in self.order)
        return InShared(self.dtype, shape, order=order, swizzle_bytes=self.swizzle_bytes)


def swizzled(dtype: DType, shape: Shape, inner: int, piece_elems: int = 0) -> InShared:
    """With the widest panels that divide a row, and also a piece of `piece_elems` along it."""
    order = (*(axis for axis in range(len(shape)) if axis != inner), inner)
    row_bytes = math.gcd(shape[inner], piece_elems) * dtype.itemsize
    widths = SWIZZLE_BYTES if math.prod(shape) // shape[inner] % SWIZZLE_ROWS == 0 else ()
    return InShared(dtype, shape, order=order, swizzle_bytes=next((w for w in widths if row_bytes % w == 0), 0))


def layout_of(value: Value) -> Layout:
    assert isinstance(value.type, InRegisters), value
    return value.type.layout


def buffer_of(value: Value) -> Value:
    """The value that owns the bytes of a tile in shared memory."""
    while isinstance(value.type, InShared) and (view := value.made_by("permute", "reshape")):
        value = view.operands[0]
    return value
