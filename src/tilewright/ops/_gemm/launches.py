"""Runs a product: copies the factors that would load slowly, multiplies, and adds up the parts of a split K."""

import math
from functools import cache
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import Array, dtype_of, empty, power_of_two, round_up
from tilewright.ops._gemm import kernels
from tilewright.ops._gemm.epilogue import Epilogue
from tilewright.ops._gemm.kernels import GROUP
from tilewright.ops._gemm.packing import Storage, packed, storage_of
from tilewright.ops._gemm.tiling import Problem, choose_tiling

#: With fewer multiply-adds than this, a launch costs more than any copy saves.
_LEAST_WORK = 2**22
#: Tensor cores read only 16-bit factors across K. Others are turned if each element takes part in this many products.
_USES_TO_TURN = 1024
#: Two sums of more columns than this do not fit the registers.
_WIDEST_PROMOTED = 208


def multiply(
    a: Array,
    rights: tuple[Array, ...],
    epilogue: Epilogue,
    tf32: bool = False,
    promotes: bool = False,
    group_scales: tuple[Array, ...] = (),
) -> None:
    """Fills `epilogue.out` from `a` times each of `rights`. All have at least two axes."""
    *batch_shape, m, n = epilogue.out.shape
    k, batch, dtype, device = a.shape[-1], math.prod(batch_shape), dtype_of(a), tw.device(a)
    if not m * n * batch:
        return
    tf32, itemsize = tf32 and dtype == tw.float32, dtype.bitwidth // 8
    method: Any = (
        "scaled" if group_scales else "promoted" if promotes else "tensor" if itemsize <= 2 or tf32 else "plain"
    )
    may_copy, turns = device.shared_bytes > 0 and m * n * k * batch >= _LEAST_WORK, tf32 or itemsize == 1
    left = storage_of(a, -1, itemsize, may_copy, turns and n >= _USES_TO_TURN)
    right = [storage_of(b, -2, itemsize, may_copy, turns and m >= _USES_TO_TURN) for b in rights]
    if m == 1 and not group_scales and (left.needs_copy or right[0].needs_copy):  # a row reads them as they are
        method, left, right = "plain", Storage(True), [Storage(right[0].along_k)] * len(rights)
    layouts = (left.along_k, right[0].along_k), (left.is_slow, right[0].is_slow)
    is_bare = epilogue.bias is epilogue.activation is epilogue.residual is None
    problem = Problem(m, n, k, batch, itemsize, len(rights), method, *layouts, is_bare)
    tiling = choose_tiling(problem, device.processors, device.shared_bytes)

    if left.needs_copy or tiling.packs[0]:
        a = packed(a, left.along_k)
    rights = tuple(
        [
            packed(b, not storage.along_k) if storage.needs_copy or tiling.packs[1] else b
            for b, storage in zip(rights, right, strict=True)
        ]
    )
    partials: tuple[Array, ...] = ()
    if tiling.splits > 1:
        shape = batch, tiling.splits, m, round_up(n, 32) if n > 1 else 1
        partials = tuple([empty(a, shape, kernels.sum_dtype_of(dtype)) for _ in rights])

    (rows, columns, depth), grid = tiling[:3], tiling.grid(problem)
    if rows == 1:
        axis = int(right[0].along_k or n == 1)
        _launch(kernels.row_kernel, grid, a, rights, partials, epilogue, columns, depth, axis)
    elif promotes:
        shared = GROUP if group_scales and group_scales[1].shape[1] != n else 1
        parts = 2 if columns > _WIDEST_PROMOTED else 1
        arguments = a, rights[0], group_scales, partials, epilogue, rows, columns // parts, parts, shared
        _launch(_hinted(kernels.promoting_kernel, tiling.stages, tiling.cluster), grid, *arguments)
    else:
        kernel = _hinted(kernels.product_kernel, tiling.stages, tiling.cluster)
        _launch(kernel, grid, a, rights, partials, epilogue, rows, columns, depth, tf32)
    if partials:
        width = 512 if n > 64 and tiling.splits <= 8 else 64 if n > 1 else 1
        grid = m, tw.cdiv(n, width), batch
        _launch(kernels.combine_kernel, grid, partials, epilogue, power_of_two(tiling.splits), 1, width)


def _launch(kernel: tw.kernel, grid: tuple[int, ...], *arguments: Any) -> None:
    tw.launch(None, grid, kernel, arguments, programmatic_dependent_launch=True)


@cache
def _hinted(kernel: tw.kernel, stages: int | None, cluster: int) -> tw.kernel:
    return kernel.replace_hints(num_stages=stages, cluster=cluster)
