"""A linear layer whose weights have 4 bits."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import HALVES, Array, as_dtype, dtype_of, empty, power_of_two, round_up
from tilewright.ops._checks import check, check_choice
from tilewright.ops._gemm.blas import _matmul, dtype_name
from tilewright.ops._gemm.epilogue import Epilogue
from tilewright.ops._gemm.kernels import combine_kernel
from tilewright.ops._gemm.tiling import Tiling
from tilewright.ops._int4.kernels import FEW_ROWS, dequantize_kernel, int4_kernel, reorder_kernel, unit_pair
from tilewright.ops._int4.stored import Packed, arrays_of, checked_shape, group_size
from tilewright.ops._operator import operator
from tilewright.ops._rows.tiling import launch_next

_DTYPES = (*HALVES, tw.float32)
#: The rows of the input and the depth of each tile for tensor cores. They have 128 outputs, or else 64.
_TILES = (8, 256), (16, 256), (32, 256), (64, 256), (128, 128), (256, 64)
_SPLITS = 1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32
#: With so many steps to a block, steps twice as deep save more instructions than their later start costs.
_MANY_STEPS = 4
#: So many blocks of 64 outputs fit a multiprocessor, and can even out a small layer among them all.
_NARROW_BLOCKS = 3
# Microseconds on Hopper, of which only the ratios matter. For each step of 1 along K: to convert a
# tile's weights, to multiply them by one row, and for memory to bring them to every multiprocessor.
_CONVERT_US, _ROW_US, _MEMORY_US = 2.8e-3, 2.2e-5, 2.9e-3
_BLOCK_US, _SPLIT_US, _PARTIAL_US = 0.5, 1.5, 2.6e-6


def linear_int4(input: Array, weight: Packed, bias: Array | None = None) -> Array:
    """`input @ W.T + bias`, for a matrix `W` of 4-bit weights with a scale and a zero point for each group (W4A16).

    `weight` is a dict of arrays from [`ops.int4`](int4.md), which packs weights and converts GPTQ's and AWQ's.
    `input` is `bfloat16`, `float16` or `float32`, and may have any leading axes. Scales and weights are rounded to its
    dtype, and the sums are `float32`. Results repeat bit for bit. `input` and `bias` have gradients.
    """
    return _linear_int4(input, *arrays_of(weight), bias)


@operator(autocast=("input", "bias"))
def _linear_int4(
    input: Array, weight: Array, weight_groups: Array, weight_order: Array | None, bias: Array | None
) -> Iterator[Array]:
    n, k = checked_shape(weight, weight_groups, weight_order)
    check("input", input, (*input.shape[:-1], k), _DTYPES)
    check("bias", bias, (n,), _DTYPES)
    yield (out := empty(input, (*input.shape[:-1], n)))
    m, dtype, device = math.prod(input.shape[:-1]), dtype_of(input), tw.device(input)
    if not m * n:
        return
    x, epilogue = input.reshape(m, k), Epilogue(out.reshape(m, n), bias=bias)
    if weight_order is not None:
        source, x = x, empty(x)
        launch_next(reorder_kernel, (m, tw.cdiv(k, 512)), source, weight_order, x, 512)
    tiling = _choose_tiling(m, n, k, dtype in HALVES, device.processors, device.shared_bytes)
    partials = (empty(x, (1, tiling.splits, m, round_up(n, 32)), tw.float32),) if tiling.splits > 1 else ()
    grid = tw.cdiv(m, tiling.rows), tw.cdiv(n, tiling.columns), tiling.splits
    arguments = x, weight, weight_groups, unit_pair(dtype, device.shared_bytes), partials, epilogue, *tiling[:3]
    launch_next(int4_kernel, grid, *arguments, group_size(weight, weight_groups))
    if partials:
        launch_next(combine_kernel, (m, tw.cdiv(n, 256), 1), partials, epilogue, power_of_two(tiling.splits), 256)


@_linear_int4.gradient
def _gradients(grad_out: Array, weight: Array, weight_groups: Array, weight_order: Array, wanted: set[str]) -> Any:
    found = {}
    if "input" in wanted:
        matrix = _dequantize_int4(weight, weight_groups, weight_order, dtype_name("input", grad_out.dtype))
        found["input"] = _matmul(grad_out, matrix, False)
    if "bias" in wanted:
        found["bias"] = grad_out.reshape(math.prod(grad_out.shape[:-1]), grad_out.shape[-1]).sum(0)
    return found


@operator()
def _dequantize_int4(weight: Array, weight_groups: Array, weight_order: Array | None, dtype: str) -> Iterator[Array]:
    check_choice("dtype", dtype, [each.name for each in _DTYPES])
    shape, tile = checked_shape(weight, weight_groups, weight_order), (16, 256)
    yield (out := empty(weight, shape, as_dtype(dtype)))
    arguments = weight, weight_groups, unit_pair(dtype_of(out), tw.device(out).shared_bytes), weight_order, out, *tile
    dequantize_kernel[tuple(map(tw.cdiv, shape, tile))](*arguments, group_size(weight, weight_groups))


@lru_cache(4096)
def _choose_tiling(m: int, n: int, k: int, is_half: bool, processors: int, shared_bytes: int) -> Tiling:
    if not shared_bytes or not is_half:
        rows = FEW_ROWS if m <= FEW_ROWS else 64
        return Tiling(rows, 64, 64 if shared_bytes else 128)

    def time_us(tiling: Tiling) -> float:
        blocks = tw.cdiv(m, tiling.rows) * tw.cdiv(n, tiling.columns) * tiling.splits
        share, depth = tiling.columns / 128, round_up(tw.cdiv(k, tiling.splits), tiling.depth)
        if share < 1 and blocks > _NARROW_BLOCKS * processors:
            return math.inf
        waves = max(tw.cdiv(blocks, processors) * share, 1)
        step_us = max(_CONVERT_US, _CONVERT_US / 2 + tiling.rows * _ROW_US)
        total = depth * max(waves * step_us, blocks * share / processors * _MEMORY_US) + waves * _BLOCK_US
        return float(total + (tiling.splits > 1) * (_SPLIT_US + tiling.splits * m * n * _PARTIAL_US))

    tiles = [(rows, 128, depth) for rows, depth in _TILES if rows >= min(m, 128)]
    tiles += [(rows, 64, depth) for rows, _, depth in tiles if rows <= FEW_ROWS]
    best = min((Tiling(*tile, splits=count) for tile in tiles for count in _SPLITS), key=time_us)
    is_long = best.rows <= FEW_ROWS and best.columns == 128 and k >= _MANY_STEPS * best.depth * best.splits
    return best._replace(depth=2 * best.depth) if is_long else best
