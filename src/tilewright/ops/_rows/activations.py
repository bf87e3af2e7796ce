"""GELU, and SiLU times a second factor."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import FLOATS, Array, dtype_of, empty
from tilewright.ops._checks import check, check_choice
from tilewright.ops._operator import operator
from tilewright.ops._rows.tiling import Shape, Tile, as_matrix, exp_for, is_contiguous, tiling_of, widened

_TILE_ELEMS = 1024
_TANH_SLOPE, _TANH_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715
#: log2 of the normal distribution's tail beyond a, by falling powers of a. It is a fit for the least relative error of
#: the tail: 6e-5 up to 4, and 2e-4 up to 5.5, where float16 ends. At `_FARTHEST` the tail is zero.
_TAIL = -9.0747665e-07, 3.9481885e-05, -7.2594264e-04, 0.007583523, -0.051857067, -0.46066752, -1.1504696, -1.0
_FARTHEST = 14.0


def gelu(x: Array, approximate: str = "none") -> Array:
    """`x` times the normal distribution function of `x`, or with `approximate="tanh"` the usual estimate of that."""
    check_choice("approximate", approximate, ("none", "tanh"))
    return _gelu(x, approximate == "tanh")


def silu_mul(gate: Array, up: Array | None = None) -> Array:
    """`silu(gate) * up`, for arrays of one shape and dtype.

    Without `up`, the last axis of `gate` holds both, the gate first, as in vLLM's `silu_and_mul`. The gradient is then
    written as one array too.
    """
    return _silu_mul(gate, up)


@operator()
def _gelu(x: Array, by_tanh: bool) -> Iterator[Array]:
    check("x", x, None, FLOATS)
    yield (out := empty(x))
    _launch(activation_kernel, _tanh_gelu if by_tanh else _exact_gelu, x, None, out)


@_gelu.gradient
def _gelu_gradient(grad_out: Array, x: Array, by_tanh: bool) -> Any:
    return {"x": _gelu_backward(x, grad_out, by_tanh)}


@operator()
def _gelu_backward(x: Array, grad: Array, by_tanh: bool) -> Iterator[Array]:
    yield (dx := empty(x))
    _launch(activation_backward_kernel, _tanh_gelu if by_tanh else _exact_gelu, x, None, grad, dx, None)


@operator()
def _silu_mul(gate: Array, up: Array | None) -> Iterator[Array]:
    check("gate", gate, None, FLOATS)
    check("up", up, gate.shape, (dtype_of(gate),))
    if up is None and (not gate.ndim or gate.shape[-1] % 2):
        raise ValueError(f"without `up`, the last axis of `gate` must be even, but its shape is {tuple(gate.shape)}")
    yield (out := empty(gate, (*gate.shape[:-1], gate.shape[-1] // 2) if up is None else None))
    _launch(activation_kernel, _silu, *(_halves(gate) if up is None else (gate, up)), out)


@_silu_mul.gradient
def _silu_mul_gradient(grad_out: Array, gate: Array, up: Array) -> Any:
    return dict(zip(("gate", "up"), _silu_mul_backward(gate, up, grad_out), strict=True))


@operator(results=("dgate", "dup"))
def _silu_mul_backward(gate: Array, up: Array | None, grad: Array) -> Iterator[Array]:
    yield (grads := (empty(gate), empty(gate, (0,) if up is None else None)))
    inputs, grads = (_halves(gate), _halves(grads[0])) if up is None else ((gate, up), grads)
    _launch(activation_backward_kernel, _silu, *inputs, grad, *grads)


def _halves(x: Array) -> tuple[Array, Array]:
    return x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]


def _launch(kernel: Any, function: Any, *arrays: Array) -> None:
    if not (size := math.prod(arrays[0].shape)):
        return
    is_flat = all(array is None or is_contiguous(array) for array in arrays)
    x, *others = (as_matrix(array, size if is_flat else None) for array in arrays)
    tile = (1, _TILE_ELEMS) if is_flat else tiling_of(x, _TILE_ELEMS, _TILE_ELEMS, _TILE_ELEMS)[:2]
    kernel[tw.cdiv(x.shape[0], tile[0]), tw.cdiv(x.shape[1], tile[1])](x, *others, function, tile)


# Each function gives its value and its slope, as precisely as data of `dtype` can show. What is unused costs nothing.


def _sigmoid(x: Tile, dtype: tw.DType) -> Tile:
    if dtype.bitwidth > 16:
        return tw.sigmoid(x)
    return tw.truediv(1, 1 + exp_for(dtype, -x), rounding_mode=tw.RoundingMode.APPROX, flush_to_zero=True)


def _silu(x: Tile, dtype: tw.DType) -> tuple[Tile, Tile]:
    share = _sigmoid(x, dtype)
    return x * share, share + x * share * (1 - share)


def _tanh_gelu(x: Tile, dtype: tw.DType) -> tuple[Tile, Tile]:
    share = _sigmoid(x * (_TANH_SLOPE + _TANH_SLOPE * _TANH_CUBIC * (x * x)), dtype)
    return x * share, share + x * share * (1 - share) * (_TANH_SLOPE + 3 * _TANH_SLOPE * _TANH_CUBIC * (x * x))


def _exact_gelu(x: Tile, dtype: tw.DType) -> tuple[Tile, Tile]:
    bend = x * exp_for(dtype, x * x * -0.5) * (1 / math.sqrt(math.tau))
    if dtype.bitwidth > 16:
        share = 0.5 + 0.5 * tw.erf(x * math.sqrt(0.5))
        return x * share, share + bend
    # Half the instructions of `erf`, which would take longer than memory does.
    distance = tw.minimum(abs(x), _FARTHEST, propagate_nan=True)
    exponent: Tile = _TAIL[0]
    for coefficient in _TAIL[1:]:
        exponent = exponent * distance + coefficient
    tail = tw.exp2(exponent, flush_to_zero=True)
    return tw.maximum(x, 0) - distance * tail, tw.where(x < 0, tail, 1 - tail) + bend


ACTIVATIONS = {"silu": _silu, "gelu": _exact_gelu, "gelu_tanh": _tanh_gelu}


@tw.kernel
def activation_kernel(x: Array, up: Array, out: Array, FUNCTION: tw.Constant[Any], TILE: Shape) -> None:
    where = tw.bid(0), tw.bid(1)
    tile, factor = tw.load(x, where, TILE), 1 if up is None else tw.load(up, where, TILE)
    tw.store(out, where, (FUNCTION(widened(tile), x.dtype)[0] * factor).astype(out.dtype))


@tw.kernel
def activation_backward_kernel(
    x: Array, up: Array, grad: Array, dx: Array, dup: Array, FUNCTION: tw.Constant[Any], TILE: Shape,
) -> None:  # fmt: skip
    where = tw.bid(0), tw.bid(1)
    tile, factor = tw.load(x, where, TILE), 1 if up is None else tw.load(up, where, TILE)
    dy = widened(tw.load(grad, where, TILE))
    value, slope = FUNCTION(widened(tile), x.dtype)
    tw.store(dx, where, (dy * slope * factor).astype(dx.dtype))
    if up is not None:
        tw.store(dup, where, (dy * value).astype(dup.dtype))
