"""Folds constants and loops of at most one turn, shares equal values, and brings shapes to one form.

Afterwards no load, store or permute has an axis of extent 1, and no `mma` a batch of 1. The reshapes that this
leaves cancel against the user's own, so a rank-4 load reshaped to a matrix is simply a matrix load. Likewise a gather
that is only reshaped takes the new shape itself.
"""

import operator
from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tilewright._ir import Block, Function, Op, Shape, TileType, Value
from tilewright._ir.numerics import convert
from tilewright._ir.ops import PURE
from tilewright._passes.rewrite import Rewriter, count_uses

_EXACT: dict[str, Callable[..., int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "lt", "le", "gt", "ge", "eq", "ne", "xor")},
    **{"and": operator.and_, "or": operator.or_, "min": min, "max": max, "cast": int},
}
_SLIGHT_OPS = 8


def simplify(function: Function) -> Function:
    uses = count_uses(function.body)
    reshapes = [op for op in function.body.walk() if op.kind == "reshape" and uses[op.operands[0]] == 1]
    return _Simplifier({op.operands[0]: op.result.shape for op in reshapes}).run(function)


def _is_slight(branches: list[Block]) -> bool:
    """Whether both may as well run, as in the `and` and `or` of scalars."""
    ops = [op for branch in branches for op in branch.ops]
    values = [*branches[0].yields, *(result for op in ops for result in op.results)]
    scalar = all(isinstance(value.type, TileType) and value.size == 1 for value in values)
    return scalar and len(ops) <= _SLIGHT_OPS and all(op.kind in PURE for op in ops)


