"""Divides shared memory between scratch buffers, rings, staging for stores, and barriers."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from tilewright._backends.gpu.memory.copies import STAGING_BYTES, Stream
from tilewright._backends.gpu.memory.prefetch import Stash
from tilewright._backends.gpu.placed import SWIZZLE_BYTES, SWIZZLE_ROWS, InShared, buffer_of, layout_of
from tilewright._backends.gpu.target import Target
from tilewright._ir import VECTOR_BYTES, Block, Function, Op, Value
from tilewright._ir.ops import LOOPS

BARRIER_BYTES = 8
#: The ring through which the loader tells the consumers their next block: slots, each of four words.
WORK_SLOTS, WORK_SLOT_BYTES = 2, 16
_ALIGN_BYTES, _STASH_ALIGN_BYTES = SWIZZLE_BYTES[0] * SWIZZLE_ROWS, SWIZZLE_BYTES[0]
#: How spare memory is spent, in order. A loop's rings need a third slot most; stores and the loads before a loop
#: only need a second buffer.
_GROWTH = (("loop", 3), ("staging", 2), ("loop", 4), ("once", 2), ("loop", 5), ("staging", 4), ("loop", 6), ("loop", 8))
#: Blocks to a multiprocessor, and the slots that their loops must still have.
_SHARING = ((4, 4), (3, 4), (2, 2))
#: The last few small buffers keep their bytes even when dead, which spares the next one a barrier.
_RECENT_BUFFERS, _SMALL_BYTES = 3, 512


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step


@dataclass(eq=False)
class Ring:
    """Slots that the loader fills and the consumers free, in order. Each has a full and an empty barrier."""

    index: int
    slot_bytes: int
    #: Whether the loader's threads fill it, and not the copy engine.
    by_threads: bool
    in_loop: bool = False
    fewest_slots: int = 1
    slots: int = 0
    offset: int = 0
    barriers: int = 0


@dataclass
class StashPlace:
    index: int
    slot_bytes: int = 0
    #: Where each load's tile is in the first slot.
    offsets: dict[object, int] = field(default_factory=dict)


@dataclass
class SharedMemory:
    buffers: dict[Value, int] = field(default_factory=dict)
    rings: dict[Stream, Ring] = field(default_factory=dict)
    stashes: dict[Stash, StashPlace] = field(default_factory=dict)
    #: Each warp has `staging_buffers` buffers of its own from here on.
    staging: int = 0
    staging_buffers: int = 0
    #: The work ring's slots, followed by its barriers.
    work: int = 0
    size_bytes: int = 0

    @property
    def distinct_rings(self) -> list[Ring]:
        return list(dict.fromkeys(self.rings.values()))

    @property
    def loop_rings(self) -> list[Ring]:
        return [ring for ring in self.distinct_rings if ring.in_loop]

    @property
    def loop_slots(self) -> int:
        return min((ring.slots for ring in self.loop_rings), default=0)


def allocate(loader: Function, consumer: Function, threads: int, target: Target) -> SharedMemory:
    """The result is larger than the target's if even the smallest arrangement is."""
    warps, reserved = threads // target.lanes, target.reserved_shared_bytes
    memory = SharedMemory(rings=_share_rings(consumer.body) if target.has_roles else {})
    scratch_bytes = _overlay(loader.body, memory.buffers, _overlay(consumer.body, memory.buffers, 0))
    scratch_bytes = _place_stashes(consumer.body, memory.stashes, scratch_bytes, threads)
    stages = target.has_roles and any("staging" in op.attrs for op in consumer.body.walk())

    def arrange(loop: int, once: int, staging: int) -> int:
        end = _round_up(scratch_bytes, _ALIGN_BYTES) if memory.rings or stages else scratch_bytes
        memory.staging, memory.staging_buffers = end, staging if stages else 0
        end += memory.staging_buffers * warps * STAGING_BYTES
        for ring in memory.distinct_rings:
            ring.offset, ring.slots = end, max(loop if ring.in_loop else once, ring.fewest_slots)
            end += ring.slots * ring.slot_bytes
        memory.work = end
        end += WORK_SLOTS * (WORK_SLOT_BYTES + 2 * BARRIER_BYTES) if memory.rings else 0
        for ring in memory.distinct_rings:
            ring.barriers = end
            end += 2 * ring.slots * BARRIER_BYTES
        return end

    # With one slot to a ring, the load for one product of a step still overlaps the others.
    forced = consumer.hints.get("num_stages")
    counts = {"loop": forced or (2 if arrange(2, 1, 1) <= target.shared_bytes else 1), "once": 1, "staging": 1}
    # One group alone cannot overlap its products with its arithmetic, but two blocks can.
    budgets = [((target.shared_bytes + reserved) // blocks - reserved, slots) for blocks, slots in _SHARING]
    shares = (
        size for size, slots in budgets if threads <= target.group_threads and arrange(forced or slots, 1, 1) <= size
    )
    budget_bytes = next(shares, target.shared_bytes)
    for part, count in _GROWTH:
        if not (forced and part == "loop") and arrange(**counts | {part: count}) <= budget_bytes:
            counts[part] = count
    memory.size_bytes = arrange(**counts)
    return memory


def _place_stashes(body: Block, places: dict[Stash, StashPlace], end: int, threads: int) -> int:
    reads = [op for op in body.walk() if op.kind == "unstash"]
    for stash in dict.fromkeys(op.attrs["stash"] for op in reads):
        place, end = places.setdefault(stash, StashPlace(len(places))), _round_up(end, _STASH_ALIGN_BYTES)
        for op in (op for op in reads if op.attrs["stash"] is stash):
            place.offsets[op.attrs["key"]] = end + place.slot_bytes
            place.slot_bytes += _round_up(
                layout_of(op.result).count * op.result.dtype.itemsize * threads, _STASH_ALIGN_BYTES
            )
        end += stash.slots * place.slot_bytes
    return end


@dataclass
class _Tenancy:
    """When a stream holds slots, in the numbering of a walk through the program."""

    block: Block
    first: int
    last: int
    in_loop: bool
    fewest_slots: int

    def avoids(self, other: _Tenancy) -> bool:
        return self.block is not other.block and (self.last < other.first or other.last < self.first)


def _tenancies(body: Block) -> dict[Stream, _Tenancy]:
    position = {op: index for index, op in enumerate(body.walk())}
    tenancies = {}

    def visit(block: Block, loop: Op | None) -> None:
        for op in block.ops:
            for inner in op.blocks:
                visit(inner, op if op.kind in LOOPS else loop)
            if op.kind == "acquire":
                stream = op.attrs["stream"]
                releases = [other for other in position if other.kind == "release" and other.attrs["stream"] is stream]
                crosses_edge = any(release.operands for release in releases)
                is_innermost = loop is not None and not any(inner.kind in LOOPS for inner in loop.blocks[0].walk())
                first = position[loop if loop and crosses_edge else op]
                last, fewest = position[releases[-1]], 1 + _frees_late(block, op)
                tenancies[stream] = _Tenancy(block, first, last, crosses_edge or is_innermost, fewest)

    visit(body, None)
    return tenancies


def _frees_late(block: Block, acquire: Op) -> bool:
    """Whether a group may ask for a slot while it holds the last step's, or keeps another group from freeing that."""
    turns = [op.kind for op in block.ops if op.kind in ("take_turn", "pass_turn")]
    has_turn, has_acquired = turns[-1:] == ["take_turn"], False
    for op in block.ops:
        has_turn = op.kind == "take_turn" or (has_turn and op.kind != "pass_turn")
        has_acquired |= op is acquire
        is_own = op.kind == "release" and op.attrs["stream"] is acquire.attrs["stream"]
        if is_own and (has_turn or (has_acquired and op.operands)):
            return True
    return False


def _share_rings(body: Block) -> dict[Stream, Ring]:
    """Equal loads that never hold slots at once, such as those of a split loop, use one ring."""
    tenancies = _tenancies(body)
    tenants: dict[Ring, list[Stream]] = {}
    for stream, tenancy in tenancies.items():
        slot_bytes = _round_up(stream.buffer.size_bytes, _ALIGN_BYTES)
        free = (
            ring
            for ring, others in tenants.items()
            if ring.slot_bytes == slot_bytes and others[0].tensor_map == stream.tensor_map
            if all(tenancy.avoids(tenancies[other]) for other in others)
        )
        ring = next(free, None) or Ring(len(tenants), slot_bytes, not stream.tensor_map)
        ring.in_loop |= tenancy.in_loop
        ring.fewest_slots = max(ring.fewest_slots, tenancy.fewest_slots)
        tenants.setdefault(ring, []).append(stream)
    return {stream: ring for ring, streams in tenants.items() for stream in streams}


def _overlay(body: Block, offsets: dict[Value, int], first: int) -> int:
    """Places each written buffer at the lowest address from `first` that is free while it lives, and gives the end."""
    peak = first
    recent: deque[range] = deque(maxlen=_RECENT_BUFFERS)

    def visit(block: Block, live: dict[Value, range]) -> None:
        nonlocal peak
        last_use = {buffer_of(value): op for op in block.ops for value in [*op.results, *op.reads()]}
        own: dict[Value, range] = {}
        for op in block.ops:
            if op.kind == "to_shared" and isinstance(type_ := op.result.type, InShared):
                start, spared = 0, list(recent) * (type_.size_bytes <= _SMALL_BYTES)
                for taken in sorted([range(first), *(live | own).values(), *spared], key=lambda span: span.start):
                    if start + type_.size_bytes > taken.start:
                        start = _round_up(max(start, taken.stop), _ALIGN_BYTES if type_.swizzle_bytes else VECTOR_BYTES)
                offsets[op.result], own[op.result] = start, range(start, start + type_.size_bytes)
                peak = max(peak, own[op.result].stop)
                if type_.size_bytes <= _SMALL_BYTES:
                    recent.append(own[op.result])
            for inner in op.blocks:
                visit(inner, live | own)
            own = {buffer: span for buffer, span in own.items() if last_use[buffer] is not op}

    visit(body, {})
    return peak
