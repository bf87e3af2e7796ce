"""Makes the consumer groups take turns at the tensor cores.

Groups that start their products together also finish together, and then leave the tensor cores idle while all of
them do arithmetic. Nothing else pushes them apart, so a token goes round. All groups follow the same control flow,
which means that each turn that is taken is also passed on.
"""

from tilewright._ir import Function, Op
from tilewright._ir.ops import LOOPS


def take_turns(consumer: Function) -> None:
    """In each scheduled loop that works on one product's result in order to start another.

    A turn runs from the starts that end one step to those that begin the next.
    """
    for block in consumer.blocks():
        ops, block.ops = block.ops, []
        for op in ops:
            if op.kind in LOOPS and _share_out(op.blocks[0].ops):
                block.ops += [Op("take_turn", []), op, Op("pass_turn", [])]
            else:
                block.ops.append(op)


def _share_out(ops: list[Op]) -> bool:
    starts, waits = ([i for i, op in enumerate(ops) if op.kind == kind] for kind in ("mma_start", "mma_wait"))
    if not (starts and waits) or not starts[0] < waits[0] <= waits[-1] < starts[-1]:
        return False
    # Groups that meet at a barrier in every step cannot be kept apart, and one must not hold the token there.
    if any(inner.kind in {"to_shared", "sync", *LOOPS} for op in ops for inner in op.walk()):
        return False
    # Loads in branches may share a ring, whose slots the group with the token would use up while the others wait.
    if any(inner.kind == "acquire" for op in ops if op.blocks for inner in op.walk()):
        return False
    ops.insert(min(start for start in starts if start > waits[-1]), Op("take_turn", []))
    ops.insert(max(start for start in starts if start < waits[0]) + 1, Op("pass_turn", []))
    return True
