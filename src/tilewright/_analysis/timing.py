"""Predicts the time of a whole launch."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import numpy as np

from tilewright._analysis.behaviour import BEHAVIOUR, Behaviour
from tilewright._analysis.caches import Replay, replay
from tilewright._analysis.costs import FREE, Cost, Costs
from tilewright._analysis.devices import Profile
from tilewright._analysis.launches import Launch
from tilewright._analysis.memory import Memory
from tilewright._analysis.passes import Pass, Work, find_work, overlap, schedule, side_by_side, unit_demands
from tilewright._analysis.report import Phases
from tilewright._analysis.slots import Placement, Residency, place, residency
from tilewright._analysis.trace import Trace, trace_launch
from tilewright._analysis.transfers import Transfer, find_transfers
from tilewright._ir.numerics import Elements
from tilewright._ir.ops import LOOPS

#: Those of a processor.
UNITS = ("tensor", "alu", "special", "shared")
#: The end of a launch, when ever fewer slots are busy, is priced in at most this many parts.
_TAIL_PARTS = 12
#: A launch that keeps no unit busy for this share of its time is limited by something else.
BUSY_ENOUGH = 0.5


@dataclass(frozen=True)
class Study:
    """What follows from a launch alone, whatever the speed of the device."""

    launch: Launch
    trace: Trace
    transfers: list[Transfer]

    @staticmethod
    def of(launch: Launch) -> "Study":
        with np.errstate(all="ignore"):
            trace = trace_launch(launch)
            return Study(launch, trace, find_transfers(trace))


@dataclass
class Prediction:
    study: Study
    profile: Profile
    registers: int
    spill_bytes: int
    how: Behaviour = BEHAVIOUR

    def __post_init__(self) -> None:
        launch, trace, transfers, profile = self.study.launch, self.study.trace, self.study.transfers, self.profile
        self.plan = launch.plan
        self.costs = Costs(
            self.plan, profile, self.how, {each.op: each.requests for each in transfers if each.requests}
        )
        self.residency: Residency = residency(self.plan, self.registers, profile)

        # The order of events needs the lengths of the blocks, which need the caches' hits: so first, roughly, without.
        works, exponent = find_work(trace, self.costs, self.spill_bytes), self.how.issue_overlap
        demands = [unit_demands(work.cost, exponent) for work in works]
        cycles = (overlap(each, exponent) + work.cost.latency for work, each in zip(works, demands, strict=True))
        rough = self._lengths(works, cycles) + profile.dram_latency_us * profile.clock_mhz
        busy_cycles = float(self._lengths(works, map(max, demands)).sum())
        placement: Placement = place(self.plan, rough, self.residency.blocks, profile.processors)
        self.replay: Replay = replay(launch, trace, transfers, placement, profile, self.how, busy_cycles)
        self.memory = Memory(self.replay, self.costs)
        self.memory_time, self.waits = self.memory.time_of(transfers), self.memory.waits(trace)
        self.passes: list[Pass] = [schedule(work, trace, self.costs, self.waits) for work in works]

        #: The loader's copies, each with how often an average block makes it.
        self.fills = [
            (op, trace.mean_count(block))
            for block in self.plan.loader.blocks()
            for op in block.ops
            if op.kind == "fill"
        ]
        #: That of an average block.
        self.cost: Cost = sum((each.cost * trace.mean_count(each.body) for each in self.passes), FREE)
        self.cost += sum((self.costs.of(op) * count for op, count in self.fills), FREE)
        self._slot_cycles = self._fill_slots(placement)
        self.clock_mhz = profile.clock_mhz
        self.phases = self._phases()
        for _ in range(2 if self.cost.tensor else 0):
            self.clock_mhz = self._clock_under_load(self.phases)
            self.phases = self._phases()

    @property
    def time_us(self) -> float:
        return float(sum(vars(self.phases).values()))

    @property
    def l2_hit_rate(self) -> float | None:
        return self.replay.hit_rate(self.profile, self.how)

    @property
    def busy_us(self) -> dict[str, float]:
        """Of the device's L2 and DRAM, and of the units of its busiest processor."""
        blocks, memory, slots = self.study.trace.blocks, self.memory_time, self._slot_cycles
        processors = np.bincount(np.arange(len(slots)) % self.profile.processors, slots + 1)
        own_blocks = blocks * float(processors.max() / processors.sum())
        units = {name: float(getattr(self.cost, name) * own_blocks / self.clock_mhz) for name in UNITS}
        l2_us = max(memory.l2_us * blocks, memory.port_cycles * own_blocks / self.clock_mhz)
        return units | {"l2": float(l2_us), "dram": memory.dram_us * blocks}

    @property
    def limit(self) -> str:
        busy = self.busy_us
        busiest, time_us = max(busy, key=busy.__getitem__), self.time_us
        if busy[busiest] >= BUSY_ENOUGH * time_us:
            return busiest
        return "launch" if max(self.phases.launch_us, self._dispatch_us) >= BUSY_ENOUGH * time_us else "latency"

    def _lengths(self, works: Iterable[Work], cycles: Iterable[float]) -> Elements:
        """What each traced block takes by itself, if a pass through each of `works` takes these `cycles`."""
        return np.asarray(
            sum(self.study.trace.counts[work.body] * each for work, each in zip(works, cycles, strict=True))
        )

    @property
    def is_persistent(self) -> bool:
        return self.plan.order is not None and self.plan.order.persistent

    @cached_property
    def _entry_cycles(self) -> float:
        """Until the first of the data that is loaded ahead has arrived."""
        first = [
            wait.latency + wait.transfer for op, wait in self.waits.items() if op.kind in ("acquire", "stash_wait")
        ]
        setup = self.how.setup_cycles * bool(self.plan.memory.rings)
        return max(first, default=0) + setup + self.how.pairing_cycles * self.study.launch.is_paired

    @property
    def _gap_cycles(self) -> float:
        """Between two blocks in one slot. A tile that a block holds through its loops may have no second place."""
        if not self.is_persistent:
            return self._entry_cycles + self.how.turnaround_cycles
        first = takewhile(lambda op: op.kind not in LOOPS, self.plan.consumer.body.ops)
        held = [op for op in first if op.kind == "acquire" and self.plan.memory.rings[op.attrs["stream"]].slots == 1]
        return max((self.waits[op].latency + self.waits[op].transfer for op in held if op in self.waits), default=0)

    def _fill_slots(self, placement: Placement) -> Elements:
        """The cycles of work in each slot that gets any."""
        trace, slots = self.study.trace, placement.per_processor * self.profile.processors
        if trace.traced == trace.blocks:
            return np.bincount(placement.slots, self._block_cycles) - self._gap_cycles
        counts = trace.blocks // slots + (np.arange(slots) < trace.blocks % slots)
        return np.asarray(counts * self._block_cycles.mean() - self._gap_cycles)

    @cached_property
    def _block_cycles(self) -> Elements:
        """What each traced block takes by itself."""
        entries = self.study.trace.entries
        starts = sum(entries[each.loop] * each.alone_cycles for each in self.passes if each.loop and each.cost.tensor)
        lengths = self._lengths(self.passes, (each.cycles for each in self.passes))
        return lengths + starts * self.how.loop_start_share + self._gap_cycles

    @property
    def _dispatch_us(self) -> float:
        return 0 if self.is_persistent else self.study.trace.blocks / self.plan.packed / self.profile.blocks_per_us

    def _phases(self) -> Phases:
        """The slots' work is stretched by how much those that are still busy get in each other's way."""
        own, how = self.passes[0], self.how
        steady = sum(self._together_us(*part) for part in self._parts)
        steady = overlap([steady, self._dispatch_us], how.pipelined_overlap)
        first_load = next((span.stop_cycles for span in own.spans if span.resource == "latency"), 0)
        code = sum(each.cost.alu for each in self.passes) * self.profile.alu_per_cycle / self.plan.consumer_threads
        fill = self._entry_cycles + first_load + code * how.fetch_cycles
        drain = own.cycles - first_load + how.landing_cycles * any(each.writes for each in self.study.transfers)
        return Phases(self.profile.launch_us, fill / self.clock_mhz, steady, drain / self.clock_mhz)

    @cached_property
    def _parts(self) -> list[tuple[float, float, float]]:
        """For each stretch of the launch: its cycles for a slot by itself, the blocks of a slot, and the busy slots."""
        work = np.sort(np.floor(self._slot_cycles) + 1)
        # One block's own code is left out, since it starts and ends the launch with nothing to overlap.
        overlapping = 1 - min(self.passes[0].cycles / work[-1], 1)
        marks = np.unique(work[np.ceil(np.linspace(0, len(work) - 1, _TAIL_PARTS)).astype(np.intp)])
        cycles = np.diff(marks, prepend=0)
        slots = np.diff(np.minimum(work, marks[:, None]).sum(axis=1), prepend=0) / cycles
        blocks = cycles * self.study.trace.blocks / work.sum()
        return list(zip((cycles * overlapping).tolist(), blocks.tolist(), slots.tolist(), strict=True))

    def _together_us(self, alone_cycles: float, blocks: float, slots: float) -> float:
        """The time in which each of `slots` gets through `blocks`, which one by itself would in `alone_cycles`."""
        how, memory, neighbours = self.how, self.memory_time, math.ceil(slots / self.profile.processors)
        streams = [memory.l2_us * slots, memory.dram_us * slots]
        # Queues lengthen the part of that time which memory takes, and the rest hides it as well as it did before.
        alone_us, share = alone_cycles / self.clock_mhz, self._memory_share
        exponent = how.queue_overlap ** (1 - self._blocking_share) * how.blocking_overlap**self._blocking_share
        queued = overlap([alone_us * share, blocks * overlap(streams, how.stream_overlap)], exponent)
        rest = alone_us * (1 - share**how.pipelined_overlap) ** (1 / how.pipelined_overlap)
        port = blocks * memory.port_cycles / self.clock_mhz * neighbours
        waiting = overlap([rest, queued, port], how.pipelined_overlap)
        demands = [blocks * cycles / self.clock_mhz for cycles in unit_demands(self.cost, how.issue_overlap)]
        # The loader's threads make demands too, which a block's time by itself leaves out.
        return max(side_by_side(waiting, demands, neighbours, how.unit_overlap), max(demands) * neighbours)

    @cached_property
    def _memory_share(self) -> float:
        """Of a block's time by itself, what its loads would take if it had nothing else to do."""
        supply = self._lengths(self.passes, (each.supply_cycles for each in self.passes)) + self._gap_cycles
        ahead = min(float(supply.mean() / max(self._block_cycles.mean(), 1)), 1)
        return min(self._blocking_share + (1 - self._blocking_share) * ahead, 1)

    @cached_property
    def _blocking_share(self) -> float:
        """Of the bytes that are read, those that threads wait for."""
        reads = [(each.op, traffic.l2_bytes) for each, traffic in self.replay.traffic.items() if each.reads]
        total = sum(size for _, size in reads)
        return sum(size for op, size in reads if op.kind not in ("fill", "stash")) / total if total else 1

    def _clock_under_load(self, phases: Phases) -> float:
        """A card that draws too much power slows down, and products draw the most."""
        profile, trace, ops = self.profile, self.study.trace, self.plan.consumer.body.walk()
        products = [op.operands[0].dtype for op in ops if op.kind.startswith("mma") and self.costs.of(op).tensor]
        if not products:
            return profile.clock_mhz
        dtype = profile.multiplied_as(products[0])
        per_cycle = profile.tensor_flops_per_cycle[dtype] * profile.processors
        slowest = min(profile.sustained_tflops.get(dtype, math.inf) * 1e6 / per_cycle, profile.clock_mhz)
        busy = (self.cost.tensor + self.cost.alu * self.how.alu_power) * trace.blocks / profile.processors
        power = min(busy / (sum(vars(phases).values()) * self.clock_mhz), 1)
        return profile.clock_mhz - (profile.clock_mhz - slowest) * math.pow(power, self.how.throttling_sharpness)
