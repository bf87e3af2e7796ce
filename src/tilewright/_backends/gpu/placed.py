"""Placed IR: Tile IR in which every tile's type says where it lives, with more ops for moving it.

`extract`, `cat`, `take` and `scan` have been spelled in these ops. `lanes` are XOR distances within a warp.

Moves
    to_shared(*tiles) {joined}          writes a buffer, with the barriers that `barriers.py` leaves it. Several tiles
                                        lie side by side along axis `joined`; with none it only reserves the bytes.
    from_shared(buffer, *starts)        reads one, or the part at `starts`, which are known `multiples`
    from_shared(buffer, indices) {axis} as `take`. Runs of `multiples` elements have consecutive sources.
    relay(buffer, *tiles, *where) {tiles, shape}    both of the above, through a buffer that holds a piece at a time
    permute(buffer), reshape(buffer)    views of the same bytes
    renumber(tile)                      the same elements on the same threads, in another register order
    pick(*tiles) {route}                a fixed rearrangement within each warp; see `Route`
    restage(tile, room?) {staging}      the same elements in longer runs, by way of each warp's own buffer

Folds
    reduce(tile, seed?) {lanes}         folds each thread's elements, then those of the lanes. The axis keeps one
                                        element for each warp along it. The one that then folds those may name the
                                        `sharers`: the XOR distances between all threads that had a part.
    fold_lanes(tile) {fn, lanes}        the second half of that alone
    first_lane(tile) {lanes}            zero in all but the first of those lanes, or of `sharers`
    pad(tile) {fn}                      makes the padding into elements, which hold the fold's identity
    prefix(tile) {fn, axis, reverse, lanes}    the exclusive scan and the total, along registers or along lanes

Products
    pack(tile)                          as the 32-bit words that a matrix instruction takes
    slab(packed) {number}               the words of one of its equal parts along K, or all of them under another type
    transpose_bytes(buffer)             as `from_shared`, for a left operand whose bytes lie along M
    mma(a, b, acc) {choice}             see `MatrixChoice`
    mma_start(a, b, acc) {choice, home} the result may not be touched before a wait retires it. It is formed in the
                                        registers of loop variable number `home`, of `acc` if that is "acc", and
                                        otherwise in new ones.
    mma_wait(*values) {pending}         retires all but the newest `pending` starts, whose results and buffers these are
    take_turn, pass_turn                a consumer group waits for the token of `pipeline/turns.py`, and hands it on

Global memory. Each access has its array's `facts`, its `runs`, the axes that are `on_grid`, and its `caching`.
    store(...) {staging}                optionally through the copy engine; see `Staging`. One that `overwrites` first
                                        waits until the warp's earlier ones have landed.
    atomic(...) {is_reduction}          a reduction does not wait for the old values. One with `axes` has starts, as a
                                        store does, and may have a `staging`.
    sync                                orders the block's global accesses

Early loads. `fill`, `stash` and `prefetch` have the operands of an `access`, "load" or "gather", and its `layout`.
    fill {stream, part?}                the loader copies a tile into the next free slot of a ring, or a part of one
    acquire {stream}                    a consumer waits for the next full slot. The first of a loop that is short of
                                        registers says that it `is_crowded`.
    release(condition?) {stream}        a consumer's warp frees the oldest slot that it holds
    stash_reset {stash}                 empties a loop's `Stash`
    stash {stash, key}                  each thread starts copying its part of a tile into the slot that is open
    stash_commit {stash}                closes that slot, and opens the next
    stash_wait(depth) {stash, depths}   moves on to the oldest slot and waits for it. `depth` newer ones may be on their
                                        way, which is one of the numbers `depths`.
    unstash {stash, key}                reads from that slot the tile that was stashed under `key`
    prefetch                            asks L2 for a tile

Software pipelines. Each op has its `pipeline`, as do the `fill` and `acquire` of its streams. There is no `release`.
    pipeline_open(ring), pipeline_close(ring)    the ring's lifetime
    stage_begin(going)                  the fills that follow read nothing unless the loop gets as far as their step
    deposit(tile) {stream, part?}       as `fill`, for a tile that was loaded into registers
    stage_commit                        closes the slot that is being filled, and opens the next
    stage_wait                          moves on to the oldest slot, and meets all other threads once it is full
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright._backends.gpu.layouts.layout import Layout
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
    16-byte pieces spreads over all banks. With no swizzle there is one panel, and the tile is row-major.
    """

    #: The tile's axes, outermost first.
    order: tuple[int, ...]
    swizzle_bytes: int = 0
    #: Only threads can use a skewed buffer. It has no panels, and what is XORed in is the address over this number.
    skew_bytes: int = 0

    def __str__(self) -> str:
        return f"{super().__str__()} shared(order={self.order} swizzle={self.swizzle_bytes} skew={self.skew_bytes})"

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
        return replace(self, shape=shape, order=order)

    def reshape(self, shape: Shape) -> InShared | None:
        """The view of the same bytes in another shape, if there is one."""
        old, new = ([axis for axis, extent in enumerate(each) if extent > 1] for each in (self.shape, shape))
        order, view = [axis for axis in self.order if axis in old], row_major(self.dtype, shape)
        if [self.shape[axis] for axis in old] == [shape[axis] for axis in new]:
            units = view.order[: len(shape) - len(new)]
            view = replace(view, order=(*units, *(new[old.index(axis)] for axis in order)))
        elif order != old:
            return None
        if self.swizzle_bytes and view.shape[view.inner] != self.shape[self.inner]:
            return None
        return replace(self, shape=shape, order=view.order)


def row_major(dtype: DType, shape: Shape) -> InShared:
    """Axes of extent 1 count as outermost, so that rows are as long as they can be."""
    return InShared(dtype, shape, order=tuple(sorted(range(len(shape)), key=lambda axis: shape[axis] > 1)))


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
