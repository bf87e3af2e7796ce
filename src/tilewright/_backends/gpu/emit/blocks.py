"""Prints how a block of the hardware comes by the user's blocks that it runs."""

from tilewright._backends.gpu.emit.emitter import Emitter
from tilewright._backends.gpu.grid import BlockOrder
from tilewright._backends.gpu.memory.shared_memory import WORK_SLOT_BYTES
from tilewright._ir import Function, dtypes
from tilewright._passes.rewrite import has_ops


def run_blocks(out: Emitter, role: Function) -> None:
    """Runs a role's program for each of the user's blocks that falls to this block of the hardware."""
    order, code = out.plan.order, out.code
    if order is None:
        _own_block(out, role)
        _run(out, role)
    elif not out.plan.memory.rings:
        code.line("const u32 tile = block_index(0);")
        _find_block(out, order)
        _run(out, role)
    elif role is out.plan.loader:
        _deal_blocks(out, order)
    else:
        with code.block("TW_ROLLED for (;;)"):
            _take_block(out, role)


def _run(out: Emitter, role: Function) -> None:
    if out.plan.awaits_previous:
        out.code.line("await_previous_grid();  // after all that touches no array; once it has passed, it is free")
    out.block(role.body)


def _own_block(out: Emitter, role: Function) -> None:
    plan, used = out.plan, {op.attrs["axis"] for op in role.body.walk() if op.kind == "bid"}
    for place, axis in enumerate(plan.axes):
        if place == 0 and plan.packed > 1:
            own = f"block_index(0) * {plan.packed} + thread_index() / {plan.consumer_threads}"
            out.code.line(f"const u32 bid{axis} = {own};")
            out.code.line(f"if (bid{axis} >= u32({out.parameter('grid', dtypes.int32, axis=axis)})) return;")
        elif axis in used:
            first = f" + {out.parameter('first_block', dtypes.int32, axis=place)}" if place else ""
            out.code.line(f"const i32 bid{axis} = block_index({place}){first};")


def _take_block(out: Emitter, role: Function) -> None:
    # Without this, ptxas allows for lanes that have parted, and keeps nothing of the block in uniform registers.
    out.code.line("sync_warp();")
    if has_ops(role, "mma_start"):
        out.code.line("mma_wait<0>();  // none is in flight, but only this convinces ptxas 13.0 in every kernel")
    slot = f"shared + {out.plan.memory.work} + work.acquire() * {WORK_SLOT_BYTES}"
    out.code.line(f"const Words<4> next = load_shared<Words<4>>({slot});")
    for axis in range(3):
        out.code.line(f"const i32 bid{axis} = shuffle_word(next.word[{axis}], 0);")
    out.code.line("work.release(lane);")
    out.code.line("if (bid0 < 0) break;")
    _run(out, role)


def _tiles(out: Emitter) -> str:
    return f"u32({' * '.join(out.parameter('grid', dtypes.int32, axis=axis) for axis in range(3))})"


def _find_block(out: Emitter, order: BlockOrder) -> None:
    columns, low, high = (f"u32({out.parameter('grid', dtypes.int32, axis=axis)})" for axis in order.axes)
    band = order.band or f"{out.spell.generic('int_max', of='u32')}({order.band_blocks} / {columns}, 1u)"
    index = f"{_tiles(out)} - 1 - tile" if order.backwards else "tile"
    out.code.line(f"const Cell cell = banded({index}, {low} * {high}, {columns}, {band});")
    for axis, bid in zip(order.axes, ("cell.column", f"cell.row % {low}", f"cell.row / {low}"), strict=True):
        out.code.line(f"const i32 bid{axis} = {bid};")


def _deal_blocks(out: Emitter, order: BlockOrder) -> None:
    """One thread of the loader finds each next block and tells all the others, which spares them the divisions."""
    code, tiles = out.code, _tiles(out)

    def announce(*bids: str) -> None:
        slot = out.constant("u32", "dealer.reserve()", "slot")
        words = f"Words<4>{{{{{', '.join(f'u32({bid})' for bid in bids)}}}}}"
        code.line(f"store_shared(shared + {out.plan.memory.work} + {slot} * {WORK_SLOT_BYTES}, {words});")
        code.line(f"barrier_arrive(dealer.full({slot}));")

    def deal() -> None:
        _find_block(out, order)
        announce("bid0", "bid1", "bid2")

    advance = "tile += block_count()"
    if order.uneven:
        counter = out.parameter("counter", dtypes.int32)
        advance = f"tile = block_count() + ({counter} < 0 ? tile : draw_tile({counter}, {tiles} - 1))"
    code.line("auto dealer = work;")
    if not out.plan.wide_loader:
        with code.block(f"TW_ROLLED for (u32 tile = block_index(0); tile < {tiles}; {advance})"):
            deal()
            _run(out, out.plan.loader)
        announce("-1")
        return
    with code.block("TW_ROLLED for (u32 tile = block_index(0);;)"):
        with code.block(f"if (thread == 0 && tile < {tiles})"):
            deal()
        with code.block("else if (thread == 0)"):
            announce("-1")
        _take_block(out, out.plan.loader)
        code.line(f"if (thread == 0) {advance};")
