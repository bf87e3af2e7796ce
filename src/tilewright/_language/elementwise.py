"""Operators and comparisons. Operands are promoted and broadcast; loose numbers alone stay loose."""

from numbers import Integral
from typing import cast, overload

from tilewright._errors import TileTypeError
from tilewright._ir import DType, Value, dtypes
from tilewright._language.checks import describe
from tilewright._language.constants import fold
from tilewright._language.context import host_and_kernel_op, in_kernel, op
from tilewright._language.enums import RoundingMode
from tilewright._language.maps import apply, counted, integer_only, number, real
from tilewright._language.promotion import (
    Term,
    as_term,
    common_dtype,
    common_shape,
    convert,
    dtype_of,
    emit_map,
    is_loose,
    unify,
)
from tilewright._language.values import Operand, Tile

__all__ = [
    "abs",
    "add",
    "bitwise_and",
    "bitwise_lshift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_rshift",
    "bitwise_xor",
    "cdiv",
    "divmod",
    "equal",
    "floordiv",
    "greater",
    "greater_equal",
    "isnan",
    "less",
    "less_equal",
    "maximum",
    "minimum",
    "mod",
    "mul",
    "negative",
    "not_equal",
    "sub",
    "truediv",
    "where",
    "wrapping_add",
    "wrapping_mul",
    "wrapping_sub",
]


def _bits(dtype: DType) -> DType:
    if dtype.is_float:
        raise TileTypeError(f"bitwise ops need integers or bools, not {dtype}; tw.bitcast gives a float's bits")
    return dtype


def _any(dtype: DType) -> DType:
    return dtype


def _one_dtype(x: Operand, y: Operand) -> tuple[Term, Term]:
    a, b = as_term(x), as_term(y)
    if isinstance(a, Value) and isinstance(b, Value) and a.dtype is not b.dtype:
        raise TileTypeError(f"the operands need one dtype, not {a.dtype} and {b.dtype}; convert with .astype()")
    return a, b


def _bitwise(fn: str, x: Operand, y: Operand) -> Tile:
    _one_dtype(x, y)
    return apply(fn, _bits, (x, y))


def _wrapping(fn: str, x: Operand, y: Operand) -> Tile:
    terms = _one_dtype(x, y)
    typed = [term.dtype for term in terms if isinstance(term, Value)]
    if not typed or any(isinstance(term, float) for term in terms):
        raise TileTypeError(
            f"expected integers, one of them with a dtype as in tw.uint32(1), but got {describe((x, y))}"
        )
    return Tile(emit_map(fn, *unify(terms, integer_only(typed[0]))))


@op
def add(x: Operand, y: Operand, /, *, rounding_mode: RoundingMode | None = None, flush_to_zero: bool = False) -> Tile:
    """`x + y`. Integers wrap.

    Floats round to nearest even, or as `rounding_mode` says: `RZ`, `RM` or `RP`. `flush_to_zero` turns subnormal
    operands and results of float32 into zeros of the same sign.
    """
    return apply("add", number, (x, y), rounding_mode, flush_to_zero)


@op
def sub(x: Operand, y: Operand, /, *, rounding_mode: RoundingMode | None = None, flush_to_zero: bool = False) -> Tile:
    """`x - y`. Integers wrap, and the options are those of `add`."""
    return apply("sub", number, (x, y), rounding_mode, flush_to_zero)


@op
def mul(x: Operand, y: Operand, /, *, rounding_mode: RoundingMode | None = None, flush_to_zero: bool = False) -> Tile:
    """`x * y`. Integers wrap, and the options are those of `add`."""
    return apply("mul", number, (x, y), rounding_mode, flush_to_zero)


@op
def truediv(
    x: Operand, y: Operand, /, *, rounding_mode: RoundingMode | None = None, flush_to_zero: bool = False
) -> Tile:
    """`x / y`. Integers give float32.

    The options are those of `add`. `RoundingMode.APPROX` allows float32 an error of 2 ulps, and a result of zero where
    `abs(y)` exceeds 2**126. `RN` and `FULL` round to nearest. So does the default, except that a GPU may multiply by
    the reciprocal where it divides an exponential and keeps 16 bits or fewer of the quotient.
    """
    if is_loose(x) != is_loose(y):  # The number need not fit the dtype of an integer tile.
        x, y = (fold(float, each) if is_loose(each) else each for each in (x, y))
    return apply("div", real, (x, y), rounding_mode, flush_to_zero)


@op
def floordiv(x: Operand, y: Operand, /) -> Tile:
    """`x // y`, rounded down as in Python. An integer divisor of 0 gives 0."""
    return apply("floordiv", number, (x, y))


@op
def mod(x: Operand, y: Operand, /) -> Tile:
    """`x % y`, with the sign of `y` as in Python. An integer divisor of 0 gives 0."""
    return apply("mod", number, (x, y))


@op
def divmod(x: Operand, y: Operand, /) -> tuple[Tile, Tile]:
    """`(x // y, x % y)`."""
    return floordiv(x, y), mod(x, y)


