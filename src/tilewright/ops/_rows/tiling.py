"""Arrays as rows, and rows as tiles. A row that is too long for one tile is read in pieces, and twice."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._arrays import Array, dtype_of, power_of_two, round_up

Shape = tw.Constant[tuple[int, ...]]
Tile = Any
#: Gives a piece of some rows, by its number.
Pieces = Callable[[Any], Tile]

LOG2_E = math.log2(math.e)

_FEWEST_ELEMS, _PIECE_ELEMS, _MOST_ELEMS = 2048, 8192, 16384
#: Where neighbours in memory belong to different rows, a tile takes this many rows.
_ROWS_ACROSS = 32
#: More than this many blocks would only repeat each other's first pass over a row.
_MOST_SHARES = 16


class Tiling(NamedTuple):
    rows: int
    width: int
    #: Whether one tile holds all of a row.
    is_whole: bool


def as_matrix(x: Array, width: int | None = None) -> Array:
    """Rows of the last axis, or of `width` elements. They are a view, unless the strides allow none."""
    if x is None or (x.ndim == 2 and width in (None, x.shape[1])):
        return x
    width = (x.shape[-1] if x.ndim else 1) if width is None else width
    return x.reshape(math.prod(x.shape) // width, width)


def rows_along(x: Array, axis: int) -> Array:
    """A stack of matrices whose rows run along `axis`."""
    shape = x.shape or (1,)
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    if after == 1:
        return x.reshape(1, before, shape[axis])
    return x.reshape(before, shape[axis], after).swapaxes(1, 2)


def is_contiguous(x: Array) -> bool:
    if isinstance(x, tw.ArrayDescription):
        return x.strides == tw.ArrayDescription(x.shape, x.dtype).strides
    return bool(x.flags.c_contiguous if hasattr(x, "flags") else x.is_contiguous())


def tiling_of(x: Array, most_elems: int | None = None) -> Tiling:
    """For rows along the last axis. It ignores their number, so that a row's result does not depend on its batch."""
    strides = x.strides if hasattr(x, "strides") else x.stride()
    is_across = x.shape[-2] > 1 and 0 < abs(strides[-2]) < abs(strides[-1])
    most_elems = (most_elems or _MOST_ELEMS) // (2 if dtype_of(x) == tw.float64 else 1)
    return _tiling(x.shape[-1], most_elems, _ROWS_ACROSS if is_across else 1)


@lru_cache(1024)
def _tiling(length: int, widest: int, fewest_rows: int) -> Tiling:
    # Four widths between powers of two: few enough to compile, and little padding.
    width = power_of_two(length) if length <= 256 else round_up(length, max(power_of_two(length) // 8, 256))
    if width * fewest_rows > widest:
        return Tiling(fewest_rows, min(_PIECE_ELEMS, widest) // fewest_rows, False)
    return Tiling(max(_FEWEST_ELEMS // power_of_two(width), fewest_rows), width, True)


def shares_of_row(x: Array, tiling: Tiling, blocks: int) -> int:
    """How many blocks write each row. With few long rows, several keep more of the device busy."""
    if tiling.is_whole:
        return 1
    return max(min(tw.device(x).processors // blocks, tw.cdiv(x.shape[-1], tiling.width), _MOST_SHARES), 1)


def launch_next(kernel: Any, blocks: int, *args: Any) -> None:
    """For a kernel that waits for the one before it by itself, and so can be set up meanwhile."""
    tw.launch(None, (blocks,), kernel, args, programmatic_dependent_launch=True)


# ---- In kernels


def widened(tile: Tile) -> Tile:
    return tile.astype(tw.float64 if tile.dtype == tw.float64 else tw.float32)


def exp_for(dtype: tw.DType, x: Tile) -> Tile:
    """No more precise than data of `dtype` can show."""
    return tw.exp2(x * LOG2_E, flush_to_zero=True) if dtype.bitwidth <= 16 else tw.exp(x)


def columns(j: Tile, width: int) -> Tile:
    return j * width + tw.arange(width, dtype=tw.int32)


def held(read: Pieces, is_whole: bool) -> Pieces:
    """Reads a whole row at once and only once."""
    if is_whole:
        tile = read(0)
        return lambda j: tile
    return read


def row_sums(terms: Callable[[Any], tuple[Tile, ...]], count: Tile) -> tuple[Tile, ...]:
    """Sums each of the `terms` of `count` pieces along the rows."""
    totals = tuple(tw.sum(term, -1, keepdims=True) for term in terms(0))
    for j in range(1, count):
        totals = tuple(total + tw.sum(term, -1, keepdims=True) for total, term in zip(totals, terms(j)))  # noqa: B905
    return totals


def write_pieces(write: Callable[[Any], None], count: Tile, is_whole: bool) -> None:
    """The blocks along axis 1 share the pieces. The last go first, since the first pass left them in the cache."""
    if is_whole:
        write(0)
    else:
        for step in range(tw.bid(1), count, tw.num_blocks(1)):
            write(count - 1 - step)


def piece_count(x: Array, width: int, is_whole: bool) -> Tile:
    return 1 if is_whole else tw.cdiv(x.shape[-1], width).astype(tw.int32)
