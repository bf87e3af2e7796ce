"""Where paths meet: the values of two branches, or of a loop's entry and its next turn, become one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from types import MethodType
from typing import Any

import numpy as np

from tilewright._errors import TileTypeError
from tilewright._frontend.guards import same_constant
from tilewright._frontend.operators import Range
from tilewright._ir import Block, TileType, Value, dtypes
from tilewright._ir.ops import PURE
from tilewright._language import Array, Slice, Tile
from tilewright._language.checks import describe
from tilewright._language.context import builder
from tilewright._language.promotion import as_term, as_value, common_dtype, convert, emit_map, is_loose, shape_of

#: The value of something that no path through here will read. It merges with anything.
UNUSED: Any = object()


@dataclass(frozen=True)
class Unreadable:
    """The value of a variable that it is an error to read. `reason` follows the variable's name in the message."""

    reason: str


class Scope(dict[str, Any]):
    """Variables by name. Unlike the items of a tuple, each is readable or not by itself."""


@dataclass
class State:
    """What the paths that reach a point have computed. Those that met return, break or continue are not `running`."""

    variables: Scope
    running: bool | Tile = True
    #: The other fields describe the paths that are not running.
    returned: bool | Tile = UNUSED
    result: Any = UNUSED
    #: Whether they go on to the next turn of the innermost loop, and with what.
    repeat: bool | Tile = UNUSED
    carried: Scope = UNUSED
    #: At a break, the variables that the loop bound for the first time.
    late: Scope = UNUSED


def map_values(tree: Any, function: Callable[[Any], Value]) -> Any:
    """A copy of `tree` in which each tile and array has the IR value that `function` gives for it."""
    if isinstance(tree, Tile):
        return Tile(function(tree))
    if isinstance(tree, Array):
        return Array(function(tree), tree._parameter)
    if isinstance(tree, Scope):
        return Scope({name: map_values(item, function) for name, item in tree.items()})
    if isinstance(tree, Slice | Range):
        return type(tree)(*map_values(tuple(vars(tree).values()), function))
    if isinstance(tree, MethodType) and isinstance(tree.__self__, Tile | Array):
        return MethodType(tree.__func__, map_values(tree.__self__, function))
    return tuple(map_values(item, function) for item in tree) if type(tree) is tuple else tree


def harden(tree: Any) -> Any:
    """Gives every number a dtype and an IR value."""
    if is_loose(tree) or isinstance(tree, np.generic):
        return Tile(as_value(tree))
    return tuple(map(harden, tree)) if type(tree) is tuple else tree


def placeholder(leaf: Tile | Array) -> Value:
    """Any value of the right type, for a path on which it will not be read."""
    return leaf._parameter if isinstance(leaf, Array) else convert(0, leaf.dtype, leaf.shape)


def defined_in(block: Block) -> set[Value]:
    return {*block.args, *(result for op in block.ops for result in op.results)}


def common_values(a: Any, b: Any) -> tuple[Value, Value] | None:
    """Two tiles, numbers or arrays as values of one type. Only a loose number adapts, to the other's dtype."""
    if isinstance(a, Array) and isinstance(b, Array):
        return (a._value, b._value) if a._type == b._type else None
    if not all(isinstance(x, Tile | int | float | np.generic) for x in (a, b)):
        return None
    terms = as_term(a), as_term(b)
    try:
        dtype = common_dtype(*terms)
    except TileTypeError:
        return None
    if shape_of(terms[0]) != shape_of(terms[1]) or any(isinstance(x, Value) and x.dtype is not dtype for x in terms):
        return None
    return convert(terms[0], dtype), convert(terms[1], dtype)


@dataclass
class Join:
    """Builds the `if` whose branches are `blocks`, with a result for each value that differs between them."""

    condition: Value
    blocks: tuple[Block, Block]
    results: dict[tuple[Value, Value], Value] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Scalar arithmetic cannot fail, so it may as well run on both paths, which leaves passes straight-line code.
        ops = [op for block in self.blocks for op in block.ops]
        if all(op.kind in PURE and not any(x.shape for x in (*op.operands, op.result)) for op in ops):
            builder().block.ops += ops
            self.blocks = Block(), Block()
        self.inner = defined_in(self.blocks[0]) | defined_in(self.blocks[1])

    def states(self, a: State, b: State) -> State:
        state = State(**{name: self._merge(value, getattr(b, name)) for name, value in vars(a).items()})
        if self.results or any(block.ops for block in self.blocks):
            op = builder().op("if", [self.condition], blocks=self.blocks)
            for pair, result in self.results.items():
                for block, value in zip(self.blocks, pair, strict=True):
                    block.yields.append(value)
                result.op = op
                op.results.append(result)
        return state

    def _merge(self, a: Any, b: Any) -> Any:
        if a is UNUSED or b is UNUSED:
            return map_values(b if a is UNUSED else a, lambda leaf: self._export(leaf, int(a is UNUSED)))
        if same_constant(a, b):
            return a
        if isinstance(a, Scope):
            unset = Unreadable("is assigned on only one path through an earlier if; assign it before the if too")
            return Scope({name: self._merge(a.get(name, unset), b.get(name, unset)) for name in a | b})
        if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
            items = tuple(map(self._merge, a, b))
            return next((item for item in items if isinstance(item, Unreadable)), items)
        if isinstance(a, Unreadable) or isinstance(b, Unreadable):
            return a if isinstance(a, Unreadable) else b
        if pair := common_values(a, b):
            return Array(self._choose(*pair), a._parameter) if isinstance(a, Array) else Tile(self._choose(*pair))
        return Unreadable(
            f"is {describe(a)} on one path and {describe(b)} on another, as a run-time condition decides; "
            "give both the same dtype and shape"
        )

    def _export(self, leaf: Tile | Array, side: int) -> Value:
        if leaf._value not in self.inner:
            return leaf._value
        with builder().inside(self.blocks[1 - side]):
            other = placeholder(leaf)
        return self._result(other, leaf._value) if side else self._result(leaf._value, other)

    def _choose(self, a: Value, b: Value) -> Value:
        if a is b:
            return a
        if a in self.inner or b in self.inner or a.shape or not isinstance(a.type, TileType):
            return self._result(a, b)
        if a.dtype is dtypes.bool_:
            if b.constant is False:
                return self.condition if a.constant else emit_map("and", self.condition, a)
            if a.constant is True:
                return emit_map("or", self.condition, b)
            if a.constant is False and b.constant is True:
                return emit_map("not", self.condition)
        return emit_map("select", self.condition, a, b)

    def _result(self, a: Value, b: Value) -> Value:
        return self.results.setdefault((a, b), Value(a.type, name=a.name or b.name))
