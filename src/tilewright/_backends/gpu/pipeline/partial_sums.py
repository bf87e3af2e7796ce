"""Leaves the shuffles and barriers of a sum until after the loop, if the loop only accumulates it.

`total = total * decay + sum(x)` is linear in `total`, so the threads that would share the sum can each keep a part.
"""

from tilewright._backends.gpu.pipeline.balance import is_arithmetic_bound
from tilewright._backends.gpu.target import Target
from tilewright._ir import Block, Builder, Function, Op, Value
from tilewright._ir.ops import LOOPS, carried
from tilewright._passes.rewrite import count_uses


def defer_shuffles(consumer: Function, threads: int, target: Target) -> None:
    for block in consumer.blocks():
        ops, block.ops = block.ops, []
        for op in ops:
            if op.kind in LOOPS:
                _defer(op, Builder(block, op.location), is_arithmetic_bound(op.blocks[0], threads, target))
            else:
                block.ops.append(op)


def _defer(loop: Op, build: Builder, seeded: bool) -> None:
    (body,), after = loop.blocks, Builder(Block(), loop.location)
    for index, (init, arg, new, result) in enumerate(carried(loop)):
        if not (found := _accumulated_sum(body, arg, new)):
            continue
        addition, (total, *exchange), kept = found
        lanes, total.attrs["lanes"] = total.attrs["lanes"], ()
        loop.results[index] = Value(result.type, loop, result.name)
        fold = after.op("fold_lanes", [loop.results[index]], fn="add", lanes=lanes)
        if exchange:
            lanes = exchange[-1].attrs["sharers"]
            _give(total.result, fold)
            _give(exchange[-1].result, total)
            body.ops = [op for op in body.ops if op not in exchange]
            after.block.ops += exchange
        _give(result, after.block.ops[-1])
        if seeded:
            # A sum that starts from what is kept makes ptxas compute `decay` early, and do its other uses in the gaps
            # between special functions. That shortens the arithmetic, but slows a loop that the tensor cores bound.
            addition.kind, addition.operands, addition.attrs = "reduce", [*total.operands, kept], total.attrs
            body.ops.remove(total)
        position = len(loop.operands) - len(loop.results) + index
        loop.operands[position] = build.value("first_lane", [init], init.type, lanes=lanes)
    build.block.ops += [loop, *after.block.ops]


def _give(value: Value, op: Op) -> None:
    value.op, op.results = op, [value]


def _accumulated_sum(body: Block, arg: Value, new: Value) -> tuple[Op, list[Op], Value] | None:
    """If `new` is `kept + sum(...)`, where `kept` is `arg` or a multiple of it: the addition, the sum and `kept`."""
    uses, addition = count_uses(body), new.made_by("map")
    if not addition or addition.attrs != {"fn": "add"} or uses[arg] != 1 or uses[new] != 1:
        return None
    for kept, added in (addition.operands, addition.operands[::-1]):
        scaling, total = kept.made_by("map"), added.made_by("reduce")
        is_multiple = scaling and scaling.attrs == {"fn": "mul"} and arg in scaling.operands and uses[kept] == 1
        if (kept is arg or is_multiple) and total and total in body.ops and uses[added] == 1:
            return (addition, ops, kept) if total.attrs["fn"] == "add" and (ops := _shared_fold(total)) else None
    return None


def _shared_fold(last: Op) -> list[Op]:
    """The ops of a fold that threads share: the one within warps, and then any that take it across them."""
    if not last.attrs.get("sharers"):
        return [last] if last.attrs["lanes"] else []
    ops = [last]
    while move := ops[0].operands[0].made_by("renumber", "from_shared", "reshape", "to_shared"):
        ops.insert(0, move)
    first = ops[0].operands[0].made_by("reduce")
    return [first, *ops] if first else []
