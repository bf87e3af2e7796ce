"""Elementwise ops and conversions, against Python's own arithmetic, float64 and tables worked out by hand."""

import math
import operator

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2, float8_e8m0fnu
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw

NAN, INF = math.nan, math.inf


def store_rows(out, *rows, first=0):
    if rows:
        tw.store(out, (first, 0), rows[0].reshape((1, -1)))
        store_rows(out, *rows[1:], first=first + 1)


@tw.kernel
def integer_ops(xs, ys, out):
    x, y = tw.load(xs, 0, 64), tw.load(ys, 0, 64)
    store_rows(out, x + y, x - y, x * y, x // y, x % y, tw.cdiv(x, y), min(x, y), max(x, y), x & y, x | y, x ^ y)
    store_rows(out, x << y, x >> y, -x, ~x, abs(x), x**5, x // 4, x % 4, tw.cdiv(x, 3), x < y, x >= y, first=11)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
def test_integers_follow_python_and_wrap(run, dtype):
    info = np.iinfo(dtype)

    def wrap(n):
        return (n - info.min) % 2**info.bits + info.min

    samples = [wrap(n) for n in (0, 1, -1, 2, -7, info.bits, info.min + (info.min == 0) * 7, info.max)]
    pairs = [(x, y) for x in samples for y in samples]

    def expected(x, y):
        count = y if 0 <= y < info.bits else info.bits
        quotients = (x // y, x % y, -(-x // y)) if y else (0, 0, 0)
        binary = (x + y, x - y, x * y, *quotients, min(x, y), max(x, y), x & y, x | y, x ^ y, x << count, x >> count)
        return [wrap(n) for n in (*binary, -x, ~x, abs(x), x**5, x // 4, x % 4, -(-x // 3), x < y, x >= y)]

    out = np.zeros((22, 64), dtype)
    run(integer_ops, (1,), *np.array(pairs, dtype).T.copy(), out)
    assert out.T.tolist() == [expected(x, y) for x, y in pairs]


def test_signed_division_is_the_same_for_tiles_scalars_and_constants(run):
    @tw.kernel
    def divide(xs, ys, out):
        x, y = tw.load(xs, 0, 3), tw.load(ys, 0, 3)
        store_rows(out, x // y, x % y)
        for i in range(3):
            a, b = tw.load(xs, i, ()), tw.load(ys, i, ())
            tw.store(out, (2, i), a // b)
            tw.store(out, (3, i), a % b)
        tw.store(out, (4, 0), -7 // 2)
        tw.store(out, (4, 1), tw.floordiv(7, -2))
        tw.store(out, (4, 2), tw.int32(-7) // -2)
        tw.store(out, (5, 0), -7 % 2)
        tw.store(out, (5, 1), tw.mod(7, -2))
        tw.store(out, (5, 2), tw.int32(-7) % -2)

    out = np.zeros((6, 3), np.int32)
    run(divide, (1,), np.int32([-7, 7, -7]), np.int32([2, -2, -2]), out)
    assert out.tolist() == [[-4, -4, 3], [1, -1, -1]] * 3


@tw.kernel
def float_ops(xs, ys, out):
    x, y = tw.load(xs, 0, 40), tw.load(ys, 0, 40)
    store_rows(out, x + y, x - y, x * y, x / y, x // y, x % y, y**x, x**3, -x, abs(x), tw.floor(x), tw.ceil(x))
    store_rows(out, tw.exp(x), tw.exp2(x), tw.log(y), tw.log2(y), tw.sqrt(y), tw.rsqrt(y), tw.tanh(x), first=12)
    store_rows(out, tw.sin(x), tw.cos(x), tw.where(x > y, x, 0.5), 2 - x, 1 / y, first=19)


@pytest.mark.parametrize(
    ("dtype", "rtol"), [(np.float16, 2**-10), (bfloat16, 2**-7), (np.float32, 1e-6), (np.float64, 1e-14)]
)
def test_floats_match_python(run, dtype, rtol):
    rng = np.random.default_rng(0)
    xs, ys = rng.uniform(-4, 4, 40).astype(dtype), rng.uniform(0.3, 3, 40).astype(dtype)

    def expected(x, y):
        arithmetic = [x + y, x - y, x * y, x / y, x // y, x % y, y**x, x**3, -x, abs(x), math.floor(x), math.ceil(x)]
        functions = [math.exp(x), 2**x, math.log(y), math.log2(y), y**0.5, y**-0.5, math.tanh(x)]
        return [*arithmetic, *functions, math.sin(x), math.cos(x), x if x > y else 0.5, 2 - x, 1 / y]

    out = np.zeros((24, 40), dtype)
    run(float_ops, (1,), xs, ys, out)
    assert_allclose(out.T.astype(float), [expected(float(x), float(y)) for x, y in zip(xs, ys, strict=True)], rtol)


def test_approximate_modes_are_close(run):
    @tw.kernel
    def approximate(xs, out):
        x, fast = tw.load(xs, 0, 16), tw.RoundingMode.APPROX
        store_rows(out, tw.exp(x, rounding_mode=fast), tw.tanh(x, rounding_mode=fast), tw.sqrt(x, rounding_mode=fast))
        store_rows(out, tw.truediv(3, x, rounding_mode=fast, flush_to_zero=True), first=3)
        store_rows(out, tw.exp2(x, flush_to_zero=True), tw.rsqrt(x, flush_to_zero=True), first=4)

    x, out = np.linspace(0.1, 5, 16, dtype=np.float32), np.zeros((6, 16), np.float32)
    run(approximate, (1,), x, out)
    assert_allclose(out, [np.exp(x), np.tanh(x), np.sqrt(x), 3 / x, np.exp2(x), x**-0.5], rtol=1e-3)


def test_flush_to_zero_applies_to_operands_and_results(run):
    @tw.kernel
    def flush(xs, out):
        x = tw.load(xs, 0, 2)
        store_rows(out, tw.mul(x, 0.25, flush_to_zero=True), tw.mul(x, 8.0, flush_to_zero=True), x * 0.25)

    out = np.ones((3, 2), np.float32)
    run(flush, (1,), np.float32([2.0**-125, 2.0**-128]), out)
    assert out.tolist() == [[0, 0], [2.0**-122, 0], [2.0**-127, 2.0**-130]]


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_nan_in_comparisons_and_extremes(run, dtype):
    @tw.kernel
    def compare(xs, ys, out):
        x, y = tw.load(xs, 0, 5), tw.load(ys, 0, 5)
        store_rows(out, x < y, x <= y, x > y, x >= y, x == y, x != y, tw.isnan(x), tw.maximum(x, y), tw.minimum(x, y))
        store_rows(out, tw.maximum(x, y, propagate_nan=True), tw.minimum(x, y, propagate_nan=True), x + y, first=9)

    xs, ys, out = [NAN, 1, NAN, -4, 1.5], [1, NAN, NAN, -1, 3], np.zeros((12, 5), dtype)
    run(compare, (1,), np.array(xs, dtype), np.array(ys, dtype), out)
    comparisons = [list(map(getattr(operator, name), xs, ys)) for name in ("lt", "le", "gt", "ge", "eq", "ne")]
    skipping = [[1, 1, NAN, -1, 3], [1, 1, NAN, -4, 1.5]]
    propagating = [[NAN, NAN, NAN, *rest] for rest in ([-1, 3], [-4, 1.5], [-5, 4.5])]
    assert_array_equal(out.astype(float), [*comparisons, [1, 0, 1, 0, 0], *skipping, *propagating])


def test_bools_are_stored_as_zero_and_one(run):
    @tw.kernel
    def logic(xs, flags, out, count):
        a, b = tw.load(xs, 0, 4).astype(tw.bool_), tw.load(flags, 0, 4)
        store_rows(out, a, ~a, not a, a & b, a | b, a ^ b, a == b, a < b)
        tw.store(count, 0, tw.sum(a) + (True + True))

    out, count = np.zeros((8, 4), bool), np.zeros(1, np.int32)
    run(logic, (1,), np.float32([0.25, -0.5, 0, NAN]), np.array([True, False, True, False]), out, count)
    rows = ["".join(map(str, row)) for row in out.view(np.uint8)]
    assert rows == ["1101", "0010", "0010", "1000", "1111", "0111", "1000", "0010"]
    assert count[0] == 5


@tw.kernel
def convert(source, targets, N: tw.Constant[int]):
    convert_into(tw.load(source, 0, N), *targets)


def convert_into(tile, out, *others):
    tw.store(out, 0, tile.astype(out.dtype))
    if others:
        convert_into(tile, *others)


def converted(run, source, *dtypes):
    targets = tuple(np.zeros(len(source), dtype) for dtype in dtypes)
    run(convert, (1,), source, targets, len(source))
    return targets


def decode(code, exponent_bits, fraction_bits):
    """The value of a small float with no infinities, from its definition."""
    sign, rest = divmod(code, 1 << exponent_bits + fraction_bits)
    exponent, fraction = divmod(rest, 1 << fraction_bits)
    magnitude = (fraction / 2**fraction_bits + (exponent > 0)) * 2.0 ** (
        max(exponent, 1) + 1 - 2 ** (exponent_bits - 1)
    )
    return -magnitude if sign else magnitude


E4M3 = [NAN if code & 127 == 127 else decode(code, 4, 3) for code in range(256)]
E5M2 = [NAN if code & 127 > 124 else decode(code, 5, 2) * (INF if code & 127 == 124 else 1) for code in range(256)]
E2M1 = [decode(code, 2, 1) for code in range(16)]


@pytest.mark.parametrize(("dtype", "table"), [(float8_e4m3fn, E4M3), (float8_e5m2, E5M2)])
def test_every_8_bit_float_widens_exactly(run, dtype, table):
    for wide in converted(run, np.arange(256, dtype=np.uint8).view(dtype), np.float16, bfloat16, np.float32):
        assert_array_equal(wide.astype(float), table)


@pytest.mark.parametrize(("name", "table"), [("float8_e4m3fn", E4M3), ("float8_e5m2", E5M2), ("float4_e2m1fn", E2M1)])
def test_narrowing_rounds_to_nearest_even_and_saturates(run, name, table):
    @tw.kernel
    def round_trip(xs, out, dtype: tw.Constant):
        tw.store(out, tw.bid(0), tw.load(xs, tw.bid(0), 256).astype(dtype).astype(tw.float32))

    values = np.float32([x for x in table[: len(table) // 2] if math.isfinite(x)])
    middles = (values[:-1] + values[1:]) / 2
    evens = [values[i + i % 2] for i in range(len(middles))]
    xs = np.float32([*np.nextafter(middles, -INF), *middles, *np.nextafter(middles, INF), 1e6, INF])
    expected = np.float32([*values[:-1], *evens, *values[1:], values[-1], values[-1]])
    xs, out = np.float32([*xs, *-xs, NAN]), np.zeros(2 * len(xs) + 1, np.float32)
    run(round_trip, (tw.cdiv(len(xs), 256),), xs, out, getattr(tw, name))
    assert_array_equal(out, [*expected, *-expected, 6 if table is E2M1 else NAN])


def test_wide_sources_are_rounded_once(run):
    # Each is just above a tie of the narrow dtype, by less than float32 can tell.
    doubles = np.float64([1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40, 2.125 + 2**-40])
    half, brain, fp8 = converted(run, doubles, np.float16, bfloat16, float8_e4m3fn)
    assert (float(half[0]), float(brain[1]), float(fp8[2])) == (1 + 2**-10, 1 + 2**-7, 2.25)
    (brain,) = converted(run, np.int64([2**30 + 2**22 + 1, 2**62 + 2**54 + 1, -(2**62) - 2**54 - 1]), bfloat16)
    assert brain.astype(float).tolist() == [2**30 + 2**23, 2**62 + 2**55, -(2**62) - 2**55]
    (fp8,) = converted(run, np.float16([2.25, 2.75, 2.252]), float8_e5m2)
    assert fp8.astype(float).tolist() == [2, 3, 2.5]


def test_conversions_to_integers_truncate_and_wrap(run):
    for ints in converted(run, np.float32([2.9, -2.9, 0.5, -100.5]), np.int8, np.int32, np.int64):
        assert ints.tolist() == [2, -2, 0, -100]
    results = converted(run, np.int32([300, -1, 256, 0]), np.uint8, np.int8, np.uint64, bool, np.float16)
    expected = [[44, 255, 0, 0], [44, -1, 0, 0], [300, 2**64 - 1, 256, 0], [1, 1, 1, 0], [300, -1, 256, 0]]
    assert [result.tolist() for result in results] == expected


def test_scale_exponents_round_as_asked(run):
    @tw.kernel
    def exponents(xs, down, up, back):
        x = tw.load(xs, 0, 9)
        tw.store(down, 0, x.astype(tw.float8_e8m0fnu, rounding_mode=tw.RoundingMode.RZ))
        rounded = tw.astype(x, tw.float8_e8m0fnu, rounding_mode=tw.RoundingMode.RP)
        tw.store(up, 0, tw.bitcast(rounded, tw.uint8))
        tw.store(back, 0, rounded.astype(tw.float32))

    down, up, back = np.zeros(9, float8_e8m0fnu), np.zeros(9, np.uint8), np.zeros(9, np.float32)
    run(exponents, (1,), np.float32([1, 1.5, -5, 0, 2.0**-127, 1.5 * 2.0**-127, 3e38, INF, NAN]), down, up, back)
    assert down.view(np.uint8).tolist() == [127, 127, 129, 0, 0, 0, 254, 254, 255]
    assert up.tolist() == [127, 128, 130, 0, 0, 1, 254, 254, 255]
    assert_array_equal(back, [1, 2, 8, 2.0**-127, 2.0**-127, 2.0**-126, 2.0**127, 2.0**127, NAN])


def test_bitcast_and_tfloat32(run):
    @tw.kernel
    def bits(xs, words, shorts, rounded):
        x = tw.load(xs, 0, 4)
        tw.store(words, 0, tw.bitcast(x, tw.uint32))
        tw.store(shorts, 0, tw.bitcast(tw.bitcast(x.astype(tw.bfloat16), tw.uint16) ^ 0x8000, tw.bfloat16))
        store_rows(rounded, x.astype(tw.tfloat32).astype(tw.float32), tw.bitcast(x, tw.tfloat32).astype(tw.float32))

    xs = np.float32([1, -2, 1 + 2**-11, 1 + 3 * 2**-11])
    words, shorts, rounded = np.zeros(4, np.uint32), np.zeros(4, bfloat16), np.zeros((2, 4), np.float32)
    run(bits, (1,), xs, words, shorts, rounded)
    assert words.tolist() == [0x3F800000, 0xC0000000, 0x3F801000, 0x3F803000]
    assert shorts.astype(float).tolist() == [-1, 2, -1, -1]
    assert rounded.tolist() == [[1, -2, 1, 1 + 2**-9], [1, -2, 1, 1 + 2**-10]]


def test_constants_wrap_and_round_to_their_dtype(run):
    @tw.kernel
    def constants(out):
        tw.store(out, 0, tw.int8(200))
        tw.store(out, 1, tw.uint8(250) + tw.uint8(10))
        tw.store(out, 2, tw.float16(0.1))
        tw.store(out, 3, tw.full((1,), 0.1, tw.float64))
        tw.store(out, 4, np.float32(0.1) * 2)
        tw.store(out, 5, (2**100 + 3) % 2**99 + tw.sqrt(2.0))
        tw.store(out, 6, tw.full((), -math.inf, tw.bfloat16))
        tw.store(out, 7, tw.int32(-2.7))

    out = np.zeros(8)
    run(constants, (1,), out)
    assert out.tolist() == [-56, 4, 0.0999755859375, 0.1, float(np.float32(0.2)), 3 + math.sqrt(2), -INF, -2]
