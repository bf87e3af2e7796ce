"""Kernels that first summarise each row and then write it, for rows of any length.

A row that fits a tile is read once, and held. A longer one is read twice in pieces, the second time mostly from the
cache. If such rows are too few to fill the device, blocks share each, and the two passes are two launches.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import Array, dtype_of, empty, sum_dtype
from tilewright.ops._rows.tiling import Tile, Tiling, hinted, launch_next, widened

#: "whole", "both", or of two launches the "first" or the "second".
Passes = tw.Constant[str]
#: Gives a piece of some rows, by its number.
Pieces = Callable[[Tile], Tile]
Summary = tuple[Tile, ...]

_MOST_SHARES, _LONGEST_SUMMARY = 32, 4
_BLOCKS_PER_PROCESSOR, _SHARED_PIECE = 4, 4096


def blocks_for(x: Array, tiling: Tiling) -> int:
    return int(math.prod(x.shape[:-2]) * tw.cdiv(x.shape[-2], tiling.rows))


def launch_passes(kernel: Any, tiling: Tiling, x: Array, *args: Any, writes_rows: bool = True) -> None:
    """`x` is a matrix, or a stack of them. After `args` the kernel takes what `Rows` does."""
    blocks, tile = blocks_for(x, tiling), (1, tiling.rows, tiling.width)[-x.ndim :]
    kernel = hinted(kernel, num_warp_groups=tiling.warp_groups) if tiling.warp_groups else kernel
    if tiling.is_whole:
        launch_next(kernel, (blocks,), x, *args, None, tile, "whole")
        return
    if not 0 < blocks < (processors := tw.device(x).processors):
        kernel[blocks,](x, *args, None, tile, "both")
        return
    if tiling.rows == 1:
        tile = (*tile[:-1], min(tiling.width, _SHARED_PIECE))
    shares = min(tw.cdiv(x.shape[-1], tile[-1]), tw.cdiv(_BLOCKS_PER_PROCESSOR * processors, blocks), _MOST_SHARES)
    parts = empty(x, (_LONGEST_SUMMARY, blocks * tiling.rows, shares), sum_dtype(dtype_of(x)))
    kernel[blocks, shares](x, *args, parts, tile, "first")
    launch_next(kernel, (blocks, shares if writes_rows else 1), x, *args, parts, tile, "second")


def own_rows(x: Array, tile: tuple[int, ...]) -> Any:
    """This block's matrix, if `x` is a stack, and its tile of rows."""
    if x.ndim == 2:
        return (tw.bid(0),)
    if x.shape[0] == 1:  # which is usual, and saves a division
        return tw.int32(0), tw.bid(0)
    return divmod(tw.bid(0), tw.cdiv(x.shape[1], tile[1]).astype(tw.int32))


def rows_of(x: Array, parts: Array, tile: tuple[int, ...], passes: str) -> "Rows":
    if passes in ("whole", "second"):
        tw.grid_dependency_control_wait()
    if passes == "whole":  # between the products of a decoding step, its launch would take longer than its work
        tw.grid_dependency_control_launch_dependents()
    return Rows(own_rows(x, tile), tw.cdiv(x.shape[-1], tile[-1]).astype(tw.int32), parts, tile, passes)


def add_each(left: Summary, right: Summary) -> Summary:
    return tuple(a + b for a, b in zip(left, right))  # noqa: B905


@dataclass(frozen=True)
class Rows:
    """Those of one block."""

    index: tuple[Tile, ...]
    piece_count: Tile
    #: The summaries of each block's share.
    parts: Array
    tile: tuple[int, ...]
    passes: str

    def held(self, read: Pieces) -> Pieces:
        """Reads a whole row at once, and only once."""
        if self.passes == "whole":
            tile = read(0)
            return lambda j: tile
        return read

    def reader(self, array: Array, padding: tw.PaddingMode = tw.PaddingMode.ZERO) -> Pieces:
        return self.held(lambda j: widened(tw.load(array, (*self.index, j), self.tile, padding_mode=padding)))

    def store(self, array: Array, j: Tile, piece: Tile) -> None:
        tw.store(array, (*self.index, j), piece.astype(array.dtype))

    def summarise(
        self,
        summary: Callable[[Tile], Summary],
        merge: Callable[[Summary, Summary], Summary],
        identity: tuple[float, ...],
        dtype: tw.DType,
    ) -> Summary:
        """The first pass. `summary` gives some columns of `dtype` for a piece, with a number for each row."""
        if self.passes == "whole":
            return summary(0)
        column, count = (*self.tile[:-1], 1), len(identity)
        if self.passes == "second":
            is_share = tw.arange(_MOST_SHARES, dtype=tw.int32) < self.parts.shape[2]
            shares = tuple(
                tw.where(is_share, tw.load(self.parts, (k, tw.bid(0), 0), (1, column[-2], _MOST_SHARES)), identity[k])
                for k in range(count)
            )
            found = tw.reduce(shares, 2, lambda *both: merge(both[:count], both[count:]), identity)
            return tuple(each.reshape(column).astype(dtype) for each in found)
        totals = tuple(tw.full(column, start, dtype) for start in identity)
        for j in range(*self._own_pieces()):
            totals = merge(totals, summary(j))
        if self.passes == "first":
            for k, total in enumerate(totals):
                tw.store(self.parts, (k, tw.bid(0), tw.bid(1)), total.reshape((1, -1, 1)))
        return totals

    def write(self, write_piece: Callable[[Tile], None]) -> None:
        """The second pass. It starts at the end, which the first left in the cache."""
        if self.passes == "whole":
            write_piece(0)
        elif self.passes != "first":
            for step in range(*self._own_pieces()):
                write_piece(self.piece_count - 1 - step)

    def is_leader(self) -> Tile:
        """Whether this block is the one to store what there is one of for each row."""
        return tw.bid(1) == 0 if self.passes == "second" else self.passes != "first"

    def _own_pieces(self) -> tuple[Tile, ...]:
        return (0, self.piece_count) if self.passes == "both" else (tw.bid(1), self.piece_count, tw.num_blocks(1))
