"""Products of 8-bit factors that have scales."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import HALVES, Array, dtype_of, empty
from tilewright.ops._checks import check
from tilewright.ops._gemm.blas import chosen_dtype, dtype_name
from tilewright.ops._gemm.epilogue import Epilogue
from tilewright.ops._gemm.kernels import FLOAT8, GROUP
from tilewright.ops._gemm.launches import multiply
from tilewright.ops._operator import operator

_RESULTS = (*HALVES, tw.float32)


def scaled_mm(
    a: Array,
    b: Array,
    scale_a: Array,
    scale_b: Array,
    bias: Array | None = None,
    *,
    out_dtype: Any = "bfloat16",
    use_fast_accum: bool = False,
) -> Array:
    """`(a * scale_a) @ (b * scale_b) + bias`, as `torch._scaled_mm`, for factors of 8-bit floats or of `int8`.

    `a` is (M, K) and `b` is (K, N), best as the transpose of a row-major weight. The scales are `float32`:

    | One scale for each | `scale_a` | `scale_b` |
    |---|---|---|
    | Factor | One element | One element |
    | Row of `a`, column of `b` | (M, 1) | (1, N) |
    | 128 floats along K, as in DeepGEMM | (M, K / 128) | (K / 128, N / 128) or (K / 128, N) |

    The first two kinds mix, and the quotients round up. DeepGEMM's `b` and `scale_b` are the transposes of these.

    Tensor cores keep about 14 bits of a sum of 8-bit floats, so it is widened after each 128 products. With
    `use_fast_accum` it is not, unless the scales need it. `out_dtype` is `bfloat16`, `float16` or `float32`. There is
    no gradient.
    """
    return _scaled_mm(a, b, scale_a, scale_b, bias, dtype_name("out_dtype", out_dtype), use_fast_accum)


@operator()
def _scaled_mm(
    a: Array, b: Array, scale_a: Array, scale_b: Array, bias: Array | None, out_dtype: str, use_fast_accum: bool
) -> Iterator[Array]:
    check("a", a, ("m", "k"), (*FLOAT8, tw.int8))
    is_float = dtype_of(a) != tw.int8
    check("b", b, (a.shape[1], "n"), FLOAT8 if is_float else (tw.int8,))
    (m, k), n = a.shape, b.shape[1]
    groups, blocks = -(-k // GROUP), -(-n // GROUP)
    shapes_a, shapes_b = [(), (1,), (1, 1), (m, 1)], [(), (1,), (1, 1), (1, n)]
    _check_scale("scale_a", scale_a, shapes_a + [(m, groups)] * is_float)
    by_groups = is_float and scale_a.shape == (m, groups) and (groups != 1 or tuple(scale_b.shape) not in shapes_b)
    _check_scale("scale_b", scale_b, [(groups, blocks), (groups, n)] if by_groups else shapes_b)
    check("bias", bias, (n,), _RESULTS)
    yield (out := empty(a, (m, n), chosen_dtype(out_dtype, _RESULTS)))
    if by_groups:
        multiply(a, (b,), Epilogue(out, bias=bias), promotes=True, group_scales=(scale_a, scale_b))
    else:
        epilogue = Epilogue(out, scale_a=_flat(scale_a), scale_b=_flat(scale_b), bias=bias)
        multiply(a, (b,), epilogue, promotes=is_float and not use_fast_accum)


def _check_scale(name: str, scale: Array, shapes: list[tuple[int, ...]]) -> None:
    check(name, scale, None, (tw.float32,))
    if tuple(scale.shape) not in shapes:
        raise ValueError(f"`{name}` must have the shape {' or '.join(map(str, shapes))}, but has {tuple(scale.shape)}")


def _flat(scale: Array) -> Array:
    return scale.reshape(() if all(extent == 1 for extent in scale.shape) else -1) if scale.ndim else scale
