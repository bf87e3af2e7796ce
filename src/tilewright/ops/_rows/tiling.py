"""Arrays as rows, and rows as tiles."""

import math
from functools import cache, lru_cache
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._arrays import Array, dtype_of, power_of_two, round_up, swapped

Shape = tw.Constant[tuple[int, ...]]
Tile = Any

LOG2_E = math.log2(math.e)

#: A tile takes as many short rows as make this many elements, but a quarter of that if one warp holds several.
_FEWEST_ELEMS, _SHORT_ELEMS = 2048, 256
#: Where neighbours in memory belong to different rows, a tile takes up to this many rows.
_ROWS_ACROSS, _ELEMS_ACROSS = 32, 8192


class Tiling(NamedTuple):
    rows: int
    width: int
    #: Whether one tile holds all of a row.
    is_whole: bool
    #: The hint `num_warp_groups`, if the compiler's own choice would spend too long on the reductions of each piece.
    warp_groups: int | None = None


def as_matrix(x: Array, width: int | None = None) -> Array:
    """Rows of the last axis, or of `width` elements. They are a view, unless the strides allow none."""
    if x is None or (x.ndim == 2 and width in (None, x.shape[1])):
        return x
    width = (x.shape[-1] if x.ndim else 1) if width is None else width
    return x.reshape(math.prod(x.shape) // width, width)


def has_gaps(x: Array) -> bool:
    """Between its matrices, as the heads of Q in a fused projection do. As one matrix it would be a copy."""
    return bool(x.ndim > 2 and x.shape[-2] > 1 and _strides(x)[-3] != _strides(x)[-2] * x.shape[-2])


def _strides(x: Array) -> Any:
    """In the library's own unit."""
    return x.strides if hasattr(x, "strides") else x.stride()


def rows_along(x: Array, axis: int) -> Array:
    """A stack of matrices whose rows run along `axis`."""
    shape = x.shape or (1,)
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    if after == 1:
        return x.reshape(1, before, shape[axis])
    return swapped(x.reshape(before, shape[axis], after), 1, 2)


def is_contiguous(x: Array) -> bool:
    if isinstance(x, tw.ArrayDescription):
        return x.strides == tw.ArrayDescription(x.shape, x.dtype).strides
    return bool(x.flags.c_contiguous if hasattr(x, "flags") else x.is_contiguous())


def tiling_of(x: Array, widest: int, piece: int, fewest: int = 0) -> Tiling:
    """Rows along the last axis are whole up to `widest`, and else in pieces. In float64 all limits are halved.

    A tile of whole rows has at least `fewest` elements, if that is given.
    """
    strides = _strides(x)
    rows = min(power_of_two(x.shape[-2]), _ROWS_ACROSS) if 0 < abs(strides[-2]) < abs(strides[-1]) else 1
    widest, piece = (widest, piece) if rows == 1 else (min(widest, _ELEMS_ACROSS), min(piece, _ELEMS_ACROSS))
    words = 2 if dtype_of(x) == tw.float64 else 1
    return _tiling(x.shape[-1], rows, widest // words, piece // words, fewest // words)


@lru_cache(1024)
def _tiling(length: int, rows: int, widest: int, piece: int, fewest: int) -> Tiling:
    # Four widths between powers of two: few enough to compile, and little padding.
    is_short = length <= _SHORT_ELEMS
    width = power_of_two(length) if is_short else round_up(length, max(power_of_two(length) // 8, _SHORT_ELEMS))
    if width * rows > widest:
        return Tiling(rows, piece // rows, False, 1 if rows > 1 else None)
    usual = _FEWEST_ELEMS // (4 if is_short else 1) // power_of_two(width)
    return Tiling(max(power_of_two(-(-fewest // width)) if fewest else usual, rows), width, True)


@cache
def hinted(kernel: tw.kernel, **hints: int | None) -> tw.kernel:
    """Always the same kernel for the same hints, so that its launches stay warm."""
    return kernel.replace_hints(**hints)


def launch_next(kernel: Any, grid: tuple[int, ...], *args: Any) -> None:
    """For a kernel that waits for the one before it by itself, and so can be set up meanwhile."""
    tw.launch(None, grid, kernel, args, programmatic_dependent_launch=True)


# ---- In kernels


def widened(tile: Tile) -> Tile:
    return tile.astype(tw.float64 if tile.dtype == tw.float64 else tw.float32)


def exp_for(dtype: tw.DType, x: Tile) -> Tile:
    """No more precise than data of `dtype` can show."""
    return tw.exp2(x * LOG2_E, flush_to_zero=True) if dtype.bitwidth <= 16 else tw.exp(x)


def columns(j: Tile, width: int) -> Tile:
    return j * width + tw.arange(width, dtype=tw.int32)
