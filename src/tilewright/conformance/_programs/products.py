"""Matrix products."""

from tilewright.conformance._programs.arrays import some_mask
from tilewright.conformance._programs.builder import ANY, FLOATS, LEAVES, TILES, exact
from tilewright.conformance._programs.memory import gather, gather_rows, load
from tilewright.conformance._programs.tiles import inexact

#: Factors, and an accumulator for them.
PRODUCTS = [("float16", "float32")] * 5 + [("bfloat16", "float32")] * 3 + [("float16", "float16"), ("int8", "int32")]
PRODUCTS += [("tfloat32", "float32"), ("float8_e4m3fn", "float32"), ("float8_e5m2", "float32"), ("uint8", "int32")]
PRODUCTS += [("float32", "float32"), ("float64", "float64")]


def _factor(b, dtype, shape, bound, computed):
    if b.depth > 0 and b.hinders(computed):
        return b.tile(dtype, shape, bound)
    if (known := [x for x in b.values if (x.dtype, x.shape) == (dtype, shape)]) and b.chance(0.5):
        return b.fit(b.choice(known), dtype, bound)
    read = b.choice([gather, gather, gather_rows]) if b.hinders(0.2) and len(shape) == 2 else load
    if len(shape) == 2 and b.chance(0.3):
        return b.moved("{}.T", shape, b.fit(read(b, dtype, shape[::-1]), dtype, bound))
    return b.fit(read(b, dtype, shape), dtype, bound)


def factors(b, accumulator, shape, room):
    """The factors of a product and its bound, which is at most `room`."""
    dtypes = [dtype for dtype, result in PRODUCTS if result == accumulator]
    if not dtypes or len(shape) not in (2, 3):
        return None
    dtypes = [dtype for dtype in dtypes if room <= 2**12 or "float8" not in dtype]
    dtype = b.choice(dtypes + [x.dtype for x in b.values if x.dtype in dtypes and len(x.shape) == 2] * 3)
    depth = b.choice([*b.extents, 32, 64])
    if b.streamlined:
        dtype, depth = dtype if b.chance(0.1) else b.choice(["float16", "bfloat16"]), b.choice([32, 64, 64, 128])
    left, right = (*shape[:-1], depth), (*shape[:-2], depth, shape[-1])
    if room < depth or not (b.fits(left) and b.fits(right)):
        return None
    most = (room / depth) ** 0.5
    if b.fuel > 0 and b.chance(0.75 if b.streamlined else 0.25):
        x = b.fit(chained(b, dtype, left) or load(b, dtype, left), dtype, most)
    else:
        x = _factor(b, dtype, left, most, computed=0.3)
    y = _factor(b, dtype, right, most, computed=0.12)
    return x, y, x.bound * y.bound * depth


def accumulator_dtype(b):
    return "float32" if b.streamlined else b.choice(PRODUCTS)[1]


def accumulator_room(b, dtype):
    """Tensor cores sum 8-bit floats with about 13 bits, and other floats with a few less than their accumulator has."""
    return min(exact(dtype), 2**20 if b.streamlined or b.chance(0.7) else 2**12) if dtype in FLOATS else ANY


@TILES.rule(3)
@LEAVES.rule(0.7)
def product(b, dtype, shape):
    if b.fuel < -3:
        return None
    dtype = accumulator_dtype(b)
    room = accumulator_room(b, dtype) / 2
    if found := factors(b, dtype, shape, room):
        x, y, bound = found
        b.fuel -= 1
        if not b.hinders(0.3):
            return b.define(f"tw.mma({x}, {y}, tw.zeros({shape}, tw.{dtype}))", dtype, shape, bound)
        start = b.tile(dtype, shape, room)
        return b.define(f"tw.mma({x}, {y}, {start})", dtype, shape, bound + start.bound, [start])


def chained(b, dtype, shape):
    """A product that has been worked on, as the scores of attention are."""
    fuel, b.fuel = b.fuel, 0
    x = product(b, dtype, shape)
    b.fuel = fuel - 4
    if x:
        if b.chance(0.6):
            x = b.define(f"tw.where({some_mask(b, shape)}, {x}, -1)", x.dtype, shape, x.bound, [x])
        if x.dtype == "float32" and b.chance(0.6):
            x = b.define(f"{x} - tw.max({x}, -1, keepdims=True)", x.dtype, shape, 2 * x.bound, [x])
        for _ in range(b.choice([0, 0, 1, 3])):
            x = inexact(b, b.fit(x, "float32", 3))
    return x
