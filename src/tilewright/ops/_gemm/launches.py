"""Runs a product: copies the factors that would load slowly, multiplies, and adds up the parts of a split K."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._arrays import Array, as_dtype, empty, power_of_two, round_up
from tilewright.ops._gemm import kernels
from tilewright.ops._gemm.epilogue import Epilogue
from tilewright.ops._gemm.kernels import FEW_ROWS, GROUP, WIDEST_PROMOTED
from tilewright.ops._gemm.packing import Layout, Storage, layout_of, packed, storage_of
from tilewright.ops._gemm.tiling import Method, Problem, Tiling, choose_tiling
from tilewright.ops._rows.tiling import hinted

#: With fewer multiply-adds than this, a launch costs more than any copy saves.
_LEAST_WORK = 2**22
#: Tensor cores read only 16-bit factors across K. Others are turned if each element takes part in this many products.
_USES_TO_TURN = 1024
#: If the blocks take between these shares of the multiprocessors, the next kernel's must not start early. They would
#: fill some groups of multiprocessors and leave others idle, and a full group gets half the bandwidth for each.
_CROWDING = 0.5, 0.9


class _Plan(NamedTuple):
    #: For each factor: None, or whether the copy that stands in for it is to be contiguous along its rows.
    copies: tuple[bool | None, ...]
    kernel: tw.kernel
    grid: tuple[int, int, int]
    options: tuple[Any, ...]
    #: The shape of the partial sums, if K is split.
    partials: tuple[int, int, int, int] | None


def multiply(
    a: Array,
    rights: tuple[Array, ...],
    epilogue: Epilogue,
    tf32: bool = False,
    promotes: bool = False,
    group_scales: tuple[Array, ...] = (),
) -> None:
    """Fills `epilogue.out` from `a` times each of `rights`. All have at least two axes."""
    if 0 in (shape := epilogue.out.shape):
        return
    factors, device = (a, *rights), tw.device(a)
    is_bare = epilogue.bias is epilogue.activation is epilogue.residual is None
    shared = (1 if group_scales[1].shape[1] == shape[1] else GROUP) if group_scales else 0
    facts = a.dtype, tf32, promotes, shared, is_bare, device.processors, device.shared_bytes
    copies, kernel, grid, options, split = _plan(tuple(map(layout_of, factors)), shape, *facts)

    if copies:
        factors = tuple(x if rows is None else packed(x, rows) for x, rows in zip(factors, copies, strict=True))
    partials = tuple(empty(a, split, kernels.sum_dtype_of(as_dtype(a.dtype))) for _ in rights) if split else ()
    arguments = factors[0], factors[1:] + group_scales, partials, epilogue, *options
    tw.launch(None, grid, kernel, arguments, programmatic_dependent_launch=True)
    if split:
        batch, splits, m, n = split
        width = 512 if n > 64 and splits <= 8 else 64 if n > 1 else 1
        grid, arguments = (m, tw.cdiv(n, width), batch), (partials, epilogue, power_of_two(splits), width)
        tw.launch(None, grid, kernels.combine_kernel, arguments, programmatic_dependent_launch=True)


@lru_cache(4096)
def _plan(
    layouts: tuple[Layout, ...], shape: tuple[int, ...], dtype: Any, tf32: bool, promotes: bool, shared: int,
    is_bare: bool, processors: int, shared_bytes: int,
) -> _Plan:  # fmt: skip
    """`shared` is how many columns have one scale for each group, or 0 without such scales."""
    (m, n), k, batch, itemsize = shape[-2:], layouts[0][0][-1], math.prod(shape[:-2]), as_dtype(dtype).bitwidth // 8
    tf32 = tf32 and itemsize == 4
    method: Method = "scaled" if shared else "promoted" if promotes else "tensor" if itemsize <= 2 or tf32 else "plain"
    may_copy, turns = shared_bytes > 0 and m * n * k * batch >= _LEAST_WORK, tf32 or itemsize == 1
    left = storage_of(layouts[0], -1, itemsize, may_copy, turns and n >= _USES_TO_TURN)
    rights = [storage_of(layout, -2, itemsize, may_copy, turns and m >= _USES_TO_TURN) for layout in layouts[1:]]
    if m == 1 and not shared and (left.needs_copy or rights[0].needs_copy):  # a row reads them as they are
        method, left, rights = "plain", Storage(True), [Storage(rights[0].along_k)] * len(rights)
    along_k, slow = (left.along_k, rights[0].along_k), (left.is_slow, rights[0].is_slow)
    problem = Problem(m, n, k, batch, itemsize, len(rights), method, along_k, slow, is_bare)
    tiling = choose_tiling(problem, processors, shared_bytes)

    copies = (
        left.along_k if left.needs_copy or tiling.packs[0] else None,
        *(not right.along_k if right.needs_copy or tiling.packs[1] else None for right in rights),
    )
    partials = (batch, tiling.splits, m, round_up(n, 32) if n > 1 else 1) if tiling.splits > 1 else None
    (kernel, constants), grid = _kernel(problem, tiling, tf32, shared), tiling.grid(problem)
    is_early = not _CROWDING[0] < math.prod(grid) / processors < _CROWDING[1]
    return _Plan(copies if set(copies) != {None} else (), kernel, grid, (is_early, *constants), partials)


def _kernel(problem: Problem, tiling: Tiling, tf32: bool, shared: int) -> tuple[tw.kernel, tuple[Any, ...]]:
    rows, columns, depth = tiling[:3]
    if rows == 1:
        return kernels.row_kernel, (columns, depth, int(problem.along_k[1] or problem.n == 1))
    hints = {"num_stages": tiling.stages, "cluster": tiling.cluster, "num_warp_groups": tiling.warp_groups}
    # Memory serves the blocks of a few rows unevenly, so each is best given to whichever multiprocessor is free.
    hints["persistent"] = rows > FEW_ROWS
    if problem.method in ("promoted", "scaled"):
        parts = 2 if columns > WIDEST_PROMOTED else 1
        return hinted(kernels.promoting_kernel, **hints), (rows, columns // parts, parts, shared or 1)
    return hinted(kernels.product_kernel, **hints), (rows, columns, depth, tf32)
