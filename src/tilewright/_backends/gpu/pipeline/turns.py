"""Makes the consumer groups take turns at the unit that sets the pace.

Groups that start their products together also finish together, and then leave the tensor cores idle while all of
them do arithmetic. Nothing else pushes them apart, so a token goes round. All groups follow the same control flow,
which means that each turn that is taken is also passed on.
"""

from tilewright._backends.gpu.pipeline.balance import is_arithmetic_bound
from tilewright._backends.gpu.target import Target
from tilewright._ir import Function, Op
from tilewright._ir.ops import LOOPS, PURE


def take_turns(consumer: Function, threads: int, target: Target) -> None:
    """In each scheduled loop that works on one product's result in order to start another, or computes an operand."""
    for block in consumer.blocks():
        ops, block.ops = block.ops, []
        for op in ops:
            if op.kind not in LOOPS:
                block.ops.append(op)
            elif not _can_take_turns(body := op.blocks[0].ops):
                _share_starts(body)
                block.ops.append(op)
            elif is_arithmetic_bound(op.blocks[0], threads, target):
                _share_arithmetic(body)
                block.ops.append(op)
            else:
                _share_products(body)
                _enter(block.ops, op)


def _enter(ops: list[Op], loop: Op) -> None:
    """Appends a loop that starts and ends within a turn.

    A group keeps the token between the parts of a split loop. Passing it on would cost half a step, even for a part
    with no steps. The parts take the same slots in the same order, so this waits for nothing that a next step does not.
    """
    last = next((i for i in reversed(range(len(ops))) if not _never_waits_for_others(ops[i])), 0)
    if (
        last
        and ops[last - 1].kind in LOOPS
        and ops[last].kind == "pass_turn"
        and _slots_taken(ops[last - 1]) == _slots_taken(loop)
    ):
        del ops[last]
    else:
        ops.append(Op("take_turn", []))
    ops += [loop, Op("pass_turn", [])]


def _never_waits_for_others(op: Op) -> bool:
    return op.kind in PURE - {"mma"} | {"mma_wait", "release", "renumber", "fold_lanes", "first_lane"}


def _slots_taken(loop: Op) -> list[object]:
    acquires = (op for op in loop.blocks[0].ops if op.kind == "acquire")
    return [(op.location, op.attrs["stream"].tensor_map, op.result.type) for op in acquires]


def _starts_and_waits(ops: list[Op]) -> list[list[int]]:
    return [[index for index, op in enumerate(ops) if op.kind == kind] for kind in ("mma_start", "mma_wait")]


def _can_take_turns(ops: list[Op]) -> bool:
    starts, waits = _starts_and_waits(ops)
    if not (starts and waits) or not starts[0] < waits[0] <= waits[-1] < starts[-1]:
        return False
    # Groups that meet at a barrier in every step cannot be kept apart, and one must not hold the token there.
    if any(inner.kind in {"to_shared", "sync", *LOOPS} for op in ops for inner in op.walk()):
        return False
    # Loads in branches may share a ring, whose slots the group with the token would use up while the others wait.
    return not any(inner.kind == "acquire" for op in ops if op.blocks for inner in op.walk())


def _share_products(ops: list[Op]) -> None:
    """A turn runs from the starts that end one step to those that begin the next."""
    starts, waits = _starts_and_waits(ops)
    ops.insert(min(start for start in starts if start > waits[-1]), Op("take_turn", []))
    ops.insert(max(start for start in starts if start < waits[0]) + 1, Op("pass_turn", []))


def _share_starts(ops: list[Op]) -> None:
    """A group must wait for its last product before it makes the next one's operand in the same registers. A turn is
    that product's start alone, so that it runs in one piece, and the others' cover the wait and the arithmetic."""
    if not any(inner.kind in {"to_shared", "sync", *LOOPS} for op in ops for inner in op.walk()):
        for start in [op for op in ops if op.kind == "mma_start" and op.operands[0].made_by("pack") in ops]:
            ops[ops.index(start) : ops.index(start) + 1] = Op("take_turn", []), start, Op("pass_turn", [])


def _share_arithmetic(ops: list[Op]) -> None:
    """A turn runs from the first wait to the next reduction or start. It need not cover all of the arithmetic:
    two warps keep the special-function unit busier than one can."""
    first = next(i for i in range(_starts_and_waits(ops)[1][0], len(ops)) if ops[i].kind not in ("mma_wait", "release"))
    last = next(i for i in range(first, len(ops)) if ops[i].kind in ("reduce", "mma_start"))
    ops.insert(last + (ops[last].kind == "reduce"), Op("pass_turn", []))
    ops.insert(first, Op("take_turn", [], attrs={"before_arithmetic": True}))
