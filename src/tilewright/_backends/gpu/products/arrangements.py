"""Chooses how many threads compute, so that the products of a kernel fit their registers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilewright._backends.gpu.layouts.layout import Layout
from tilewright._backends.gpu.products.interleave import interleave
from tilewright._backends.gpu.products.matrix import (
    MatrixChoice,
    choose_instruction,
    is_asynchronous_shape,
    on_unit,
    operand_bytes,
    products_of,
    unit_for,
)
from tilewright._backends.gpu.remarks import Remarks
from tilewright._backends.gpu.target import Target
from tilewright._ir import Block, Function, Op, Value
from tilewright._ir.ops import LOOPS
from tilewright._passes.prune import dependents
from tilewright._passes.rewrite import defined_in

_ELEMS_PER_THREAD, _MOST_COMPUTED_ELEMS = 32, 128
#: Multiply-adds on a larger accumulator have too few registers left for their operands.
_PATCHES_BYTES = 65536
#: What a synchronous product needs beside its own accumulator. Where others are alive, it is small, and needs less.
_FRAGMENT_WORDS = 32


def choose_threads(function: Function, target: Target) -> int:
    """The number of consumer threads, on which every tile is laid out."""
    if "num_warp_groups" in function.hints:
        return function.hints["num_warp_groups"] * target.group_threads
    best = _best_arrangement(function, target)
    if best.choices and target.has_roles:
        return best.threads
    ops = list(function.body.walk())
    largest = max(result.size for op in ops for result in op.results)
    if best.choices:
        computed = max(op.result.size for op in ops if op.kind in ("map", "mma")) // _MOST_COMPUTED_ELEMS
        if max(best.threads, computed) > target.group_threads:
            return max(best.threads, 2 * target.group_threads)
        warps = max(min(largest // (4 * target.lanes), best.threads // target.lanes), 1)
    elif any(unit_for(op, target) for op in products_of(function)):
        warps = max(min(largest // (4 * target.lanes), 4), min(largest // (_ELEMS_PER_THREAD * target.lanes), 16), 1)
    else:
        # A thread with a larger patch of the result reads shared memory less often for each multiply-add.
        patches = max(op.result.size for op in products_of(function)) // target.lanes
        warps = max(min(patches // 16, 4), min(patches // 64, 8), min(largest // (128 * target.lanes), 16), 1)
    return target.lanes * (1 << (warps.bit_length() - 1))


def choose_instructions(function: Function, threads: int, target: Target, remarks: Remarks) -> dict[Op, MatrixChoice]:
    by_rows = _works_by_rows(function, target)
    choices = {op: choose_instruction(op, threads, target, remarks, by_rows) for op in products_of(function)}
    choices = interleave(choices, function, are_chained=by_rows)
    on_units = {op: choice for op, choice in choices.items() if choice.b}
    if target.has_roles or not on_units:
        return choices
    registers = target.accumulator_registers.get(max(threads // target.group_threads, 1), 0)
    spare, kept = registers - _accumulator_registers(_alive_at_products(function.body, set()), on_units), set()
    for op, side, layout in _invariant_operands(function, on_units):
        words = layout.count * op.operands[side].dtype.itemsize // 4 * ((op.operands[side], layout) not in kept)
        if words <= spare:
            spare -= words
            kept.add((op.operands[side], layout))
            choices[op] = replace(choices[op], kept=(*choices[op].kept, side))
    return choices


def _invariant_operands(function: Function, choices: dict[Op, MatrixChoice]) -> Iterator[tuple[Op, int, Layout]]:
    """Those that are the same in each step of their product's loop."""
    loops = {inner: op for op in function.body.walk() if op.kind in LOOPS for inner in op.walk() if inner in choices}
    for op, loop in loops.items():
        varying = defined_in(loop)
        for side, layout in enumerate((choices[op].a, choices[op].b)):
            if layout and op.operands[side] not in varying:
                yield op, side, layout


