"""Differentiation of elementwise functions, by carrying a slope forwards through the ops that they make."""

import math
from collections.abc import Callable
from typing import Any

from tilewright._errors import TileSyntaxError, TileTypeError
from tilewright._ir import Op, Value
from tilewright._language import functions as f
from tilewright._language.checks import describe
from tilewright._language.context import builder, call, op
from tilewright._language.elementwise import where
from tilewright._language.promotion import as_value
from tilewright._language.tiles import broadcast_to, ones, zeros
from tilewright._language.values import Operand, Tile

__all__ = ["derivative"]

#: For each operand, the factor on its slope, from the result and the operands.
_FACTORS: dict[str, tuple[Callable[..., Any], ...]] = {
    "neg": (lambda y, x: -1,),
    "abs": (lambda y, x: (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype),),
    "exp": (lambda y, x: y,),
    "exp2": (lambda y, x: y * math.log(2),),
    "log": (lambda y, x: 1 / x,),
    "log2": (lambda y, x: math.log2(math.e) / x,),
    "log1p": (lambda y, x: 1 / (1 + x),),
    "sqrt": (lambda y, x: 0.5 / y,),
    "rsqrt": (lambda y, x: -0.5 * y * y * y,),
    "sin": (lambda y, x: f.cos(x),),
    "cos": (lambda y, x: -f.sin(x),),
    "tan": (lambda y, x: 1 + y * y,),
    "sinh": (lambda y, x: f.cosh(x),),
    "cosh": (lambda y, x: f.sinh(x),),
    "tanh": (lambda y, x: 1 - y * y,),
    "erf": (lambda y, x: 2 / math.sqrt(math.pi) * f.exp(-x * x),),
    "add": (lambda y, a, b: 1, lambda y, a, b: 1),
    "sub": (lambda y, a, b: 1, lambda y, a, b: -1),
    "mul": (lambda y, a, b: b, lambda y, a, b: a),
    "fma": (lambda y, a, b, c: b, lambda y, a, b, c: a, lambda y, a, b, c: 1),
    "mod": (lambda y, a, b: 1, lambda y, a, b: -(a // b)),
    "pow": (lambda y, a, b: where(b == 0, 0, b * a ** (b - 1)), lambda y, a, b: where(y == 0, 0, y * f.log(a))),
    "atan2": (lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)),
}
_STEPS = ("floor", "ceil", "round", "floordiv")


@op
def derivative(func: Callable[[Tile], Operand], x: Tile, /) -> Tile:
    """The slope of `func` at each element of `x`, in the shape and dtype of its result.

    `func` takes a tile of floats, and may do anything with other values. What depends on that tile must be elementwise:
    no reduction, product, change of shape, run-time branch or loop, but `where` and broadcasting work. Where the sides
    of `minimum` or `maximum` are equal, the second counts. `func(x)` beside it costs nothing more.

    Not in cuTile.
    """
    if not isinstance(x, Tile) or not x.dtype.is_float:
        raise TileTypeError(f"a derivative is taken at a tile of floats, not at {describe(x)}")
    build, point = builder(), as_value(x)
    # A copy, since `func` may also have captured `x`, as a constant.
    variable, first = build.value("reshape", [point], point.type), len(build.block.ops)
    result = as_value(call(func, Tile(variable)))
    slopes = {variable: ones(x.shape, x.dtype)}
    for inner in build.block.ops[first:]:
        if not slopes.keys().isdisjoint(inner.reads()) and any(value.dtype.is_float for value in inner.results):
            slopes[inner.results[0]] = _slope(inner, slopes)
    return slopes[result] if result in slopes else zeros(result.shape, result.dtype)


def _slope(inner: Op, known: dict[Value, Tile]) -> Tile:
    fn = inner.attrs["fn"] if inner.kind == "map" else inner.kind
    y, operands = Tile(inner.results[0]), [Tile(value) for value in inner.operands]
    given = {i: known[value] for i, value in enumerate(inner.operands) if value in known}
    zero = zeros(y.shape, y.dtype)
    if fn in _FACTORS:
        terms: list[Tile] = [slope * _FACTORS[fn][i](y, *operands) for i, slope in given.items()]
        return sum(terms[1:], terms[0])
    if fn == "div":
        # Where the divisor has overflowed, as a sigmoid's does, so has its slope, and their quotient would be NaN.
        slope = (given.get(0, zero) - y * given[1] if 1 in given else given[0]) / operands[1]
        return where(abs(operands[1]) == math.inf, 0, slope) if 1 in given else slope
    if fn in ("select", "min", "max"):
        first, second = (given.get(len(operands) + i, zero) for i in (-2, -1))
        return where(operands[0] if fn == "select" else y != operands[1], first, second)
    if fn in _STEPS:
        return zero
    if fn == "cast":
        return given[0].astype(y.dtype)
    if fn == "broadcast" or (fn == "reshape" and y.shape[y.ndim - operands[0].ndim :] == operands[0].shape):
        return broadcast_to(given[0], y.shape)
    raise TileSyntaxError(f"a derivative cannot pass through `{fn}`; the function must be elementwise", inner.location)
