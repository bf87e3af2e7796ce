"""A linear layer, with what usually follows it."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import Array, Bool, dtype_of, empty
from tilewright.ops._checks import check, check_choice
from tilewright.ops._gemm.blas import FACTORS, _matmul, result_dtype, result_dtypes
from tilewright.ops._gemm.epilogue import ACTIVATIONS, Epilogue, activated, slope
from tilewright.ops._gemm.launches import multiply
from tilewright.ops._operator import Function, operator
from tilewright.ops._rows.tiling import Shape, widened

_CAST = "input", "weight", "bias", "up_weight"
_GRADIENT_TILE = 8, 256


def linear(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    activation: str | Function | None = None,
    up_weight: Array | None = None,
    residual: Array | None = None,
    tf32: bool = False,
) -> Array:
    """`activation(input @ weight.T + bias) * (input @ up_weight.T) + residual`, without the parts that are None.

    As in `torch.nn.functional.linear`, `weight` is (outputs, inputs), and `input` may have any leading axes. Dtypes and
    `tf32` are those of `matmul`. All of it is computed from the unrounded sums, before anything is stored.

    - `activation` is `"relu"`, `"silu"`, `"gelu"`, `"gelu_tanh"`, or an elementwise
      [function of a tile](operators-guide.md#your-own-functions) of sums.
    - SwiGLU is `linear(x, gate, activation="silu", up_weight=up)`. The two weights may be the halves of one array.
    - `residual` has the shape of the result. With 16-bit factors it may be `float32`, and the result then is too.
    """
    name, function = (None, activation) if callable(activation) else (activation, None)
    arguments = input, weight, bias, name, function, up_weight, residual, tf32
    if (activation is not None or up_weight is not None) and _is_differentiated(input, weight, bias, up_weight):
        return _linear_keeping(*arguments)[0]
    return _linear(*arguments)


def _is_differentiated(*arrays: Array) -> bool:
    return any(getattr(x, "requires_grad", False) for x in arrays) and sys.modules["torch"].is_grad_enabled()


@operator(autocast=_CAST)
def _linear(
    input: Array, weight: Array, bias: Array | None, activation: str | None, function: Function | None,
    up_weight: Array | None, residual: Array | None, tf32: bool,
) -> Iterator[Array]:  # fmt: skip
    yield (out := _result(input, weight, bias, activation, up_weight, residual))
    _run(input, weight, bias, activation or function, up_weight, residual, tf32, out, ())


@operator(results=("out", "kept"), autocast=_CAST)
def _linear_keeping(
    input: Array, weight: Array, bias: Array | None, activation: str | None, function: Function | None,
    up_weight: Array | None, residual: Array | None, tf32: bool,
) -> Iterator[Array]:  # fmt: skip
    """It also returns each weight's product, which the gradient would otherwise have to compute again."""
    out = _result(input, weight, bias, activation, up_weight, residual)
    count = 1 if up_weight is None else 2
    yield out, (kept := empty(input, (count, math.prod(input.shape[:-1]), weight.shape[0])))
    _run(
        input,
        weight,
        bias,
        activation or function,
        up_weight,
        residual,
        tf32,
        out,
        tuple(kept[i] for i in range(count)),
    )


def _result(
    input: Array, weight: Array, bias: Array, activation: str | None, up_weight: Array, residual: Array
) -> Array:
    check("input", input, None, FACTORS)
    if not input.ndim:
        raise ValueError("`input` must have at least one axis")
    dtype = dtype_of(input)
    check("weight", weight, ("outputs", input.shape[-1]), (dtype,))
    check("bias", bias, weight.shape[:1], result_dtypes(dtype))
    check("up_weight", up_weight, weight.shape, (dtype,))
    shape = *input.shape[:-1], weight.shape[0]
    check("residual", residual, shape, result_dtypes(dtype))
    if activation is not None:
        check_choice("activation", activation, ("relu",) if dtype == tw.int8 else tuple(ACTIVATIONS))
    return empty(input, shape, result_dtype(dtype) if residual is None else dtype_of(residual))


def _run(
    input: Array, weight: Array, bias: Array, activation: Any, up_weight: Array, residual: Array, tf32: bool,
    out: Array, kept: tuple[Array, ...],
) -> None:  # fmt: skip
    epilogue = Epilogue(_rows(out), bias=bias, activation=activation, residual=_rows(residual), kept=kept)
    multiply(_rows(input), (weight.T,) if up_weight is None else (weight.T, up_weight.T), epilogue, tf32)


def _rows(array: Array | None) -> Array:
    return array if array is None or array.ndim == 2 else array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


@_linear.gradient
def _linear_gradient(
    grad_out: Array, input: Array, weight: Array, bias: Array, activation: str | None, function: Function | None,
    up_weight: Array, tf32: bool, wanted: set[str],
) -> Any:  # fmt: skip
    kept = None
    if (activation or function or up_weight is not None) and wanted != {"residual"}:
        kept = _linear_keeping(input, weight, bias, activation, function, up_weight, None, tf32)[1]
    return _gradients(grad_out, input, weight, bias, activation, function, up_weight, tf32, kept, wanted)


@_linear_keeping.gradient
def _gradients(
    grad_out: Array, input: Array, weight: Array, bias: Array, activation: str | None, function: Function | None,
    up_weight: Array, tf32: bool, kept: Array, wanted: set[str],
) -> Any:  # fmt: skip
    grad, rows, found = _rows(grad_out), _rows(input), {"residual": grad_out}
    if kept is None:
        grads = [grad.to(input.dtype)]
    else:
        grads = _linear_backward(kept, grad, activation, function, input, weight, bias, up_weight).unbind()
    if "bias" in wanted:
        found["bias"] = grads[0].sum(0)
    for name, each in zip(("weight", "up_weight"), grads, strict=False):
        if name in wanted:
            found[name] = _matmul(each.T, rows, tf32)
    if "input" in wanted:
        part = None if up_weight is None else _linear(grads[1], up_weight.T, None, None, None, None, None, tf32)
        found["input"] = _linear(grads[0], weight.T, None, None, None, None, part, tf32).reshape(input.shape)
    return found


@operator()
def _linear_backward(
    kept: Array, grad: Array, activation: str | None, function: Function | None, input: Array, weight: Array,
    bias: Array | None, up_weight: Array | None,
) -> Iterator[Array]:  # fmt: skip
    """The gradients of what was kept. Its sources are passed so that autograd refuses a second derivative, and does not
    take this for a constant."""
    yield (grads := empty(kept))
    grid = tuple(map(tw.cdiv, grad.shape, _GRADIENT_TILE))
    gradient_kernel[grid](kept, grad, grads, activation or function, len(kept) > 1, _GRADIENT_TILE)


@tw.kernel
def gradient_kernel(
    kept: tw.Array, grad: tw.Array, grads: tw.Array, ACTIVATION: tw.Constant[Any], GATED: Bool, TILE: Shape
) -> None:
    place = tw.bid(0), tw.bid(1)
    dy = widened(tw.load(grad, place, TILE))[None]
    sums = widened(tw.load(kept, (0, *place), dy.shape))
    if GATED:
        tw.store(grads, (1, *place), (dy * activated(ACTIVATION, sums, kept.dtype)).astype(grads.dtype))
        dy *= widened(tw.load(kept, (1, *place), dy.shape))
    tw.store(grads, (0, *place), (dy * slope(ACTIVATION, sums, kept.dtype)).astype(grads.dtype))
