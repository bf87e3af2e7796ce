"""Prints atomics, and the fences of all accesses that order memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilewright._backends.gpu.emit.addresses import Addresses
from tilewright._backends.gpu.emit.emitter import Emitter, prints
from tilewright._backends.gpu.emit.indexing import guarded, is_first_copy
from tilewright._backends.gpu.emit.numbers import c_type, is_narrow
from tilewright._backends.gpu.emit.staging import staged_store
from tilewright._backends.gpu.memory.ordering import acquires, releases
from tilewright._backends.gpu.placed import layout_of
from tilewright._ir import Op
from tilewright._ir.ops import accessed_tile


@contextmanager
def fenced(out: Emitter, op: Op) -> Iterator[None]:
    """One fence on each side serves all of a thread's elements. The barriers of `ordering.py` serve other threads."""
    takes_part = is_first_copy(layout_of(accessed_tile(op)))
    if releases(op):
        out.code.line(guarded(takes_part, f"fence_release_{op.attrs['scope']}();"))
    yield
    if acquires(op):
        out.code.line(guarded(takes_part, f"fence_acquire_{op.attrs['scope']}();"))


@prints("atomic")
def atomic(out: Emitter, op: Op) -> None:
    if "staging" in op.attrs:
        return staged_store(out, op)
    fn, dtype, layout, code = op.attrs["fn"], op.result.dtype, layout_of(op.result), out.code
    updates, expected = out.addressable(op.operands[2]), out[op.operands[3]]
    where, result = Addresses(out, op, layout, once=True), out.define(op.result)
    is_reduction = op.attrs["is_reduction"]
    word = c_type(dtype) if fn in ("min", "max") or (fn == "add" and dtype.is_float) else f"u{dtype.bitwidth}"
    name, is_public = fn + f"_{dtype}" * is_narrow(dtype), str(op.attrs["scope"] == "sys").lower()
    spell, type_ = out.spell, c_type(dtype)
    call = spell.generic(f"reduce_{name}" if is_reduction else f"atomic_{name}", is_public, of=word)

    def update(length: int, register: str) -> None:
        to_word = spell.generic("bit_cast", word, of=type_)
        operands = [f"{to_word}({x[register]})" for x in [expected] * (fn == "cas") + [updates]]
        operand = spell.pack(length, type_, updates[register]) if length > 1 else ", ".join(operands)
        guard, arguments = where.guard(register), f"({spell.pointer(word)})({where.address(register)}), {operand}"
        if is_reduction:
            code.line(f"{call}({guard}, {arguments});")
        elif length > 1:
            code.line(f"if ({guard}) {spell.unpack(length, type_, result[register], f'{call}({arguments})')}")
        else:
            code.line(
                f"if ({guard}) {result[register]} = {spell.generic('bit_cast', type_, of=word)}({call}({arguments}));"
            )

    def in_pieces() -> None:
        with code.loop("i", where.runs.length):
            update(1, "(r + i)")

    if not is_reduction:
        out.assign(result, op.result, expected["r"])
    with fenced(out, op):
        if spell.adds_runs:
            where.move(lambda: update(where.runs.length, "r"), in_pieces)
        else:
            with code.loop("r", layout.count):
                update(1, "r")
