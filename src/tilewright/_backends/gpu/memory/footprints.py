"""Proves that two accesses touch different elements, or that one thread makes both accesses to any that they share.

Positions are compared modulo 2**32, so that the proofs hold for integers of 32 or 64 bits, even if they wrap.
"""

import math

from tilewright._backends.gpu.layouts.layout import Layout
from tilewright._backends.gpu.placed import layout_of
from tilewright._ir import Function, Op, Shape, Value
from tilewright._ir.arrays import array_roots, has_no_repeats
from tilewright._ir.dtypes import int32
from tilewright._ir.ops import LOOPS, WRITES, accessed_tile, starts_of
from tilewright._passes.divisors import divisors
from tilewright._passes.rewrite import defined_in

#: An integer as a sum: the factor of each scalar, of the element's coordinate along each axis, and under None, of 1.
_Form = dict[Value | int | None, int]
_MODULUS, _MOST_TERMS = 2**32, 12


def owners(op: Op) -> Layout | None:
    """The layout that names the one thread which accesses each element. The first of several copies does."""
    layout = layout_of(accessed_tile(op))
    return None if layout.is_replicated and op.kind not in WRITES and "order" not in op.attrs else layout


def on_first_thread(op: Op) -> bool:
    return (layout := owners(op)) is not None and all(digit.axis is None for digit in layout.threads)


class Footprints:
    """For placed IR. Where a `loop` is given, the earlier access was made in an earlier step of it."""

    def __init__(self, function: Function) -> None:
        self.facts, self.roots, self.divisors = function.facts, array_roots(function), divisors(function)
        # At once, since the caller may rebuild a loop's body while it asks.
        self.locals = {op: defined_in(op) for op in function.body.walk() if op.kind in LOOPS}
        self.forms: dict[Value, _Form] = {}
        for op in function.body.walk():
            is_word = len(op.results) == 1 and op.result.dtype.is_integer and op.result.dtype.bitwidth >= 32
            if is_word and (form := self._derive(op)) is not None and len(form) <= _MOST_TERMS:
                self.forms[op.result] = form

    def are_apart(self, earlier: Op, later: Op, loop: Op | None) -> bool:
        shapes = accessed_tile(earlier).shape, accessed_tile(later).shape
        for one, other in self._positions(earlier, later, loop):
            if one == other and loop and self._is_new_in_each_step(one, loop):
                return True
            gap, period = self._distance(one, other, loop)
            reaches = [*_reaches(one, shapes[0]), *(-reach for reach in _reaches(other, shapes[1]))]
            low, high = (gap + sum(end(reach, 0) for reach in reaches) for end in (min, max))
            if high // period * period < low or gap % math.gcd(period, *_steps(one).values(), *_steps(other).values()):
                return True
        return False

    def share_owners(self, earlier: Op, later: Op, loop: Op | None) -> bool:
        if (layout := owners(earlier)) is None or layout != owners(later):
            return False
        # The axes of the tile along which a shared element has the same coordinate in both accesses.
        agreed: set[int | None] = {None}
        for one, other in self._positions(earlier, later, loop):
            gap, period = self._distance(one, other, loop)
            if gap % period == 0 and _steps(one) == _steps(other) and _tells_coordinates(one, layout.shape, period):
                agreed.update(_steps(one))
        return all(digit.axis in agreed for digit in layout.threads)

    def _positions(self, earlier: Op, later: Op, loop: Op | None) -> list[tuple[_Form, _Form]]:
        """Along the axes of the array on which both are known, if different positions mean different bytes."""
        array = later.operands[0]
        if earlier.operands[0] is not array or (loop and array in self.locals[loop]):
            return []
        if not (array.made_by("flat") or all(self.facts[root].distinct for root in self.roots[array])):
            return []
        pairs = zip(self._indices(earlier), self._indices(later), strict=True)
        return [(one, other) for one, other in pairs if one is not None and other is not None]

    def _indices(self, op: Op) -> list[_Form | None]:
        forms = [self._form(start) for start in starts_of(op)]
        for axis, along in enumerate(op.attrs.get("axes", ())):
            if along is not None and accessed_tile(op).shape[axis] > 1:
                forms[along] = (forms[along] or {}) | {axis: 1}
        return forms

    def _distance(self, one: _Form, other: _Form, loop: Op | None) -> tuple[int, int]:
        """The first elements lie a gap plus some multiple of a period apart."""
        period = _MODULUS
        for scalar in (term for term in one | other if isinstance(term, Value)):
            factors, divisor = [one.get(scalar, 0), other.get(scalar, 0)], self.divisors[scalar]
            period = math.gcd(period, (factors[0] - factors[1]) * divisor)
            if loop and scalar in self.locals[loop]:
                change = self.divisors[loop.operands[2]] if scalar is _counter(loop) else divisor
                period = math.gcd(period, factors[0] * change)
        return one.get(None, 0) - other.get(None, 0), period

    def _is_new_in_each_step(self, form: _Form, loop: Op) -> bool:
        changing = [term for term in form if isinstance(term, int) or term in self.locals[loop]]
        counter = _counter(loop)
        return counter is not None and counter.dtype == int32 and changing == [counter] and form[counter] % 2 == 1

    def _form(self, value: Value) -> _Form | None:
        return self.forms.get(value, {value: 1} if value.size == 1 else None)

    def _derive(self, op: Op) -> _Form | None:
        if op.kind in ("constant", "iota"):
            return {None: op.attrs["value"]} if op.kind == "constant" else {0: 1} if op.result.size > 1 else {}
        if op.kind not in ("map", "broadcast", "reshape", "renumber"):
            return None
        forms = [self._form(operand) if operand.dtype.is_integer else None for operand in op.operands]
        match op.attrs.get("fn", op.kind), forms:
            case "broadcast" | "renumber" | "cast" | "assume", [dict() as form]:
                return form
            case "reshape", [dict() as form]:
                return _reshaped(form, op.operands[0].shape, op.result.shape)
            case "add" | "sub" as fn, [dict() as left, dict() as right]:
                return _sum(left, right, 1 if fn == "add" else -1)
            case "mul", [dict() as left, dict() as right]:
                for form, factor in (left, right), (right, left):
                    if set(factor) <= {None}:
                        return _sum({}, form, factor.get(None, 0))
        return None


