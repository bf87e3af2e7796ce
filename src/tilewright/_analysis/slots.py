"""How many blocks a processor holds, and which block runs where and when. A slot is the room for one block."""

import heapq
from dataclasses import dataclass

import numpy as np

from tilewright._analysis.devices import Profile
from tilewright._backends.gpu.plan import Plan
from tilewright._ir.numerics import Elements

#: Registers go to a warp in steps of this many for each thread, from one of the processor's four files.
_REGISTER_STEP, _REGISTER_FILES = 8, 4


@dataclass(frozen=True)
class Residency:
    #: Counted as the user's, several of which may be packed into one of the hardware's.
    blocks: int
    limited_by: str


def residency(plan: Plan, registers: int, profile: Profile) -> Residency:
    lanes, reserved = plan.target.lanes, plan.target.reserved_shared_bytes
    warp_registers = -(-max(registers, 1) // _REGISTER_STEP) * _REGISTER_STEP * lanes
    warps = profile.registers_per_processor // _REGISTER_FILES // warp_registers * _REGISTER_FILES
    limits = {
        "shared memory": (profile.shared_bytes + reserved) // (plan.memory.size_bytes + reserved),
        "threads": profile.threads_per_processor // plan.threads,
        "blocks": profile.blocks_per_processor,
        "registers": warps * lanes // plan.threads,
    }
    scarcest = min(limits, key=limits.__getitem__)
    return Residency(max(limits[scarcest], 1) * plan.packed, scarcest)


@dataclass(frozen=True)
class Placement:
    """Each vector has an entry for each traced block. Slot `n` is on processor `n % processors`."""

    per_processor: int
    slots: Elements
    starts: Elements
    lengths: Elements
    #: Whether a slot's blocks are fixed in advance, so that a slow slot falls ever further behind.
    is_dealt: bool

    def times(self, blocks: Elements, progress: Elements, drift: float) -> Elements:
        lag = drift * np.random.default_rng(0).standard_normal(int(self.slots.max()) + 1)[self.slots]
        delays = self.starts * lag if self.is_dealt else np.fmod(self.starts * lag, self.lengths.mean())
        return np.asarray(np.maximum(self.starts + delays, 0)[blocks] + progress * (self.lengths * (1 + lag))[blocks])


def place(plan: Plan, lengths: Elements, per_processor: int, processors: int) -> Placement:
    """A persistent kernel with even blocks deals them out in turn. Otherwise each goes to the first slot to be free."""
    count, numbers = per_processor * processors, np.arange(len(lengths))
    is_dealt = plan.order is not None and plan.order.persistent and not plan.order.uneven
    if is_dealt or lengths.max() < 1.05 * lengths.min():
        waves = np.append(lengths, np.zeros(-len(lengths) % count)).reshape(-1, count)
        starts = (waves.cumsum(axis=0) - waves).ravel()[numbers]
        return Placement(per_processor, numbers % count, starts, lengths, is_dealt)
    free, taken = [(0.0, slot) for slot in range(count)], []
    for length in lengths.tolist():
        start, slot = free[0]
        taken.append(heapq.heapreplace(free, (start + length, slot)))
    starts, slots = np.array(taken).T
    return Placement(per_processor, slots.astype(np.intp), starts, lengths, is_dealt)
