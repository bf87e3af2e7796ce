"""All the decisions about a kernel, as one value."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from tilewright._backends.base import Remark
from tilewright._backends.gpu.grid import BlockOrder
from tilewright._backends.gpu.memory.shared_memory import Ring, SharedMemory
from tilewright._backends.gpu.pipeline.clusters import Pairing
from tilewright._backends.gpu.pipeline.stages import Pipeline
from tilewright._backends.gpu.target import Target
from tilewright._backends.gpu.threads import blocks_to_keep_room_for
from tilewright._ir import Function
from tilewright._ir.ops import LOOPS
from tilewright._passes.rewrite import has_ops


@dataclass(frozen=True)
class Economy:
    """What a plan may spend shared memory on."""

    streamed: Literal["all", "operands", "none"]
    stages_stores: bool = True
    #: Whether even modest tiles change layout a piece at a time.
    in_pieces: bool = False
    #: The most that the ring of a software pipeline may take.
    ring_bytes: int = 0


@dataclass(frozen=True)
class Plan:
    target: Target
    economy: Economy
    #: The two roles, in placed IR. The loader's body is empty if there are no rings.
    loader: Function
    consumer: Function
    #: Whether the loader is a group of threads, and not one.
    wide_loader: bool
    consumer_threads: int
    memory: SharedMemory
    #: Set if blocks are persistent.
    order: BlockOrder | None
    #: Otherwise: the grid's axes, fastest first, and how many of the user's blocks share one of the hardware's.
    axes: tuple[int, ...]
    packed: int
    remarks: tuple[Remark, ...]
    #: Each of the user's blocks runs as this many, side by side along axis 0.
    pieces: int = 1
    pairing: Pairing | None = None
    #: The rings that use another's barriers.
    leaders: Mapping[Ring, Ring] = field(default_factory=dict)
    #: Makes room for two blocks where the compiler would else choose.
    is_squeezed: bool = False

    @property
    def register_split(self) -> tuple[int, int] | None:
        groups, spare = divmod(self.consumer_threads, self.target.group_threads)
        splits = self.target.wide_register_split if self.wide_loader else self.target.register_split
        if not self.wide_loader and any("is_crowded" in op.attrs for op in self.consumer.body.walk()):
            splits = {**splits, **self.target.crowded_register_split}
        return splits.get(groups) if self.memory.rings and not spare else None

    @property
    def threads(self) -> int:
        loader = self.target.group_threads if self.register_split or self.wide_loader else self.target.lanes
        return self.consumer_threads * self.packed + (loader if self.memory.rings else 0)

    @property
    def resident_blocks(self) -> int:
        """How many blocks the compiler must leave registers for. With 1 it spends them freely, which suits a loop;
        with 0 it chooses."""
        if self.memory.rings or any(op.kind in LOOPS for op in self.consumer.body.walk()):
            return 1
        return 2 if self.is_squeezed else blocks_to_keep_room_for(self.consumer, self.consumer_threads, self.target)

    @property
    def pipelines(self) -> list[Pipeline]:
        return [op.attrs["pipeline"] for op in self.consumer.body.walk() if op.kind == "pipeline_open"]

    @property
    def loop_slots(self) -> int:
        """The fewest that any loop's ring has, or 0 if there is none."""
        return min((pipeline.slots for pipeline in self.pipelines), default=self.memory.loop_slots)

    @property
    def runs_ahead(self) -> bool:
        return bool(self.memory.rings or self.pipelines)

    def is_shared(self, ring: Ring) -> bool:
        """Whether both blocks of a pair fill and free it."""
        return self.pairing is not None and ring in self.pairing.rings

    def team(self, leader: Ring) -> list[Ring]:
        """The rings that use this one's barriers."""
        return [ring for ring in self.memory.distinct_rings if self.leaders.get(ring, ring) is leader]

    @property
    def awaits_previous(self) -> bool:
        return has_ops(self.consumer, "await_previous")

    @property
    def fits(self) -> bool:
        return self.memory.size_bytes <= self.target.shared_bytes
