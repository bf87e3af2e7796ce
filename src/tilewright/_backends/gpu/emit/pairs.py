"""Prints the ops that give 16-bit floats two at a time, with no detour through f32."""

from collections.abc import Sequence

from tilewright._backends.gpu.placed import layout_of
from tilewright._ir import DType, Op, dtypes, numerics

_HALVES = (dtypes.float16, dtypes.bfloat16)


def in_pairs(op: Op, pairs: Sequence[tuple[str, str]]) -> str | None:
    """The word that a `map` gives for two elements of each operand, if there is such a way."""
    fn, source, dtype = op.attrs["fn"], op.operands[0].dtype, op.result.dtype
    if dtype not in _HALVES or layout_of(op.result).count % 2 or len(op.attrs) > 1:
        return None
    if fn in ("add", "sub", "mul"):
        left, right = (f"pair_of({low}, {high})" for low, high in pairs)
        return f"{fn}_{dtype}_pair({left}, {right})"
    if fn == "cast" and source.is_integer and source.bitwidth <= 8:
        return _from_integers("spread_bytes({}, {})".format(*pairs[0]), source, dtype)
    return None


def _from_integers(word: str, source: DType, dtype: DType) -> str:
    """Each is written into the lowest bits of a float whose last bit is worth 1, which is then taken away again."""
    mantissa_bits = 10 if dtype == dtypes.float16 else 7
    base, top = 1 << mantissa_bits, 1 << source.bitwidth - 1

    def twice(value: int) -> str:
        return f"{numerics.to_bits(value, dtype) * 0x10001:#x}u"

    def with_bits(mask: int, onto: int) -> str:
        return f"flip_bits({twice(onto)}, {word}, {mask * 0x10001:#x}u)"

    subtract = f"sub_{dtype}_pair({{}}, {{}})".format
    if source.bitwidth <= mantissa_bits:
        zero = base + top * (source.kind == "int")
        return subtract(with_bits(2 * top - 1, zero), twice(zero))
    # The top bit lands in the exponent, and doubles the base.
    low, high = with_bits(top - 1, base), with_bits(top, base)
    return subtract(low, high if source.kind == "int" else subtract(twice(2 * base), high))
