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
from tilewright.ops._rows.tiling import (
    Pieces,
    Shape,
    Tile,
    as_matrix,
    columns,
    held,
    launch_next,
    piece_count,
    row_sums,
    shares_of_row,
    tiling_of,
    widened,
    write_pieces,
)

_P = ParamSpec("_P")

#: The backward pass also holds the sums for the weight and the bias.
_WIDEST_BACKWARD = 8192
#: What the blocks on one multiprocessor work on together in the backward pass.
_BACKWARD_ELEMS = 8192
_SUMMED_COLUMNS = 32
#: Up to this width the weights are read along with the row, which saves a wait and costs registers.
_WIDEST_EARLY = 8192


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
    width = math.prod(_row_shape(x, weight, bias))
    x, residual, out, total = (as_matrix(array, width) for array in (x, residual, out, total))
    tiling = tiling_of(x)
    blocks = tw.cdiv(x.shape[0], tiling.rows)
    norm_kernel[blocks, shares_of_row(x, tiling, blocks)](
        x, residual, _flat(weight), _flat(bias), out, total, np.float64(eps), centres, tiling[:2], tiling.is_whole
    )


def _reader(vector: Array, width: int, otherwise: float) -> Pieces:
    return lambda j: otherwise if vector is None else widened(tw.load(vector, j, width))


def _statistics(piece: Pieces, grad: Pieces, x: Array, eps: Tile, centres: bool, is_whole: bool) -> tuple[Tile, ...]:
    """Each row's mean and scale; and the means of `grad`, and of its product with the normalised row."""
    first = piece(0)
    length, width = x.shape[1], first.shape[1]
    count = piece_count(x, width, is_whole)
    # Sums around the mean of the first piece do not cancel, however far from zero the row lies.
    shift = tw.sum(first, 1, keepdims=True) / min(length, width) if centres else 0

    def terms(j: Tile) -> tuple[Tile, ...]:
        near = tw.where(columns(j, width) < length, piece(j) - shift, 0) if centres else piece(j)
        return near, near * near, grad(j), grad(j) * near

    share = 1 / length.astype(first.dtype)
    rest, square, grad_mean, product = tuple(total * share for total in row_sums(terms, count))
    if centres and not is_whole:
        shift, square, product = shift + rest, square - rest * rest, product - rest * grad_mean
    scale = tw.rsqrt(square + eps.astype(first.dtype))
    return shift, scale, grad_mean if centres else 0, product * scale


@tw.kernel
def norm_kernel(
    x: Array, residual: Array, weight: Array, bias: Array, out: Array, total: Array, eps: Tile,
    CENTRES: Bool, TILE: Shape, WHOLE: Bool,
) -> None:  # fmt: skip
    i, count = tw.bid(0), piece_count(x, TILE[1], WHOLE)

    def read(j: Tile) -> Tile:
        rows = widened(tw.load(x, (i, j), TILE))
        return rows if residual is None else rows + tw.load(residual, (i, j), TILE)

    piece = held(read, WHOLE)
    is_early = WHOLE and TILE[1] <= _WIDEST_EARLY
    gain, offset = held(_reader(weight, TILE[1], 1), is_early), held(_reader(bias, TILE[1], -0.0), is_early)
    mean, scale, _, _ = _statistics(piece, piece, x, eps, CENTRES, WHOLE)

    def write(j: Tile) -> None:
        rows = piece(j)
        if total is not None:
            tw.store(total, (i, j), rows.astype(total.dtype))
        tw.store(out, (i, j), ((rows - mean) * scale * gain(j) + offset(j)).astype(out.dtype))

    write_pieces(write, count, WHOLE)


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
    tiling, wide = tiling_of(x, _WIDEST_BACKWARD), sum_dtype(dtype_of(x))
    tile, steps, pieces = tiling[:2], tw.cdiv(x.shape[0], tiling.rows), tw.cdiv(width, tiling.width)
    inputs = x, grad, _flat(weight), np.float64(eps)

    known = None if tiling.is_whole else empty(x, (4, x.shape[0]), wide)
    if known is not None:
        statistics_kernel[steps,](*inputs, known, centres, tile)
    most_blocks = max(tw.device(x).processors * max(_BACKWARD_ELEMS // math.prod(tile), 1) // pieces, 1)
    blocks = min(steps, most_blocks)
    weight_parts, bias_parts = (None if sums is None else empty(x, (blocks, width), wide) for sums in (dweight, dbias))
    norm_backward_kernel[blocks, pieces](*inputs, known, grad_total, dx, weight_parts, bias_parts, centres, tile)
    if sums_weight or sums_bias:
        arrays = (weight_parts, bias_parts), (_flat(dweight), _flat(dbias))
        launch_next(sum_parts_kernel, tw.cdiv(width, _SUMMED_COLUMNS), *arrays, power_of_two(most_blocks))


@tw.kernel
def statistics_kernel(
    x: Array, grad: Array, weight: Array, eps: Tile, known: Array, CENTRES: Bool, TILE: Shape,
) -> None:  # fmt: skip
    i, gain = tw.bid(0), _reader(weight, TILE[1], 1)
    piece, scaled = (
        lambda j: widened(tw.load(x, (i, j), TILE)),
        lambda j: widened(tw.load(grad, (i, j), TILE)) * gain(j),
    )
    found = _statistics(piece, scaled, x, eps, CENTRES, False)
    for k, statistic in enumerate(found):
        tw.store(known, (k, i), (tw.zeros((TILE[0], 1), known.dtype) + statistic).astype(known.dtype).T)


@tw.kernel
def norm_backward_kernel(
    x: Array, grad: Array, weight: Array, eps: Tile, known: Array, grad_total: Array, dx: Array, dweight: Array,
    dbias: Array, CENTRES: Bool, TILE: Shape,
) -> None:  # fmt: skip
    j = 0 if known is None else tw.bid(1)
    gain = _reader(weight, TILE[1], 1)(j)
    weight_sums = bias_sums = widened(tw.zeros(TILE, x.dtype))
    for i in range(tw.bid(0), tw.cdiv(x.shape[0], TILE[0]).astype(tw.int32), tw.num_blocks(0)):
        rows = widened(tw.load(x, (i, j), TILE))
        dy = tw.load(grad, (i, j), TILE).astype(rows.dtype)
        passed = -0.0 if grad_total is None else tw.load(grad_total, (i, j), TILE)
        scaled = dy * gain
        if known is None:
            mean, scale, grad_mean, along = _statistics(_same(rows), _same(scaled), x, eps, CENTRES, True)
        else:
            mean, scale, grad_mean, along = tuple(tw.load(known, (k, i), (1, TILE[0])).T for k in range(4))
        if TILE[0] > 1:  # with no `eps`, the scale of a row of padding is infinite
            scale = tw.where(columns(i, TILE[0])[:, None] < x.shape[0], scale, 0)
        normed = (rows - mean) * scale
        tw.store(dx, (i, j), ((scaled - grad_mean - normed * along) * scale + passed).astype(dx.dtype))
        weight_sums += (dy * normed).astype(rows.dtype)
        bias_sums += dy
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
