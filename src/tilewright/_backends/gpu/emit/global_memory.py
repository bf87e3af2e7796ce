"""Prints the accesses that threads make to global memory themselves."""

import math

from tilewright._backends.gpu.accesses import starts_of
from tilewright._backends.gpu.emit.emitter import Emitter, prints
from tilewright._backends.gpu.emit.indexing import all_of, coordinates, is_first_copy, is_real
from tilewright._backends.gpu.emit.numbers import c_type, is_narrow, literal
from tilewright._backends.gpu.emit.rings import staged_store
from tilewright._backends.gpu.placed import layout_of
from tilewright._ir import Op


def _offset(out: Emitter, op: Op, positions: dict[int, str]) -> str:
    """Always 64 bits wide: on a GPU, widening is part of the multiply."""
    array, unit_axis = op.operands[0], op.attrs["facts"].unit_axis
    return "".join(
        f" + i64({position})" + ("" if axis == unit_axis else f" * {out.stride(array, axis)}")
        for axis, position in positions.items()
    )


@prints("load", "store")
def tile_access(out: Emitter, op: Op) -> None:
    if "staging" in op.attrs:
        staged_store(out, op)
        return
    array, facts, is_load = op.operands[0], op.attrs["facts"], op.kind == "load"
    tile = op.result if is_load else op.operands[1]
    layout, starts = layout_of(tile), [out[start].text for start in starts_of(op)]
    position = coordinates(layout)
    along = dict(zip(op.attrs["axes"], position, strict=True))
    run = 1
    if facts.unit_axis in along:
        inner = op.attrs["axes"].index(facts.unit_axis)
        run = math.gcd(op.attrs["vector"], layout.run(inner), tile.shape[inner])

    unsigned = f"u{array.type.index_dtype.bitwidth}"  # type: ignore[union-attr]
    reach = [f"{unsigned}({start}) + {along.get(axis, 0)}" for axis, start in enumerate(starts)]
    inside = [f"{index} < {unsigned}({out.extent(array, axis)})" for axis, index in enumerate(reach)]
    guard, kind = all_of([*inside, *is_real(layout, position), *([] if is_load else is_first_copy(layout))]), "run"
    if run > 1 and not facts.whole_vectors:
        guard, kind = f"{guard} ? {out.extent(array, facts.unit_axis)} - ({reach[facts.unit_axis]}) : 0", "ragged_run"

    registers = out.define(tile) if is_load else out.addressable(tile)
    corner = out.constant("auto", out.address(array) + _offset(out, op, dict(enumerate(starts))), "corner")
    address = corner + _offset(out, op, along)
    with out.code.loop("r", layout.count, run):
        if is_load:
            padding = literal(op.attrs["padding"], tile.dtype)
            out.code.line(f"load_{kind}<{run}>(&{registers['r']}, {address}, {guard}, {padding});")
        else:
            out.code.line(f"store_{kind}<{run}>({address}, &{registers['r']}, {guard});")


def _indexed(out: Emitter, op: Op, first_index: int) -> tuple[str, str]:
    """The address of element `r`, and whether to access it."""
    array, mask = op.operands[:2]
    layout, indices = layout_of(mask), [out[index]["r"] for index in op.operands[first_index:]]
    # An index of up to 32 bits that is negative becomes too large when it is read as unsigned.
    widest = max(value.dtype.bitwidth for value in op.operands[first_index:] or [mask])
    unsigned = f"u{max(widest, array.type.index_dtype.bitwidth)}"  # type: ignore[union-attr]
    inside = [f"{unsigned}({index}) < {unsigned}({out.extent(array, axis)})" for axis, index in enumerate(indices)]
    once = [] if op.kind == "gather" else is_first_copy(layout)
    guard = all_of([out[mask]["r"], *inside, *is_real(layout, coordinates(layout)), *once])
    return out.address(array) + _offset(out, op, dict(enumerate(indices))), guard


@prints("gather")
def gather(out: Emitter, op: Op) -> None:
    (address, guard), result = _indexed(out, op, 3), out.define(op.result)
    with out.code.loop("r", layout_of(op.result).count):
        out.code.line(f"load_run<1>(&{result['r']}, {address}, {guard}, {out[op.operands[2]]['r']});")


@prints("scatter")
def scatter(out: Emitter, op: Op) -> None:
    (address, guard), tile = _indexed(out, op, 3), out.addressable(op.operands[2])
    with out.code.loop("r", layout_of(op.operands[2]).count):
        out.code.line(f"store_run<1>({address}, &{tile['r']}, {guard});")


@prints("atomic")
def atomic(out: Emitter, op: Op) -> None:
    fn, order, scope, dtype = op.attrs["fn"], op.attrs["order"], op.attrs["scope"], op.result.dtype
    (address, guard), result = _indexed(out, op, 4), out.define(op.result)
    update, expected = (out[tile]["r"] for tile in op.operands[2:4])
    needs_kind = fn in ("min", "max") or (fn == "add" and dtype.is_float)
    word = c_type(dtype) if needs_kind else f"u{dtype.bitwidth}"
    arguments = ", ".join(f"bit_cast<{word}>({x})" for x in ([expected, update] if fn == "cas" else [update]))
    name = f"atomic_{fn}_{dtype}" if is_narrow(dtype) else f"atomic_{fn}"
    call = f"{name}<{str(scope == 'sys').lower()}>(({word}*)({address}), {arguments})"
    if order in ("release", "acq_rel"):
        out.code.line(f"fence_{scope}();")
    with out.code.loop("r", layout_of(op.result).count):
        out.code.line(f"{result['r']} = {guard} ? bit_cast<{c_type(dtype)}>({call}) : {expected};")
    if order in ("acquire", "acq_rel"):
        out.code.line(f"fence_{scope}();")


@prints("sync")
def sync(out: Emitter, op: Op) -> None:
    if out.plan.memory.staging_buffers:
        out.code.line("if (lane == 0) tensor_store_wait<0>();")
        out.code.line("fence_async();")
    out.sync()
