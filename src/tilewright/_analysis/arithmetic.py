"""What one element of each elementwise function costs, in the instructions that NVIDIA's compiler makes of it."""

from typing import NamedTuple

from tilewright._backends.gpu.emit.numbers import PAIRED, is_narrow
from tilewright._ir import DType, Op, Value, dtypes


class Instructions(NamedTuple):
    """By the unit that runs them: at the rate of a multiply-add, at half of it, special functions, float64."""

    full: float = 0
    half: float = 0
    special: float = 0
    double: float = 0

    def plus(self, other: "Instructions") -> "Instructions":
        return Instructions(*map(sum, zip(self, other, strict=True)))

    def times(self, factor: float) -> "Instructions":
        return Instructions(*(count * factor for count in self))


_FREE, _FULL, _HALF, _SPECIAL = Instructions(), Instructions(1), Instructions(0, 1), Instructions(0, 0, 1)
#: Float32, on the path that ordinary numbers take. Any other function is one instruction at half rate.
_PRECISE = {
    **dict.fromkeys(["neg", "abs", "assume", "bitcast"], _FREE),
    **dict.fromkeys(["add", "sub", "mul", "fma"], _FULL),
    **dict.fromkeys(["floor", "ceil", "round"], _SPECIAL),
    **dict.fromkeys(["exp2", "rsqrt"], Instructions(2, 1, 1)),
    **dict.fromkeys(["sin", "cos", "tan"], Instructions(15, 8, 1)),
    **dict.fromkeys(["sinh", "cosh"], Instructions(12, 4, 2)),
    **dict.fromkeys(["log", "log2", "log1p"], Instructions(17, 7, 1)),
    **dict.fromkeys(["mod", "floordiv"], Instructions(20, 20, 2)),
    "div": Instructions(6, 4, 1),
    "exp": Instructions(6, 1, 1),
    "sqrt": Instructions(4, 4, 1),
    "tanh": Instructions(10, 4, 2),
    "erf": Instructions(10, 11, 1),
    "pow": Instructions(42, 20, 3),
    "atan2": Instructions(20, 18, 3),
}
_APPROXIMATE = {"exp": Instructions(3, 1, 1), "div": Instructions(3, 1, 1), "tanh": _SPECIAL, "sqrt": _PRECISE["exp2"]}
_DIVISIONS = ("floordiv", "mod")


def instructions(op: Op) -> Instructions:
    """For a `map`, or for one step of a fold."""
    fn, source, result = op.attrs["fn"], op.operands[-1].dtype, op.results[0].dtype
    if fn == "cast":
        return _cast(source, result)
    if fn in ("select", "bitcast", "assume", "ptx"):
        return _PRECISE.get(fn, _HALF)
    if not source.is_float:
        return _long(op) if source.bitwidth > 32 else _integer(op)
    if fn in ("add", "sub", "mul") and source.bitwidth == 16 and op.kind == "map":  # two at a time
        return _FULL.times(0.5)
    cost = _PRECISE.get(fn, _HALF)
    if source == dtypes.float64:
        return Instructions(double=max(sum(cost), 1) * (3 if cost.special else 1))
    if op.attrs.get("approx") or (fn == "exp" and is_narrow(source)):
        cost = _APPROXIMATE.get(fn, cost)
    if op.attrs.get("ftz") and cost == _PRECISE["exp2"]:
        cost = _SPECIAL
    widened = sum(not operand.made_by("constant", "broadcast") for operand in op.operands)
    return cost.plus(_cast(source, dtypes.float32).times(widened)).plus(_cast(dtypes.float32, result, if_float=True))


def _integer(op: Op) -> Instructions:
    fn = op.attrs["fn"]
    if fn in _DIVISIONS:
        divisor = op.operands[1].constant
        return (
            Instructions(6, 12) if divisor is None else _HALF if int(divisor).bit_count() == 1 else Instructions(2, 3)
        )
    return Instructions(10, 20) if fn == "pow" else _FULL if fn in ("mul", "add", "sub") else _HALF


def _long(op: Op) -> Instructions:
    """A 64-bit integer is a pair of registers."""
    if op.attrs["fn"] in ("shl", "shr") and op.operands[1].constant == 32:
        return _FREE
    if op.attrs["fn"] == "mul":
        return _HALF if all(map(_is_one_word, op.operands)) else Instructions(3, 1)
    return _integer(op).times(2)


def _is_one_word(value: Value) -> bool:
    if op := value.made_by("map"):
        return op.attrs["fn"] == "cast" and op.operands[0].dtype.bitwidth <= 32
    if op := value.made_by("broadcast"):
        return _is_one_word(op.operands[0])
    return value.constant is not None and abs(value.constant) < 2**32


def _cast(source: DType, result: DType, if_float: bool = False) -> Instructions:
    if source == result or (if_float and (not result.is_float or result == dtypes.float64)):
        return _FREE
    if not source.is_float and not result.is_float:
        extends_sign = source.kind == "int" and source.bitwidth < result.bitwidth
        return _HALF if extends_sign or min(source.bitwidth, result.bitwidth) < 32 else _FREE
    if dtypes.float64 in (source, result) or not result.is_float or (not source.is_float and source.bitwidth > 16):
        return _SPECIAL
    widening = _FREE if source.bitwidth == 32 else _FULL if source.bitwidth == 16 else Instructions(1, 1)
    narrowing = _FREE if result == dtypes.float32 else _HALF.times(0.5 if result in PAIRED else 2)
    return widening.plus(narrowing)
