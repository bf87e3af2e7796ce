"""Softmax along any axis."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arrays import FLOATS, Array, dtype_of, empty, sum_dtype
from tilewright.ops._checks import check
from tilewright.ops._operator import operator
from tilewright.ops._rows.passes import Passes, Summary, add_each, launch_passes, rows_of
from tilewright.ops._rows.tiling import LOG2_E, Shape, Tile, exp_for, rows_along, tiling_of

#: The longest row to hold, and the pieces of a longer one.
_WIDEST_BYTES, _PIECE_BYTES = 64 << 10, 32 << 10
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
    size = dtype_of(x).bitwidth // 8
    launch_passes(kernel, tiling_of(x, _WIDEST_BYTES // size, _PIECE_BYTES // size), x, *others)


def no_exponentials(dtype: tw.DType) -> tuple[float, float]:
    """The peak is finite, so that pieces of -inf add nothing."""
    return _LOWEST_FLOAT64 if dtype == tw.float64 else _LOWEST_FLOAT32, 0.0


def exponentials(piece: Tile, dtype: tw.DType) -> Summary:
    """Each row's largest element, and its sum of `exp(x - peak)`."""
    peak = tw.maximum(tw.max(piece, 2, keepdims=True), no_exponentials(dtype)[0])
    return peak, tw.sum(exp_for(dtype, piece - peak), 2, keepdims=True)


def merge_exponentials(dtype: tw.DType, left: Summary, right: Summary) -> Summary:
    """Any further items are plain sums."""
    peak = tw.maximum(left[0], right[0])
    total = left[1] * exp_for(dtype, left[0] - peak) + right[1] * exp_for(dtype, right[0] - peak)
    return peak, total, *add_each(left[2:], right[2:])


@tw.kernel
def softmax_kernel(x: Array, out: Array, parts: Array, TILE: Shape, PASSES: Passes) -> None:
    rows, dtype = rows_of(x, parts, TILE, PASSES), x.dtype
    piece, merge = rows.reader(x, tw.PaddingMode.NEG_INF), partial(merge_exponentials, dtype)
    peak, total = rows.summarise(
        lambda j: exponentials(piece(j), dtype), merge, no_exponentials(dtype), sum_dtype(dtype)
    )
    if dtype.bitwidth == 16 and TILE[-1] > _WIDEST_BYTES // 4:
        # To compute the exponentials again lets the row wait in 16 bits, and then two blocks fit a multiprocessor. The
        # peak seems to depend on the sum, or the differences would be kept in its place.
        peak, shift = tw.where(total == 0, 0, peak), tw.log2(total)
        rows.write(lambda j: rows.store(out, j, tw.exp2((piece(j) - peak) * LOG2_E - shift, flush_to_zero=True)))
    else:
        share = 1 / total
        rows.write(lambda j: rows.store(out, j, exp_for(dtype, piece(j) - peak) * share))


@tw.kernel
def softmax_backward_kernel(y: Array, grad: Array, dx: Array, parts: Array, TILE: Shape, PASSES: Passes) -> None:
    rows = rows_of(y, parts, TILE, PASSES)
    share, dy = rows.reader(y), rows.reader(grad)
    (mean,) = rows.summarise(
        lambda j: (tw.sum(share(j) * dy(j), 2, keepdims=True),), add_each, (0,), sum_dtype(y.dtype)
    )
    rows.write(lambda j: rows.store(dx, j, share(j) * (dy(j) - mean)))
