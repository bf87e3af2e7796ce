"""`matmul`, and the operators that BLAS names."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arrays import FLOATS, HALVES, Array, Int, dtype_of, empty, swapped
from tilewright.ops._checks import check
from tilewright.ops._gemm.epilogue import Epilogue
from tilewright.ops._gemm.kernels import sum_dtype_of
from tilewright.ops._gemm.launches import multiply
from tilewright.ops._gemm.packing import strides_of
from tilewright.ops._operator import operator

FACTORS = (*FLOATS, tw.int8)
_AXPY_ELEMS = 4096


def matmul(a: Array, b: Array, *, tf32: bool = False) -> Array:
    """`a @ b`, as `torch.matmul`: leading axes are batches, which broadcast, and either factor may be a vector.

    The factors share a dtype: `bfloat16`, `float16`, `float32`, `float64`, or `int8`, whose exact sums are returned as
    `int32`. With `tf32`, factors of `float32` may be rounded to 10 bits of mantissa, which lets tensor cores take them.
    """
    return _matmul(a, b, tf32)


def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    out_dtype: Any = None,
    tf32: bool = False,
) -> Array:
    """`alpha * op(a) @ op(b) + beta * c` as a new matrix, where `op` transposes if `trans_a` or `trans_b` says so.

    As in BLAS, `c` is not read if `beta` is 0, nor are the factors if `alpha` is. Dtypes and `tf32` are those of
    `matmul`; for `int8` the two scalars must be whole numbers. The result of 16-bit factors may also be `float32`, by
    `out_dtype` or because `c` is.
    """
    return _gemm(a, b, c, alpha, beta, trans_a, trans_b, dtype_name("out_dtype", out_dtype), tf32)


def gemv(
    a: Array, x: Array, y: Array | None = None, *, alpha: float = 1.0, beta: float = 1.0, trans: bool = False
) -> Array:
    """`alpha * op(a) @ x + beta * y` as a new vector, by the rules of `gemm`."""
    return _gemv(a, x, y, alpha, beta, trans)


def dot(x: Array, y: Array) -> Array:
    """The sum of the products of two vectors' elements, as an array of rank 0. Dtypes are those of `matmul`."""
    return _dot(x, y)


def axpy(x: Array, y: Array, *, alpha: float = 1.0) -> Array:
    """`alpha * x + y` as a new array, for floats of one shape and dtype."""
    return _axpy(x, y, alpha)


def dtype_name(name: str, dtype: Any) -> str | None:
    """A schema has no type for the dtypes of all libraries."""
    if dtype is None:
        return None
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def result_dtype(dtype: tw.DType) -> tw.DType:
    return tw.int32 if dtype == tw.int8 else dtype


def result_dtypes(dtype: tw.DType) -> tuple[tw.DType, ...]:
    """Those that a sum of products of `dtype` may be stored in."""
    return (dtype, tw.float32) if dtype in HALVES else (result_dtype(dtype),)


def chosen_dtype(name: str, choices: Sequence[tw.DType]) -> tw.DType:
    for dtype in choices:
        if dtype.name == name:
            return dtype
    raise TypeError(f"`out_dtype` must be {' or '.join(map(str, choices))}, not {name}")


@operator(autocast=("a", "b"))
def _matmul(a: Array, b: Array, tf32: bool) -> Iterator[Array]:
    check("a", a, None, FACTORS)
    check("b", b, None, (dtype_of(a),))
    if not a.ndim or not b.ndim:
        raise ValueError(f"`{'b' if a.ndim else 'a'}` must have at least one axis")
    if (depth := b.shape[-2 if b.ndim > 1 else 0]) != a.shape[-1]:
        raise ValueError(
            f"`b` must have {a.shape[-1]} rows to follow `a` of the shape {tuple(a.shape)}, but has {depth}"
        )
    batch = _broadcast(a.shape[:-2], b.shape[:-2])
    shape = *batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())
    yield (out := empty(a, shape, result_dtype(dtype_of(a))))
    a, b = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    if batch and b.ndim == 2 and _has_even_rows(a):
        a, batch = a.reshape(math.prod(a.shape[:-1]), depth), ()
    shape = *batch, a.shape[-2], b.shape[-1]
    _product(a, b, out if out.shape == shape else out.reshape(shape), tf32=tf32)


