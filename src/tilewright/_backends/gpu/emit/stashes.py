"""Prints the loads that a loop starts early. In a stash, the threads' pieces of each run lie side by side."""

import itertools
import math

from tilewright._backends.gpu.emit.addresses import Addresses
from tilewright._backends.gpu.emit.emitter import Emitter, prints
from tilewright._backends.gpu.emit.indexing import digit_values, times
from tilewright._backends.gpu.emit.numbers import c_type
from tilewright._backends.gpu.layouts.layout import Layout, radix_size, split_digits
from tilewright._backends.gpu.placed import layout_of
from tilewright._ir import VECTOR_BYTES, Op


@prints("prefetch")
def prefetch(out: Emitter, op: Op) -> None:
    where = Addresses(out, op, op.attrs["layout"], once=True)
    with out.code.loop("r", where.layout.count, where.runs.length):
        out.code.line(f"if ({where.guard('r')}) prefetch_global({where.address('r')});")


@prints("stash_reset", "stash_commit", "stash_wait")
def advance(out: Emitter, op: Op) -> None:
    """`head` is the offset of the slot that is being filled, and `tail` that of the one in use."""
    place, slots = out.plan.memory.stashes[op.attrs["stash"]], op.attrs["stash"].slots
    head, tail, last = f"head{place.index}", f"tail{place.index}", (slots - 1) * place.slot_bytes
    if op.kind == "stash_reset":
        out.code.line(f"u32 {head} = 0, {tail} = {last};")
        return
    if op.kind == "stash_commit":
        out.code.line("copy_commit();")
    else:
        *fewer, most = op.attrs["depths"]
        cases = "".join(f"{out[op.operands[0]]} == {depth} ? copy_wait<{depth}>() : " for depth in fewer)
        out.code.line(f"{cases}copy_wait<{most}>();")
    cursor = head if op.kind == "stash_commit" else tail
    out.code.line(f"{cursor} = {cursor} == {last} ? 0 : {cursor} + {place.slot_bytes};")


def _copies_in_warp(out: Emitter, layout: Layout) -> list[tuple[str, int]]:
    """The digits of a lane's number that mark copies, each with its place."""
    digits = (split_digits(layout.threads, out.plan.target.lanes) or ((), ()))[0]
    values = enumerate(digit_values(digits, "thread"))
    return [(value, radix_size(digits[:index])) for index, (digit, value) in values if digit.axis is None]


def _address(out: Emitter, op: Op, cursor: str, layout: Layout, itemsize: int) -> tuple[str, int]:
    """Of register `r`; and how many registers lie together."""
    place, piece = out.plan.memory.stashes[op.attrs["stash"]], math.gcd(layout.count, VECTOR_BYTES // itemsize)
    owner = " - ".join(["thread", *itertools.starmap(times, _copies_in_warp(out, layout))])
    element = f"(r / {piece} * {out.plan.consumer_threads} + {owner}) * {piece} + r % {piece}"
    return f"shared + {place.offsets[op.attrs['key']]} + {cursor}{place.index} + ({element}) * {itemsize}", piece


@prints("stash")
def stash(out: Emitter, op: Op) -> None:
    """Lanes that copy from one address are served one after another, so the first of them copies for all."""
    where = Addresses(out, op, op.attrs["layout"], once=False)
    if is_first := [f"{value} == 0" for value, _ in _copies_in_warp(out, where.layout)]:
        out.code.line("sync_warp();")
    where.copy(_address(out, op, "head", where.layout, where.array.dtype.itemsize)[0], is_first)


@prints("unstash")
def unstash(out: Emitter, op: Op) -> None:
    layout, dtype, result = layout_of(op.result), op.result.dtype, out.define(op.result)
    address, piece = _address(out, op, "tail", layout, dtype.itemsize)
    if _copies_in_warp(out, layout):
        out.code.line("sync_warp();")
    with out.code.loop("r", layout.count, piece):
        out.code.line(f"unpack<{piece}>(&{result['r']}, load_shared<Run<{piece}, {c_type(dtype)}>>({address}));")
