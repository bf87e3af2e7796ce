"""Prints the accesses that threads make to global memory themselves."""

from tilewright._backends.gpu.emit.addresses import Addresses
from tilewright._backends.gpu.emit.atomics import fenced
from tilewright._backends.gpu.emit.emitter import Emitter, prints
from tilewright._backends.gpu.emit.numbers import bits_type, c_type
from tilewright._backends.gpu.emit.staging import staged_store
from tilewright._backends.gpu.placed import layout_of
from tilewright._ir import Op
from tilewright._ir.ops import accessed_tile


@prints("load", "gather")
def read(out: Emitter, op: Op) -> None:
    layout, code, type_ = layout_of(op.result), out.code, c_type(op.result.dtype)
    where, result = Addresses(out, op, layout, once="order" in op.attrs), out.define(op.result)
    if "order" in op.attrs:
        with fenced(out, op), code.loop("r", layout.count):
            code.line(f"{result['r']} = {where.element('r', 'load_relaxed')};")
        return
    length, run_type = where.runs.length, out.spell.run(where.runs.length, type_)
    load = out.spell.generic("load_global_if", op.attrs["caching"], of=run_type)
    # Runs stay packed until all are on their way, since unpacking one waits for it.
    run = out.declare(run_type, layout.count // length)[f"r / {length}"]

    def whole() -> None:
        code.line(f"{run} = {where.packed(where.padding('(r + i)'))};")
        code.line(f"{load}({where.guard('r')}, {run}, {where.address('r')});")

    where.move(whole, lambda: code.line(f"{run} = {where.packed(where.element('(r + i)'))};"))
    with code.loop("r", layout.count, length):
        code.line(out.spell.unpack(length, type_, result["r"], run))


@prints("store", "scatter")
def write(out: Emitter, op: Op) -> None:
    if "staging" in op.attrs:
        staged_store(out, op)
        return
    tile, code, spell = accessed_tile(op), out.code, out.spell
    registers = out.addressable(tile)
    where = Addresses(out, op, layout_of(tile), once=True)

    def store(length: int, register: str) -> None:
        guard, address = where.guard(register), where.address(register)
        if "order" in op.attrs:
            bits = f"{spell.generic('bit_cast', bits_type(tile.dtype), of=where.type)}({registers[register]})"
            code.line(f"if ({guard}) {spell.generic('store_relaxed', of=bits_type(tile.dtype))}({address}, {bits});")
        else:
            call = spell.generic("store_global_if", op.attrs["caching"], of=spell.run(length, where.type))
            code.line(f"{call}({guard}, {address}, {spell.pack(length, where.type, registers[register])});")

    def in_pieces() -> None:
        with code.loop("i", where.runs.length):
            store(1, "(r + i)")

    with fenced(out, op):
        where.move(lambda: store(where.runs.length, "r"), in_pieces)


@prints("sync")
def sync(out: Emitter, op: Op) -> None:
    if out.plan.memory.staging_buffers and out.plan.target.copy_engine:
        out.code.line("tensor_store_wait<0>();")
        out.code.line("fence_async();")
    out.sync()


@prints("await_previous", "admit_next")
def grid_dependency(out: Emitter, op: Op) -> None:
    # Both roles have already waited, before their first op.
    if op.kind == "admit_next":
        out.code.line("admit_next_grid();")
