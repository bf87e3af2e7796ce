"""What can be known about integers: their divisors, and their ranges as linear forms."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field

from tilewright._ir import Function, Value
from tilewright._ir.dtypes import int32


def divisors(function: Function) -> dict[Value, int]:
    """For each integer value, a number that divides it (0 for zero). Wrapping keeps the powers of two in it."""
    known: dict[Value, int] = defaultdict(lambda: 1)
    for op in function.body.walk():
        factors = [known[operand] for operand in op.operands]
        if op.kind == "for":
            known[op.blocks[0].args[0]] = math.gcd(factors[0], factors[2])
        elif op.kind in ("constant", "map", "reshape") and op.result.dtype.is_integer:
            match op.attrs.get("fn", op.kind):
                case "constant":
                    known[op.result] = abs(op.attrs["value"])
                case "mul":
                    known[op.result] = math.prod(factors)
                case "add" | "sub" | "min" | "max" | "neg" | "cast" | "reshape":
                    known[op.result] = math.gcd(*factors)
                case "select":
                    known[op.result] = math.gcd(*factors[1:])
    return known


@dataclass(frozen=True)
class Linear:
    """A sum of scalars times whole numbers, plus a part in [low, high] that may differ from element to element.

    The int32 that it describes equals it modulo 2**32.
    """

    terms: dict[Value, int] = field(default_factory=dict)
    low: int = 0
    high: int = 0

    def __add__(self, other: Linear) -> Linear:
        terms = {value: self.terms.get(value, 0) + other.terms.get(value, 0) for value in self.terms | other.terms}
        return Linear({value: n for value, n in terms.items() if n}, self.low + other.low, self.high + other.high)

    def __mul__(self, factor: int) -> Linear:
        low, high = sorted((self.low * factor, self.high * factor))
        return Linear({value: n * factor for value, n in self.terms.items() if factor}, low, high)

    def __sub__(self, other: Linear) -> Linear:
        return self + other * -1


def linear_form(value: Value, varying: Container[Value]) -> Linear | None:
    """An int32 tile in terms of scalars. Scalars are taken apart only if they are `varying`."""
    if value.dtype != int32:
        return None
    if isinstance(value.constant, int):
        return Linear({}, value.constant, value.constant)
    whole = Linear({value: 1}) if value.shape == () else None
    if not value.op or (whole and value not in varying):
        return whole
    if value.op.kind == "iota":
        return Linear({}, 0, value.size - 1)
    if not value.made_by("map", "broadcast", "reshape", "permute"):
        return whole
    match value.op.attrs.get("fn"), [linear_form(operand, varying) for operand in value.op.operands]:
        case None, [Linear() as same]:
            return same
        case "add", [Linear() as left, Linear() as right]:
            return left + right
        case "sub", [Linear() as left, Linear() as right]:
            return left - right
        case "mul", [Linear() as left, Linear() as right]:
            for form, factor in (left, right), (right, left):
                if not factor.terms and factor.low == factor.high:
                    return form * factor.low
    return whole
