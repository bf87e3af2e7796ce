"""Softmax along any axis."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arrays import FLOATS, Array, Bool, empty
from tilewright.ops._checks import check
from tilewright.ops._operator import operator
from tilewright.ops._rows.tiling import (
    Pieces,
    Shape,
    Tile,
    exp_for,
    held,
    piece_count,
    row_sums,
    rows_along,
    shares_of_row,
    tiling_of,
    widened,
    write_pieces,
)

_LOWEST_FLOAT32, _LOWEST_FLOAT64 = float(np.finfo(np.float32).min), -sys.float_info.max


def softmax(x: Array, dim: int = -1) -> Array:
    """`exp(x) / sum(exp(x))` along the axis `dim`. As in PyTorch, a row that is all -inf gives NaN."""
    rank = max(getattr(x, "ndim", 1), 1)
    if not isinstance(dim, (int, np.integer)) or not -rank <= dim < rank:
        raise ValueError(f"`dim` must be an axis of `x`, from {-rank} to {rank - 1}, not {dim!r}")
    return _softmax(x, dim % rank)


@operator()
def _softmax(x: Array, axis: int) -> Iterator[Array]:
    check("x", x, None, FLOATS)
    yield (out := empty(x))
    _launch(softmax_kernel, axis, x, out)


@_softmax.gradient
def _softmax_gradient(grad_out: Array, out: Array, axis: int) -> Any:
    return {"x": _softmax_backward(out, grad_out, axis)}


@operator()
def _softmax_backward(y: Array, grad: Array, axis: int) -> Iterator[Array]:
    yield (dx := empty(y))
    _launch(softmax_backward_kernel, axis, y, grad, dx)


def _launch(kernel: Any, axis: int, *arrays: Array) -> None:
    if 0 in arrays[0].shape:
        return
    x, *others = (rows_along(array, axis) for array in arrays)
    tiling = tiling_of(x)
    blocks = x.shape[0] * tw.cdiv(x.shape[1], tiling.rows)
    kernel[blocks, shares_of_row(x, tiling, blocks)](x, *others, (1, *tiling[:2]), tiling.is_whole)


def own_rows(x: Array, tile: tuple[int, ...]) -> Any:
    """This block's matrix of the stack, and its tile of rows in that."""
    if x.shape[0] == 1:  # which is usual, and saves a division
        return tw.int32(0), tw.bid(0)
    return divmod(tw.bid(0), tw.cdiv(x.shape[1], tile[1]).astype(tw.int32))


def logits_reader(x: Array, rows: tuple[Tile, Tile], tile: tuple[int, ...]) -> Pieces:
    return lambda j: widened(tw.load(x, (*rows, j), tile, padding_mode=tw.PaddingMode.NEG_INF))


def add_exponentials(piece: Tile, peak: Tile, total: Tile, dtype: tw.DType) -> tuple[Tile, Tile]:
    """Takes one more piece into each row's largest element, and into its sum of `exp(x - peak)`."""
    higher = tw.maximum(peak, tw.max(piece, 2, keepdims=True))
    return higher, total * exp_for(dtype, peak - higher) + tw.sum(exp_for(dtype, piece - higher), 2, keepdims=True)


def no_exponentials(x: Array, tile: tuple[int, ...]) -> tuple[Tile, Tile]:
    """The peak is finite, so that pieces of -inf add nothing."""
    total = widened(tw.zeros((1, tile[1], 1), x.dtype))
    return total + (_LOWEST_FLOAT64 if x.dtype == tw.float64 else _LOWEST_FLOAT32), total


@tw.kernel
def softmax_kernel(x: Array, out: Array, TILE: Shape, WHOLE: Bool) -> None:
    rows, count = own_rows(x, TILE), piece_count(x, TILE[2], WHOLE)
    piece = held(logits_reader(x, rows, TILE), WHOLE)
    if WHOLE:
        peak = tw.max(piece(0), 2, keepdims=True)
        total = tw.sum(exp_for(x.dtype, piece(0) - peak), 2, keepdims=True)
    else:
        peak, total = no_exponentials(x, TILE)
        for j in range(count):
            peak, total = add_exponentials(piece(j), peak, total, x.dtype)
    share = 1 / total
    write_pieces(
        lambda j: tw.store(out, (*rows, j), (exp_for(x.dtype, piece(j) - peak) * share).astype(out.dtype)), count, WHOLE
    )


@tw.kernel
def softmax_backward_kernel(y: Array, grad: Array, dx: Array, TILE: Shape, WHOLE: Bool) -> None:
    rows, count = own_rows(y, TILE), piece_count(y, TILE[2], WHOLE)
    share = held(lambda j: widened(tw.load(y, (*rows, j), TILE)), WHOLE)
    dy = held(lambda j: widened(tw.load(grad, (*rows, j), TILE)), WHOLE)
    (mean,) = row_sums(lambda j: (share(j) * dy(j),), count)
    write_pieces(lambda j: tw.store(dx, (*rows, j), (share(j) * (dy(j) - mean)).astype(dx.dtype)), count, WHOLE)
