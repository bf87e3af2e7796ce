"""RMS and layer normalisation, which differ only in whether they first subtract the mean."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec

import numpy as np

import tilewright as tw
from tilewright.ops._arrays import FLOATS, Array, Bool, Int, dtype_of, empty, power_of_two, sum_dtype
from tilewright.ops._checks import check
from tilewright.ops._operator import operator
from tilewright.ops._rows.passes import Passes, Pieces, Summary, add_each, blocks_for, launch_passes, rows_of
from tilewright.ops._rows.tiling import Shape, Tile, as_matrix, columns, has_gaps, launch_next, tiling_of, widened

_P = ParamSpec("_P")

#: The longest row to hold.
_WIDEST = 16384
#: Of a long row, what suits one group of warps.
_GROUP_ELEMS = 4096
#: The mean of this many elements stands in for that of a row that takes several warps.
_SAMPLE, _WARP_ELEMS = 32, 1024
#: The fewest elements in a tile of the backward pass, and its pieces of a row that it cannot hold.
_BACKWARD_ELEMS = 4096
_SUMMED_COLUMNS = 32


def _refusing_normalized_shape(function: Callable[_P, Any]) -> Callable[_P, Any]:
    @functools.wraps(function)
    def checked(*args: _P.args, **kwargs: _P.kwargs) -> Any:
        if "normalized_shape" in kwargs or (len(args) > 1 and isinstance(args[1], (int, tuple, list))):
            raise TypeError(
                f"{function.__name__} takes no `normalized_shape`, since the shape of `weight` tells it: "
                f"call {function.__name__}(x, weight, ...)"
            )
        return function(*args, **kwargs)

    return checked


@_refusing_normalized_shape
def rms_norm(x: Array, weight: Array | None = None, eps: float | None = 1e-6, *, residual: Array | None = None) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight`, over the last axis, or over as many last axes as `weight` has.

    The result has the dtype of `x`, and `weight` may have any float dtype. With a `residual` of the shape of `x`, it
    normalises `x + residual` and returns a pair: the result, and that sum in the dtype of `residual`. As in PyTorch,
    `eps=None` is the epsilon of the dtype that it computes in.
    """
    if eps is None:
        eps = 2.0**-52 if getattr(x, "itemsize", 0) == 8 else 2.0**-23
    return _normalise(x, residual, weight, None, eps, False)


