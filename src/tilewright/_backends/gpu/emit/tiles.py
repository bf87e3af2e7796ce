"""Prints the ops that stay within registers. Each makes a new variable; the C++ compiler removes the copies."""

from tilewright._backends.gpu.emit.emitter import Emitter, Variable, prints
from tilewright._backends.gpu.emit.indexing import (
    all_of,
    coordinates,
    is_real,
    register_among,
    register_holding,
)
from tilewright._backends.gpu.emit.numbers import PAIRED, c_type, calculate, identity, literal, narrow
from tilewright._backends.gpu.layout import radix_size
from tilewright._backends.gpu.placed import InShared, layout_of
from tilewright._ir import Op, dtypes

#: Independent chains that a fold keeps going in each thread, to hide the latency of each step.
_CHAINS = 4


@prints("constant")
def constant(out: Emitter, op: Op) -> None:
    out.variables[op.result] = Variable(literal(op.attrs["value"], op.result.dtype))


@prints("bid", "num_blocks", "dim", "stride")
def query(out: Emitter, op: Op) -> None:
    axis = op.attrs["axis"]
    if op.kind == "bid":
        text = f"bid{axis}"
    elif op.kind == "num_blocks":
        text = out.parameter("grid", dtypes.int32, axis=axis)
    else:
        text = (out.extent if op.kind == "dim" else out.stride)(op.operands[0], axis)
    out.assign(out.define(op.result), op.result, text)


@prints("slice")
def slice_(out: Emitter, op: Op) -> None:
    array, start, stop = (out[operand] for operand in op.operands)
    out.assign(out.define(op.result), op.result, f"{array}.slice({op.attrs['axis']}, {start}, {stop})")


@prints("iota")
def iota(out: Emitter, op: Op) -> None:
    out.assign(out.define(op.result), op.result, coordinates(layout_of(op.result))[0])


@prints("broadcast", "reshape", "permute", "renumber")
def rearrange(out: Emitter, op: Op) -> None:
    (source,) = op.operands
    if isinstance(source.type, InShared) or not out[source].is_array:
        out.variables[op.result] = out[source]
        return
    layout, register = layout_of(op.result), "r"
    if op.kind == "broadcast" and layout.count != layout_of(source).count:
        register = register_among(layout, lambda digit: digit.axis is not None and source.shape[digit.axis] > 1)
    elif op.kind == "renumber":
        out.code.flush()
        register = register_holding(layout_of(source), coordinates(layout, thread="0"))
    out.assign(out.define(op.result), op.result, out[source][register])


@prints("map")
def map_(out: Emitter, op: Op) -> None:
    fn, dtype, count = op.attrs["fn"], op.result.dtype, layout_of(op.result).count
    elements = [out[operand]["r"] for operand in op.operands]
    if fn == "select":
        element = "{} ? {} : {}".format(*elements)
    elif fn == "bitcast":
        element = f"from_bits<{c_type(dtype)}>(bit_cast<u{8 * dtype.itemsize}>({elements[0]}))"
    else:
        number = calculate(op.attrs, elements, op.operands[0].dtype, dtype)
        if dtype in PAIRED and count % 2 == 0:
            wide, result = out.declare("f32", count), out.define(op.result)
            out.assign(wide, op.result, number)
            with out.code.loop("r", count, 2):
                out.code.line(f"const u32 pair = to_{dtype}_pair({wide['r']}, {wide['r + 1']});")
                out.code.line(f"unpack_words<2>(&{result['r']}, &pair);")
            return
        element = narrow(number, dtype, op.attrs)
    out.assign(out.define(op.result), op.result, element)


@prints("reduce")
def reduce(out: Emitter, op: Op) -> None:
    (tile,), axis, dtype = op.operands, op.attrs["axis"], op.result.dtype
    layout, results = layout_of(tile), layout_of(op.result).count

    def fold(left: str, right: str) -> str:
        return calculate(op.attrs, [left, right], dtype, dtype)

    element = out[tile]["r"]
    if layout.covered[axis] > layout.shape[axis]:
        element = f"({all_of(is_real(layout, coordinates(layout)))} ? {element} : {identity(op.attrs, dtype)})"
    chains = max(min(layout.count, _CHAINS) // results, 1)
    partial, result = out.declare(c_type(dtype), results * chains), out.define(op.result)
    with out.code.loop("r", layout.count):
        out.code.line(f"const u32 step = {register_among(layout, lambda digit: digit.axis == axis)};")
        chain = partial[f"{register_among(layout, lambda digit: digit.axis != axis)} * {chains} + step % {chains}"]
        out.code.line(f"{chain} = step < {chains} ? {element} : {fold(chain, element)};")
    with out.code.loop("r", results):
        out.code.line(f"{result['r']} = {partial[f'r * {chains}']};")
        for index in range(1, chains):
            out.code.line(f"{result['r']} = {fold(result['r'], partial[f'r * {chains} + {index}'])};")
        for index, digit in enumerate(layout.threads):
            lanes = first = radix_size(layout.threads[:index])
            while digit.axis == axis and lanes < min(first * digit.size, out.plan.target.lanes):
                other = out.constant(c_type(dtype), f"shuffle_xor({result['r']}, {lanes})")
                out.code.line(f"{result['r']} = {fold(result['r'], other)};")
                lanes *= 2