def _works_by_rows(function: Function, target: Target) -> bool:
    """Whether a product's result leads to the left operand of another, which takes no barrier if warps have whole rows.
    Groups that share an asynchronous product always divide its rows first."""
    products = products_of(function)
    if target.has_roles or len(products) < 2:
        return target.has_roles
    results = dependents(function.body, [op.result for op in products])
    return any(op.operands[0] in results for op in products)


@dataclass(frozen=True)
class _Arrangement:
    """A number of threads, and the products that they can run on the target's best unit."""

    threads: int
    choices: dict[Op, MatrixChoice]
    #: The registers that the accumulators leave a thread, or minus those that it lacks.
    spare: int


def _best_arrangement(function: Function, target: Target) -> _Arrangement:
    arrangements, products, alive = [], products_of(function), _alive_at_products(function.body, set())
    by_rows = _works_by_rows(function, target)
    for unit in (unit for unit in target.matrix_units if unit.asynchronous or not target.has_roles):
        for groups, registers in target.accumulator_registers.items():
            threads = groups * target.group_threads
            choices = {op: on_unit(op, unit, threads, target, by_rows) for op in products}
            fitting = {op: choice for op, choice in choices.items() if isinstance(choice, MatrixChoice)}
            if fitting and function.hints.get("num_warp_groups", groups) == groups:
                spare = registers - _accumulator_registers(alive, fitting)
                arrangements.append(_Arrangement(threads, fitting, spare))

    def cost(each: _Arrangement) -> tuple[int, ...]:
        # Groups that share rows must reduce through shared memory, so they are only worth it for room.
        sharing = by_rows and any(choice.a and choice.a.is_replicated for choice in each.choices.values())
        # Warps that read their own fragments read less if they are few.
        most_first = target.has_roles and not sharing
        return -len(each.choices), max(-each.spare, 0), sharing, -each.threads if most_first else each.threads

    return min(arrangements, key=cost, default=_Arrangement(0, {}, 0))


def _accumulator_registers(alive: dict[Op, list[Value]], choices: dict[Op, MatrixChoice]) -> int:
    """The most that a thread needs, while a product runs, for the live tiles that are like an accumulator."""
    counts = {
        (op.result.dtype, op.result.size): choices[op].acc.count * op.result.dtype.itemsize // 4 for op in choices
    }
    together = (sum(counts.get((x.dtype, x.size), 0) for x in alive[op]) for op in choices)
    return max(
        0, *together, *(counts[op.result.dtype, op.result.size] + _FRAGMENT_WORDS for op in choices if choices[op].b)
    )


def _alive_at_products(block: Block, live: set[Value]) -> dict[Op, list[Value]]:
    """The computed values that are needed after each product."""
    live, alive = live | set(block.yields), {}
    for op in reversed(block.ops):
        if op.kind == "mma":
            alive[op] = [x for x in live if not x.made_by("constant", "broadcast", "load")]
        live.difference_update(op.results)
        if op.blocks:
            needed = {x for inner in op.blocks for each in inner.ops for x in each.reads()} - defined_in(op)
            for inner in op.blocks:
                alive |= _alive_at_products(inner, live | needed if op.kind in LOOPS else live)
            live |= needed
        live.update(op.operands)
    return alive


def crowded_product(function: Function, target: Target, with_operand: bool = False) -> Op | None:
    """The largest product, if the accumulators would spill however many threads shared them; or if they would leave
    no room for a computed operand, which products need in order to overlap."""
    products = products_of(function)
    best = _best_arrangement(function, target)
    room = max(groups * target.group_threads * count * 4 for groups, count in target.accumulator_registers.items())
    crowded = [op for op in products if operand_bytes([op.result]) > (room if unit_for(op, target) else _PATCHES_BYTES)]
    if function.hints.get("num_warp_groups", 1) in target.accumulator_registers:
        crowded += [op for op in products if op not in best.choices and is_asynchronous_shape(op, target)]
    computed = [(op.operands[0], choice.a) for op, choice in best.choices.items() if op.operands[0].made_by("map")]
    with_operand &= target.has_roles
    needed = max((layout.count * a.dtype.itemsize // 4 for a, layout in computed if layout and with_operand), default=0)
    return max(crowded or (best.choices if best.spare < needed else []), key=lambda op: op.result.size, default=None)