@_refusing_normalized_shape
def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    residual: Array | None = None,
) -> Any:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`. The axes, dtypes and `residual` are as in `rms_norm`."""
    return _normalise(x, residual, weight, bias, eps, True)


def _normalise(x: Array, residual: Array, weight: Array, bias: Array, eps: float, centres: bool) -> Any:
    if residual is None:
        return _norm(x, weight, bias, eps, centres)[0]
    return _add_norm(x, residual, weight, bias, eps, centres)[:2]


@operator(results=("out", "moments"))
def _norm(x: Array, weight: Array | None, bias: Array | None, eps: float, centres: bool) -> Iterator[Array]:
    moments = _check_and_allocate(x, weight, bias, eps, centres)
    yield (out := empty(x)), moments
    _launch(x, None, weight, bias, out, None, moments, eps)


@operator(results=("out", "total", "moments"))
def _add_norm(
    x: Array, residual: Array, weight: Array | None, bias: Array | None, eps: float, centres: bool
) -> Iterator[Array]:
    moments = _check_and_allocate(x, weight, bias, eps, centres)
    check("residual", residual, x.shape, FLOATS)
    yield (results := (empty(x), empty(residual), moments))
    _launch(x, residual, weight, bias, *results, eps)


def _check_and_allocate(x: Array, weight: Array, bias: Array, eps: float, centres: bool) -> Array:
    """Gives room for the moments: each row's scale, and if it is centred its mean."""
    check("x", x, None, FLOATS)
    if not x.ndim:
        raise ValueError("`x` must have an axis to normalise over, but has the shape ()")
    shape = _row_shape(x, weight, bias)
    check("weight", weight, shape, FLOATS)
    check("bias", bias, shape, FLOATS)
    if not eps >= 0:
        raise ValueError(f"`eps` must be 0 or more, not {eps}")
    return empty(x, (*x.shape[: -len(shape)], 1 + centres), sum_dtype(dtype_of(x)))


def _row_shape(x: Array, weight: Array, bias: Array) -> Any:
    given = bias if weight is None else weight
    return x.shape[-1 if given is None else -max(given.ndim, 1) :]


def _flat(vector: Array) -> Array:
    return vector if vector is None or vector.ndim == 1 else vector.reshape(-1)


def _launch(
    x: Array, residual: Array, weight: Array, bias: Array, out: Array, total: Array, moments: Array, eps: float
) -> None:
    if not (width := math.prod(_row_shape(x, weight, bias))) or 0 in x.shape:
        return
    arrays = [x, residual, out, total]
    if width == x.shape[-1] and has_gaps(x):
        stacks = (
            each if each is None else each.reshape(-1, x.shape[-2], each.shape[-1]) for each in [*arrays, moments]
        )
        *arrays, moments = stacks
    else:
        arrays, moments = [as_matrix(each, width) for each in arrays], as_matrix(moments, moments.shape[-1])
    tiling, centres = tiling_of(arrays[0], _WIDEST, _WIDEST // 2), moments.shape[-1] == 2
    # Many long rows need many blocks at once, so those spare their registers. A few need only be quick.
    is_lean = width * (1 + centres) > _GROUP_ELEMS and blocks_for(arrays[0], tiling) > tw.device(x).processors
    if is_lean and tiling.is_whole and (groups := max(round(tiling.rows * tiling.width / _GROUP_ELEMS), 1)) <= 3:
        tiling = tiling._replace(warp_groups=groups)
    others = moments, _flat(weight), _flat(bias), np.float64(eps), centres, is_lean
    launch_passes(norm_kernel, tiling, *arrays, *others)


def _vector(vector: Array, otherwise: float, width: int, only: Tile = None) -> Pieces:
    """If `only` one piece is needed, and registers allow, it is read at once."""

    def read(j: Tile) -> Tile:
        return otherwise if vector is None else widened(tw.load(vector, j, width))

    if only is None or width > _WIDEST // 2:
        return read
    piece = read(only)
    return lambda j: piece


def _reciprocal(count: Tile, dtype: tw.DType) -> Tile:
    """An exact one takes a branch and a call in each thread, and 16 bits cannot show the difference."""
    rounding = tw.RoundingMode.APPROX if dtype.bitwidth == 16 else None
    return tw.truediv(1, count.astype(sum_dtype(dtype)), rounding_mode=rounding)


@tw.kernel
def norm_kernel(
    x: Array, residual: Array, out: Array, total: Array, moments: Array, weight: Array, bias: Array, eps: Tile,
    CENTRES: Bool, LEAN: Bool, parts: Array, TILE: Shape, PASSES: Passes,
) -> None:  # fmt: skip
    rows, length, wide = rows_of(x, parts, TILE, PASSES), x.shape[-1], moments.dtype

    def read(j: Tile, width: int = TILE[-1]) -> Tile:
        where, shape = (*rows.index, j), (*TILE[:-1], width)
        own = widened(tw.load(x, where, shape))
        return own if residual is None else (own + tw.load(residual, where, shape)).astype(wide)

    # Sums around a first guess of the mean do not cancel, however far from zero the row lies. For 16 bits a rough one
    # will do, which the warps need not meet for.
    is_sampled = CENTRES and PASSES == "whole" and x.dtype.bitwidth == 16 and TILE[-1] > _WARP_ELEMS
    piece = rows.held(read)
    first = read(0, _SAMPLE) if is_sampled else piece(0)
    only = 0 if PASSES == "whole" and not LEAN else None
    gain, offset = _vector(weight, 1, TILE[-1], only), _vector(bias, -0.0, TILE[-1], only)
    mean = tw.sum(first, -1, keepdims=True) * _reciprocal(min(length, first.shape[-1]), x.dtype) if CENTRES else 0

    def near(j: Tile) -> Tile:
        return tw.where(columns(j, TILE[-1]) < length, piece(j) - mean, 0) if CENTRES else piece(j)

    def sums(j: Tile) -> Summary:
        tile = near(j)
        if total is not None:
            rows.store(total, j, piece(j))
        return tw.sum(tile, -1, keepdims=True), tw.sum(tile * tile, -1, keepdims=True)

    share = _reciprocal(length, x.dtype)
    miss, square = tuple(each * share for each in rows.summarise(sums, add_each, (0, 0), wide))
    miss, variance = (miss, tw.maximum(square - miss * miss, 0)) if CENTRES else (0, square)
    scale = tw.rsqrt(variance + eps.astype(wide))
    rows.write(lambda j: rows.store(out, j, (near(j) - miss) * scale * gain(j) + offset(j)))
    if rows.is_leader():
        rows.store(moments, 0, scale)
        if CENTRES:
            rows.store(moments, 1, mean + miss)


@_norm.gradient
def _norm_gradient(grad_out: Array, x: Array, moments: Array, weight: Array, bias: Array, wanted: Any) -> Any:
    grads = _norm_backward(x, grad_out, None, moments, weight, bias, "weight" in wanted, "bias" in wanted)
    return dict(zip(("x", "weight", "bias"), grads, strict=True))


@_add_norm.gradient
def _add_norm_gradient(
    grad_out: Array, grad_total: Array, total: Array, moments: Array, weight: Array, bias: Array, wanted: Any
) -> Any:
    if grad_out is None:
        return {"x": grad_total, "residual": grad_total, "weight": None, "bias": None}
    sums = "weight" in wanted, "bias" in wanted
    dx, dweight, dbias = _norm_backward(total, grad_out, grad_total, moments, weight, bias, *sums)
    return {"x": dx, "residual": dx, "weight": dweight, "bias": dbias}


@operator(results=("dx", "dweight", "dbias"))
def _norm_backward(
    x: Array,
    grad: Array,
    grad_total: Array | None,
    moments: Array,
    weight: Array | None,
    bias: Array | None,
    sums_weight: bool,
    sums_bias: bool,
) -> Iterator[Array]:
    """Each block takes every so many rows, and a second kernel adds up the blocks' sums in a fixed order."""
    dx, dweight, dbias = empty(x), empty(weight) if sums_weight else None, empty(bias) if sums_bias else None
    yield dx, *(empty(x, (0,)) if sums is None else sums for sums in (dweight, dbias))
    if not (width := math.prod(_row_shape(x, weight, bias))):
        return
    x, grad, grad_total, dx = (as_matrix(array, width) for array in (x, grad, grad_total, dx))
    tiling, moments = tiling_of(x, _WIDEST, _BACKWARD_ELEMS, _BACKWARD_ELEMS), as_matrix(moments, moments.shape[-1])
    inputs, pieces = (x, grad, moments, _flat(weight), moments.shape[1] == 2), tw.cdiv(width, tiling.width)
    wide = dtype_of(moments)
    slopes = None if tiling.is_whole else empty(x, (x.shape[0], 2), wide)
    if slopes is not None:
        launch_passes(slopes_kernel, tiling, *inputs, slopes, writes_rows=False)

    # Memory serves several long blocks on a multiprocessor unevenly, and the last would run alone.
    most_blocks = max(tw.device(x).processors // pieces, 1)
    blocks = min(tw.cdiv(x.shape[0], tiling.rows), most_blocks)
    parts = tuple(None if sums is None else empty(x, (blocks, width), wide) for sums in (dweight, dbias))
    norm_backward_kernel[blocks, pieces](*inputs, slopes, grad_total, dx, parts, tiling[:2])
    if sums_weight or sums_bias:
        grid, outs = (tw.cdiv(width, _SUMMED_COLUMNS),), (_flat(dweight), _flat(dbias))
        launch_next(sum_parts_kernel, grid, parts, outs, power_of_two(most_blocks))


def _columns_of(array: Array, i: Tile, rows: int, count: int) -> Summary:
    """A number for each row, and a second one or else 0."""
    return tuple(tw.load(array, (i, k), (rows, 1)) if k < count else 0 for k in range(2))


def _slopes(normed: Tile, scaled: Tile, dtype: tw.DType) -> Summary:
    """What a row's gradient loses through its scale, and through its mean, times its length."""
    return tuple(tw.sum(term.astype(dtype), 1, keepdims=True) for term in (scaled * normed, scaled))


@tw.kernel
def slopes_kernel(
    x: Array, grad: Array, moments: Array, weight: Array, CENTRES: Bool, slopes: Array,
    parts: Array, TILE: Shape, PASSES: Passes,
) -> None:  # fmt: skip
    rows, wide = rows_of(x, parts, TILE, PASSES), moments.dtype
    piece, dy, gain = rows.reader(x), rows.reader(grad), _vector(weight, 1, TILE[1])
    scale, mean = _columns_of(moments, tw.bid(0), TILE[0], 1 + CENTRES)
    found = rows.summarise(lambda j: _slopes((piece(j) - mean) * scale, dy(j) * gain(j), wide), add_each, (0, 0), wide)
    if rows.is_leader():
        for k, slope in enumerate(found):
            rows.store(slopes, k, slope)


@tw.kernel
def norm_backward_kernel(
    x: Array, grad: Array, moments: Array, weight: Array, CENTRES: Bool, slopes: Array, grad_total: Array, dx: Array,
    parts: Any, TILE: Shape,
) -> None:  # fmt: skip
    j, wide = 0 if slopes is None else tw.bid(1), moments.dtype
    share, gain = 1 / x.shape[1].astype(wide), _vector(weight, 1, TILE[1], only=j)
    weight_sums = bias_sums = tw.zeros(TILE, wide)
    for i in range(tw.bid(0), tw.cdiv(x.shape[0], TILE[0]).astype(tw.int32), tw.num_blocks(0)):
        tile, dy = tw.load(x, (i, j), TILE).astype(wide), tw.load(grad, (i, j), TILE).astype(wide)
        passed = -0.0 if grad_total is None else tw.load(grad_total, (i, j), TILE)
        scale, mean = _columns_of(moments, i, TILE[0], 1 + CENTRES)
        normed, scaled = (tile - mean) * scale, dy * gain(j)
        weight_sums, bias_sums = weight_sums + dy * normed, bias_sums + dy
        along, level = _slopes(normed, scaled, wide) if slopes is None else _columns_of(slopes, i, TILE[0], 2)
        result = (scaled - normed * (along * share) - (level * share if CENTRES else 0)) * scale
        tw.store(dx, (i, j), (result + passed).astype(dx.dtype))
    for part, sums in zip(parts, (weight_sums, bias_sums)):  # noqa: B905
        if part is not None:
            tw.store(part, (tw.bid(0), j), tw.sum(sums, 0, keepdims=True))


@tw.kernel
def sum_parts_kernel(parts: Any, outs: Any, PARTS: Int) -> None:
    tw.grid_dependency_control_wait()
    tiles: Any = tuple(
        None if each is None else tw.load(each, (0, tw.bid(0)), (PARTS, _SUMMED_COLUMNS)) for each in parts
    )
    for tile, out in zip(tiles, outs):  # noqa: B905
        if out is not None:
            tw.store(out, tw.bid(0), tw.sum(tile, 0).astype(out.dtype))
