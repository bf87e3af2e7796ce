"""Chooses the form of each access to global memory."""

from collections.abc import Sequence
from typing import Any

from tilewright._backends.gpu.layouts.layout import Layout, blocked
from tilewright._backends.gpu.memory.accesses import Runs
from tilewright._backends.gpu.memory.copies import Staging, plan_restaging, plan_staging
from tilewright._backends.gpu.place.mover import in_registers
from tilewright._backends.gpu.place.placer import Placer, places
from tilewright._ir import Op, Value
from tilewright._ir.ops import ACCESSES, accessed_tile, starts_of

#: Tiles between these sizes are worth a trip through shared memory to make a global access contiguous.
_DETOUR_BYTES = range(1024, 65536 + 1)
_REBUILT_DEPTH = 6
_SECTOR_BYTES = 32


@places(*ACCESSES)
def access(placer: Placer, op: Op) -> Sequence[Value]:
    stream, stash, tile = op.attrs.get("stream"), op.attrs.get("stash"), accessed_tile(op)
    if stream and "fill" not in op.attrs:
        if "part" in op.attrs:
            return [Value(op.result.type)]  # the `cat` takes the slot
        return [placer.acquire(op)]
    layout = _layout(placer, stash.loads[op.attrs["key"]] if stash else op)
    if stream or "ahead" in op.attrs:
        kind = "fill" if stream else "stash" if stash else "prefetch"
        sectors = _in_sectors(placer, op) if kind == "prefetch" else None
        layout = sectors or layout
        attrs = _attrs(placer, op, layout)
        if sectors:
            attrs["runs"] = Runs(sectors.run(sectors.inner))
        placer.build.op(kind, _operands(placer, op, layout), **attrs, access=op.kind, layout=layout)
        return [Value(op.result.type)]  # which nothing uses
    if stash:
        return [placer.build.value("unstash", [], in_registers(tile, layout), stash=stash, key=op.attrs["key"])]
    if placer.accesses.only_writes(op) and tile in placer.layouts.from_matrix_unit and len(tile.shape) > 1:
        return _store_product(placer, op, layout)
    results = _direct(placer, op, layout, _operands(placer, op, layout))
    if results and "order" in op.attrs and layout.is_replicated:
        # Another block may be writing, so one copy of each element is read, and tells the others.
        return [placer.exchange(results[0], layout)]
    return results


def _in_sectors(placer: Placer, op: Op) -> Layout | None:
    """For a load that moves single elements, since a prefetch need only ask for one of each sector."""
    axis, tile = placer.accesses.contiguous_axis(op), op.result
    if op.kind != "load" or axis is None or placer.accesses.vector_elems(op) > 1:
        return None
    return blocked(tile.shape, placer.layouts.threads, placer.layouts.lanes, axis, _SECTOR_BYTES // tile.dtype.itemsize)


def _attrs(placer: Placer, op: Op, layout: Layout) -> dict[str, Any]:
    runs, on_grid = placer.accesses.runs(op, layout), sorted(placer.accesses.axes_on_grid(op, layout.shape))
    return op.attrs | {"runs": runs, "on_grid": on_grid, "facts": placer.accesses.facts(op.operands[0])}


def _direct(placer: Placer, op: Op, layout: Layout, operands: list[Value], **extra: Any) -> Sequence[Value]:
    attrs = _attrs(placer, op, layout)
    if (kind := op.attrs.get("written_as", op.kind)) not in ("load", "store") and (runs := attrs["runs"]).length > 1:
        proviso = "" if runs.is_certain else ", wherever a check finds them aligned and contiguous"
        placer.remarks.taken(op, f"{kind} moves {runs.length} elements at a time{proviso}")
    types = [in_registers(result, layout) for result in op.results]
    return placer.build.op(op.kind, operands, types, **attrs, **extra).results


def _store_product(placer: Placer, op: Op, layout: Layout) -> Sequence[Value]:
    """An accumulator lies in short runs, so it goes through shared memory if it can."""
    facts, tile = (op, layout, placer.accesses, placer.target), op.operands[1 if op.kind == "store" else 2]
    staging = plan_staging(*facts) if placer.stage_stores else "there is no room"
    if isinstance(staging, Staging):
        placer.remarks.taken(op, f"{op.kind} goes through shared memory and the copy engine")
        return _direct(placer, op, layout, _operands(placer, op, layout), staging=staging)
    if op.kind == "store" and placer.target.copy_engine:
        placer.remarks.declined(op, f"store cannot use the copy engine: {staging}")
    if not (placer.stage_stores and (restaging := plan_restaging(*facts))):
        return _direct(placer, op, layout, _operands(placer, op, layout))
    runs = restaging.in_runs(layout, placer.target.lanes)[1]
    operands = [placer.get(tile, layout)]
    if not placer.target.has_roles:  # no loader is at work, so the warps' buffers may take the place of the rings
        operands.append(placer.reserve(placer.layouts.threads // placer.target.lanes * restaging.buffer.size_bytes))
    moved = placer.build.value("restage", operands, in_registers(tile, runs), staging=restaging)
    return _direct(placer, op, runs, _operands(placer, op, runs, {tile: moved}))


def _operands(placer: Placer, op: Op, layout: Layout, moved: dict[Value, Value] | None = None) -> list[Value]:
    """`moved` has tiles that are in `layout` already."""
    starts, known = starts_of(op) if "axes" in op.attrs else [], dict(moved or {})

    def rebuilt(tile: Value, depth: int) -> Value:
        """Indices mostly come from a column and a row, which are far cheaper to move than what they make."""
        source = tile.made_by("map", "broadcast") if depth and not tile.dtype.is_float else None
        if tile not in known:
            if not source or placer.layouts.chosen.get(tile, layout) == layout:
                known[tile] = placer.get(tile, layout)
            elif source.kind == "broadcast":
                known[tile] = placer.compute(source, layout)
            else:
                known[tile] = placer.emit(source, [rebuilt(x, depth - 1) for x in source.operands], layout)
        return known[tile]

    tiles = [rebuilt(tile, _REBUILT_DEPTH if moved else 0) for tile in op.operands[1 : len(op.operands) - len(starts)]]
    return [placer.home(op.operands[0]), *tiles, *placer.scalars(starts)]


def _layout(placer: Placer, op: Op) -> Layout:
    tile, layouts = accessed_tile(op), placer.layouts
    best = placer.accesses.best_layout(op, tile, layouts.threads, layouts.lanes)
    tiles = [tile] if "axes" in op.attrs else [tile, *op.operands[1:]]
    leader = next((each for each in tiles if each in layouts.chosen), None)
    if leader is None:
        return best
    layout, inner = layouts.chosen[leader], placer.accesses.contiguous_axis(op)
    scattered = inner is not None and len(tile.shape) > 1 and tile.size > 1 and not layout.is_coalesced(inner)
    is_worth_moving = leader not in layouts.from_matrix_unit and tile.size * tile.dtype.itemsize in _DETOUR_BYTES
    return best if scattered and is_worth_moving else layout
