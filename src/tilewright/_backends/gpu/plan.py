"""Makes every decision about a kernel, before any code is printed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from tilewright._backends.base import Remark
from tilewright._backends.gpu.decompose import decompose
from tilewright._backends.gpu.grid import BlockOrder, order_blocks
from tilewright._backends.gpu.layouts.inference import Layouts, infer_layouts
from tilewright._backends.gpu.memory.accesses import Accesses
from tilewright._backends.gpu.memory.barriers import drop_barriers, share_barriers
from tilewright._backends.gpu.memory.caching import choose_caching
from tilewright._backends.gpu.memory.ordering import order_accesses
from tilewright._backends.gpu.memory.prefetch import prefetch_loads
from tilewright._backends.gpu.memory.shared_memory import Ring, SharedMemory, allocate
from tilewright._backends.gpu.pipeline.clusters import Pairing, pair_blocks
from tilewright._backends.gpu.pipeline.lockstep import find_leaders
from tilewright._backends.gpu.pipeline.partial_sums import defer_shuffles
from tilewright._backends.gpu.pipeline.roles import (
    consumer_program,
    loader_program,
    loads_only_operands,
    mark_streams,
    needs_group,
)
from tilewright._backends.gpu.pipeline.schedule import schedule
from tilewright._backends.gpu.pipeline.turns import take_turns
from tilewright._backends.gpu.place.placer import Placer
from tilewright._backends.gpu.products.interleave import interleave
from tilewright._backends.gpu.products.matrix import MatrixChoice, choose_instruction, choose_threads, products_of
from tilewright._backends.gpu.remarks import Remarks
from tilewright._backends.gpu.report import report_hints, report_pairing, report_registers, report_streams
from tilewright._backends.gpu.target import Target
from tilewright._backends.gpu.threads import blocks_to_keep_room_for, blocks_to_pack, plain_threads
from tilewright._errors import TileUnsupportedFeatureError
from tilewright._ir import Function, Op
from tilewright._ir.ops import LOOPS
from tilewright._passes import optimize
from tilewright._passes.blocks import order_axes
from tilewright._passes.contiguous import recover_tiles
from tilewright._passes.reciprocals import use_reciprocals
from tilewright._passes.rewrite import Rewriter, has_ops
from tilewright._passes.split_loops import split_loops


@dataclass(frozen=True)
class Economy:
    """What a plan may spend shared memory on."""

    streamed: Literal["all", "operands", "none"]
    stages_stores: bool = True
    #: Whether even modest tiles change layout a piece at a time.
    in_pieces: bool = False


#: In the order in which they are tried. The operands of products need their rings most.
_ECONOMIES = (
    Economy("all"),
    Economy("operands"),
    Economy("operands", stages_stores=False),
    Economy("none"),
    Economy("none", stages_stores=False),
    Economy("none", stages_stores=False, in_pieces=True),
)
#: Even if a plan fits, these are tried when its loops have fewer slots than this, and would wait for memory.
_FOR_MORE_SLOTS = {Economy("operands"): 3, Economy("operands", stages_stores=False): 2}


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
        return blocks_to_keep_room_for(self.consumer, self.consumer_threads, self.target)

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


def make_plan(function: Function, target: Target) -> Plan:
    function = optimize(function)
    # Before loops are split, while their bounds still show which blocks are the long ones.
    order = order_blocks(function, target)
    function = recover_tiles(split_loops(function), sums=has_ops(function, "mma"))
    function = optimize(decompose(use_reciprocals(function)))

    threads = (choose_threads if has_ops(function, "mma") else plain_threads)(function, target)
    threads = min(threads, target.most_threads)
    attempt = partial(_plan, function, target, threads, order)
    stages = function.hints.get("num_stages")
    economies = [each for each in _ECONOMIES if stages != 1 or each.streamed == "none"]
    if stages != 1 and loads_only_operands(function, _instructions(function, threads, target, Remarks())):
        del economies[0]
    for economy in economies:
        plan = attempt(economy)
        if plan.fits:
            break
        if stages and plan.memory.loop_slots and not economy.stages_stores:
            raise _too_large(plan)
    else:
        raise _too_large(plan)
    for later in economies[economies.index(economy) + 1 :]:
        if 0 < plan.memory.loop_slots < _FOR_MORE_SLOTS.get(later, 0) and (leaner := attempt(later)).fits:
            keeps_loops = len(leaner.memory.loop_rings) == len(plan.memory.loop_rings)
            plan = leaner if keeps_loops and leaner.memory.loop_slots > plan.memory.loop_slots else plan
    return plan


def _too_large(plan: Plan) -> TileUnsupportedFeatureError:
    acquires = [op.result for op in plan.consumer.body.walk() if op.kind == "acquire"]
    largest = max([*plan.memory.buffers, *acquires], key=lambda buffer: buffer.size * buffer.dtype.itemsize)
    stages = f" for num_stages={plan.memory.loop_slots}" if plan.memory.loop_slots else ""
    return TileUnsupportedFeatureError(
        f"the kernel needs {plan.memory.size_bytes} bytes of shared memory{stages} and {plan.target.name} has "
        f"{plan.target.shared_bytes}; the largest tile there is {largest.dtype}{list(largest.shape)}. "
        f"Use smaller tiles{' or fewer stages' if stages else ''}",
        largest.op.location if largest.op else None,
    )


def _plan(function: Function, target: Target, threads: int, order: BlockOrder | None, economy: Economy) -> Plan:
    remarks = Remarks()

    instructions = partial(_instructions, threads=threads, target=target, remarks=remarks)

    def place(role: Function, count: int) -> Function:
        accesses, choices, layouts = Accesses(role), instructions(role), Layouts(count, target.lanes)
        infer_layouts(role, choices, accesses, layouts)
        placer = Placer(target, accesses, layouts, choices, economy.stages_stores, remarks, in_pieces=economy.in_pieces)
        return placer.run(role)

    function = Rewriter().run(function)  # a copy, on which to mark the streams
    has_loader = target.has_roles and mark_streams(function, instructions(function), economy.streamed, target, remarks)
    facts = Accesses(function).facts
    axes = order_axes(function, lambda array: facts(array).unit_axis) if order and not has_loader else (0, 1, 2)
    choose_caching(function, axes[0])
    if not has_loader:
        can_stash = target.copies_asynchronously and economy.streamed != "none"
        function = prefetch_loads(function, threads, target.multiprocessors, has_room=can_stash)
    loader = place(loader_program(function), target.group_threads)
    consumer = consumer_program(place(function, threads))
    _synchronise(consumer, threads, target)
    memory = allocate(loader, consumer, threads, target)
    drop_barriers(consumer, memory.buffers, repeats=bool(has_loader and order))

    if has_loader:
        report_streams(function, memory, order, remarks)
    report_hints(function, bool(has_loader and order), remarks)
    report_registers(consumer, remarks)
    # The first axis of a turned grid may well be too short to pack.
    packed = blocks_to_pack(consumer, threads, target) if order and not axes[0] and not memory.size_bytes else 1
    order, pairing = order if has_loader else None, None
    if "cluster" in function.hints:
        found = pair_blocks(loader, memory, order, target)
        report_pairing(function, found, remarks)
        pairing = found if isinstance(found, Pairing) else None
    roles, said = (loader, consumer, needs_group(loader), threads), remarks.in_source_order()
    # The warps of a wide loader share the copies among them, and each waits for itself.
    leaders = {} if needs_group(loader) else find_leaders(consumer, memory)
    return Plan(target, economy, *roles, memory, order, axes, packed, said, pairing=pairing, leaders=leaders)


def _instructions(function: Function, threads: int, target: Target, remarks: Remarks) -> dict[Op, MatrixChoice]:
    return interleave({op: choose_instruction(op, threads, target, remarks) for op in products_of(function)}, function)


def _synchronise(consumer: Function, threads: int, target: Target) -> None:
    defer_shuffles(consumer, threads, target)
    share_barriers(consumer)
    order_accesses(consumer)
    schedule(consumer, threads, target)
    if threads > target.group_threads:
        take_turns(consumer, threads, target)
