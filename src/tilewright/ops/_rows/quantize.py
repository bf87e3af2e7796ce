"""Conversion to 8-bit floats, with scales that put the largest magnitudes at the end of their range."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import FLOATS, Array, as_dtype, empty, sum_dtype
from tilewright.ops._checks import check, check_choice
from tilewright.ops._operator import operator
from tilewright.ops._rows.passes import Passes, launch_passes, rows_of
from tilewright.ops._rows.tiling import Shape, Tile, as_matrix, is_contiguous, launch_next, tiling_of

_LARGEST = {"float8_e4m3fn": 448.0, "float8_e5m2": 57344.0}
#: Smaller peaks count as this, so that a scale and its reciprocal are both normal numbers.
_LEAST_PEAK = 1e-30
_GROUP = 128
#: Tiles of groups, as rows and groups in each; and the elements of a tile where one scale serves all.
_GROUP_TILE, _FLAT_ELEMS = (16, 1), 4096
_WIDEST_ROW = 16384
_MOST_PEAKS = 512


def quantize_fp8(x: Array, granularity: str = "tensor", *, dtype: Any = "float8_e4m3fn") -> tuple[Array, Array]:
    """`x / scale` as `dtype`, which may also be `float8_e5m2`; and `scale`, in float32. It has no gradient.

    Each scale is the largest magnitude among its elements over the largest number of `dtype`.

    | `granularity` | One scale for | Scales for an `x` of [M, K] |
    |---|---|---|
    | "tensor" | All of `x` | [] |
    | "row" | Each row | [M, 1] |
    | "group" | 1 x 128 elements | [M, ceil(K / 128)], column-major |
    | "block" | 128 x 128 elements | [ceil(M / 128), ceil(K / 128)] |

    These are the layouts of `torch._scaled_mm` and DeepGEMM. Further axes of `x` come first in the scales too.
    """
    return _quantize_fp8(x, granularity, str(getattr(dtype, "__name__", dtype)).removeprefix("torch."))  # type: ignore[no-any-return]


@operator(results=("out", "scale"))
def _quantize_fp8(x: Array, granularity: str, dtype: str) -> Iterator[Array]:
    check("x", x, None, FLOATS)
    check_choice("granularity", granularity, _FEWEST_AXES)
    check_choice("dtype", dtype, _LARGEST)
    if x.ndim < _FEWEST_AXES[granularity]:
        raise ValueError(f"`x` has too few axes for a scale for each {granularity}: its shape is {tuple(x.shape)}")
    out, scale = empty(x, None, as_dtype(dtype)), _empty_scales(x, granularity)
    yield out, scale
    _LAUNCHES[granularity](x, out, scale)


@_quantize_fp8.gradient
def _quantize_fp8_gradient() -> Any:
    return {"x": None}


def _empty_scales(x: Array, granularity: str) -> Array:
    if granularity == "tensor":
        return empty(x, (), tw.float32)
    rows, groups = x.shape[:-1], (x.shape[-1] + _GROUP - 1) // _GROUP
    if granularity == "group":
        return empty(x, (groups, math.prod(rows)), tw.float32).T.reshape(*rows, groups)
    if granularity == "block":
        return empty(x, (*rows[:-1], (rows[-1] + _GROUP - 1) // _GROUP, groups), tw.float32)
    return empty(x, (*rows, 1), tw.float32)


def _matrices(*arrays: Array) -> Iterator[Array]:
    return (x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) for x in arrays)


def _by_tensor(x: Array, out: Array, scale: Array) -> None:
    size = math.prod(x.shape)
    is_flat = is_contiguous(x) or not size
    x, out = (array.reshape(1, size) if is_flat else as_matrix(array) for array in (x, out))
    tile = (1, _FLAT_ELEMS) if is_flat else tiling_of(x, _FLAT_ELEMS, _FLAT_ELEMS)[:2]
    tiles = max(tw.cdiv(x.shape[0], tile[0]) * tw.cdiv(x.shape[1], tile[1]), 1)
    peaks = empty(x, (min(tiles, _MOST_PEAKS),), tw.float32)
    peaks_kernel[peaks.shape[0],](x, peaks, tiles, tile)
    launch_next(tensor_kernel, (tiles,), x, peaks, out, scale, tile)


def _by_row(x: Array, out: Array, scale: Array) -> None:
    x, out, scale = _matrices(x, out, scale)
    launch_passes(rows_kernel, tiling_of(x, _WIDEST_ROW, _WIDEST_ROW), x, out, scale)


def _by_group(x: Array, out: Array, scale: Array) -> None:
    x, out, scale = _matrices(x, out, scale)
    groups_kernel[tw.cdiv(scale.shape[0], _GROUP_TILE[0]), tw.cdiv(scale.shape[1], _GROUP_TILE[1])](x, out, scale)


def _by_block(x: Array, out: Array, scale: Array) -> None:
    x, out, scale = (array.reshape(math.prod(array.shape[:-2]), *array.shape[-2:]) for array in (x, out, scale))
    blocks_kernel[scale.shape[2], scale.shape[1], scale.shape[0]](x, out, scale)


_FEWEST_AXES = {"tensor": 0, "row": 1, "group": 1, "block": 2}
_LAUNCHES = {"tensor": _by_tensor, "row": _by_row, "group": _by_group, "block": _by_block}


def _scale_for(peak: Tile, dtype: tw.DType) -> Tile:
    return tw.maximum(peak, _LEAST_PEAK) / _LARGEST[dtype.name]


def _load(x: Array, where: Any, tile: Any) -> Tile:
    return tw.load(x, where, tile).astype(tw.float32)


def _place_of(x: Array, number: Tile, tile: Any) -> Any:
    return divmod(number, tw.cdiv(x.shape[1], tile[1]).astype(tw.int32))


@tw.kernel
def peaks_kernel(x: Array, peaks: Array, tiles: Tile, TILE: Shape) -> None:
    peak = tw.zeros(TILE, tw.float32)
    for number in range(tw.bid(0), tiles, tw.num_blocks(0)):
        peak = tw.maximum(peak, abs(_load(x, _place_of(x, number, TILE), TILE)))
    tw.store(peaks, tw.bid(0), tw.max(peak))


@tw.kernel
def tensor_kernel(x: Array, peaks: Array, out: Array, scale: Array, TILE: Shape) -> None:
    tw.grid_dependency_control_wait()
    where = _place_of(x, tw.num_blocks(0) - 1 - tw.bid(0), TILE)  # the end of `x` is still in the cache
    tile, by = _load(x, where, TILE), _scale_for(tw.max(tw.load(peaks, 0, _MOST_PEAKS)), out.dtype)
    tw.store(out, where, (tile * (1 / by)).astype(out.dtype))
    if tw.bid(0) == 0:
        tw.store(scale, (), by)


@tw.kernel
def rows_kernel(x: Array, out: Array, scale: Array, parts: Array, TILE: Shape, PASSES: Passes) -> None:
    rows = rows_of(x, parts, TILE, PASSES)
    piece = rows.reader(x)
    (peak,) = rows.summarise(
        lambda j: (tw.max(abs(piece(j)), 1, keepdims=True),),
        lambda left, right: (tw.maximum(left[0], right[0]),),
        (0,),
        sum_dtype(x.dtype),
    )
    by = _scale_for(peak, out.dtype)
    rows.write(lambda j: rows.store(out, j, piece(j) * (1 / by)))
    if rows.is_leader():
        rows.store(scale, 0, by)


@tw.kernel
def groups_kernel(x: Array, out: Array, scale: Array) -> None:
    where, (rows, count) = (tw.bid(0), tw.bid(1)), _GROUP_TILE
    groups = _load(x, where, (rows, count * _GROUP)).reshape((rows, count, _GROUP))
    by = _scale_for(tw.max(abs(groups), 2, keepdims=True), out.dtype)
    tw.store(out, where, (groups * (1 / by)).astype(out.dtype).reshape((rows, -1)))
    tw.store(scale, where, by.reshape(_GROUP_TILE))


@tw.kernel
def blocks_kernel(x: Array, out: Array, scale: Array) -> None:
    where = tw.bid(2), tw.bid(1), tw.bid(0)
    block = _load(x, where, (1, _GROUP, _GROUP))
    by = _scale_for(tw.max(abs(block)), out.dtype)
    tw.store(out, where, (block * (1 / by)).astype(out.dtype))
    tw.store(scale, where, by)
