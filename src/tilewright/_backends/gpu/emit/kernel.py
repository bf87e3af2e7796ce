"""Prints the frame of a kernel: its parameters, its barriers and its two roles."""

import struct

from tilewright._backends.gpu.emit.blocks import run_blocks
from tilewright._backends.gpu.emit.dialect import Dialect
from tilewright._backends.gpu.emit.emitter import Emitter, Variable, identifier
from tilewright._backends.gpu.emit.numbers import is_narrow, narrow
from tilewright._backends.gpu.emit.turns import token
from tilewright._backends.gpu.interface import Interface, Program
from tilewright._backends.gpu.memory.shared_memory import WORK_SLOT_BYTES, WORK_SLOTS
from tilewright._backends.gpu.plan import Plan
from tilewright._ir import TileType, dtypes


def emit_kernel(plan: Plan, dialect: Dialect | None = None) -> Program:
    out = Emitter(plan, dialect or Dialect())
    _bind_scalars(out)
    thread = f"thread_index() % {plan.consumer_threads}" if plan.packed > 1 else "thread_index()"
    out.code.line(f"const u32 thread = {thread}, lane = thread % {plan.target.lanes}, shared = shared_base();")
    if plan.memory.size_bytes and plan.target.shuffles:
        # The shuffle tells the compiler that all lanes agree, so that what follows from it takes uniform registers.
        out.code.line(f"const u32 warp = shuffle_word(thread / {plan.target.lanes}, 0);")
    if [op.kind for op in plan.consumer.body.ops if op.kind in ("admit_next", "await_previous")][:1] == ["admit_next"]:
        out.code.line("admit_next_grid();  // since the wait is moved up")
    if plan.memory.rings:
        _roles(out)
    else:
        _consumer(out)

    fields = sorted(out.fields, key=lambda field: -struct.calcsize(field.format))
    interface = Interface(
        f"tilewright_{identifier(plan.consumer.name)}",
        plan.threads,
        plan.memory.size_bytes,
        plan.order is not None,
        tuple(out.tensor_maps),
        tuple(fields),
        tuple(out.lines),
        pieces=plan.pieces,
        axes=plan.axes,
        packed=plan.packed,
        block_per_tile=bool(plan.order and not plan.order.persistent),
        paired_axis=plan.pairing.axis if plan.pairing else None,
    )
    return Program(out.spell.kernel(out, interface, out.code.text()), tuple(out.matrix_calls), interface, plan.remarks)


def _bind_scalars(out: Emitter) -> None:
    for index, argument in [*enumerate(out.plan.consumer.body.args), *enumerate(out.plan.loader.body.args)]:
        if isinstance(argument.type, TileType):
            dtype = argument.dtype
            passed = out.parameter("scalar", dtypes.float32 if is_narrow(dtype) else dtype, index)
            out.variables[argument] = Variable(narrow(passed, dtype, {}))


def _roles(out: Emitter) -> None:
    plan, code = out.plan, out.code
    warps, helpers = plan.consumer_threads // plan.target.lanes, plan.target.group_threads // plan.target.lanes
    # For each ring: its slots, its barriers, and how many threads fill a slot and free it.
    all_rings: dict[str, tuple[int, int, int, int | str]] = {}
    shared = _shared_rings(plan)
    for ring in filter(plan.team, plan.memory.distinct_rings):
        fillers = plan.target.group_threads if ring.by_threads else len(plan.team(ring))
        readers = f"{warps} * cluster_size()" if f"ring{ring.index}" in shared else warps
        all_rings[f"ring{ring.index}"] = ring.slots, ring.barriers, fillers, readers
    if plan.order:
        barriers = plan.memory.work + WORK_SLOTS * WORK_SLOT_BYTES
        all_rings["work"] = WORK_SLOTS, barriers, 1, warps + helpers * plan.wide_loader
    for name, (slots, barriers, _, _) in all_rings.items():
        code.line(f"Ring<{slots}{', true' * (name in shared)}> {name}{{shared + {barriers}}};")
    for ring, leader in plan.leaders.items():
        code.line(f"Follower<{ring.slots}> ring{ring.index}{{{{shared + {leader.barriers}}}}};")
    with code.block(f"if (thread == {plan.consumer_threads})"):
        for tensor_map in dict.fromkeys(stream.tensor_map for stream in plan.memory.rings if stream.tensor_map):
            code.line(f"prefetch_tensor_map({out.tensor_map(tensor_map)});")
        for name, (slots, _, fillers, readers) in all_rings.items():
            with code.loop("i", slots):
                code.line(f"barrier_init({name}.full(i), {fillers}), barrier_init({name}.empty(i), {readers});")
        code.line("fence_async_shared();")
    code.line("sync_cluster();" if shared else f"sync_threads(0, {plan.threads});")
    with code.block(f"if (warp >= {warps})"):
        if plan.register_split:
            code.line(f"shrink_registers<{plan.register_split[0]}>();")
        _loader(out)
    with code.block("else"):
        if plan.register_split:
            code.line(f"grow_registers<{plan.register_split[1]}>();")
        _consumer(out)


def _shared_rings(plan: Plan) -> list[str]:
    """The names of those whose slots both blocks of a pair free."""
    return [f"ring{ring.index}" for ring in plan.memory.distinct_rings if any(map(plan.is_shared, plan.team(ring)))]


def _loader(out: Emitter) -> None:
    plan, code = out.plan, out.code
    out.in_loader = True
    first_warp = plan.consumer_threads // plan.target.lanes
    with code.block("" if plan.wide_loader else f"if (warp == {first_warp} && is_elected())"):
        if plan.wide_loader:
            thread = f"(thread_index() - {plan.consumer_threads}) % {plan.target.group_threads}"
            code.line(f"const u32 thread = {thread}, warp = thread / {plan.target.lanes};")
        run_blocks(out, plan.loader)
        if any(ring.by_threads for ring in plan.memory.distinct_rings):
            code.line("copy_commit(), copy_wait<0>();")
        for name in _shared_rings(plan):
            code.line(f"{name}.drain();  // the other block still signals its barriers")
    out.in_loader = False


def _consumer(out: Emitter) -> None:
    with token(out):
        run_blocks(out, out.plan.consumer)
    if out.plan.memory.staging_buffers and out.plan.target.copy_engine:
        out.code.line("tensor_store_wait_read<0>();  // shared memory goes with the block")