@overload
def cdiv(x: int, y: int, /) -> int: ...  # type: ignore[overload-overlap]
@overload
def cdiv(x: Operand, y: Operand, /) -> Tile: ...
@host_and_kernel_op
def cdiv(x: Operand, y: Operand, /) -> Tile | int:
    """`x / y` rounded up, for integers. The host may call it too."""
    if type(x) is int and type(y) is int and not in_kernel():
        return -(-x // y)
    if not in_kernel():
        # NumPy's unsigned integers would wrap.
        a, b = (int(each) if isinstance(each, Integral) else each for each in (x, y))
        return cast(int, -(-a // b))
    if is_loose(x) and is_loose(y):
        return negative(floordiv(-1 * x, y))
    for operand in (x, y):
        integer_only(counted(dtype_of(as_term(operand))))
    # Unlike (x + y - 1) // y and -(-x // y), this overflows nowhere.
    return add(floordiv(x, y), not_equal(mod(x, y), 0))


@op
def wrapping_add(x: Operand, y: Operand, /) -> Tile:
    """`x + y` for integers of one dtype. A Python integer wraps to that dtype too, so that -1 is 255 in uint8."""
    return _wrapping("add", x, y)


@op
def wrapping_sub(x: Operand, y: Operand, /) -> Tile:
    """`x - y` for integers of one dtype. A Python integer wraps to that dtype too, so that -1 is 255 in uint8."""
    return _wrapping("sub", x, y)


@op
def wrapping_mul(x: Operand, y: Operand, /) -> Tile:
    """`x * y` for integers of one dtype. A Python integer wraps to that dtype too, so that -1 is 255 in uint8."""
    return _wrapping("mul", x, y)


@op
def minimum(x: Operand, y: Operand, /, *, flush_to_zero: bool = False, propagate_nan: bool = False) -> Tile:
    """The smaller of each pair.

    A NaN loses to a number, unless `propagate_nan` is set. `flush_to_zero` is as for `add`.
    """
    return apply("min", number, (x, y), None, flush_to_zero, propagate_nan)


@op
def maximum(x: Operand, y: Operand, /, *, flush_to_zero: bool = False, propagate_nan: bool = False) -> Tile:
    """The larger of each pair.

    A NaN loses to a number, unless `propagate_nan` is set. `flush_to_zero` is as for `add`.
    """
    return apply("max", number, (x, y), None, flush_to_zero, propagate_nan)


@op
def where(cond: Operand, x: Operand, y: Operand, /) -> Tile:
    """`x` where `cond` is not zero, and `y` elsewhere."""
    condition, a, b = as_term(cond), as_term(x), as_term(y)
    dtype, shape = common_dtype(a, b), common_shape(condition, a, b)
    mask = convert(condition, dtypes.bool_, shape)
    return Tile(emit_map("select", mask, convert(a, dtype, shape), convert(b, dtype, shape)))


@op
def less(x: Operand, y: Operand, /) -> Tile:
    """`x < y`, which is false if either is NaN."""
    return apply("lt", _any, (x, y))


@op
def less_equal(x: Operand, y: Operand, /) -> Tile:
    """`x <= y`, which is false if either is NaN."""
    return apply("le", _any, (x, y))


@op
def greater(x: Operand, y: Operand, /) -> Tile:
    """`x > y`, which is false if either is NaN."""
    return apply("gt", _any, (x, y))


@op
def greater_equal(x: Operand, y: Operand, /) -> Tile:
    """`x >= y`, which is false if either is NaN."""
    return apply("ge", _any, (x, y))


@op
def equal(x: Operand, y: Operand, /) -> Tile:
    """`x == y`, which is false if either is NaN."""
    return apply("eq", _any, (x, y))


@op
def not_equal(x: Operand, y: Operand, /) -> Tile:
    """`x != y`, which is true if either is NaN."""
    return apply("ne", _any, (x, y))


@op
def bitwise_and(x: Operand, y: Operand, /) -> Tile:
    """`x & y`, for integers or bools of one dtype."""
    return _bitwise("and", x, y)


@op
def bitwise_or(x: Operand, y: Operand, /) -> Tile:
    """`x | y`, for integers or bools of one dtype."""
    return _bitwise("or", x, y)


@op
def bitwise_xor(x: Operand, y: Operand, /) -> Tile:
    """`x ^ y`, for integers or bools of one dtype."""
    return _bitwise("xor", x, y)


@op
def bitwise_not(x: Operand, /) -> Tile:
    """`~x`; for bools, the opposite."""
    return apply("not", _bits, (x,))


@op
def bitwise_lshift(x: Operand, y: Operand, /) -> Tile:
    """`x << y`. A count that is negative, or the width or more, shifts every bit out."""
    return apply("shl", integer_only, (x, y))


@op
def bitwise_rshift(x: Operand, y: Operand, /) -> Tile:
    """`x >> y`, which keeps the sign of a signed integer."""
    return apply("shr", integer_only, (x, y))


@op
def negative(x: Operand, /) -> Tile:
    """`-x`. Bools give int32."""
    return apply("neg", counted, (x,))


@op
def abs(x: Operand, /) -> Tile:
    """The magnitude. The least signed integer wraps to itself."""
    return x if isinstance(x, Tile) and x.dtype is dtypes.bool_ else apply("abs", counted, (x,))


@op
def isnan(x: Operand, /) -> Tile:
    """Whether each element is NaN."""
    return apply("isnan", real, (x,))
