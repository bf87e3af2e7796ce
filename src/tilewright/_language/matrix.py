"""Matrix products."""

import math

from tilewright._errors import TileTypeError
from tilewright._ir import Shape, Value
from tilewright._ir.dtypes import (
    bfloat16,
    float4_e2m1fn,
    float8_e4m3fn,
    float8_e5m2,
    float8_e5m3fnu,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    int8,
    int32,
    tfloat32,
    uint8,
)
from tilewright._language.checks import flag
from tilewright._language.context import builder, op
from tilewright._language.promotion import as_value, broadcast_shapes, common_dtype, convert, emit_map, stretch
from tilewright._language.values import Tile

__all__ = ["matmul", "mma", "mma_scaled"]

#: For each dtype of the factors, the dtypes that may accumulate their products. `matmul` uses the first.
_ACCUMULATORS = {
    float16: (float16, float32),
    **dict.fromkeys([float8_e4m3fn, float8_e5m2], (float32, float16)),
    **dict.fromkeys([bfloat16, tfloat32, float32], (float32,)),
    float64: (float64,),
    **dict.fromkeys([int8, uint8], (int32,)),
}
#: For each dtype of the factors and of their scales, how many elements may share a scale.
_SCALED_BLOCKS = {
    (float8_e4m3fn, float8_e8m0fnu): (32,),
    (float8_e5m2, float8_e8m0fnu): (32,),
    (float4_e2m1fn, float8_e8m0fnu): (16, 32),
    (float4_e2m1fn, float8_e5m3fnu): (16, 32),
    (float4_e2m1fn, float8_e4m3fn): (16,),
}


def _product_shape(x: Shape, y: Shape) -> Shape:
    if len(x) not in (2, 3) or len(y) not in (2, 3):
        raise TileTypeError(f"the factors must have rank 2, or rank 3 with a batch, but have shapes {x} and {y}")
    if x[-1] != y[-2]:
        raise TileTypeError(
            f"cannot multiply shapes {x} and {y}: the first has {x[-1]} columns and the second {y[-2]} rows; "
            "make them equal, or transpose a factor"
        )
    batches = {*x[:-2], *y[:-2]}
    if len(batches - {1}) > 1:
        raise TileTypeError(f"cannot multiply shapes {x} and {y}: their batch extents must be equal or 1")
    return (*sorted(batches)[-1:], x[-2], y[-1])


def _require_factor(value: Value) -> None:
    if value.dtype not in _ACCUMULATORS:
        choices = ", ".join(map(str, _ACCUMULATORS))
        raise TileTypeError(f"matrices of {value.dtype} cannot be multiplied; convert them to one of {choices}")


@op
def mma(x: Tile, y: Tile, /, acc: Tile, *, use_fast_acc: bool = False) -> Tile:
    """`acc + x @ y` in the dtype of `acc`. Factors have rank 2, or 3 with a batch axis, which broadcasts.

    The factors share a dtype, though int8 and uint8 may mix, and so may `float8_e4m3fn` and `float8_e5m2`. Those floats
    and float16 accumulate in float32 or float16; bfloat16, `tfloat32` and float32 in float32; float64 in itself; 8-bit
    integers in int32.

    float32 factors keep their full precision; convert them to `tfloat32` to trade it for speed.

    `use_fast_acc` is for factors of 8-bit floats, and others refuse it. The sum then stays in the tensor cores, which
    is faster but keeps only about 14 bits.
    """
    a, b, total = as_value(x), as_value(y), as_value(acc)
    shape = _product_shape(a.shape, b.shape)
    if total.shape != shape:
        raise TileTypeError(f"{a.shape} times {b.shape} needs an accumulator of shape {shape}, not {total.shape}")
    if a.dtype is not b.dtype and {a.dtype, b.dtype} not in ({int8, uint8}, {float8_e4m3fn, float8_e5m2}):
        raise TileTypeError(f"the factors are {a.dtype} and {b.dtype}; give them one dtype with .astype()")
    _require_factor(a)
    if total.dtype not in _ACCUMULATORS[a.dtype]:
        choices = " or ".join(map(str, _ACCUMULATORS[a.dtype]))
        raise TileTypeError(f"factors of {a.dtype} need an accumulator of {choices}, not {total.dtype}")
    options = {"fast_acc": True} if flag(use_fast_acc, "use_fast_acc") else {}
    if options and a.dtype not in (float8_e4m3fn, float8_e5m2):
        raise TileTypeError(f"use_fast_acc needs factors of 8-bit floats, not {a.dtype}; leave it out")
    a, b = (stretch(factor, shape[:-2] + factor.shape[-2:]) for factor in (a, b))
    return Tile(builder().value("mma", [a, b, total], total.type, **options))


