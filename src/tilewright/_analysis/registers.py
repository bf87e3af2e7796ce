"""Estimates a thread's registers, for a kernel that has not been built."""

from collections import defaultdict
from collections.abc import Iterable

from tilewright._analysis.devices import Profile
from tilewright._backends.gpu.place.mover import MOST_REGISTERS
from tilewright._backends.gpu.placed import InRegisters
from tilewright._backends.gpu.plan import Plan
from tilewright._ir import Block, Op, Value
from tilewright._ir.ops import LOOPS
from tilewright._passes.rewrite import defined_in

#: For addresses, counters and values in passing: in code that runs straight through, and with a loop.
_BESIDES_TILES, _BESIDES_IN_LOOPS, _LIMIT = 14, 26, 255
#: The C++ compiler computes these where they are needed, from their operands.
_VIEWS = ("broadcast", "reshape", "permute", "renumber", "pack", "slab")


def estimate_registers(plan: Plan, profile: Profile) -> tuple[int, int]:
    """The registers that each thread of a block starts with, and the bytes that it spills."""
    peaks = peak_words(plan)
    besides = _BESIDES_IN_LOOPS if len(peaks) > 1 else _BESIDES_TILES
    wanted = round(max(peaks.values())) + besides
    allowed = min(profile.registers_per_processor // (plan.threads * max(plan.resident_blocks, 1)) // 8 * 8, _LIMIT)
    usable = plan.register_split[1] if plan.register_split else allowed
    return allowed if plan.register_split else min(wanted, allowed), 4 * max(wanted - besides // 2 - usable, 0)


def peak_words(plan: Plan) -> dict[Block, float]:
    """The most registers that tiles take at once, in a block's own code and in each loop's body."""
    peaks = defaultdict[Block, float](float, {plan.consumer.body: 0})
    _visit(plan.consumer.body, set(), plan.consumer.body, peaks)
    return peaks


def _visit(block: Block, live: set[Value], body: Block, peaks: dict[Block, float]) -> None:
    """A chain of elementwise ops is worked one element at a time, so the tiles within it take no room."""
    live = live | _homes(block.yields)
    for op in reversed(block.ops):
        if op.kind in _VIEWS or _is_widening(op) or (op.kind == "map" and op.result.size == 1):
            continue
        is_counted = op.kind not in ("map", "constant")
        after = sum(map(_words, live)) if is_counted else 0
        live.difference_update(op.results)
        needed = _homes(op.reads()) - defined_in(op) if op.blocks else _homes(op.operands)
        for inner in op.blocks:
            invariant = _homes(x for each in inner.ops for x in each.reads()) - defined_in(op)
            is_loop = op.kind in LOOPS
            _visit(inner, live | invariant if is_loop else live, inner if is_loop else body, peaks)
        live |= needed
        if is_counted:
            peaks[body] = max(peaks[body], after, sum(map(_words, live)) * (op.kind != "reduce"))


def _is_widening(op: Op) -> bool:
    return op.attrs.get("fn") == "cast" and op.result.dtype.itemsize > op.operands[0].dtype.itemsize


def _homes(values: Iterable[Value]) -> set[Value]:
    homes = set()
    for value in values:
        while value.op and (value.op.kind in _VIEWS or _is_widening(value.op)):
            value = value.op.operands[0]
        if value.size > 1 and value.dtype.kind != "bool" and not value.made_by("constant", "iota"):
            homes.add(value)
    return homes


def _words(value: Value) -> float:
    count = value.type.layout.count if isinstance(value.type, InRegisters) else 0
    return count * value.dtype.itemsize / 4 if count <= MOST_REGISTERS else 0
