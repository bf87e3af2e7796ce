"""Prints the parts of reductions and scans that stay within a warp."""

from tilewright._backends.gpu.emit.emitter import Emitter, Variable, prints
from tilewright._backends.gpu.emit.indexing import all_of, coordinates, is_real, register_among
from tilewright._backends.gpu.emit.numbers import c_type, calculate, identity, literal
from tilewright._backends.gpu.placed import layout_of
from tilewright._ir import Op, Value

#: Independent chains that a fold keeps going in each thread, to hide the latency of each step.
_CHAINS = 4


def _fold(out: Emitter, op: Op, left: str, right: str) -> str:
    return calculate(out.spell, op.attrs, [left, right], op.operands[0].dtype, op.operands[0].dtype)


def _identity(op: Op) -> str:
    return identity(op.attrs, op.operands[0].dtype)


def _unless_padding(out: Emitter, op: Op) -> str:
    layout = layout_of(op.operands[0])
    return f"({all_of(is_real(layout, coordinates(layout)))} ? {out[op.operands[0]]['r']} : {_identity(op)})"


@prints("reduce")
def reduce(out: Emitter, op: Op) -> None:
    (tile, *seed), axis, dtype = op.operands, op.attrs["axis"], op.result.dtype
    layout, results = layout_of(tile), layout_of(op.result).count
    element = _unless_padding(out, op) if layout.covered[axis] > layout.shape[axis] else out[tile]["r"]
    chains = max(min(layout.count, _CHAINS) // results, 1)
    partial, result = out.declare(c_type(dtype), results * chains), out.define(op.result)
    row = register_among(layout, lambda digit: digit.axis != axis)
    chain = partial[f"{row} * {chains} + step % {chains}"]
    first = f"(step ? {element} : {_fold(out, op, out[seed[0]][row], element)})" if seed else element
    with out.code.loop("r", layout.count):
        out.code.line(f"const u32 step = {register_among(layout, lambda digit: digit.axis == axis)};")
        out.code.line(f"{chain} = step < {chains} ? {first} : {_fold(out, op, chain, element)};")
    with out.code.loop("r", results):
        out.code.line(f"{result['r']} = {partial[f'r * {chains}']};")
        for index in range(1, chains):
            out.code.line(f"{result['r']} = {_fold(out, op, result['r'], partial[f'r * {chains} + {index}'])};")
    for lanes in op.attrs["lanes"]:
        _fold_in(out, op, op.result, lanes)


@prints("fold_lanes")
def fold_lanes(out: Emitter, op: Op) -> None:
    out.assign(out.define(op.result), op.result, out[op.operands[0]]["r"])
    for lanes in op.attrs["lanes"]:
        _fold_in(out, op, op.result, lanes)


def _fold_in(out: Emitter, op: Op, total: Value, lanes: int) -> Variable:
    """Folds in the `total` of the lane at this XOR distance, and gives what that was."""
    other = out.fresh(total)
    out.assign(other, total, f"shuffle_xor({out[total]['r']}, {lanes})")
    out.assign(out[total], total, _fold(out, op, out[total]["r"], other["r"]))
    out.code.flush()  # so that the shuffles of all rows are under way together
    return other


@prints("first_lane")
def first_lane(out: Emitter, op: Op) -> None:
    element = f"thread & {sum(op.attrs['lanes'])} ? {literal(0, op.result.dtype)} : {out[op.operands[0]]['r']}"
    out.compute(op.result, element)


@prints("pad")
def pad(out: Emitter, op: Op) -> None:
    out.compute(op.result, _unless_padding(out, op))


@prints("prefix")
def prefix(out: Emitter, op: Op) -> None:
    (tile,), axis, reverse = op.operands, op.attrs["axis"], op.attrs["reverse"]
    layout, element, (before, total) = layout_of(tile), out[tile]["r"], map(out.define, op.results)
    if op.attrs["lanes"]:
        out.assign(before, tile, _identity(op))
        out.assign(total, tile, element)
        for lanes in op.attrs["lanes"]:
            folded = _fold(out, op, _fold_in(out, op, op.results[1], lanes)["r"], before["r"])
            out.assign(before, tile, f"(lane & {lanes}) {'==' if reverse else '!='} 0 ? {folded} : {before['r']}")
        return
    running = total[register_among(layout, lambda digit: digit.axis != axis)]
    step = register_among(layout, lambda digit: digit.axis == axis)
    with out.code.loop("i", layout.count):
        out.code.line(f"const u32 r = {f'{layout.count - 1} - i' if reverse else 'i'};")
        out.code.line(f"const bool first = {step} == {layout.shape[axis] - 1 if reverse else 0};")
        out.code.line(f"{before['r']} = first ? {_identity(op)} : {running};")
        out.code.line(f"{running} = first ? {element} : {_fold(out, op, running, element)};")
