"""What Python's operators mean for the values that a kernel handles. Each is known by its function in `operator`."""

import ast
import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from tilewright import _language as ops
from tilewright._errors import TileTypeError
from tilewright._frontend.guards import host
from tilewright._frontend.limits import counts
from tilewright._frontend.members import as_key, special_method
from tilewright._frontend.trees import Keywords
from tilewright._ir import DType, dtypes
from tilewright._ir.dtypes import find_dtype
from tilewright._language import Array, Tile
from tilewright._language.checks import constant, describe
from tilewright._language.constants import fold
from tilewright._language.context import call
from tilewright._language.promotion import as_term, as_value, is_loose
from tilewright._language.records import is_record
from tilewright._language.text import Text, join

Truth = bool | Tile

_ARITHMETIC: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.UAdd: "pos",
    ast.USub: "neg",
    ast.Invert: "invert",
}
_REFLECTED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def _are_numbers(*values: object) -> bool:
    return all(isinstance(x, Tile | int | float | np.generic) for x in values)


def truth(x: object, /) -> Truth:
    """A condition: a Python bool if it is known now, and otherwise a scalar of bool_."""
    x = constant(x)
    if type(x) is bool:
        return x
    if isinstance(x, Tile):
        if x.shape:
            hint = "use .item()" if math.prod(x.shape) == 1 else "use tw.where, & and | to work element by element"
            raise TileTypeError(f"a condition must be a scalar, but is {describe(x)}; {hint}")
        return x.astype(dtypes.bool_)
    if method := special_method(x, "__bool__") or special_method(x, "__len__"):
        return truth(call(method))
    if isinstance(x, dict):
        return bool(host().items(x))
    if x is None or isinstance(x, int | float | str | tuple | Enum | DType) or callable(x) or is_record(x):
        return bool(x)
    raise TileTypeError(f"{describe(x)} is neither true nor false; compare it with something")


def negation(x: object, /) -> Truth:
    if isinstance(x, Tile):
        return ops.bitwise_not(x.astype(dtypes.bool_))
    holds = truth(x)
    return not holds if isinstance(holds, bool) else negation(holds)


def overloaded(name: str, *operands: Any) -> Any:
    """The result of the user's special method for an operator, or NotImplemented."""
    result = NotImplemented
    if method := special_method(operands[0], f"__{name}__"):
        result = call(method, *operands[1:])
    reflected = len(operands) == 2 and special_method(operands[1], f"__{_REFLECTED.get(name, 'r' + name)}__")
    return call(reflected, operands[0]) if reflected and result is NotImplemented else result


def arithmetic(name: str, *operands: Any) -> Any:
    function = ops.bitwise_not if name == "invert" else getattr(operator, f"__{name}__")
    kinds = set(map(type, operands))
    if kinds <= {int, float}:
        counts().count_step()
        return fold(function, *operands)
    if kinds <= {Tile, int, float}:
        return function(*operands)
    if not _are_numbers(*operands):
        if (result := overloaded(name, *operands)) is not NotImplemented:
            return result
        if name == "add" and kinds in ({Text}, {Text, str}):
            return join(operands)
        known = [constant(x) for x in operands]
        if name in ("add", "mul") and all(isinstance(x, tuple | str | int) for x in known):
            return fold(function, *known)
        if name in _REFLECTED and (result := _ordered(name, *operands)) is not NotImplemented:
            return result
    if any(isinstance(x, Tile | np.generic) for x in operands):
        return function(*(x if is_loose(x) or isinstance(x, Tile) else Tile(as_value(x)) for x in operands))
    return fold(function, *map(as_term, operands))


def _ordered(name: str, left: Any, right: Any) -> Any:
    """`<` and its kin for strings, tuples and dataclasses with `order=True`; or NotImplemented."""
    if isinstance(left, str) and isinstance(right, str):
        return getattr(operator, name)(left, right)
    if is_record(left) and type(left) is type(right) and left.__dataclass_params__.order:
        return _ordered(name, _compared_fields(left), _compared_fields(right))
    if not isinstance(left, tuple) or not isinstance(right, tuple):
        return NotImplemented
    holds = getattr(operator, name)(len(left), len(right))
    for a, b in reversed(list(zip(left, right, strict=False))):
        if (same := truth(equal(a, b))) is not True:
            holds = (same & holds) | (negation(same) & truth(arithmetic(name, a, b)))
    return holds


