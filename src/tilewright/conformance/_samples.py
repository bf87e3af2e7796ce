"""Dtypes, sample values and comparisons for the conformance suite. None of it uses Tilewright's own arithmetic."""

import ml_dtypes
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

SIGNED = [np.dtype(name) for name in ("int8", "int16", "int32", "int64")]
UNSIGNED = [np.dtype(name) for name in ("uint8", "uint16", "uint32", "uint64")]
INTEGERS = SIGNED + UNSIGNED
FLOATS = [np.dtype(name) for name in ("float16", "bfloat16", "float32", "float64")]
NUMBERS = INTEGERS + FLOATS
ARITHMETIC = [np.dtype(bool), *NUMBERS]
SMALL_FLOATS = [np.dtype(name) for name in ("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn")]
NIBBLES = [np.dtype("int4"), np.dtype("uint4")]
#: Every dtype that a NumPy array can have.
STORABLE = ARITHMETIC + SMALL_FLOATS + NIBBLES


def is_float(dtype):
    return "float" in np.dtype(dtype).name


def edges(dtype):
    """The values at which arithmetic tends to go wrong; for the small floats and 4-bit integers, all values."""
    dtype = np.dtype(dtype)
    if dtype in SMALL_FLOATS + NIBBLES:
        return np.arange(256 if "8" in dtype.name else 16, dtype=np.uint8).view(dtype)
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        sizes = [0, 1, 0.5, 2.5, 3, np.inf, *map(float, (info.max, info.smallest_normal, info.smallest_subnormal))]
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan]).astype(dtype)
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        numbers = [0, 1, -1, 2, -2, 7, -7, info.bits - 1, info.bits, info.max // 2 + 1, info.max, info.min]
        return np.array([number % 2**64 for number in numbers], np.uint64).astype(dtype)
    return np.array([False, True])


def sample(dtype, shape, seed=0):
    """Seeded values of every size, with the edge cases at random places."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    if dtype in FLOATS:
        values = (rng.standard_normal(shape) * 2.0 ** rng.integers(-6, 7, shape)).astype(dtype)
    elif dtype in INTEGERS:
        info = np.iinfo(dtype)
        values = rng.integers(info.min, info.max, shape, dtype, True) >> rng.integers(0, info.bits, shape, dtype)
    else:
        return rng.choice(edges(dtype), shape)
    return np.where(rng.random(shape) < 0.25, rng.choice(edges(dtype), shape), values)


def tame(dtype, shape, seed=0):
    """Whole numbers from -3 (or 0) to 3, whose short sums and products are exact in any order."""
    dtype = np.dtype(dtype)
    return np.random.default_rng(seed).integers(0 if dtype.kind in "bu" else -3, 4, shape).astype(dtype)


def pairs(dtype, count=512):
    """Two arrays of `count` values, which pair every edge case with every other before they turn random."""
    grids = np.meshgrid(edges(dtype), edges(dtype))
    return [np.concatenate([grid.ravel(), sample(dtype, count, seed)])[:count] for seed, grid in enumerate(grids)]


def assert_same(actual, expected, ulps=0, name=""):
    """Floats may be off by `ulps` times their dtype's epsilon; with none allowed, even a zero's sign must agree."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    if not is_float(expected.dtype):
        assert_array_equal(actual, expected, name)
        return
    info = ml_dtypes.finfo(expected.dtype)
    with np.errstate(invalid="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    assert_allclose(actual, expected, ulps * float(info.eps), ulps * float(info.smallest_subnormal), err_msg=name)
    if not ulps:
        assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]), name)
