"""Finds the rings whose slots are taken together and freed together, as those of a product's two operands are.

Such rings need only one set of barriers, the first's. That halves the waits in each step of both roles, which
otherwise set the pace if the steps are short.
"""

from itertools import groupby

from tilewright._backends.gpu.memory.shared_memory import Ring, SharedMemory
from tilewright._ir import Function, Op

#: A wait for a slot may move up past these, since neither the loader nor another group depends on them.
_HARMLESS = ("acquire", "permute", "reshape", "constant", "mma_start")


def find_leaders(consumer: Function, memory: SharedMemory) -> dict[Ring, Ring]:
    """For each ring that can use an earlier one's barriers, that one."""

    def ring_of(op: Op) -> Ring:
        return memory.rings[op.attrs["stream"]]

    #: For each ring, the runs of ops in which it is taken and freed. Rings with equal lists move as one.
    habits: dict[Ring, list[object]] = {}
    for block in consumer.blocks():
        for _, group in groupby(block.ops, lambda op: op.kind in _HARMLESS or (op.kind, *op.operands)):
            run = [op for op in group if op.kind in ("acquire", "release")]
            taken = [ring_of(op).index for op in run if op.kind == "acquire"]
            for op in run:
                ring = ring_of(op)
                is_alone = ring.by_threads or op.attrs.get("read_by_threads") or taken != sorted(taken)
                habits.setdefault(ring, [ring.slots]).append(op if is_alone else run[0])
    firsts: dict[tuple[object, ...], Ring] = {}
    leaders = {ring: firsts.setdefault(tuple(habits[ring]), ring) for ring in memory.distinct_rings}
    return {ring: leader for ring, leader in leaders.items() if leader is not ring}
