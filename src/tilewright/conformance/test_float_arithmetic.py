"""Float arithmetic, bit for bit against exact fractions, and functions against PyTorch in float64."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16

import tilewright as tw
from tilewright.conformance._exact import to_array
from tilewright.conformance._samples import FLOATS, assert_same, pairs, sample

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RN, RZ, RM, RP = MODES = tuple(tw.RoundingMode[name] for name in ("RN", "RZ", "RM", "RP"))


def root(x):
    """Exact, or else strictly between the same two floats as the true root."""
    scaled = x * 4**600
    whole = math.isqrt(int(scaled))
    return Fraction(2 * whole + (whole**2 != scaled), 2**601)


def exactly(name, mode, *operands):
    """The unrounded result; a float if it is a zero or not finite."""
    x, *others = doubles = [np.float64(each) for each in operands]
    function = {"sqrt": np.sqrt, "fma": lambda x, y, z: x * y + z}.get(name) or getattr(operator, name)
    plain = float(function(*doubles))
    if not np.isfinite(doubles).all():
        return float(doubles[2]) if name == "fma" and np.isfinite(doubles[:2]).all() else plain
    if math.isnan(plain) or (name == "truediv" and others[0] == 0):
        return plain
    exact = root(Fraction(x)) if name == "sqrt" else function(*map(Fraction, doubles))
    if exact == 0 and mode is RM and name in ("add", "sub", "fma"):
        terms = (x * others[0], others[1]) if name == "fma" else (x, others[0] if name == "add" else -others[0])
        return -0.0 if np.signbit(terms).any() else 0.0
    return exact or plain


def in_mode(x, y, z, mode, flush=False):
    return (
        tw.add(x, y, rounding_mode=mode, flush_to_zero=flush),
        tw.sub(x, y, rounding_mode=mode, flush_to_zero=flush),
        tw.mul(x, y, rounding_mode=mode, flush_to_zero=flush),
        tw.truediv(x, y, rounding_mode=mode, flush_to_zero=flush),
        tw.sqrt(x, rounding_mode=mode, flush_to_zero=flush),
        tw.fma(x, y, z, rounding_mode=mode, flush_to_zero=flush),
    )


def expected_in_mode(x, y, z, mode):
    operands = {**dict.fromkeys(["add", "sub", "mul", "truediv"], (x, y)), "sqrt": (x,), "fma": (x, y, z)}
    return [
        to_array([exactly(name, mode, *each) for each in zip(*arrays, strict=True)], x.dtype, mode.name)
        for name, arrays in operands.items()
    ]


def triples(dtype):
    """Every other third operand cancels the product, but for its rounding error."""
    x, y = pairs(dtype)
    return x, y, np.where(np.arange(x.size) % 2, sample(dtype, x.size, 5), -(x * y))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_each_rounding_mode_is_exact(check, dtype):
    def in_each_mode(x, y, z):
        return in_mode(x, y, z, RN) + in_mode(x, y, z, RZ) + in_mode(x, y, z, RM) + in_mode(x, y, z, RP)

    inputs = triples(dtype)
    expected = [result for mode in MODES for result in expected_in_mode(*inputs, mode)]
    check(in_each_mode, inputs, expected, build=dtype.itemsize > 2)


def test_division_is_exact_at_every_size(run):
    @tw.kernel
    def divide(xs, ys, out):
        x, y = tw.load(xs, (tw.bid(0), 0), (8, 1024)), tw.load(ys, (tw.bid(0), 0), (8, 1024))
        tw.store(out, (tw.bid(0), 0), x / y)

    # Neighbours are of one size, so that no extreme takes its whole group off the fast path.
    rng = np.random.default_rng(0)
    exponents = rng.integers(-150, 128, (2, 64, 64, 1))
    x, y = np.float32(
        rng.uniform(1, 2, (2, 64, 64, 16)) * rng.choice([-1, 1], (2, 64, 64, 16)) * 2.0**exponents
    ).reshape(2, 64, -1)
    x[rng.random(x.shape) < 0.1] *= 0
    y.view(np.uint32)[::2, ::7] |= 2**23 - 1
    out = np.empty_like(x)
    run(divide, (8,), x, y, out)
    assert_same(out, x / y)


def test_fma_of_16_bit_floats_rounds_once(check):
    def fused(x, z):
        return (tw.fma(x, x, z),)

    # The square is a tie, which the last term breaks by less than float32 can tell.
    x, z = np.array([[17, 17], [2**-40, -(2**-40)]], bfloat16)
    check(fused, [x, z], [np.array([290, 288], bfloat16)])


def test_flush_to_zero_applies_to_operands_and_results(check):
    def flushing(x, y, z):
        extremes = tw.minimum(x, y, flush_to_zero=True), tw.maximum(x, y, flush_to_zero=True, propagate_nan=True)
        functions = tw.exp2(x - 140, flush_to_zero=True) == 0, tw.rsqrt(x, flush_to_zero=True) == math.inf
        return in_mode(x, y, z, RN, True) + in_mode(x, y, z, RZ, True) + extremes + functions

    def flush(x):
        return np.where(abs(x) < 2.0**-126, np.copysign(np.float32(0), x), x)

    inputs = triples(np.float32)
    x, y, z = map(flush, inputs)
    expected = [*expected_in_mode(x, y, z, RN), *expected_in_mode(x, y, z, RZ), *extremes(x, y)[::3]]
    check(flushing, inputs, [*map(flush, expected), x - 140 < -126, (x == 0) & ~np.signbit(x)], build=True)


def extremes(x, y):
    """The minimum and maximum that skip NaN, and those that do not."""
    numbers = [[n for n in pair if n == n] or [math.nan] for pair in zip(x.tolist(), y.tolist(), strict=True)]
    skipping = [np.array([f(each, key=lambda n: (n, math.copysign(1, n))) for each in numbers]) for f in (min, max)]
    return [each.astype(x.dtype) for each in (*skipping, *np.where(np.isnan(x) | np.isnan(y), np.nan, skipping))]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_t02_extremes_and_other_exact_ops(check, dtype):
    def exact_ops(x, y):
        skipping = tw.minimum(x, y), tw.maximum(x, y)
        propagating = tw.minimum(x, y, propagate_nan=True), tw.maximum(x, y, propagate_nan=True)
        return (
            *skipping,
            *propagating,
            tw.negative(x),
            tw.abs(x),
            tw.floor(x),
            tw.ceil(x),
            tw.round(x),
            tw.mod(x, y),
            tw.isnan(x),
        )

    x, y = pairs(dtype)
    a, b = x.astype(float), y.astype(float)
    others = [each.astype(dtype) for each in (-a, abs(a), np.floor(a), np.ceil(a), np.rint(a), a % b)]
    check(exact_ops, [x, y], [*extremes(x, y), *others, np.isnan(a)])


def functions(x, y):
    return (
        *(tw.exp(x), tw.exp2(x), tw.log(x), tw.log2(x), tw.log1p(x), tw.rsqrt(x), tw.sin(x), tw.cos(x), tw.tan(x)),
        *(tw.sinh(x), tw.cosh(x), tw.tanh(x), tw.erf(x), tw.sigmoid(tw.maximum(x, -80, propagate_nan=True))),
        *(tw.atan2(x, y), tw.pow(x, y), x**3, tw.floordiv(x, y), *tw.divmod(x, 2.5)),
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_functions(check, dtype):
    x, y = pairs(dtype)
    a, b = (torch.from_numpy(each.astype(float)) for each in (x, y))
    names = ["exp", "exp2", "log", "log2", "log1p", "rsqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "erf"]
    results = [*(getattr(a, name)() for name in names), a.clamp(min=-80).sigmoid(), a.atan2(b), a**b, a**3]
    results += [a.numpy() // b.numpy(), *divmod(a.numpy(), 2.5)]
    expected = [np.asarray(each).astype(dtype) for each in results]
    check(functions, [x, y], expected, ulps=1 if dtype.itemsize == 2 else 4, build=dtype == np.float16)


def test_approximate_modes_are_close(check):
    def approximate(x):
        fast, full = tw.RoundingMode.APPROX, tw.RoundingMode.FULL
        return (
            *(tw.exp(x, rounding_mode=fast), tw.exp(x, rounding_mode=full), tw.exp2(x, flush_to_zero=True)),
            *(tw.sqrt(x, rounding_mode=fast), tw.sqrt(x, rounding_mode=fast, flush_to_zero=True)),
            *(tw.truediv(3, x, rounding_mode=fast), tw.truediv(3, x, rounding_mode=fast, flush_to_zero=True)),
            *(tw.truediv(3, x, rounding_mode=full), tw.rsqrt(x, flush_to_zero=True), tw.tanh(x, rounding_mode=fast)),
        )

    x = np.linspace(0.1, 5, 64, dtype=np.float32)
    expected = [np.exp(x), np.exp(x), np.exp2(x), x**0.5, x**0.5, 3 / x, 3 / x, 3 / x, x**-0.5, np.tanh(x)]
    check(approximate, [x], expected, ulps=[8] * 9 + [2**13], build=True)


def test_constants_are_rounded_as_asked(check):
    def thirds():
        nearest = tw.float32(tw.truediv(1, 3)), tw.float32(tw.sigmoid(0)), tw.fma(2.0, 3, 1)
        return (
            *nearest,
            tw.float32(tw.truediv(1, 3, rounding_mode=RZ)),
            tw.float32(tw.astype(0.1, tw.float16, rounding_mode=RP)),
        )

    down, up = to_array([Fraction(1, 3)], np.float32, "RZ")[0], to_array([0.1], np.float16, "RP")[0]
    check(thirds, [], list(np.float32([1 / 3, 0.5, 7, down, up])))


def test_t09_bfloat16_computes_on_values_not_bit_patterns(check):
    def on_values(x, y, twos, threes):
        return x + y, x < y, tw.mma(twos, threes, tw.zeros((16, 16), tw.float32))

    inputs = [np.array(each, bfloat16) for each in ([1.5, -4], [3, -1], np.full((16, 16), 2), np.full((16, 16), 3))]
    check(on_values, inputs, [np.array([4.5, -5], bfloat16), np.array([True, True]), np.full((16, 16), 96, np.float32)])


@pytest.mark.parametrize("mode", [RN, tw.RoundingMode.FULL])
def test_a_division_with_a_mode_never_becomes_a_product(run, mode):
    @tw.kernel
    def divide(x, y, exponentials, out):
        dividend = tw.exp(tw.load(x, 0, 4096))
        tw.store(exponentials, 0, dividend)
        quotient = tw.truediv(dividend, tw.load(y, tw.bid(0), ()), rounding_mode=mode)
        tw.store(out, (tw.bid(0), 0), quotient.astype(tw.float16)[None])

    x, y = (np.random.default_rng(0).uniform(1, 2, size).astype(np.float32) for size in (4096, 32))
    exponentials, out = np.zeros_like(x), np.zeros((32, 4096), np.float16)
    run(divide, (32,), x, y, exponentials, out)
    assert_same(out, (exponentials / y[:, None]).astype(np.float16))
