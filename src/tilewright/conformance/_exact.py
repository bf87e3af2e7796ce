"""Rounding by its definition, in exact fractions."""

import math
from fractions import Fraction
from typing import NamedTuple

import ml_dtypes
import numpy as np


class Format(NamedTuple):
    fraction_bits: int
    least_exponent: int
    largest: float
    saturates: bool = False

    @classmethod
    def of(cls, dtype):
        info = ml_dtypes.finfo(dtype)
        return cls(info.nmant, info.minexp, float(info.max), info.bits <= 8)


TFLOAT32 = Format(10, -126, (2 - 2**-10) * 2.0**127)
E5M3 = Format(3, -14, 114688, saturates=True)


def rounded(number, form, mode="RN"):
    """An integer, a float or a fraction as the float that `mode` chooses among those of `form`."""
    if isinstance(number, float) and not math.isfinite(number):
        return math.copysign(form.largest, number) if form.saturates and math.isinf(number) else number
    if number == 0:
        return float(number)
    size, sign = abs(Fraction(number)), 1.0 if number > 0 else -1.0
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, form.least_exponent) - form.fraction_bits)
    is_inward = mode in ("RZ", "RM" if sign > 0 else "RP")
    whole = {"RN": round, "RA": lambda steps: math.floor(steps + Fraction(1, 2))}.get(mode, math.ceil)
    size = (math.floor if is_inward else whole)(size / step) * step
    if size > form.largest:
        return sign * (form.largest if is_inward or form.saturates else math.inf)
    return sign * float(size)


def to_array(numbers, dtype, mode="RN", form=None):
    form = form or Format.of(dtype)
    return np.array([rounded(number, form, mode) for number in numbers]).astype(dtype)
