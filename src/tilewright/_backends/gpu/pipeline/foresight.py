"""Finds what must be repeated in order to make a loop's loads some steps early."""

from collections.abc import Iterable
from dataclasses import dataclass

from tilewright._backends.gpu.memory.accesses import Accesses
from tilewright._ir import Block, Op, Value
from tilewright._ir.ops import PURE, carried

#: Loads of more indices than this would hold too many registers.
_MOST_INDICES = 1024


@dataclass(frozen=True)
class Foresight:
    """The part of a loop's body that some of its loads depend on."""

    #: Repeated as they are, with all that they contain.
    ops: frozenset[Op]
    #: The loop's variables that those read, by number. A second copy of each runs ahead.
    variables: tuple[int, ...]


def reads_in(block: Block) -> list[Op]:
    """The loads that a step makes at most once."""
    inner = (load for op in block.ops if op.kind == "if" for branch in op.blocks for load in reads_in(branch))
    return [*(op for op in block.ops if op.kind in ("load", "gather")), *inner]


def foresee(loop: Op, loads: Iterable[Op], accesses: Accesses) -> Foresight | None:
    """None if their positions, or whether they run, cannot be known without doing the loop's real work."""
    (body,), wanted = loop.blocks, set(loads)
    inside, variables = set(body.walk()), {arg: (number, new) for number, (_, arg, new, _) in enumerate(carried(loop))}
    queue = [x for op in inside if not wanted.isdisjoint(op.walk()) for x in op.operands]
    queue += body.yields[:1] if loop.kind == "while" else []
    ops, numbers = set[Op](), set[int]()
    while queue:
        value = queue.pop()
        if value in variables:
            number, new = variables.pop(value)
            numbers.add(number)
            queue.append(new)
        elif value.op and value.op in inside and value.op not in ops:
            if not all(op not in wanted and _is_repeatable(op, accesses) for op in value.op.walk()):
                return None
            ops.add(value.op)
            queue += value.op.reads()
    return Foresight(frozenset(ops), tuple(sorted(numbers)))


def _is_repeatable(op: Op, accesses: Accesses) -> bool:
    """Two copies of arithmetic on floats might round differently."""
    if op.kind in ("load", "gather"):
        return accesses.is_read_only(op) and op.result.size <= _MOST_INDICES
    is_inexact = op.kind == "mma" or (op.kind in ("map", "reduce", "scan") and _is_float(op.result))
    return bool(op.blocks) or (op.kind in PURE and not is_inexact)


def _is_float(value: Value) -> bool:
    return value.dtype.is_float and value.op is not None and value.op.attrs["fn"] not in ("cast", "select")
