"""Turns a gather or scatter whose indices are ranges into the load or store that it amounts to."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright._ir import ArrayType, Function, Op, Value
from tilewright._ir.dtypes import bool_, float32, int32
from tilewright._ir.ops import starts_of
from tilewright._passes.rewrite import Rewriter, count_uses, has_ops

_DEEPEST = 16


@dataclass(frozen=True)
class _Range:
    """The sum of some scalars and constant tiles, plus the position along an axis of the tile if there is one."""

    terms: tuple[Value, ...] = ()
    axis: int | None = None


def recover_tiles(function: Function, sums: bool = False) -> Function:
    """With `sums`, an atomic that only adds a matrix gets starts and `axes` too, as a store has them."""
    kinds = ("gather", "scatter", "atomic") if sums else ("gather", "scatter")
    return (
        _Recoverer(count_uses(function.body) if sums else None).run(function) if has_ops(function, *kinds) else function
    )


def _views(tile: Value) -> Iterator[Op]:
    """The broadcasts, and reshapes of unit axes, that led to `tile`; the last first."""
    while (op := tile.made_by("broadcast", "reshape")) and tile.size > 1:
        tile = op.operands[0]
        if op.kind == "reshape" and [n for n in tile.shape if n > 1] != [n for n in op.result.shape if n > 1]:
            return
        yield op


def _seen_through(found: _Range | None, views: list[Op]) -> _Range | None:
    for op in reversed(views):
        if found and found.axis is not None and op.kind == "reshape":
            old, new = ([axis for axis, n in enumerate(x.shape) if n > 1] for x in (op.operands[0], op.result))
            found = _Range(found.terms, new[old.index(found.axis)])
    return found


def _range(tile: Value, depth: int = _DEEPEST) -> _Range | None:
    if tile.dtype != int32 or not depth:
        return None
    if tile.size == 1 or tile.constant is not None:
        return _Range((tile,))
    if tile.made_by("iota"):
        return _Range((), 0)
    if views := list(_views(tile)):
        return _seen_through(_range(views[-1].operands[0], depth - 1), views)
    if tile.op and tile.op.kind == "map" and tile.op.attrs["fn"] == "add":
        left, right = (_range(operand, depth - 1) for operand in tile.op.operands)
        if left and right and None in (left.axis, right.axis):
            return _Range(left.terms + right.terms, right.axis if left.axis is None else left.axis)
    return None


def _only_checks_bounds(mask: Value, array: Value, ranges: list[_Range], views: list[Op], depth: int) -> bool:
    """Whether a mask, which `views` turn into the access's own, is true wherever the indices are within the array."""
    views = views + (own := list(_views(mask)))
    mask = own[-1].operands[0] if own else mask
    fn = mask.op.attrs["fn"] if mask.op and mask.op.kind == "map" and depth else None
    if mask.op and fn == "and":
        return all(_only_checks_bounds(operand, array, ranges, views, depth - 1) for operand in mask.op.operands)
    if mask.op and fn == "lt":
        index, limit = (_seen_through(_range(operand), views) for operand in mask.op.operands)
        extent = limit.terms[0].made_by("dim") if limit and limit.axis is None and len(limit.terms) == 1 else None
        return extent is not None and extent.operands[0] is array and index == ranges[extent.attrs["axis"]]
    return mask.constant is True


class _Recoverer(Rewriter):
    def __init__(self, uses: Counter[Value] | None) -> None:
        super().__init__()
        self.uses = uses

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.kind in ("gather", "scatter") or self.only_adds_matrix(op):
            results = self.as_tile(
                op, operands[0], operands[1], operands[2], operands[len(operands) - len(starts_of(op)) :]
            )
            if results is not None:
                return results
        return super().rewrite(op, operands)

    def only_adds_matrix(self, op: Op) -> bool:
        if self.uses is None or op.kind != "atomic" or self.uses[op.result] or op.result.dtype != float32:
            return False
        is_loose = op.attrs["order"] == "relaxed" and op.attrs["scope"] != "sys"
        return is_loose and op.attrs["fn"] == "add" and sum(extent > 1 for extent in op.result.shape) == 2

    def as_tile(self, op: Op, array: Value, mask: Value, tile: Value, indices: list[Value]) -> Sequence[Value] | None:
        assert isinstance(array.type, ArrayType)
        ranges = [found for index in indices if (found := _range(index))]
        along = {found.axis: axis for axis, found in enumerate(ranges) if found.axis is not None}
        long_axes = [axis for axis, extent in enumerate(tile.shape) if extent > 1]
        if len(ranges) < len(indices) or sorted(x.axis for x in ranges if x.axis is not None) != long_axes:
            return None
        if array.type.index_dtype != int32 or not _only_checks_bounds(mask, array, ranges, [], _DEEPEST):
            return None
        starts, axes = [self.start(found) for found in ranges], tuple(map(along.get, range(len(tile.shape))))
        attrs: dict[str, Any] = op.attrs | {"axes": axes, "written_as": op.kind}
        if op.kind == "scatter":
            return self.builder.op("store", [array, tile, *starts], **attrs).results
        if op.kind == "atomic":
            build, attrs["axes"] = self.builder, tuple(along[axis] for axis in long_axes)
            matrix = build.reshape(tile, tuple(tile.shape[axis] for axis in long_axes))
            unread = build.constant(True, bool_, matrix.shape), build.constant(0.0, tile.dtype, matrix.shape)
            return build.op("atomic", [array, unread[0], matrix, unread[1], *starts], [matrix.type], **attrs).results
        if tile.constant is None:
            return None
        return [self.builder.value("load", [array, *starts], tile.type, padding=tile.constant, **attrs)]

    def start(self, found: _Range) -> Value:
        build, start = self.builder, self.builder.constant(0, int32)
        for term in found.terms:
            scalar = build.reshape(term, ()) if term.constant is None else build.constant(term.constant, int32)
            start = build.map("add", start, scalar)
        return start
