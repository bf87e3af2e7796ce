"""Prints the filling of rings, and the taking and freeing of their slots."""

import itertools
from contextlib import nullcontext

from tilewright._backends.gpu.emit.addresses import Addresses
from tilewright._backends.gpu.emit.boxes import box_corner, map_of
from tilewright._backends.gpu.emit.emitter import Emitter, Variable, prints
from tilewright._backends.gpu.emit.indexing import (
    FIRST,
    all_of,
    coordinates,
    is_first_copy,
    is_real,
    shared_offset,
)
from tilewright._backends.gpu.emit.stages import is_going, tile_address
from tilewright._backends.gpu.layouts.layout import split_digits
from tilewright._backends.gpu.memory.copies import Stream
from tilewright._backends.gpu.placed import SWIZZLE_ROWS
from tilewright._ir import Op
from tilewright._ir.ops import starts_of


@prints("fill")
def fill(out: Emitter, op: Op) -> None:
    if "pipeline" in op.attrs:
        return _fill_stage(out, op)
    stream: Stream = op.attrs["stream"]
    ring, target, own = out.plan.memory.rings[stream], out.plan.target, ""
    if out.plan.wide_loader and stream.tensor_map:
        # The warps share this, or one would lag. A slot is always the same warp's, so that none skips a phase.
        own = out.constant("bool", f"thread == ring{ring.index}.slot * {target.lanes} % {target.group_threads}", "own")
    part = op.attrs.get("part", 0)
    if part == 0:
        out.code.line(f"ring{ring.index}.await_free({own});")
    current = f"ring{ring.index}." + ("advance()" if part == stream.parts - 1 else "slot")
    slot = out.constant("u32", current if stream.tensor_map else f"shuffle_word({current}, 0)", "slot")
    full, base = f"ring{ring.index}.full({slot})", f"shared + {ring.offset} + {slot} * {ring.slot_bytes}{_part(op)}"
    with out.code.block(f"if ({own})") if own else nullcontext():
        (_copy_boxes if stream.tensor_map else _copy_by_threads)(out, op, base, full)


def _part(op: Op) -> str:
    """What to add to the address of a tile for one of the loads that fill it."""
    stream, part = op.attrs["stream"], op.attrs.get("part")
    return f" + {shared_offset(stream.buffer, list(map(str, stream.corner_of(part))))}" if part else ""


class _WhileGoing(Addresses):
    """Past the loop's end, nothing is read. A branch would keep ptxas from putting the copies among the products."""

    def guard(self, register: str) -> str:
        return f"{is_going(self.op)} & {super().guard(register)}"


def _fill_stage(out: Emitter, op: Op) -> None:
    _copy_runs(out, op, tile_address(op, "filling") + _part(op), "", _WhileGoing)


def _copy_boxes(out: Emitter, op: Op, base: str, full: str) -> None:
    stream: Stream = op.attrs["stream"]
    if not op.attrs.get("part"):
        out.code.line(f"barrier_arrive_expecting({full}, {stream.buffer.size_bytes});")

    def copy_with(function: str) -> None:
        assert stream.tensor_map
        for box in itertools.product(*map(range, itertools.repeat(0), op.attrs["layout"].shape, stream.box)):
            within = [str(offset) for offset in box]
            corner = ", ".join(box_corner(out, op, stream.tensor_map, within))
            to = f"{base} + {shared_offset(stream.buffer, within)}"
            out.code.line(f"{function}({to}, {map_of(out, op, stream.tensor_map)}, {full}, {corner});")

    if not out.plan.is_shared(ring := out.plan.memory.rings[stream]):
        return copy_with("tensor_load_once" if stream.is_read_once else "tensor_load")
    with out.code.block("if (cluster_size() == 1)"):
        copy_with("tensor_load")
    # The ring moves on with a slot's last part, and that passes the turn.
    is_last = op.attrs.get("part", 0) == stream.parts - 1
    with out.code.block(f"else if ({'!' * (not is_last)}ring{ring.index}.has_turn())"):
        copy_with("tensor_load_for_pair")


