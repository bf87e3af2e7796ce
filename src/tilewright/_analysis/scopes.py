"""Works out a kernel's indices and conditions for many blocks and steps at once, and only where they are asked for.

Each result is a table with a row for each instance, and a column for each element that was asked for. An axis along
which all are equal may have length 1. What cannot be known, such as the contents of a described array, is guessed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tilewright._analysis.launches import KnownArray, Launch
from tilewright._analysis.views import View, table
from tilewright._ir import Block, Function, Op, Value, numerics
from tilewright._ir.numerics import Elements
from tilewright._ir.ops import LOOPS, carried, starts_of
from tilewright._passes.prune import dependents

#: Ops whose result has the elements of its one operand, in the same order.
_MOVES = frozenset({"reshape", "renumber", "restage", "to_shared", "from_shared", "pick", "pack"})
#: A loop whose variables must be followed step by step is followed this far, and a chain of ops this deep.
_MOST_FOLLOWED_STEPS, _DEEPEST = 512, 150
_FIRST = np.zeros((1, 1), np.int64)


class Result(NamedTuple):
    numbers: Elements
    is_guess: bool = False


@dataclass(eq=False)
class Role:
    """One of a plan's two programs, with what all of its scopes share."""

    launch: Launch
    function: Function
    #: The block that defines each value, and the op that each block belongs to.
    homes: dict[Value, Block] = field(init=False)
    owners: dict[Block, Op] = field(init=False)
    views: dict[Value, View] = field(default_factory=dict)
    depth: int = 0

    def __post_init__(self) -> None:
        blocks = self.function.blocks()
        self.homes = {x: block for block in blocks for x in (*block.args, *(x for op in block.ops for x in op.results))}
        self.owners = {block: op for op in self.function.body.walk() for block in op.blocks}

    def cumulative(self, loop: Op) -> set[Op | Value]:
        """What depends on the variables of a loop."""
        return dependents(loop.blocks[0], [arg for _, arg, _, _ in carried(loop)])


