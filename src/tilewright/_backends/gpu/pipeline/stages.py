"""Divides a loop's step into the stages of a software pipeline, for targets that have no loader.

A stage is a set of tiles that fills one slot of the loop's ring. One barrier starts it, which says both that its own
slot is full and that the last stage's is free. A step is one stage if two such slots fit. Otherwise the tiles whose
lifetimes do not overlap, as those of attention's keys and values do not, are stages of their own.
"""

from dataclasses import dataclass, field

from tilewright._backends.gpu.memory.accesses import Accesses
from tilewright._backends.gpu.memory.copies import Stream
from tilewright._backends.gpu.placed import SWIZZLE_BYTES
from tilewright._backends.gpu.target import Target
from tilewright._ir import Op, Value

#: What a block keeps on its way, within these numbers of slots.
_ENOUGH_BYTES, _FEWEST_SLOTS, _MOST_SLOTS = 48 << 10, 3, 6


@dataclass(eq=False)
class Pipeline:
    #: That of its ring, which a loop shares with its sequel.
    index: int
    slots: int
    slot_bytes: int
    #: The loads of each stage, in the order in which a step reads them.
    stages: list[list[Op]]
    #: Where each tile lies in its slot.
    offsets: dict[Stream, int] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"{self.slots} slots"

    @property
    def size_bytes(self) -> int:
        return self.slots * self.slot_bytes

    def lead(self, stage: int) -> int:
        """How many steps early the loads of a stage are made."""
        return len(range(stage, self.slots - 1, len(self.stages)))


def sink_loads(loop: Op) -> None:
    """Moves each streamed load, with its views, down to its first real use."""
    body, waiting = loop.blocks[0], list[Op]()
    ops, body.ops = body.ops, []

    def append(op: Op) -> None:
        needed = {value.op for value in op.reads()}
        for earlier in [other for other in waiting if other in needed]:
            if earlier in waiting:
                waiting.remove(earlier)
                append(earlier)
        body.ops.append(op)

    for op in ops:
        is_view = op.kind in ("permute", "reshape", "cat") and all(tile.op in waiting for tile in op.operands)
        (waiting.append if is_view or "stream" in op.attrs else append)(op)
    body.ops += waiting


def plan_stages(loop: Op, index: int, room_bytes: int, accesses: Accesses, target: Target) -> Pipeline:
    """For a loop whose loads have the attribute `stream`, and have been sunk."""
    stages = _apart(loop)
    whole = [load for stage in stages for load in stage]
    stages = [whole] if 2 * _size_bytes(whole) <= room_bytes else stages
    slot_bytes = max(map(_size_bytes, stages))
    wanted = min(max(1 + _ENOUGH_BYTES // slot_bytes, _FEWEST_SLOTS), _MOST_SLOTS)
    wanted = accesses.function.hints.get("num_stages", 0) * len(stages) or wanted
    wanted = wanted if target.copies_asynchronously else 2  # registers hold only the next stage
    pipeline = Pipeline(index, max(min(wanted, room_bytes // slot_bytes), 1), slot_bytes, stages)
    for stage in stages:
        for number, load in enumerate(stage):
            pipeline.offsets.setdefault(load.attrs["stream"], _size_bytes(stage[:number]))
    return pipeline


def _size_bytes(loads: list[Op]) -> int:
    line = SWIZZLE_BYTES[0]
    return sum(-(-stream.buffer.size_bytes // line) * line for stream in {load.attrs["stream"] for load in loads})


def _apart(loop: Op) -> list[list[Op]]:
    """As many stages as there can be."""
    (body,), stages = loop.blocks, list[list[Op]]()
    last_use = {value: index for index, op in enumerate(body.ops) for value in op.reads()}
    last_use |= dict.fromkeys(body.yields, len(body.ops))
    in_slot, busy_until = set[Value](), -1
    for index, op in enumerate(body.ops):
        if loads := [inner for inner in op.walk() if "stream" in inner.attrs]:
            if index > busy_until:
                stages.append([])
            stages[-1] += loads
        if "stream" in op.attrs or (_may_read_late(op) and not in_slot.isdisjoint(op.operands)):
            in_slot.add(op.result)
            busy_until = max(busy_until, last_use.get(op.result, index))
    return stages


def _may_read_late(op: Op) -> bool:
    """Whether placement may leave it to the users of the result to read the operands."""
    if op.kind in ("map", "broadcast"):
        return op.attrs.get("fn") == "cast" or not op.result.dtype.is_float
    return op.kind in ("permute", "reshape", "cat")