def _copy_by_threads(out: Emitter, op: Op, base: str, full: str) -> None:
    stream, stored = op.attrs["stream"], out.name("stored")
    out.code.line(f"bool {stored} = false;")
    (_copy_loose_rows if stream.is_loose else _copy_runs)(out, op, base, stored)
    # Copies that a barrier awaits take no fence, as in CUTLASS; one in each consumer would cost a fifth of a product.
    out.code.line(f"if ({stored}) fence_async_shared();")
    if op.attrs.get("part", 0) == stream.parts - 1:
        out.code.line(f"barrier_arrive_after_copies({full});")


def _copy_loose_rows(out: Emitter, op: Op, base: str, stored: str) -> None:
    array, buffer, shape = op.operands[0], op.attrs["stream"].buffer, op.attrs["layout"].shape
    down, across = (op.attrs["axes"][axis] for axis in buffer.order)
    starts = [f"i64({out[start]})" for start in starts_of(op)]
    left = [f"({out.extent(array, axis)} - {start})" for axis, start in enumerate(starts)]
    inside = all_of([f"({start} >= 0) & ({left[axis]} > 0)" for axis, start in enumerate(starts) if axis != across])
    corner = " + ".join([out.address(array), *(f"{x} * {out.stride(array, axis)}" for axis, x in enumerate(starts))])
    sizes = *(shape[axis] for axis in buffer.order), buffer.rows, buffer.swizzle_bytes, out.plan.target.group_threads
    rows = f"{inside} ? int_min<i64>({left[down]}, {sizes[0]}) : 0"
    arguments = base, corner, out.stride(array, down), rows, starts[across], out.extent(array, across), "thread"
    out.code.line(f"{stored} = copy_loose_rows<{', '.join(map(str, sizes))}>({', '.join(arguments)});")


def _copy_runs(out: Emitter, op: Op, base: str, stored: str, addresses: type[Addresses] = Addresses) -> None:
    layout, position = op.attrs["layout"], coordinates(op.attrs["layout"])
    buffer = op.attrs["stream"].buffer
    to = f"{base} + {shared_offset(buffer, position)}"
    periods = dict(zip(reversed(buffer.order), (buffer.panel_elems, SWIZZLE_ROWS), strict=False))
    runs = split_digits(layout.registers, op.attrs["runs"].length)
    if len(buffer.shape) == 2 and runs and all(digit.stride % periods[digit.axis] == 0 for digit in runs[1]):
        # No step disturbs the swizzle, so each run is a constant distance from the first.
        first = out.constant("u32", f"{base} + {shared_offset(buffer, coordinates(layout, register=FIRST))}", "first")
        to = f"{first} + {shared_offset(buffer, coordinates(layout, FIRST))}"
    own = [*is_first_copy(layout), *is_real(layout, position)]
    addresses(out, op, layout, once=False).copy(to, own, stored and f"{stored} = true;")


@prints("acquire")
def acquire(out: Emitter, op: Op) -> None:
    if "pipeline" in op.attrs:
        out.variables[op.result] = Variable(out.constant("u32", tile_address(op, "reading"), op.result.name))
        return
    ring = out.plan.memory.rings[op.attrs["stream"]]
    address = f"shared + {ring.offset} + ring{ring.index}.acquire() * {ring.slot_bytes}"
    # Where ptxas cannot see that the lanes agree, it moves each descriptor to uniform registers between two products.
    out.variables[op.result] = Variable(out.constant("u32", f"shuffle_word({address}, 0)", op.result.name))
    if "is_crowded" in op.attrs:
        # ptxas would compute all addresses and descriptors before the loop, and spill. It cannot see that this is zero.
        zero = f"({out[op.result]} >> 31)"
        thread, warp = (out.constant("u32", f"{name} + {zero}", name) for name in ("thread", "warp"))
        out.code.line(f"const u32 thread = {thread}, warp = {warp}, lane = thread % {out.plan.target.lanes};")


@prints("release")
def release(out: Emitter, op: Op) -> None:
    ring = out.plan.memory.rings[op.attrs["stream"]]
    if op.attrs.get("read_by_threads"):
        fence = "" if ring.by_threads else "fence_async_shared(), "
        out.code.line(f"{fence}sync_warp();  // every lane's reads come before the refill")
    arguments = ", ".join(["lane", *(out[held].text for held in op.operands)])
    out.code.line(f"ring{ring.index}.release({arguments});")
