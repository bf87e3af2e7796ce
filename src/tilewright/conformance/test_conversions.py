"""Every dtype to every other, by value and by bits."""

import math

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright.conformance._exact import E5M3, TFLOAT32, Format, to_array
from tilewright.conformance._samples import (
    FLOATS,
    INTEGERS,
    NIBBLES,
    SMALL_FLOATS,
    STORABLE,
    assert_same,
    edges,
    is_float,
    sample,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
E4M3, E5M2, E8M0, E2M1 = SMALL_FLOATS
TARGETS = tuple(dtype for dtype in STORABLE if dtype != E8M0)
RZ, RM, RP, RA = DIRECTED = tuple(tw.RoundingMode[name] for name in ("RZ", "RM", "RP", "RA"))


def numbers_in(x):
    return x.astype(float).tolist() if is_float(x.dtype) else list(map(int, x))


def near_ties(dtype, forms):
    """Values halfway between neighbours in each format, and the closest that `dtype` has on either side."""
    if dtype not in FLOATS:
        ties = [(2 ** (form.fraction_bits + 1) + 1) << shift for form in forms for shift in (0, 20, 38, 51)]
        return np.array([(tie + n) % 2**64 for tie in ties for n in (-1, 0, 1)], np.uint64).astype(dtype)
    ties = []
    for bits, least, largest, _ in forms:
        ties += [(2 ** (bits + 1) + n) * 2.0 ** (-bits - 1) for n in (1, 3, -0.5)]
        ties += [n * 2.0 ** (least - bits - 1) for n in (1, 3)] + [
            largest * (1 + 2.0 ** (-bits - 2) / (1 - 2.0 ** (-bits - 1)))
        ]
    x = np.array(ties).astype(dtype)
    x = np.concatenate([x, np.nextafter(x, np.zeros_like(x)), np.nextafter(x, x + x)])
    return np.concatenate([x, -x])


def values_of(dtype):
    if dtype not in FLOATS + INTEGERS:
        return edges(dtype)
    forms = [TFLOAT32, E5M3, *(Format.of(each) for each in (*FLOATS[:3], E4M3, E5M2, E2M1))]
    return np.concatenate([edges(dtype), near_ties(dtype, forms), sample(dtype, 512)])[:512]


def by_way_of(x, dtype, mode=None):
    return tw.astype(x, dtype, rounding_mode=mode).astype(tw.float32)


def to_each(x, dtypes):
    return (tw.astype(x, dtypes[0]), *to_each(x, dtypes[1:])) if dtypes else ()


def to_all(x):
    return by_way_of(x, tw.tfloat32), by_way_of(x, tw.float8_e5m3fnu), *to_each(x, TARGETS)


@pytest.mark.parametrize("source", STORABLE, ids=str)
def test_every_dtype_converts_to_every_other(evaluate, source):
    x = values_of(source)
    numbers = numbers_in(x)
    like = [np.empty(x.shape, dtype) for dtype in ("f4", "f4", *TARGETS)]
    tf32, e5m3, *results = evaluate(to_all, [x], like, build=source in (np.int8, np.int64, E4M3))
    assert_same(tf32, to_array(numbers, np.float32, form=TFLOAT32))
    assert_same(e5m3, to_array(map(abs, numbers), np.float32, form=E5M3))
    for dtype, result in zip(TARGETS, results, strict=True):
        if dtype == source:
            expected = x
        elif is_float(dtype):
            expected = to_array([6 if n != n and dtype == E2M1 else n for n in numbers], dtype)
        elif dtype.kind == "b":
            expected = np.array([n != 0 for n in numbers])
        else:
            info = ml_dtypes.iinfo(dtype)
            defined = [isinstance(n, int) or info.min - 1 < n < info.max + 1 for n in numbers]
            kept = [int(n) for n, is_defined in zip(numbers, defined, strict=True) if is_defined]
            result, expected = (
                result[defined],
                np.array([(n - info.min) % 2**info.bits + info.min for n in kept], dtype),
            )
        assert_same(result, expected, name=f"to {dtype}")


def directed(x, modes=DIRECTED):
    if not modes:
        return ()
    narrow = by_way_of(x, tw.float16, modes[0]), by_way_of(x, tw.bfloat16, modes[0])
    return *narrow, by_way_of(x, tw.tfloat32, modes[0]), by_way_of(x, tw.float32, modes[0]), *directed(x, modes[1:])


@pytest.mark.parametrize("source", [*FLOATS, E8M0], ids=str)
def test_directed_rounding(check, source):
    x, forms = values_of(source), [*map(Format.of, FLOATS[:2]), TFLOAT32, Format.of(np.float32)]
    check(directed, [x], [to_array(numbers_in(x), "f4", mode.name, form) for mode in DIRECTED for form in forms])


def test_scales_round_to_powers_of_two(check):
    def exponents(x, y):
        up = tw.astype(x, tw.float8_e8m0fnu, rounding_mode=RP)
        down = x.astype(tw.float8_e8m0fnu, rounding_mode=RZ), y.astype(tw.float8_e8m0fnu, rounding_mode=RZ)
        return tw.bitcast(up, tw.uint8), tw.bitcast(down[0], tw.uint8), tw.bitcast(down[1], tw.uint8)

    x = np.float32([1, 1.5, -5, 0, 2.0**-127, 1.5 * 2.0**-127, 3e38, math.inf, math.nan])
    up, down = [127, 128, 130, 0, 0, 1, 254, 254, 255], [127, 127, 129, 0, 0, 0, 254, 254, 255]
    check(exponents, [x, np.float64([2 - 2**-40, 1e300])], list(map(np.uint8, (up, down, [127, 254]))))


def test_the_codes_of_e5m3(check):
    def decode(codes):
        values = tw.bitcast(codes, tw.float8_e5m3fnu).astype(tw.float32)
        constant = tw.full((2,), 1.3, tw.float8_e5m3fnu)
        return values, tw.pack_to_bytes(values.astype(tw.float8_e5m3fnu)), tw.bitcast(constant, tw.uint8)

    codes = np.arange(256, dtype=np.uint8)
    values = [n / 2**17 for n in range(8)] + [(1 + n / 8) * 2.0**e for e in range(-14, 17) for n in range(8)]
    check(decode, [codes], [np.float32([*values[:-1], math.nan]), codes, np.uint8([15 * 8 + 2] * 2)])


def test_t08_8_bit_floats_round_once_and_saturate(check):
    def narrow(x, half):
        return x.astype(tw.float8_e4m3fn), x.astype(tw.float8_e5m2), half.astype(tw.float8_e5m2)

    expected = [np.array([2.25, 448, 448], E4M3), np.array([2, 1024, 57344], E5M2), np.array([2, 3, 2.5], E5M2)]
    check(narrow, [np.float32([2.1250002, 1000, math.inf]), np.float16([2.25, 2.75, 2.252])], expected)


def bytes_of(x):
    flat = x.ravel().view(np.uint8)
    return flat[::2] | flat[1::2] << 4 if x.dtype in (E2M1, *NIBBLES) else flat


@pytest.mark.parametrize("dtypes", [INTEGERS, FLOATS, SMALL_FLOATS + NIBBLES], ids=["integers", "floats", "small"])
@pytest.mark.parametrize("shape", [(2,), (3, 10), (16, 64)], ids=str)
def test_bytes_are_those_of_memory(check, dtypes, shape):
    def repack(*tiles):
        if not tiles:
            return ()
        return tw.pack_to_bytes(tiles[0]), tw.unpack_from_bytes(tiles[1], tiles[0].dtype), *repack(*tiles[2:])

    arrays = [sample(dtype, shape) for dtype in dtypes]
    inputs = [each for x in arrays for each in (x, bytes_of(x))]
    check(repack, inputs, [each for x in arrays for each in (bytes_of(x), x.ravel())])


def reinterpret(*tiles):
    if not tiles:
        return ()
    return tw.bitcast(tiles[0], tiles[1].dtype), tw.bitcast(tiles[1], tiles[0].dtype), *reinterpret(*tiles[2:])


def test_bitcast_keeps_every_bit(evaluate):
    names = "float64 int64 float32 uint32 float16 bfloat16 uint16 int16 float8_e4m3fn int8 float8_e5m2 float8_e8m0fnu"
    inputs = [np.random.default_rng(0).integers(0, 256, 256, np.uint8).view(name) for name in names.split()]
    inputs += [edges(dtype) for dtype in (E2M1, *NIBBLES, E2M1)]
    results = evaluate(reinterpret, inputs, [inputs[index ^ 1] for index in range(len(inputs))])
    assert [x.tobytes() for x in results] == [x.tobytes() for x in inputs]


def test_restricted_floats_compare_and_take_functions_by_value(check):
    def by_value(x, y, codes):
        return x < y, x == 0.3, tw.isnan(x), -x, tw.exp2(y), codes.astype(tw.float8_e8m0fnu), codes.astype(tw.int4) < 0

    x, y, codes = edges(E4M3), sample(E4M3, 256), np.int32([1, 7, 8])
    a, b = x.astype(float), y.astype(float)
    results = [(-a).astype(E4M3), to_array(np.exp2(b), E4M3), np.array([1, 4, 8], E8M0), codes == 8]
    check(by_value, [x, y, codes], [a < b, a == 0.3125, np.isnan(a), *results])


def test_tfloat32_has_zeros_in_its_lowest_bits(check):
    def bits(x):
        return tw.bitcast(x.astype(tw.tfloat32), tw.uint32), tw.bitcast(x, tw.tfloat32).astype(tw.float32)

    x = np.float32([-2, 1 + 2**-11, 1 + 3 * 2**-11])
    check(bits, [x], [np.uint32([0xC0000000, 0x3F800000, 0x3F804000]), np.float32([-2, 1, 1 + 2**-10])])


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
        tw.store(out, 8, tw.full((1,), 13, tw.int4).astype(tw.int8))

    out = np.zeros(9)
    run(constants, (1,), out)
    assert out.tolist() == [-56, 4, 0.0999755859375, 0.1, float(np.float32(0.2)), 3 + math.sqrt(2), -math.inf, -2, -3]