def _broadcast(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...]:
    if not (first and second):
        return tuple(first or second)
    rank = max(len(first), len(second))
    pairs = list(zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in (first, second)), strict=True))
    if any(x != y and x != 1 and y != 1 for x, y in pairs):
        raise ValueError(f"the batch axes of `b`, {tuple(second)}, do not broadcast with those of `a`, {tuple(first)}")
    return tuple(y if x == 1 else x for x, y in pairs)


def _has_even_rows(array: Array) -> bool:
    """Whether its matrices can be viewed as one."""
    axes = [(extent, stride) for extent, stride in zip(array.shape[:-1], strides_of(array), strict=False) if extent > 1]
    return all(outer == extent * stride for (_, outer), (extent, stride) in itertools.pairwise(axes))


@_matmul.gradient
def _matmul_gradient(grad_out: Array, a: Array, b: Array, tf32: bool, wanted: set[str]) -> Any:
    left, right, found = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None], {}
    grad = grad_out if b.ndim > 1 else grad_out[..., None]
    grad = grad if a.ndim > 1 else grad[..., None, :]
    if "a" in wanted:
        found["a"] = _matmul(grad, right.mT, tf32).sum_to_size(left.shape).reshape(a.shape)
    if "b" in wanted:
        if right.ndim == 2:  # one long product then sums over the batch too
            left, grad = left.flatten(0, -2), grad.flatten(0, -2)
        found["b"] = _matmul(left.mT, grad, tf32).sum_to_size(right.shape).reshape(b.shape)
    return found


@operator(autocast=("a", "b", "c"))
def _gemm(
    a: Array, b: Array, c: Array | None, alpha: float, beta: float, trans_a: bool, trans_b: bool,
    out_dtype: str | None, tf32: bool,
) -> Iterator[Array]:  # fmt: skip
    check("a", a, ("k", "m") if trans_a else ("m", "k"), FACTORS)
    m, k = a.shape[:: -1 if trans_a else 1]
    check("b", b, ("n", k) if trans_b else (k, "n"), (dtype_of(a),))
    shape, dtypes = (m, b.shape[0 if trans_b else 1]), result_dtypes(dtype_of(a))
    dtypes = dtypes if out_dtype is None else (chosen_dtype(out_dtype, dtypes),)
    check("c", c, shape, dtypes)
    _check_scalars(a, alpha=alpha, beta=beta)
    yield (out := empty(a, shape, dtypes[0] if c is None else dtype_of(c)))
    _product(a.T if trans_a else a, b.T if trans_b else b, out, alpha, beta, c, tf32)


@_gemm.gradient
def _gemm_gradient(
    grad_out: Array, a: Array, b: Array, alpha: float, beta: float, trans_a: bool, trans_b: bool, tf32: bool,
    wanted: set[str],
) -> Any:  # fmt: skip
    grad, found = grad_out.to(a.dtype), {"c": grad_out * beta if "c" in wanted else None}
    if "a" in wanted:
        factors, turned = ((b, grad), (trans_b, True)) if trans_a else ((grad, b), (False, not trans_b))
        found["a"] = _gemm(*factors, None, alpha, 0.0, *turned, None, tf32)
    if "b" in wanted:
        factors, turned = ((grad, a), (True, trans_a)) if trans_b else ((a, grad), (not trans_a, False))
        found["b"] = _gemm(*factors, None, alpha, 0.0, *turned, None, tf32)
    return found


