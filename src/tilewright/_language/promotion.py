"""Loose numbers, dtype promotion and broadcasting: how operands come to share one type.

A Python number is *loose*: it has no dtype until it meets a tile or must exist at run time.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright._errors import TileTypeError, TileValueError
from tilewright._ir import DType, Shape, Value, dtypes, numerics
from tilewright._ir.dtypes import find_dtype
from tilewright._ir.numerics import Number
from tilewright._language.checks import constant, describe
from tilewright._language.context import builder
from tilewright._language.values import Array, Tile

Term = Value | Number

_KIND_RANKS = {"bool": 0, "int": 1, "uint": 1, "float": 2}


def is_loose(x: object) -> bool:
    return isinstance(x, int | float) and not isinstance(x, np.generic)


def as_term(x: object) -> Term:
    """A tile's value, or a loose number."""
    if isinstance(x, Tile):
        return x._value
    if isinstance(x, np.generic) and (dtype := find_dtype(x.dtype)):
        return builder().constant(constant(x), dtype)
    if isinstance(x, int | float):
        return x
    hint = "; read a tile from it with tw.load or tw.gather" if isinstance(x, Array) else ""
    raise TileTypeError(f"expected a tile or a number, but got {describe(x)}{hint}")


def as_value(x: object) -> Value:
    """A tile's value; a loose number gets its default dtype."""
    term = as_term(x)
    return convert(term, dtype_of(term))


def as_scalar(x: object, what: str) -> Term:
    term = as_term(x)
    if shape_of(term):
        hint = "; use .item()" if math.prod(shape_of(term)) == 1 else ""
        raise TileTypeError(f"{what} must be a scalar, but is {describe(x)}{hint}")
    return term


def as_integer_scalar(x: object, what: str) -> Term:
    term = as_scalar(x, what)
    if not dtype_of(term).is_integer:
        raise TileTypeError(f"{what} must be an integer, but is {describe(x)}")
    return term


def shape_of(term: Term) -> Shape:
    return term.shape if isinstance(term, Value) else ()


def dtype_of(term: Term) -> DType:
    if isinstance(term, Value):
        return term.dtype
    if isinstance(term, bool):
        return dtypes.bool_
    if isinstance(term, float):
        return dtypes.float32
    for dtype in (dtypes.int32, dtypes.int64, dtypes.uint64):
        if numerics.convert(term, dtype) == term:
            return dtype
    raise TileValueError(f"{describe(term)} does not fit in 64 bits")


def _promote(a: DType, b: DType) -> DType | None:
    if a is b:
        return a
    if a.is_restricted or b.is_restricted:
        return None
    if _KIND_RANKS[a.kind] != _KIND_RANKS[b.kind]:
        return max(a, b, key=lambda dtype: _KIND_RANKS[dtype.kind])
    if a.kind != b.kind or a.bitwidth == b.bitwidth:
        return None
    return max(a, b, key=lambda dtype: dtype.bitwidth)


def common_dtype(*terms: Term) -> DType:
    typed = [term.dtype for term in terms if isinstance(term, Value)]
    loose = [term for term in terms if not isinstance(term, Value)]
    rank = max((_KIND_RANKS[dtype.kind] for dtype in typed), default=-1)
    # A loose number has a say only if it is of a higher kind than every tile.
    result, *others = typed + [dtype_of(x) for x in loose if isinstance(x, float) + (type(x) is not bool) > rank]
    for other in others:
        promoted = _promote(result, other)
        if promoted is None:
            raise TileTypeError(f"{result} and {other} have no common dtype; convert one of them with .astype()")
        result = promoted
    for number in loose:
        if result.is_integer and numerics.convert(number, result) != number:
            raise TileValueError(f"{describe(number)} does not fit in {result}; convert the tile with .astype()")
    return result


def common_shape(*terms: Term) -> Shape:
    return broadcast_shapes(*map(shape_of, terms))


def broadcast_shapes(*shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    rank = max(map(len, shapes), default=0)
    columns = list(zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True))
    if any(len({1, *extents}) > 2 for extents in columns):
        raise TileTypeError(
            f"shapes {' and '.join(map(str, shapes))} do not broadcast together: "
            "counting from the last axis, extents must be equal or 1; add axes as in x[:, None]"
        )
    return tuple(map(max, columns))


def stretch(value: Value, shape: Shape) -> Value:
    """Broadcasts to `shape`."""
    if value.shape == shape:
        return value
    pairs = zip(reversed(value.shape), reversed(shape), strict=False)
    if len(value.shape) > len(shape) or any(have not in (1, want) for have, want in pairs):
        raise TileTypeError(
            f"shape {value.shape} does not broadcast to {shape}: "
            "counting from the last axis, each extent must be the target's or 1"
        )
    if value.constant is not None:
        return builder().constant(value.constant, value.dtype, shape)
    return builder().broadcast(value, shape)


def convert(term: Term, dtype: DType, shape: Shape | None = None) -> Value:
    """Casts and, given a shape, broadcasts."""
    if not isinstance(term, Value):
        try:
            return builder().constant(numerics.convert(term, dtype), dtype, shape or ())
        except (OverflowError, ValueError):
            raise TileValueError(f"{describe(term)} cannot be converted to {dtype}") from None
    if term.dtype is not dtype:
        if dtype is dtypes.float8_e8m0fnu and term.dtype.is_float:
            raise TileTypeError(f"converting to {dtype} needs astype with rounding_mode=tw.RoundingMode.RZ or RP")
        term = emit_map("cast", term, dtype=dtype, **({"rounding": "rz"} if dtype is dtypes.float8_e8m0fnu else {}))
    return term if shape is None else stretch(term, shape)


def convert_for_array(x: object, array: Array, shape: Shape | None = None) -> Value:
    """What goes into an array converts by itself only if promotion would choose the array's dtype."""
    term, dtype = as_term(x), array.dtype
    if isinstance(term, Value):
        if _promote(term.dtype, dtype) is not dtype:
            raise TileTypeError(
                f"{term.dtype} is not converted implicitly to the array's {dtype}; use .astype(tw.{dtype})"
            )
    elif not dtype.is_float and (term % 1 or numerics.convert(term, dtype) != term):
        kind = TileTypeError if isinstance(term, float) or dtype is dtypes.bool_ else TileValueError
        raise kind(f"{describe(term)} does not fit in the array's {dtype}")
    return convert(term, dtype, shape)


def unify(terms: Sequence[Term], dtype: DType) -> list[Value]:
    shape = common_shape(*terms)
    return [convert(term, dtype, shape) for term in terms]


def emit_map(fn: str, *operands: Value, dtype: DType | None = None, **options: Any) -> Value:
    """A `map`; or a constant, if its operands are constant scalars, which may then decide a shape or a branch."""
    result = builder().map(fn, *operands, dtype=dtype, **options)
    if result.shape or any(operand.constant is None for operand in operands):
        return result
    attrs = builder().block.ops.pop().attrs
    with np.errstate(all="ignore"):
        folded = numerics.apply(attrs, [np.asarray(x.constant, x.dtype.numpy) for x in operands], result.dtype)
    return builder().constant(numerics.to_number(folded), result.dtype)