class Scope:
    """Instances of `block`. Each runs within one of the parent's, whose number is in `rows`."""

    def __init__(self, role: Role, block: Block | None, parent: Scope | None, rows: Elements) -> None:
        self.role, self.block, self.parent, self.rows, self.size = role, block, parent, rows, len(rows)
        #: Scalars; under a loop's op, the number of the step; under an axis, the block's index.
        self.known: dict[Value | Op | int, Result] = {}
        self._elements: dict[tuple[Value, int], tuple[Elements, Result]] = {}
        self._histories: dict[Op, dict[Value, Result]] = {}

    def child(self, block: Block | None, rows: Elements) -> Scope:
        return Scope(self.role, block, self, rows)

    def scalar(self, value: Value) -> Result:
        if value not in self.known:
            home = self.role.homes[value]
            inherits = self.parent is not None and self.parent._is_within(home)
            self.known[value] = self._inherited(value) if inherits else self._compute(value, _FIRST)
        return self.known[value]

    def elements(self, value: Value, at: Elements) -> Result:
        """`at` numbers elements of the tile in row-major order."""
        if value.size == 1:
            return self.scalar(value)
        if (key := (value, id(at))) not in self._elements:
            self._elements[key] = at, self._compute(value, at)  # keeps `at` alive, and so its id unique
        return self._elements[key][1]

    def view(self, array: Value) -> View:
        role = self.role
        if array in (parameters := role.function.body.args):
            if array not in role.views:
                role.views[array] = View.of(role.launch.arrays[parameters.index(array)], _FIRST)
            return role.views[array]
        if (op := array.op) is None or op.blocks:  # of the arrays that control flow chooses between, the first
            return self.view(self._first_choice(array))
        bounds = [self.scalar(bound).numbers.astype(np.int64) for bound in op.operands[1:]]
        if op.kind == "item":
            return View.of(self._listed(op.operands[0]), *bounds)
        whole = self.view(op.operands[0])
        return whole.flat(*bounds) if op.kind == "flat" else whole.slice(op.attrs["axis"], *bounds)

    def positions(self, access: Op, shape: Sequence[int], at: Elements) -> list[Result]:
        """For each axis of the array, the indices of these elements of the tile."""
        found = [self.elements(start, at) for start in starts_of(access)]
        within = dict(zip(access.attrs["axes"], _unravel(at, shape), strict=True)) if "axes" in access.attrs else {}
        return [Result(x.astype(np.int64) + within.get(axis, 0), guess) for axis, (x, guess) in enumerate(found)]

    def trips(self, loop: Op) -> Result:
        """A loop of unknown length is taken to run once."""
        if loop.kind == "for":
            start, stop, step = (self.scalar(bound) for bound in loop.operands[:3])
            distance, is_guess = stop.numbers.astype(np.int64) - start.numbers, start[1] or stop[1] or step[1]
            count = np.maximum(-(-distance // np.maximum(step.numbers, 1)), 0)
        else:
            going, is_guess = self._history(loop)[loop.operands[0]]
            count = np.cumprod(going, axis=1).sum(axis=1, keepdims=True)
            is_guess |= bool(count.max(initial=0) > _MOST_FOLLOWED_STEPS)
        return Result(np.ones((1, 1), np.int64) if is_guess else count, is_guess)

    def steps(self, loop: Op, rows: Elements, numbers: Elements) -> Scope:
        """The scope of a loop's body in the steps with these `numbers`."""
        body = self.child(loop.blocks[0], rows)
        body.known[loop] = Result(numbers[:, None])
        return body

    def _is_within(self, block: Block) -> bool:
        return self.block is block or (self.parent is not None and self.parent._is_within(block))

    def _inherited(self, key: Value | Op | int) -> Result:
        if key in self.known:
            return self.known[key]
        assert self.parent
        numbers, is_guess = self.parent.scalar(key) if isinstance(key, Value) else self.parent._inherited(key)
        return Result(numbers[self.rows] if len(numbers) > 1 else numbers, is_guess)

    def _listed(self, parameter: Value) -> Sequence[KnownArray]:
        return self.role.launch.arrays[self.role.function.body.args.index(parameter)]

    def _first_choice(self, value: Value) -> Value:
        op = value.op or self.role.owners[self.role.homes[value]]
        if op.kind == "if":
            return op.blocks[0].yields[op.results.index(value)]
        return next(init for init, arg, _, result in carried(op) if value in (arg, result))

    def _compute(self, value: Value, at: Elements) -> Result:
        role = self.role
        role.depth += 1
        result = (
            None if role.depth > _DEEPEST else self._argument(value, at) if value.op is None else self._op(value, at)
        )
        role.depth -= 1
        return result or Result(np.zeros((1, 1), value.dtype.numpy), True)

    def _argument(self, value: Value, at: Elements) -> Result | None:
        home = self.role.homes[value]
        if home is self.role.function.body:
            return Result(table(self.role.launch.values[home.args.index(value)], value))
        loop = self.role.owners[home]
        number = self._inherited(loop).numbers
        if loop.kind == "for" and value is home.args[0]:
            start, step = self.scalar(loop.operands[0]), self.scalar(loop.operands[2])
            return Result(table(start.numbers + number * step.numbers, value), start.is_guess or step.is_guess)
        return self._variable(loop, value, number, at)

    def _op(self, value: Value, at: Elements) -> Result | None:
        op = value.op
        assert op
        kind, operands = op.kind, op.operands
        if kind == "map":
            parts = [self.elements(operand, at) for operand in operands]
            return Result(
                numerics.apply(op.attrs, [x for x, _ in parts], value.dtype), any(guess for _, guess in parts)
            )
        if (number := self._query(op, at)) is not None:
            return Result(table(number, value))
        if kind in ("broadcast", "permute"):
            return self.elements(operands[0], _source_of(op, at))
        if kind in _MOVES and len(operands) == 1 and operands[0].size == value.size:
            return self.elements(operands[0], at)
        if kind in ("load", "gather"):
            return self._read(op, at)
        if kind == "if":
            choices = [self.elements(block.yields[op.results.index(value)], at) for block in op.blocks]
            parts = [self.scalar(operands[0]), *choices]
            return Result(np.where(*(x for x, _ in parts)), any(guess for _, guess in parts))
        if kind in LOOPS:
            trips, is_guess = self.trips(op)
            final = self._variable(op, carried(op)[op.results.index(value)][1], trips, at)
            return final and Result(final.numbers, is_guess or final.is_guess)
        return None

    def _query(self, op: Op, at: Elements) -> Any:
        match op.kind:
            case "constant":
                return op.attrs["value"]
            case "iota":
                return at
            case "bid":
                return self._inherited(op.attrs["axis"]).numbers
            case "num_blocks":
                return self.role.launch.blocks[op.attrs["axis"]]
            case "dim":
                return self.view(op.operands[0]).shape[op.attrs["axis"]]
            case "stride":
                return self.view(op.operands[0]).strides[op.attrs["axis"]]
            case "length":
                return len(self._listed(op.operands[0]))
        return None

    def _read(self, op: Op, at: Elements) -> Result:
        """An array that cannot be read is taken to count from zero, as a table of pages or rows might."""
        view, positions = self.view(op.operands[0]), self.positions(op, op.result.shape, at)
        indices = [numbers for numbers, _ in positions]
        addresses, inside = view.addresses(indices), view.contains(indices)
        if (found := view.read(addresses) if op.attrs.get("is_constant") else None) is None:
            return Result(table(view.numbers(addresses), op.result), True)
        mask, padding = Result(inside), Result(table(op.attrs.get("padding", 0), op.result))
        if op.kind == "gather":
            mask, padding = (self.elements(operand, at) for operand in op.operands[1:3])
        is_guess = any(guess for _, guess in (*positions, mask, padding))
        return Result(np.where(inside & mask.numbers, found, padding.numbers), is_guess)

    def _variable(self, loop: Op, arg: Value, number: Elements, at: Elements) -> Result | None:
        """A loop's variable, after `number` steps."""
        init, _, new, _ = next(variable for variable in carried(loop) if variable[1] is arg)
        if (change := self._steady_change(loop, arg, new)) is not None:
            first, step = self.elements(init, at), self.elements(change, at)
            return Result(table(first.numbers + number * step.numbers, arg), first.is_guess or step.is_guess)
        scope, rows = self, np.arange(self.size)
        while scope.parent and scope._is_within(loop.blocks[0]):
            scope, rows = scope.parent, scope.rows[rows]
        if new.made_by("if") and new not in self.role.cumulative(loop):  # it is just what the last step left
            numbers = np.broadcast_to(number[:, 0], self.size)
            first, later = (
                self.elements(init, at),
                scope.steps(loop, rows, np.maximum(numbers - 1, 0)).elements(new, at),
            )
            return Result(np.where(number > 0, later.numbers, first.numbers), first.is_guess or later.is_guess)
        if not (history := scope._history(loop).get(arg)):
            return None
        last = history.numbers.shape[1] - 1
        is_guess = history.is_guess or bool(number.max(initial=0) > last)
        return Result(history.numbers[rows[:, None], np.minimum(number, last)], is_guess)

    def _steady_change(self, loop: Op, arg: Value, new: Value) -> Value | None:
        """What each step adds to a variable, if that is always the same."""
        if not new.op or new.op.attrs.get("fn") != "add" or new.op.kind != "map" or new.op.operands.count(arg) != 1:
            return None
        change = source = next(operand for operand in new.op.operands if operand is not arg)
        while source.op and source.op.kind == "broadcast":
            source = source.op.operands[0]
        is_outside = self.role.homes[source] is not loop.blocks[0]
        return change if is_outside or source.constant is not None else None

    def _history(self, loop: Op) -> dict[Value, Result]:
        """The scalar variables of a loop, with a column for each step. A `while`'s condition is one of them."""
        if loop not in self._histories:
            variables = [(arg, init, new) for init, arg, new, _ in carried(loop) if arg.size == 1]
            if loop.kind == "while":
                variables.append((loop.operands[0], loop.operands[0], loop.blocks[0].yields[0]))
            self._histories[loop] = {}  # a tile among the variables, which is not followed, finds nothing here
            self._histories[loop] = self._follow(loop, variables)
        return self._histories[loop]

    def _follow(self, loop: Op, variables: list[tuple[Value, Value, Value]]) -> dict[Value, Result]:
        everyone, columns = np.arange(self.size), [[self.scalar(init) for _, init, _ in variables]]
        longest = self.trips(loop).numbers.max(initial=0) if loop.kind == "for" else _MOST_FOLLOWED_STEPS
        going = np.ones((self.size, 1), bool)
        for number in range(min(longest, _MOST_FOLLOWED_STEPS)):
            if loop.kind == "while" and (columns[-1][-1].is_guess or not (going := going & columns[-1][-1][0]).any()):
                break
            body = self.steps(loop, everyone, np.array([number]))
            body.known |= {arg: now for (arg, _, _), now in zip(variables, columns[-1], strict=True) if not arg.op}
            columns.append([body.scalar(new) for _, _, new in variables])
        return {
            arg: Result(np.hstack([np.broadcast_to(x, (self.size, 1)) for x, _ in row]), any(g for _, g in row))
            for (arg, _, _), row in zip(variables, zip(*columns, strict=True), strict=True)
        }


def _unravel(at: Elements, shape: Sequence[int]) -> Sequence[Elements]:
    return np.unravel_index(at, shape) if shape else ()


def _source_of(op: Op, at: Elements) -> Elements:
    """The elements of a `broadcast`'s or `permute`'s operand that those of its result come from."""
    source = op.operands[0]
    if source.size == 1:
        return _FIRST
    position = _unravel(at, op.result.shape)
    if op.kind == "permute":
        position = [position[op.attrs["axes"].index(axis)] for axis in range(len(position))]
    return np.asarray(np.ravel_multi_index(position, source.shape, mode="clip"))