@operator(autocast=("a", "x", "y"))
def _gemv(a: Array, x: Array, y: Array | None, alpha: float, beta: float, trans: bool) -> Iterator[Array]:
    check("a", a, ("rows", "columns"), FACTORS)
    m, k = a.shape[:: -1 if trans else 1]
    check("x", x, (k,), (dtype_of(a),))
    check("y", y, (m,), dtypes := result_dtypes(dtype_of(a)))
    _check_scalars(a, alpha=alpha, beta=beta)
    yield (out := empty(a, (m,), dtypes[0] if y is None else dtype_of(y)))
    _product(x[None], a if trans else a.T, out[None], alpha, beta, None if y is None else y[None])


@_gemv.gradient
def _gemv_gradient(
    grad_out: Array, a: Array, x: Array, alpha: float, beta: float, trans: bool, wanted: set[str]
) -> Any:
    grad, found = grad_out.to(a.dtype), {"y": grad_out * beta if "y" in wanted else None}
    if "a" in wanted:
        rows, columns = (x, grad) if trans else (grad, x)
        found["a"] = _gemm(rows[:, None], columns[None], None, alpha, 0.0, False, False, None, False)
    if "x" in wanted:
        found["x"] = _gemv(a, grad, None, alpha, 0.0, not trans)
    return found


@operator()
def _dot(x: Array, y: Array) -> Iterator[Array]:
    check("x", x, ("length",), FACTORS)
    check("y", y, x.shape, (dtype_of(x),))
    yield (out := empty(x, (), result_dtype(dtype_of(x))))
    _product(x[None], y[:, None], out.reshape(1, 1))


@_dot.gradient
def _dot_gradient(grad_out: Array, x: Array, y: Array, wanted: set[str]) -> Any:
    return {name: grad_out * other for name, other in (("x", y), ("y", x)) if name in wanted}


def _check_scalars(a: Array, **scalars: float) -> None:
    for name, value in scalars.items():
        if not isinstance(value, int | float | np.number):
            raise TypeError(f"`{name}` must be a number, not {type(value).__name__}")
        if dtype_of(a) == tw.int8 and not (abs(value) < 2**31 and value == int(value)):
            raise ValueError(f"`{name}` must be a whole number of 32 bits for factors of int8, not {value}")


def _scalar(value: float, like: Array) -> Any:
    """In the dtype of the sums, or None where nothing need be multiplied."""
    dtype = dtype_of(like)
    return (
        None
        if value == 1
        else int(value)
        if dtype == tw.int8
        else np.float64(value)
        if dtype == tw.float64
        else float(value)
    )


def _product(
    a: Array, b: Array, out: Array, alpha: float = 1, beta: float = 1, c: Array | None = None, tf32: bool = False
) -> None:
    if alpha == 0:
        a, b = a[..., :0], b[..., :0, :]
    if b.shape[-1] == 1 < a.shape[-2]:  # a single column is computed as a row
        a, b, out, c = (x if x is None else swapped(x, -1, -2) for x in (b, a, out, c))
    if c is None or beta == 0:
        c, beta = None, 1
    multiply(a, (b,), Epilogue(out, _scalar(alpha, a), beta=_scalar(beta, a), residual=c), tf32)


@operator()
def _axpy(x: Array, y: Array, alpha: float) -> Iterator[Array]:
    check("x", x, None, FLOATS)
    check("y", y, x.shape, (dtype_of(x),))
    _check_scalars(x, alpha=alpha)
    yield (out := empty(x))
    size, vectors = math.prod(x.shape), (array if array.ndim == 1 else array.reshape(-1) for array in (x, y, out))
    axpy_kernel[tw.cdiv(size, _AXPY_ELEMS)](*vectors, np.float64(alpha), _AXPY_ELEMS)


@_axpy.gradient
def _axpy_gradient(grad_out: Array, alpha: float, wanted: set[str]) -> Any:
    return {"x": grad_out * alpha if "x" in wanted else None, "y": grad_out}


@tw.kernel
def axpy_kernel(x: tw.Array, y: tw.Array, out: tw.Array, alpha: float, SIZE: Int) -> None:
    xs, ys = tuple(tw.load(array, tw.bid(0), SIZE).astype(sum_dtype_of(x.dtype)) for array in (x, y))
    tw.store(out, tw.bid(0), (alpha * xs + ys).astype(out.dtype))