@op
def matmul(x: Tile, y: Tile, /) -> Tile:
    """`x @ y` as in NumPy, in the promoted dtype of the factors. Use `mma` for a wider result."""
    a, b = as_value(x), as_value(y)
    dtype = common_dtype(a, b)
    left = builder().reshape(convert(a, dtype), (1, *a.shape) if len(a.shape) == 1 else a.shape)
    right = builder().reshape(convert(b, dtype), (*b.shape, 1) if len(b.shape) == 1 else b.shape)
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2]) if max(len(a.shape), len(b.shape)) > 3 else None
    if batch:
        left, right = (_in_one_batch(factor, batch) for factor in (left, right))
    shape = _product_shape(left.shape, right.shape)
    _require_factor(left)
    product = mma(Tile(left), Tile(right), Tile(convert(0, _ACCUMULATORS[dtype][0], shape)))
    rows, columns = a.shape[-2:-1], b.shape[-1:] if len(b.shape) > 1 else ()
    return product.astype(dtype).reshape((*(batch or shape[:-2]), *rows, *columns))


def _in_one_batch(factor: Value, batch: Shape) -> Value:
    matrix = factor.shape[-2:]
    return builder().reshape(stretch(factor, batch + matrix), (math.prod(batch), *matrix))


@op
def mma_scaled(x: Tile, x_scale: Tile, y: Tile, y_scale: Tile, /, acc: Tile) -> Tile:
    """`mma` of 8-bit or 4-bit floats in which each run of B elements along K has a scale.

    `x` is [M, K] with scales [M, K / B], `y` is [K, N] with scales [K / B, N], and `acc` is float32. 8-bit
    floats take scales of `float8_e8m0fnu` and B = 32. `float4_e2m1fn` takes `float8_e8m0fnu` or `float8_e5m3fnu` and
    B = 16 or 32, or `float8_e4m3fn` and B = 16. Each element times its scale must be within the range of bfloat16.
    """
    a, a_scale, b, b_scale = map(as_value, (x, x_scale, y, y_scale))
    _product_shape(a.shape, b.shape)
    if a.dtype is not b.dtype or a_scale.dtype is not b_scale.dtype or (a.dtype, a_scale.dtype) not in _SCALED_BLOCKS:
        choices = "; ".join(f"{factor} with {scale}" for factor, scale in _SCALED_BLOCKS)
        raise TileTypeError(
            f"factors of {a.dtype} and {b.dtype} with scales of {a_scale.dtype} and {b_scale.dtype} do not go "
            f"together; both sides must be one of: {choices}"
        )
    blocks, k = _SCALED_BLOCKS[a.dtype, a_scale.dtype], a.shape[-1]
    fitting = [((*a.shape[:-1], k // n), (*b.shape[:-2], k // n, b.shape[-1])) for n in blocks if k % n == 0]
    if (a_scale.shape, b_scale.shape) not in fitting:
        raise TileTypeError(
            f"factors of shapes {a.shape} and {b.shape} need one scale for each {' or '.join(map(str, blocks))} "
            f"elements along K, but the scales have shapes {a_scale.shape} and {b_scale.shape}"
        )
    return mma(_scaled(a, a_scale, len(a.shape) - 1), _scaled(b, b_scale, len(b.shape) - 2), acc)


def _scaled(factor: Value, scale: Value, axis: int) -> Tile:
    """In bfloat16, which tensor cores take and which holds every bit of an element times its scale."""
    before, after = scale.shape[: axis + 1], scale.shape[axis + 1 :]
    runs = builder().reshape(convert(scale, float32), (*before, 1, *after))
    spread = builder().reshape(stretch(runs, (*before, factor.size // scale.size, *after)), factor.shape)
    return Tile(convert(emit_map("mul", convert(factor, float32), spread), bfloat16))
