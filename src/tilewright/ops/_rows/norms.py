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
from tilewright.ops._rows.passes import Passes, Pieces, Rows, Summary, add_each, launch_passes, rows_of
from tilewright.ops._rows.tiling import Shape, Tile, as_matrix, columns, has_gaps, launch_next, tiling_of, widened

_P = ParamSpec("_P")

#: The longest row to hold. Up to half of that, the weights are held too, which saves a wait and costs registers.
_WIDEST = 16384
#: The backward pass has one block on each multiprocessor, since memory serves several unevenly. Each works on this
#: many elements at a time; but a row that it cannot hold is cut into smaller pieces.
_BACKWARD_ELEMS, _BACKWARD_PIECE = 8192, 4096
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
def rms_norm(x: Array, weight: Array | None = None, eps: float = 1e-6, *, residual: Array | None = None) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight`, over the last axis, or over as many last axes as `weight` has.

    The result has the dtype of `x`, and `weight` may have any float dtype. With a `residual` of the shape of `x`, it
    normalises `x + residual` and returns a pair: the result, and that sum in the dtype of `residual`.
    """
    return _norm(x, weight, None, eps, False) if residual is None else _add_norm(x, residual, weight, None, eps, False)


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
    return _norm(x, weight, bias, eps, True) if residual is None else _add_norm(x, residual, weight, bias, eps, True)


@operator()
def _norm(x: Array, weight: Array | None, bias: Array | None, eps: float, centres: bool) -> Iterator[Array]:
    _check_arguments(x, weight, bias, eps)
    yield (out := empty(x))
    _launch(x, None, weight, bias, out, None, eps, centres)


@operator(results=("out", "total"))
def _add_norm(
    x: Array, residual: Array, weight: Array | None, bias: Array | None, eps: float, centres: bool
) -> Iterator[Array]:
    _check_arguments(x, weight, bias, eps)
    check("residual", residual, x.shape, FLOATS)
    yield (results := (empty(x), empty(residual)))
    _launch(x, residual, weight, bias, *results, eps, centres)


def _check_arguments(x: Array, weight: Array, bias: Array, eps: float) -> None:
    check("x", x, None, FLOATS)
    if not x.ndim:
        raise ValueError("`x` must have an axis to normalise over, but has the shape ()")
    shape = _row_shape(x, weight, bias)
    check("weight", weight, shape, FLOATS)
    check("bias", bias, shape, FLOATS)
    if not eps >= 0:
        raise ValueError(f"`eps` must be 0 or more, not {eps}")


def _row_shape(x: Array, weight: Array, bias: Array) -> Any:
    given = bias if weight is None else weight
    return x.shape[-1 if given is None else -max(given.ndim, 1) :]


def _flat(vector: Array) -> Array:
    return vector if vector is None or vector.ndim == 1 else vector.reshape(-1)


def _launch(
    x: Array, residual: Array, weight: Array, bias: Array, out: Array, total: Array, eps: float, centres: bool
) -> None:
    if 0 in x.shape:
        return
    width, arrays = math.prod(_row_shape(x, weight, bias)), (x, residual, out, total)
    if width == x.shape[-1] and has_gaps(x):
        x, residual, out, total = (each if each is None else each.reshape(-1, *x.shape[-2:]) for each in arrays)
    else:
        x, residual, out, total = (as_matrix(each, width) for each in arrays)
    vectors = _flat(weight), _flat(bias)
    launch_passes(
        norm_kernel, tiling_of(x, _WIDEST, _WIDEST), x, residual, *vectors, out, total, np.float64(eps), centres
    )


def _vector(rows: Rows, vector: Array, otherwise: float) -> Pieces:
    def read(j: Tile) -> Tile:
        return otherwise if vector is None else widened(tw.load(vector, j, rows.tile[-1]))

    return rows.held(read) if rows.tile[-1] <= _WIDEST // 2 else read


def _statistics(rows: Rows, piece: Pieces, grad: Pieces, length: Tile, eps: Tile, centres: bool) -> Summary:
    """Each row's mean and scale; and the means of `grad`, and of its product with the normalised row."""
    first, width = piece(0), rows.tile[-1]
    # Sums around the mean of the first piece do not cancel, however far from zero the row lies.
    shift = tw.sum(first, -1, keepdims=True) / min(length, width) if centres else 0

    def sums(j: Tile) -> Summary:
        near, dy = tw.where(columns(j, width) < length, piece(j) - shift, 0) if centres else piece(j), grad(j)
        terms = near, near * near, dy, dy * near
        return tuple(tw.sum(term.astype(first.dtype), -1, keepdims=True) for term in terms)

    share = 1 / length.astype(first.dtype)
    totals = rows.summarise(sums, add_each, (0, 0, 0, 0), first.dtype)
    rest, square, grad_mean, product = tuple(total * share for total in totals)
    if centres and rows.passes != "whole":
        shift, square, product = shift + rest, square - rest * rest, product - rest * grad_mean
    scale = tw.rsqrt(square + eps.astype(first.dtype))
    return shift, scale, grad_mean if centres else 0, product * scale


@tw.kernel
def norm_kernel(
    x: Array, residual: Array, weight: Array, bias: Array, out: Array, total: Array, eps: Tile, CENTRES: Bool,
    parts: Array, TILE: Shape, PASSES: Passes,
) -> None:  # fmt: skip
    rows = rows_of(x, parts, TILE, PASSES)
    own, added = rows.reader(x), _same(-0.0) if residual is None else rows.reader(residual)
    gain, offset = _vector(rows, weight, 1), _vector(rows, bias, -0.0)
    piece = rows.held(lambda j: (own(j) + added(j)).astype(sum_dtype(x.dtype)))
    mean, scale, _, _ = _statistics(rows, piece, _same(tw.zeros(TILE, x.dtype)), x.shape[-1], eps, CENTRES)

    def write(j: Tile) -> None:
        tile = piece(j)
        if total is not None:
            rows.store(total, j, tile)
        rows.store(out, j, (tile - mean) * scale * gain(j) + offset(j))

    rows.write(write)


@_norm.gradient
def _norm_gradient(
    grad_out: Array, x: Array, weight: Array, bias: Array, eps: float, centres: bool, wanted: Any
) -> Any:
    sums = "weight" in wanted, "bias" in wanted
    grads = _norm_backward(x, grad_out, None, weight, bias, eps, centres, *sums)
    return dict(zip(("x", "weight", "bias"), grads, strict=True))


@_add_norm.gradient
def _add_norm_gradient(
    grad_out: Array, grad_total: Array, total: Array, weight: Array, bias: Array, eps: float, centres: bool, wanted: Any
) -> Any:
    if grad_out is None:
        return {"x": grad_total, "residual": grad_total, "weight": None, "bias": None}
    sums = "weight" in wanted, "bias" in wanted
    dx, dweight, dbias = _norm_backward(total, grad_out, grad_total, weight, bias, eps, centres, *sums)
    return {"x": dx, "residual": dx, "weight": dweight, "bias": dbias}


@operator(results=("dx", "dweight", "dbias"))
def _norm_backward(
    x: Array,
    grad: Array,
    grad_total: Array | None,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    centres: bool,
    sums_weight: bool,
    sums_bias: bool,
) -> Iterator[Array]:
    """Each block takes every so many rows, and a second kernel adds up the blocks' sums in a fixed order."""
    dx, dweight, dbias = empty(x), empty(weight) if sums_weight else None, empty(bias) if sums_bias else None
    yield dx, *(empty(x, (0,)) if sums is None else sums for sums in (dweight, dbias))
    if not (width := math.prod(_row_shape(x, weight, bias))):
        return
    x, grad, grad_total, dx = (as_matrix(array, width) for array in (x, grad, grad_total, dx))
    tiling, wide = tiling_of(x, _WIDEST, _BACKWARD_PIECE, _BACKWARD_ELEMS), sum_dtype(dtype_of(x))
    tile, steps, pieces = tiling[:2], tw.cdiv(x.shape[0], tiling.rows), tw.cdiv(width, tiling.width)
    inputs = x, grad, _flat(weight), np.float64(eps)

    known = None if tiling.is_whole else empty(x, (4, x.shape[0]), wide)
    if known is not None:
        launch_passes(statistics_kernel, tiling, *inputs, known, centres, writes_rows=False)
    most_blocks = max(tw.device(x).processors * max(_BACKWARD_ELEMS // math.prod(tile), 1) // pieces, 1)
    blocks = min(steps, most_blocks)
    weight_parts, bias_parts = (None if sums is None else empty(x, (blocks, width), wide) for sums in (dweight, dbias))
    norm_backward_kernel[blocks, pieces](*inputs, known, grad_total, dx, weight_parts, bias_parts, centres, tile)
    if sums_weight or sums_bias:
        arrays = (weight_parts, bias_parts), (_flat(dweight), _flat(dbias))
        launch_next(sum_parts_kernel, (tw.cdiv(width, _SUMMED_COLUMNS),), *arrays, power_of_two(most_blocks))


@tw.kernel
def statistics_kernel(
    x: Array, grad: Array, weight: Array, eps: Tile, known: Array, CENTRES: Bool,
    parts: Array, TILE: Shape, PASSES: Passes,
) -> None:  # fmt: skip
    rows = rows_of(x, parts, TILE, PASSES)
    dy, gain = rows.reader(grad), _vector(rows, weight, 1)
    found = _statistics(rows, rows.reader(x), lambda j: dy(j) * gain(j), x.shape[1], eps, CENTRES)
    if PASSES != "first":
        for k, statistic in enumerate(found):
            tw.store(known, (k, tw.bid(0)), (tw.zeros((TILE[0], 1), known.dtype) + statistic).T)


@tw.kernel
def norm_backward_kernel(
    x: Array, grad: Array, weight: Array, eps: Tile, known: Array, grad_total: Array, dx: Array, dweight: Array,
    dbias: Array, CENTRES: Bool, TILE: Shape,
) -> None:  # fmt: skip
    j = 0 if known is None else tw.bid(1)
    whole = Rows((), 1, None, TILE, "whole")
    gain = _vector(whole, None if weight is None else weight.slice(0, j * TILE[1], (j + 1) * TILE[1]), 1)
    weight_sums = bias_sums = widened(tw.zeros(TILE, x.dtype))
    for i in range(tw.bid(0), tw.cdiv(x.shape[0], TILE[0]).astype(tw.int32), tw.num_blocks(0)):
        rows = widened(tw.load(x, (i, j), TILE))
        dy = tw.load(grad, (i, j), TILE).astype(rows.dtype)
        passed = -0.0 if grad_total is None else tw.load(grad_total, (i, j), TILE)
        scaled = dy * gain(0)
        bias_sums += dy
        if known is None:
            mean, scale, grad_mean, along = _statistics(whole, _same(rows), _same(scaled), x.shape[1], eps, CENTRES)
        else:
            mean, scale, grad_mean, along = tuple(tw.load(known, (k, i), (1, TILE[0])).T for k in range(4))
        if TILE[0] > 1:  # with no `eps`, the scale of a row of padding is infinite
            scale = tw.where(columns(i, TILE[0])[:, None] < x.shape[0], scale, 0)
        normed = (rows - mean) * scale
        weight_sums += (dy * normed).astype(rows.dtype)
        result = dy * scale * gain(0) - (normed * (along * scale) + grad_mean * scale)
        tw.store(dx, (i, j), (result + passed).astype(dx.dtype))
    for parts, sums in ((dweight, weight_sums), (dbias, bias_sums)):
        if parts is not None:
            tw.store(parts, (tw.bid(0), j), tw.sum(sums, 0, keepdims=True))


def _same(tile: Tile) -> Pieces:
    return lambda j: tile


@tw.kernel
def sum_parts_kernel(parts: Any, outs: Any, PARTS: Int) -> None:
    tw.grid_dependency_control_wait()
    tiles: Any = tuple(
        None if each is None else tw.load(each, (0, tw.bid(0)), (PARTS, _SUMMED_COLUMNS)) for each in parts
    )
    for tile, out in zip(tiles, outs):  # noqa: B905
        if out is not None:
            tw.store(out, tw.bid(0), tw.sum(tile, 0).astype(out.dtype))