def _compared_fields(record: Any) -> tuple[Any, ...]:
    return tuple(getattr(record, field.name) for field in dataclasses.fields(record) if field.compare)


def augmented(kind: ast.operator, old: Any, operand: Any) -> Any:
    """`old += operand` and the like."""
    method = special_method(old, f"__i{_ARITHMETIC[type(kind)]}__")
    result = call(method, operand) if method else NotImplemented
    return OPERATORS[type(kind)](old, operand) if result is NotImplemented else result


def identical(left: object, right: object, /) -> bool:
    if left is not None and right is not None:
        raise TileTypeError("in kernels 'is' only compares with None; use == or !=")
    return left is right


def equal(left: Any, right: Any, /) -> Any:
    if type(left) is type(right) is int:
        return left == right
    if _are_numbers(left, right):
        return ops.equal(left, right)
    if (result := overloaded("eq", left, right)) is not NotImplemented:
        return result
    if isinstance(left, tuple) and isinstance(right, tuple):
        pairs = (truth(equal(a, b)) for a, b in zip(left, right, strict=False))
        return len(left) == len(right) and functools.reduce(operator.and_, pairs, True)
    if isinstance(left, dict) and isinstance(right, dict):
        a, b = (Keywords(host().items(x)) for x in (left, right))
        return a.keys() == b.keys() and equal(tuple(a.values()), tuple(b[key] for key in a))
    if is_record(left) and type(left) is type(right) and left.__dataclass_params__.eq:
        return equal(_compared_fields(left), _compared_fields(right))
    if find_dtype(left) and find_dtype(right):
        return find_dtype(left) is find_dtype(right)
    if left is None or right is None:
        return left is right
    if not any(isinstance(x, Tile | Array | Text | np.ndarray) for x in (left, right)):
        return fold(lambda a, b: bool(a == b), left, right)
    raise TileTypeError(f"{describe(left)} cannot be compared with {describe(right)}")


def unequal(left: Any, right: Any, /) -> Any:
    if _are_numbers(left, right):
        return ops.not_equal(left, right)
    result = overloaded("ne", left, right)
    return negation(equal(left, right)) if result is NotImplemented else result


def contains(container: object, item: object, /) -> Any:
    if method := special_method(container, "__contains__"):
        return truth(call(method, item))
    if isinstance(container, dict):
        return host().contains(container, as_key(item))
    if isinstance(container, str) and isinstance(item, str):
        return item in container
    if not isinstance(container, tuple):
        raise TileTypeError(f"'in' needs a tuple or a dict on its right, but got {describe(container)}")
    return functools.reduce(operator.or_, (truth(equal(item, each)) for each in container), False)


def _binary(name: str) -> Callable[..., Any]:
    return lambda a, b, /: arithmetic(name, a, b)


def _unary(name: str) -> Callable[..., Any]:
    return lambda a, /: arithmetic(name, a)


OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    **{kind: (_unary if issubclass(kind, ast.unaryop) else _binary)(name) for kind, name in _ARITHMETIC.items()},
    ast.Not: negation,
    ast.Eq: equal,
    ast.NotEq: unequal,
    ast.Is: identical,
    ast.IsNot: lambda a, b, /: not identical(a, b),
    ast.In: lambda item, container: contains(container, item),
    ast.NotIn: lambda item, container: negation(contains(container, item)),
}
#: What a kernel calls in place of the functions of `operator`.
OPERATOR_FUNCTIONS: dict[object, Callable[..., Any]] = {
    **{getattr(operator, f"__{name}__"): OPERATORS[kind] for kind, name in _ARITHMETIC.items()},
    operator.inv: OPERATORS[ast.Invert],
    operator.not_: negation,
    operator.truth: truth,
    operator.eq: equal,
    operator.ne: unequal,
    operator.is_: identical,
    operator.is_not: OPERATORS[ast.IsNot],
    operator.contains: contains,
}
