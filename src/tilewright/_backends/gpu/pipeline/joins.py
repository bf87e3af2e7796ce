"""Finds the loads that are only joined, such as the pages of a cache, so that they can fill one slot of a ring."""

import math
from collections.abc import Sequence

from tilewright._backends.gpu.memory.accesses import Accesses
from tilewright._ir import Function, Op, TileType, Value
from tilewright._passes import optimize
from tilewright._passes.rewrite import Rewriter, count_uses, has_ops


def join_loads(function: Function) -> Function:
    """Gives a `cat` of loads its plainest form: views follow it, no `cat` feeds another, and the loads come just
    before it, in order. A loader that worked on two slots at once could wait for one while consumers need the other."""
    return optimize(_Joiner(function).run(function)) if has_ops(function, "cat") else function


def joined_loads(function: Function) -> dict[Op, list[Op]]:
    """For each `cat` of that form, its loads."""
    uses, joined = count_uses(function.body), {}
    for block in function.blocks():
        reads: list[Op] = []
        for op in block.ops:
            if op.kind in ("load", "gather") or op.blocks:
                reads.append(op)
            elif op.kind == "cat":
                loads = reads[-len(op.operands) :]
                if loads == [uses[tile] == 1 and tile.made_by("load") for tile in op.operands]:
                    joined[op] = loads
    return joined


class _Joiner(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.accesses, self.uses = Accesses(function), count_uses(function.body)
        #: The loads that may be moved, and what is made of them alone, in the new function.
        self.movable: set[Value] = set()

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        is_local = all(tile in self.movable and tile.op in self.builder.block.ops for tile in operands)
        joined = self.join(operands, op.attrs["axis"]) if op.kind == "cat" and is_local else None
        results = [self.builder.reshape(joined, op.result.shape)] if joined else super().rewrite(op, operands)
        is_load = op.kind == "load" and self.accesses.is_read_only(op)
        if (joined or is_load or (op.kind in ("reshape", "permute") and is_local)) and self.uses[op.result] == 1:
            self.movable.update(results)
        return results

    def join(self, tiles: list[Value], axis: int) -> Value | None:
        """Their elements in the order that `cat` gives them, though perhaps in another shape."""
        ops = [tile.op for tile in tiles if tile.op]
        sources, first = [op.operands[0] for op in ops], ops[0]
        if all(op.kind == "permute" and op.attrs == first.attrs for op in ops):
            axes = first.attrs["axes"]
            inner = self.join(sources, axes[axis])
            return inner and self.builder.permute(self.builder.reshape(inner, _joined(sources, axes[axis])), axes)
        if all(
            op.kind == "reshape" and source.shape == sources[0].shape for op, source in zip(ops, sources, strict=True)
        ):
            # Either way, the parts take turns after the same number of elements.
            shape, outside = sources[0].shape, math.prod(tiles[0].shape[:axis])
            along = next((each for each in range(len(shape)) if math.prod(shape[:each]) == outside), None)
            return None if along is None else self.join(sources, along)
        parts = [
            x for op in ops for x in (op.operands if (op.kind, op.attrs.get("axis")) == ("cat", axis) else op.results)
        ]
        loads = [load for part in parts if (load := part.made_by("load"))]
        if len(loads) < len(parts):
            return None
        build, location = self.builder, self.builder.location
        for index, load in enumerate(loads):
            build.location = load.location
            parts[index] = build.value("load", load.operands, load.result.type, **load.attrs)
        build.location = location
        return build.value("cat", parts, TileType(parts[0].dtype, _joined(parts, axis)), axis=axis)


def _joined(tiles: Sequence[Value], axis: int) -> tuple[int, ...]:
    extent = sum(tile.shape[axis] for tile in tiles)
    return tuple(extent if index == axis else n for index, n in enumerate(tiles[0].shape))
