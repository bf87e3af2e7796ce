"""C expressions for single elements. Each is of a dtype's stored type, unless it is called a number."""

import math

import tilewright as tw

_NATIVE = {tw.bool_: "_Bool", tw.float32: "float", tw.float64: "double"}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_OPERATORS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_ANY = {name: f"{{0}} {sign} {{1}}" for name, sign in _OPERATORS.items()}
_ANY |= {"neg": "-{0}", "cast": "{0}", "isnan": "{0} != {0}"}
_INTEGERS = _ANY | {
    **{name: f"integer_{name}({{0}}, {{1}})" for name in ("floordiv", "mod", "pow")},
    "abs": "{0} < 0 ? -{0} : {0}",
    "not": "~{0}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    "shl": "(uint64_t){1} < {bits} ? (uint64_t){0} << {1} : 0",
    "shr": "(uint64_t){1} < {bits} ? {0} >> {1} : -({0} < 0)",
    "mulhi": "(unsigned __int128){0} * {1} >> {bits}",
}
_LIBM = ("floor", "ceil", "exp", "exp2", "log", "log2", "log1p", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")
_FLOATS = _ANY | {
    **{name: f"{name}({{0}})" for name in (*_LIBM, "erf")},
    **{name: f"{name}({{0}}, {{1}})" for name in ("pow", "atan2")},
    **{name: f"float_{name}({{0}}, {{1}})" for name in ("floordiv", "mod", "min", "max")},
    "abs": "fabs({0})",
    "round": "rint({0})",
    "rsqrt": "1 / sqrt({0})",
    "fma": "{fma}({0}, {1}, {2})",
}


def stored_type(dtype):
    return _NATIVE.get(dtype) or f"{'u' * (dtype.kind != 'int' or dtype.bitwidth < 8)}int{8 * dtype.itemsize}_t"


def number_type(dtype):
    return "float" if dtype.kind == "float" and dtype not in _NATIVE else stored_type(dtype)


def to_number(dtype, element):
    if dtype is tw.int4:
        return f"((int8_t)({element} << 4) >> 4)"
    if dtype is tw.float8_e8m0fnu:
        return f"decode_e8m0({element})"
    if dtype.kind == "float" and dtype not in _NATIVE:
        return f"decode({element}{' >> 13' * (dtype is tw.tfloat32)}, &{dtype.name})"
    return element


def from_number(dtype, number, rounding=None, may_saturate=True):
    if dtype in (tw.int4, tw.uint4):
        return f"((int64_t)({number}) & 15)"
    if dtype is tw.float8_e8m0fnu:
        return f"encode_e8m0({number}, {rounding == 'rp':d})"
    if dtype.kind == "float" and dtype not in _NATIVE:
        saturates = may_saturate and dtype.bitwidth <= 8
        return f"(encode({number}, &{dtype.name}, {saturates:d}){' << 13' * (dtype is tw.tfloat32)})"
    return f"({stored_type(dtype)})({number})"


def constant(dtype, value):
    if dtype.kind != "float":
        return from_number(dtype, f"{int(value) % 2**64}ull")
    text = float(value).hex() if math.isfinite(value) else str(value).upper().replace("INF", "INFINITY")
    return from_number(dtype, text, may_saturate=False)


def apply(attrs, elements, source, result):
    """What a `map`, a fold or an atomic computes. `source` is the dtype of its last operand."""
    match fn := attrs["fn"]:
        case "select":
            return "({} ? {} : {})".format(*elements)
        case "assume" | "ptx":
            return elements[0]
        case "bitcast":
            return f"*({stored_type(result)} *)&{elements[0]}"
        case "not" if source is tw.bool_:
            return f"!{elements[0]}"
    flushed = "flush({})" if attrs.get("ftz") else "{}"
    numbers = [flushed.format(to_number(source, element)) for element in elements]
    template = (_FLOATS if source.kind == "float" else _INTEGERS)[fn]
    if attrs.get("propagate_nan"):
        template = "{0} != {0} || {1} != {1} ? NAN : " + template
    number = template.format(*numbers, bits=source.bitwidth, fma={32: "fmaf", 64: "fma"}.get(source.bitwidth, "fmal"))
    return from_number(result, flushed.format(number), attrs.get("rounding"))
