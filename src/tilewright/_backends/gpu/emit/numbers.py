"""Elements as C expressions. Floats narrower than 32 bits are held as their bits, and computed in f32."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilewright._backends.gpu.emit.dialect import Dialect
from tilewright._ir import DType, dtypes, numerics

_OPERATORS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=", "and": "&", "or": "|", "xor": "^"}
_FLOAT_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_C_NAMES = {"abs": "fabs", "min": "fmin", "max": "fmax", "round": "rint"}
#: The prelude has each of these with the suffix `_ftz`.
_FLUSHING = {"add", "sub", "mul", "div", "fma", "min", "max", "sqrt", "rsqrt", "exp2", "div_approx", "sqrt_approx"}
_WITH_LONG_EXPONENT = (dtypes.bfloat16, dtypes.tfloat32, dtypes.float8_e8m0fnu)
#: Formats that the hardware converts two at a time.
PAIRED = (dtypes.float16, dtypes.bfloat16, dtypes.float8_e4m3fn, dtypes.float8_e5m2)


def is_narrow(dtype: DType) -> bool:
    return dtype.is_float and dtype.bitwidth < 32


def _is_encoded(dtype: DType) -> bool:
    return is_narrow(dtype) or dtype.bitwidth < 8


def c_type(dtype: DType) -> str:
    if dtype.kind == "bool":
        return "bool"
    return f"{'u' if _is_encoded(dtype) else dtype.kind[0]}{8 * dtype.itemsize}"


def bits_type(dtype: DType) -> str:
    return f"u{8 * dtype.itemsize}"


def literal(value: bool | int | float, dtype: DType) -> str:
    if dtype.kind == "bool":
        return "true" if value else "false"
    if not dtype.is_float:
        if dtype == dtypes.int32 and abs(value) < 2**31:
            return f"{int(value)}" if value >= 0 else f"({int(value)})"
        return f"{c_type(dtype)}({int(value) % 2**dtype.bitwidth}u)"
    bits = f"{bits_type(dtype)}({numerics.to_bits(value, dtype):#x})"
    if is_narrow(dtype):
        return bits
    if not math.isfinite(value):
        return f"as_{c_type(dtype)}({bits})"
    return f"({dtype.numpy.type(value).item()!r}{'f' if dtype.itemsize == 4 else ''})"


def widen(element: str, dtype: DType) -> str:
    return f"from_{dtype}({element})" if _is_encoded(dtype) else element


def narrow(number: str, dtype: DType, options: Mapping[str, Any]) -> str:
    """What `calculate` gave, as an element."""
    if dtype in PAIRED:
        return f"{c_type(dtype)}(to_{dtype}_pair({number}, 0.0f))"
    if dtype == dtypes.float8_e8m0fnu:
        return f"to_{dtype}({number}, {literal(options.get('rounding') == 'rp', dtypes.bool_)})"
    return f"to_{dtype}({number})" if dtype.is_restricted else number


def calculate(spell: Dialect, options: Mapping[str, Any], elements: Sequence[str], dtype: DType, result: DType) -> str:
    """The function `options["fn"]` of elements of `dtype`. A result that needs narrowing is left in f32."""
    fn, numbers = options["fn"], [widen(element, dtype) for element in elements]
    if fn == "cast":
        return _cast(spell, numbers[0], dtype, result)
    if fn in _OPERATORS:
        return f"({c_type(result)})({numbers[0]} {_OPERATORS[fn]} {numbers[1]})"
    if fn == "not":
        return f"!{numbers[0]}" if dtype.kind == "bool" else f"{c_type(dtype)}(~{numbers[0]})"
    if fn == "isnan":
        return f"({numbers[0]} != {numbers[0]})"
    if fn == "assume":
        return numbers[0]
    if not dtype.is_float:
        return spell.generic(f"int_{fn}", c_type(dtype)) + f"({', '.join(numbers)})"
    return _float_function(spell, options, numbers, dtype)


def _float_function(spell: Dialect, options: Mapping[str, Any], numbers: Sequence[str], dtype: DType) -> str:
    name = fn = options["fn"]
    type_ = "f64" if dtype == dtypes.float64 else "f32"
    if options.get("rounding"):
        name = spell.generic(f"{fn}_{options['rounding']}", of=type_)
    elif options.get("propagate_nan"):
        name = spell.generic(f"{fn}_or_nan", of=type_)
    elif options.get("approx") or (fn == "exp" and is_narrow(dtype)):  # 16 bits are too few to show its error
        name = f"{fn}_approx"
    elif fn in ("floordiv", "mod"):
        name = spell.generic(f"float_{fn}", of=type_)
    elif fn == "fma" and is_narrow(dtype):
        name = "fma_to_odd"

    if options.get("ftz") and name in _FLUSHING:
        name += "_ftz"
    elif options.get("ftz"):
        return f"flush_to_zero({name}({', '.join(f'flush_to_zero({number})' for number in numbers)}))"
    elif name in _FLOAT_OPERATORS:
        return f"({numbers[0]} {_FLOAT_OPERATORS[fn]} {numbers[1]})"
    elif name == "neg":
        return f"(-{numbers[0]})"
    elif name == fn:
        name = spell.math(_C_NAMES.get(fn, fn), type_)
    return f"{name}({', '.join(numbers)})"


def _cast(spell: Dialect, number: str, source: DType, result: DType) -> str:
    if result.kind == "bool":
        return f"({number} != 0)"
    if result.is_float and result != dtypes.float64 and source.is_integer and source.bitwidth <= 16:
        return f"from_small_integer({number})"
    if result.is_float and (is_narrow(result) or result.is_restricted):
        # An integer that is inexact in f32 overflows a format with a short exponent.
        is_twice_rounded = source == dtypes.float64 or (source.is_integer and result in _WITH_LONG_EXPONENT)
        return f"{spell.generic('round_to_odd', of=c_type(source)) if is_twice_rounded else 'f32'}({number})"
    if source.is_float and not result.is_float and result.bitwidth < 32:
        number = f"i32({number})"
    return f"{c_type(result)}({number})"


def identity(options: Mapping[str, Any], dtype: DType) -> str:
    """The element that a fold ignores."""
    fn = options["fn"]
    if fn == "add" and dtype.is_float:
        return literal(0.0 if options.get("rounding") == "rm" else -0.0, dtype)
    if fn in ("add", "mul", "or", "xor"):
        return literal(int(fn == "mul"), dtype)
    if dtype.is_float:
        return literal((math.inf if fn == "min" else -math.inf) if options.get("propagate_nan") else math.nan, dtype)
    if dtype.kind == "bool":
        return literal(fn == "min", dtype)
    limits = np.iinfo(dtype.numpy)
    return literal(limits.max if fn == "min" else limits.min, dtype)