def _known_turns(start: Value, stop: Value, step: Value) -> int | None:
    if start.constant is None or stop.constant is None or step.constant is None or step.constant <= 0:
        return None
    return max(-((int(start.constant) - int(stop.constant)) // int(step.constant)), 0)


def _squeeze(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


class _Simplifier(Rewriter):
    def __init__(self, only_reshaped: dict[Value, Shape]) -> None:
        super().__init__()
        self.only_reshaped = only_reshaped
        self.known: ChainMap[Hashable, Value] = ChainMap()

    def block(self, block: Block, args: list[Value] | None = None) -> Block:
        self.known = self.known.new_child()
        new = super().block(block, args)
        self.known = self.known.parents
        return new

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.kind == "if" and operands[0].constant is not None:
            return self.inline(op.blocks[0 if operands[0].constant else 1])
        if op.kind == "if" and _is_slight(op.blocks):
            return [self.select(operands[0], *pair) for pair in zip(*map(self.inline, op.blocks), strict=True)]
        if op.kind == "for" and (turns := _known_turns(*operands[:3])) is not None and turns <= 1:
            self.renamed.update(zip(op.blocks[0].args, [operands[0], *operands[3:]], strict=True))
            return self.inline(op.blocks[0]) if turns else operands[3:]
        if op.kind in ("load", "store"):
            return self.access(op, operands)
        if op.kind == "gather" and len(shape := self.only_reshaped.get(op.result, ())) == 2:
            tiles = [self.reshape(tile, shape) for tile in operands[1:]]
            gathered = self.builder.value("gather", [operands[0], *tiles], tiles[1].type, **op.attrs)
            return [self.reshape(gathered, op.result.shape)]
        if op.kind not in PURE:
            return super().rewrite(op, operands)
        type_ = op.result.type
        if not isinstance(type_, TileType):
            return [self.share(op.kind, operands, type_, **op.attrs)]
        return [self.fold(op, operands, type_) or self.share(op.kind, operands, type_, **op.attrs)]

    def share(self, kind: str, operands: Sequence[Value], type_: Any, **attrs: Any) -> Value:
        key = (kind, tuple(operands), type_, repr(sorted(attrs.items())))  # repr tells 0.0 from -0.0
        if key not in self.known:
            self.known[key] = self.builder.value(kind, operands, type_, **attrs)
        return self.known[key]

    def constant(self, value: bool | int | float, type_: TileType) -> Value:
        return self.share("constant", [], type_, value=value)

    def reshape(self, tile: Value, shape: Shape) -> Value:
        tile = earlier.operands[0] if (earlier := tile.made_by("reshape")) else tile
        type_ = TileType(tile.dtype, shape)
        if tile.constant is not None:
            return self.constant(tile.constant, type_)
        return tile if tile.shape == shape else self.share("reshape", [tile], type_)

    def select(self, condition: Value, taken: Value, other: Value) -> Value:
        condition = self.reshape(condition, taken.shape)
        if taken.constant is True:
            return self.share("map", [condition, other], other.type, fn="or")
        if other.constant is False:
            return self.share("map", [condition, taken], other.type, fn="and")
        return self.share("map", [condition, taken, other], other.type, fn="select")

    def access(self, op: Op, operands: list[Value]) -> list[Value]:
        tile = op.result if op.kind == "load" else operands[1]
        axes = tuple(axis for axis, extent in zip(op.attrs["axes"], tile.shape, strict=True) if extent != 1)
        attrs, shape = op.attrs | {"axes": axes}, _squeeze(tile.shape)
        if op.kind == "load":
            loaded = self.builder.value("load", operands, TileType(tile.dtype, shape), **attrs)
            loaded.name = tile.name
            return [self.reshape(loaded, tile.shape)]
        self.builder.op("store", [operands[0], self.reshape(tile, shape), *operands[2:]], **attrs)
        return []

    def permute(self, tile: Value, axes: Sequence[int]) -> Value:
        shape = tuple(tile.shape[axis] for axis in axes)
        long_axes = [axis for axis, extent in enumerate(tile.shape) if extent != 1]
        order = tuple(long_axes.index(axis) for axis in axes if axis in long_axes)
        tile = self.reshape(tile, _squeeze(tile.shape))
        if earlier := tile.made_by("permute"):
            tile, order = earlier.operands[0], tuple(earlier.attrs["axes"][axis] for axis in order)
        if list(order) != sorted(order):
            tile = self.share("permute", [tile], TileType(tile.dtype, _squeeze(shape)), axes=order)
        return self.reshape(tile, shape)

    def fold(self, op: Op, operands: list[Value], type_: TileType) -> Value | None:
        match op.kind, operands:
            case "broadcast" | "permute" | "extract", [tile, *_] if tile.constant is not None:
                return self.constant(tile.constant, type_)
            case "broadcast" | "extract", [tile, *_] if tile.size == op.result.size:
                return self.reshape(tile, type_.shape)
            case "iota", _ if type_.shape == (1,):
                return self.constant(0, type_)
            case "reshape", [tile]:
                return self.reshape(tile, type_.shape)
            case "permute", [tile]:
                return self.permute(tile, op.attrs["axes"])
            case "mma", _ if len(type_.shape) == 3 and type_.shape[0] == 1:
                matrices = [self.reshape(tile, tile.shape[1:]) for tile in operands]
                return self.reshape(self.share("mma", matrices, matrices[2].type, **op.attrs), type_.shape)
            case "map", _:
                return self.fold_map(op.attrs["fn"], operands, type_)
        return None

    def fold_map(self, fn: str, operands: list[Value], type_: TileType) -> Value | None:
        constants = [operand.constant for operand in operands]
        if fn == "select":
            return None if constants[0] is None else operands[1 if constants[0] else 2]
        if type_.dtype.is_float or operands[0].dtype.is_float:
            return None
        is_bool = type_.dtype.kind == "bool"
        if None not in constants and (fn in _EXACT or (fn == "not" and is_bool)):
            exact = not constants[0] if fn == "not" else _EXACT[fn](*constants)
            return self.constant(convert(exact, type_.dtype), type_)
        if len(operands) != 2:
            return None
        commutes = fn in ("add", "mul", "and", "or")
        for other, constant in [operands, operands[::-1]] if commutes else [operands]:
            if is_bool and fn in ("and", "or") and constant.constant is not None:
                return other if constant.constant == (fn == "and") else constant
            if (fn, constant.constant) in (("add", 0), ("sub", 0), ("mul", 1), ("floordiv", 1)):
                return other
            if (fn, constant.constant) == ("mul", 0):
                return constant
        return None
