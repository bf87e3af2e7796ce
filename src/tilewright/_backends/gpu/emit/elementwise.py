"""Prints elementwise ops."""

import math

from tilewright._backends.gpu.emit.assembly import asm_arguments
from tilewright._backends.gpu.emit.emitter import Emitter, Variable, prints
from tilewright._backends.gpu.emit.numbers import PAIRED, bits_type, c_type, calculate, literal, narrow, widen
from tilewright._backends.gpu.emit.pairs import in_pairs
from tilewright._backends.gpu.placed import layout_of
from tilewright._ir import Op, dtypes

#: The operands of this many divisions stay in registers beside their quotients.
_DIVISION_GROUP = 8


@prints("map")
def map_(out: Emitter, op: Op) -> None:
    fn, dtype, count = op.attrs["fn"], op.result.dtype, layout_of(op.result).count
    register = "r / {0} * {0}".format(op.attrs["equal_elems"]) if "equal_elems" in op.attrs else "r"
    source, elements = op.operands[0].dtype, [out[operand][register] for operand in op.operands]
    if fn == "select":
        out.compute(op.result, "{} ? {} : {}".format(*elements))
    elif fn == "bitcast":
        bits = f"{out.spell.generic('bit_cast', bits_type(dtype), of=c_type(source))}({elements[0]})"
        out.compute(op.result, f"{out.spell.generic('from_bits', c_type(dtype))}({bits})")
    elif fn == "ptx" and not out.spell.has_assembly:
        out.compute(op.result, elements[0])
    elif fn == "ptx":
        _inline_ptx(out, op, *elements)
    elif fn in ("floordiv", "mod") and dtype.is_integer and (divisor := int(op.operands[1].constant or 0)) > 0:
        out.compute(op.result, _by_constant(out, op, elements[0], divisor))
    elif fn == "max" and dtype.kind == "int" and 8 <= dtype.bitwidth <= 32 and 0 in (x.constant for x in op.operands):
        out.compute(op.result, f"non_negative({elements[op.operands[0].constant == 0]})")
    elif word := in_pairs(op, [(out[tile]["r"], out[tile]["r + 1"]) for tile in op.operands]):
        _set_words(out, out.define(op.result), count, 2, word)
    elif fn == "cast" and source in PAIRED and source.bitwidth == 8 and count % 2 == 0:
        halves = _float8_as_float16(out, op)
        if dtype == dtypes.float16:
            out.variables[op.result] = halves
        else:
            _finish(out, op, calculate(out.spell, op.attrs, [halves["r"]], dtypes.float16, dtype))
    elif fn == "div" and op.attrs.keys() <= {"fn", "precise"} and _divides_in_groups(op):
        _finish(out, op, _quotients(out, op)["r"])
    else:
        _finish(out, op, calculate(out.spell, op.attrs, elements, source, dtype))


def _finish(out: Emitter, op: Op, number: str) -> None:
    """Defines the result from what `calculate` gave."""
    dtype, count = op.result.dtype, layout_of(op.result).count
    if dtype not in PAIRED or count % 2:
        out.compute(op.result, narrow(number, dtype, op.attrs))
        return
    wide = out.declare("f32", count)
    out.assign(wide, op.result, number)
    low, high = (f"to_{dtype}_pair({wide[f'r + {i}']}, {wide[f'r + {i + 1}']})" for i in (0, 2))
    if dtype.bitwidth == 8 and count % 4 == 0:
        _set_words(out, out.define(op.result), count, 4, f"join_halves({low}, {high})")
    else:
        _set_words(out, out.define(op.result), count, 2, low)


def _set_words(out: Emitter, target: Variable, count: int, elems: int, word: str) -> None:
    with out.code.loop("r", count, elems):
        out.code.line(f"const u32 word = {word};")
        out.code.line(f"{out.spell.generic('unpack_words', elems, of=f'u{32 // elems}')}(&{target['r']}, &word);")


def _float8_as_float16(out: Emitter, op: Op) -> Variable:
    (tile,), count = op.operands, layout_of(op.result).count
    halves = out.declare("u16", count)
    _set_words(out, halves, count, 2, f"from_{tile.dtype}_pair({out[tile]['r']} | {out[tile]['r + 1']} << 8)")
    return halves


def _divides_in_groups(op: Op) -> bool:
    is_scaling = abs(math.frexp(op.operands[1].constant or 0)[0]) == 0.5  # which the C++ compiler turns into a multiply
    return op.result.dtype != dtypes.float64 and layout_of(op.result).count % 2 == 0 and not is_scaling


def _quotients(out: Emitter, op: Op) -> Variable:
    count = layout_of(op.result).count
    quotients, group = out.declare("f32", count), math.gcd(count, _DIVISION_GROUP)
    with out.code.loop("r", count, group):
        for name, tile in zip("ab", op.operands, strict=True):
            numbers = (widen(out[tile][f"r + {index}"], tile.dtype) for index in range(group))
            out.code.line(f"const f32 {name}[] = {{{', '.join(numbers)}}};")
        out.code.line(f"{out.spell.generic('divide', group)}(&{quotients['r']}, a, b);")
    return quotients


def _by_constant(out: Emitter, op: Op, element: str, divisor: int) -> str:
    fn, dtype = op.attrs["fn"], op.result.dtype
    if divisor.bit_count() > 1:
        return out.spell.generic(f"int_{fn}_by_positive", c_type(dtype)) + f"({element}, {literal(divisor, dtype)})"
    action = f">> {divisor.bit_length() - 1}" if fn == "floordiv" else f"& {literal(divisor - 1, dtype)}"
    return f"{c_type(dtype)}({element} {action})"


def _inline_ptx(out: Emitter, op: Op, fallback: str, *inputs: str) -> None:
    """Each result of one text repeats the same statement, and the C++ compiler keeps one copy."""
    count, index = layout_of(op.result).count, op.attrs["index"]
    results = [
        (out.define(op.result) if place == index else out.declare(c_type(dtype), count))["r"]
        for place, dtype in enumerate(op.attrs["results"])
    ]
    out.code.each(count, f"TW_PTX({results[index]}, ({fallback}), {asm_arguments(op, results, inputs)});")