def _counter(loop: Op) -> Value | None:
    return loop.blocks[0].args[0] if loop.kind == "for" else None


def _sum(form: _Form, other: _Form, factor: int) -> _Form:
    half = _MODULUS // 2
    sums = {term: (form.get(term, 0) + factor * other.get(term, 0) + half) % _MODULUS - half for term in form | other}
    return {term: total for term, total in sums.items() if total}


def _reshaped(form: _Form, old: Shape, new: Shape) -> _Form | None:
    """If only axes of extent 1 come and go."""
    before, after = ([axis for axis, extent in enumerate(shape) if extent > 1] for shape in (old, new))
    if [old[axis] for axis in before] != [new[axis] for axis in after]:
        return None if _steps(form) else form
    uniform: _Form = {term: factor for term, factor in form.items() if not isinstance(term, int)}
    return uniform | {to: form[axis] for axis, to in zip(before, after, strict=True) if axis in form}


def _steps(form: _Form) -> dict[int, int]:
    return {term: factor for term, factor in form.items() if isinstance(term, int)}


def _reaches(form: _Form, shape: Shape) -> list[int]:
    return [step * (shape[axis] - 1) for axis, step in _steps(form).items()]


def _tells_coordinates(form: _Form, shape: Shape, period: int) -> bool:
    """Whether the coordinates that a position depends on follow from its remainder by `period`."""
    steps = _steps(form)
    return sum(map(abs, _reaches(form, shape))) < period and has_no_repeats([shape[x] for x in steps], steps.values())
