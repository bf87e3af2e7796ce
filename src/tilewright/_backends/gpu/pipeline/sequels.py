"""Finds the loops that go on where another has stopped, as the parts of a split loop do. Such a pair shares one
pipeline, which would otherwise drain and fill again between them."""

from itertools import pairwise

from tilewright._backends.gpu.pipeline.stages import Pipeline
from tilewright._ir import Function, Op, Value
from tilewright._ir.ops import PURE


def find_sequels(function: Function, pipelines: dict[Op, Pipeline]) -> dict[Op, Op]:
    """For the first loop of each pair, the second. The code for the second's end is moved up before the first."""
    sequels: dict[Op, Op] = {}
    for block in function.blocks():
        for second, first in pairwise([op for op in reversed(block.ops) if op.blocks]):
            is_free = first in pipelines and second in pipelines and second not in sequels
            if is_free and _goes_on(first, second, pipelines) and _move_up(block.ops, second.operands[1], first):
                sequels[first] = second
    return sequels


def _goes_on(first: Op, second: Op, pipelines: dict[Op, Pipeline]) -> bool:
    """Whether the second counts on from the first, and would fill the ring with the same tiles at the same count."""
    loops, (ours, theirs) = (first, second), (pipelines[first].stages, pipelines[second].stages)
    if any(loop.kind != "for" or loop.operands[2].constant != 1 for loop in loops):
        return False
    if first.operands[1] is not second.operands[0] or list(map(len, ours)) != list(map(len, theirs)):
        return False
    tops, same = {op for loop in loops for op in loop.blocks[0].ops}, {tuple(x.blocks[0].args[0] for x in loops)}
    queue = [(x.result, y.result) for stages in zip(ours, theirs, strict=True) for x, y in zip(*stages, strict=True)]
    while queue:
        one, other = pair = queue.pop()
        if one is other or pair in same:
            continue
        same.add(pair)
        if not (one.op and other.op and {one.op, other.op} <= tops and _form(one.op) == _form(other.op)):
            return False
        queue += zip(one.op.operands, other.op.operands, strict=True)
    return True


def _form(op: Op) -> object:
    attrs = {name: vars(value) if name == "stream" else value for name, value in op.attrs.items()}
    return op if op.blocks else (op.kind, op.result.type, len(op.operands), repr(attrs))


def _move_up(ops: list[Op], value: Value, loop: Op) -> bool:
    place, needed, moved = ops.index(loop), {value}, list[Op]()
    for op in reversed(ops[place:]):
        if not needed.isdisjoint(op.results):
            if op.kind not in PURE:
                return False
            needed.update(op.operands)
            moved.insert(0, op)
    ops[place:] = [*moved, *(op for op in ops[place:] if op not in moved)]
    return True
