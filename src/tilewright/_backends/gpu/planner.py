"""Makes every decision about a kernel, before any code is printed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tilewright._backends.gpu.decompose import decompose
from tilewright._backends.gpu.grid import BlockOrder, order_blocks
from tilewright._backends.gpu.layouts.inference import Layouts, infer_layouts
from tilewright._backends.gpu.memory.accesses import Accesses
from tilewright._backends.gpu.memory.barriers import drop_barriers, share_barriers
from tilewright._backends.gpu.memory.caching import choose_caching
from tilewright._backends.gpu.memory.ordering import order_accesses
from tilewright._backends.gpu.memory.prefetch import prefetch_loads
from tilewright._backends.gpu.memory.shared_memory import allocate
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
from tilewright._backends.gpu.pipeline.rotation import rotate_stages
from tilewright._backends.gpu.pipeline.schedule import schedule
from tilewright._backends.gpu.pipeline.software import pipeline_loops
from tilewright._backends.gpu.pipeline.turns import take_turns
from tilewright._backends.gpu.place.placer import Placer
from tilewright._backends.gpu.plan import Economy, Plan
from tilewright._backends.gpu.products.arrangements import choose_instructions, choose_threads
from tilewright._backends.gpu.remarks import Remarks
from tilewright._backends.gpu.report import report_hints, report_pairing, report_registers, report_streams
from tilewright._backends.gpu.target import Target
from tilewright._backends.gpu.threads import blocks_to_pack, plain_threads
from tilewright._errors import TileUnsupportedFeatureError
from tilewright._ir import Block, Function
from tilewright._passes import optimize
from tilewright._passes.blocks import order_axes
from tilewright._passes.contiguous import recover_tiles
from tilewright._passes.reciprocals import use_reciprocals
from tilewright._passes.rewrite import Rewriter, has_ops
from tilewright._passes.split_loops import split_loops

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
    if stages != 1 and loads_only_operands(function, choose_instructions(function, threads, target, Remarks())):
        del economies[0]
    if not target.has_roles and has_ops(function, "mma"):
        # One group alone leaves the multiprocessor idle at each barrier, so two blocks share it if they can.
        return _with_pipelines(attempt, economies, threads <= target.group_threads and not stages, target)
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


def _with_pipelines(
    attempt: Callable[[Economy], Plan], economies: list[Economy], tries_half: bool, target: Target
) -> Plan:
    """The first plan that fits and whose loads all overlap other work, or else the first that fits."""
    reserved, fitting = target.reserved_shared_bytes, list[Plan]()
    half = [(target.shared_bytes + reserved) // 2 - reserved] * tries_half
    for economy in economies:
        if fitting and not (economy.streamed == "operands" and economy.stages_stores):
            break
        for budget in (*half, target.shared_bytes):
            plan = attempt(replace(economy, ring_bytes=budget))
            if plan.loop_slots > 1 and (excess := plan.memory.size_bytes - budget) > 0:
                ring_bytes = max(pipeline.size_bytes for pipeline in plan.pipelines)
                plan = attempt(replace(economy, ring_bytes=ring_bytes - excess))
            if not plan.pipelines and budget < target.shared_bytes:
                budget = target.shared_bytes
            if plan.memory.size_bytes <= budget and plan.loop_slots != 1:
                return plan
        fitting += [plan] * plan.fits
    if not fitting:
        raise _too_large(plan)
    return fitting[0]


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

    instructions = partial(choose_instructions, threads=threads, target=target, remarks=remarks)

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
    if not target.has_roles:
        choices = instructions(function)
        function = pipeline_loops(function, choices, economy.streamed, economy.ring_bytes, threads, target, remarks)
    if is_pipelined := has_ops(function, "pipeline_open"):
        axes, order = (0, 1, 2), order and replace(order, persistent=False)
    if not has_loader:
        can_stash = target.copies_asynchronously and economy.streamed != "none"
        function = prefetch_loads(function, threads, target.multiprocessors, has_room=can_stash)
    loader = place(
        loader_program(function) if has_loader else replace(function, body=Block(function.body.args)),
        target.group_threads,
    )
    consumer = consumer_program(place(function, threads))
    _synchronise(consumer, threads, target)
    memory = allocate(loader, consumer, threads, target)
    drop_barriers(consumer, memory.buffers, repeats=bool(has_loader and order))

    if has_loader:
        report_streams(function, memory, order, remarks)
    report_hints(function, bool((has_loader or is_pipelined) and order), remarks)
    report_registers(consumer, remarks)
    # The first axis of a turned grid may well be too short to pack.
    packed = blocks_to_pack(consumer, threads, target) if order and not axes[0] and not memory.size_bytes else 1
    order, pairing = order if has_loader or is_pipelined else None, None
    if "cluster" in function.hints:
        found = pair_blocks(loader, memory, order, target)
        report_pairing(function, found, remarks)
        pairing = found if isinstance(found, Pairing) else None
    roles, said = (loader, consumer, needs_group(loader), threads), remarks.in_source_order()
    # The warps of a wide loader share the copies among them, and each waits for itself.
    leaders = {} if needs_group(loader) or not has_loader else find_leaders(consumer, memory)
    return Plan(target, economy, *roles, memory, order, axes, packed, said, pairing=pairing, leaders=leaders)


def _synchronise(consumer: Function, threads: int, target: Target) -> None:
    defer_shuffles(consumer, threads, target)
    share_barriers(consumer)
    order_accesses(consumer)
    if not target.has_roles:
        return rotate_stages(consumer)
    schedule(consumer, threads, target)
    if threads > target.group_threads:
        take_turns(consumer, threads, target)
