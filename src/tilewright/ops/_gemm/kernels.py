"""The kernels. Axes 0 and 1 of a grid count a result's tiles, and axis 2 its matrices and the parts of a split K.

`rights` holds the right factor, or for a gated product two of them. Where K is split, the blocks write their sums to
`partials`, one array for each right factor, and `combine_kernel` adds those up in a fixed order. With `is_early` the
next kernel's blocks may start at once, and else only when the sums are done.
"""

from typing import Any

import tilewright as tw
from tilewright.ops._arrays import Bool, Int, sum_dtype
from tilewright.ops._gemm.epilogue import Epilogue, Place, batch_indices, load_tile, store_tile

#: How many 8-bit floats along K share a scale, and are summed in the tensor cores before the sum is widened.
GROUP = 128
#: The scales of this many groups are loaded at once, which makes a tile that the copy engine can fetch ahead.
RUN = 8
#: Beyond this many columns, a group's sums and the total do not both fit the registers.
WIDEST_PROMOTED = 208
#: Up to so many rows are always one tile.
FEW_ROWS = 48
FLOAT8 = (tw.float8_e4m3fn, tw.float8_e5m2)


def sum_dtype_of(dtype: tw.DType) -> tw.DType:
    return tw.int32 if dtype == tw.int8 else sum_dtype(dtype)


def _row_tile(BM: int) -> Any:
    """With only one, the compiler can see that no two blocks read the same part of the right factor."""
    return tw.bid(0) if BM > FEW_ROWS else 0


def _start(is_early: bool) -> None:
    tw.grid_dependency_control_wait()
    if is_early:
        tw.grid_dependency_control_launch_dependents()


def _matrix_and_part(partials: tw.Array) -> Place:
    return tw.bid(2) // partials.shape[1], tw.bid(2) % partials.shape[1]


def _share(a: tw.Array, out: tw.Array, partials: tuple[tw.Array, ...], BK: int) -> tuple[Place, Any, Any]:
    """This block's matrix, its first step along K, and how many it takes. Steps past the end add zeros."""
    steps = tw.cdiv(a.shape[-1], BK)
    if not partials:
        return batch_indices(out, tw.bid(2)), 0, steps
    number, part = _matrix_and_part(partials[0])
    steps = tw.cdiv(steps, partials[0].shape[1])
    return batch_indices(out, number), part * steps, steps


def _deliver(epilogue: Epilogue, partials: tuple[tw.Array, ...], place: Place, sums: tuple[tw.Tile, ...]) -> None:
    tw.grid_dependency_control_launch_dependents()
    for array, tile in zip(partials, sums):  # noqa: B905
        store_tile(array, _matrix_and_part(array) + place[-2:], tile)
    if not partials:
        epilogue.store(place, *sums)


@tw.kernel
def product_kernel(
    a: tw.Array, rights: Any, partials: Any, epilogue: Epilogue, is_early: bool, BM: Int, BN: Int, BK: Int, TF32: Bool
) -> None:
    def factor(array: tw.Array, row: Any, column: Any, shape: tuple[int, int]) -> tw.Tile:
        tile = load_tile(array, (*batch, row, column), shape)
        return tile.astype(tw.tfloat32) if TF32 else tile

    _start(is_early)
    i, j, is_fp8 = _row_tile(BM), tw.bid(1), a.dtype in FLOAT8
    batch, first, steps = _share(a, epilogue.out, partials, BK)
    sums = (tw.zeros((BM, BN), sum_dtype_of(a.dtype)),) * len(rights)
    for step in range(steps):
        left = factor(a, i, first + step, (BM, BK))
        sums = tuple(
            tw.mma(left, factor(rights[r], first + step, j, (BK, BN)), sums[r], use_fast_acc=is_fp8)
            for r in range(len(rights))
        )
    _deliver(epilogue, partials, (*batch, i, j), sums)


@tw.kernel
def promoting_kernel(
    a: tw.Array,
    rights: Any,
    partials: Any,
    epilogue: Epilogue,
    is_early: bool,
    BM: Int,
    BN: Int,
    PARTS: Int,
    SHARED: Int,
) -> None:
    """For 8-bit floats. The scales of each group, if any, follow the right factor; `SHARED` columns have one.

    A group's sum needs registers beside the total's, so a wide tile is computed in `PARTS`.
    """

    def add_groups(sums: Any, start: Any, count: Any, row_scales: Any = None, column_scales: Any = None) -> Any:
        for step in range(count):
            left = tw.load(a, (i, start + step), (BM, GROUP))
            totals: tuple[tw.Tile, ...] = ()
            for part in tw.static_iter(range(PARTS)):
                group = tw.mma(left, tw.load(b, (start + step, j * PARTS + part), (GROUP, BN)), zeros)
                if scales:
                    own = (step, part) if SHARED == 1 else (step, (j * PARTS + part) * BN // SHARED % width)
                    column = column_scales.extract(own, (1, BN if SHARED == 1 else 1))
                    group *= row_scales.extract((0, step), (BM, 1)) * column
                totals += (sums[part] + group,)
            sums = totals
        return sums

    _start(is_early)
    b, scales = rights[0], rights[1:]
    i, j, width = _row_tile(BM), tw.bid(1), PARTS * BN if SHARED == 1 else RUN
    zeros = tw.zeros((BM, BN), tw.float32)
    _, first, steps = _share(a, epilogue.out, partials, GROUP * RUN if scales else GROUP)
    sums = (zeros,) * PARTS if scales else add_groups((zeros,) * PARTS, first, steps)
    if scales:
        for step in range(steps):
            run = first + step
            row_scales = tw.load(scales[0], (i, run), (BM, RUN))
            column_scales = tw.load(scales[1], (run, j * PARTS * BN // (SHARED * width)), (RUN, width))
            count = min(tw.cdiv(a.shape[1], GROUP) - run * RUN, RUN)
            sums = add_groups(sums, run * RUN, count, row_scales, column_scales)
    _deliver(epilogue, partials, (i, j), (tw.cat(sums, 1) if PARTS > 1 else sums[0],))


@tw.kernel
def row_kernel(
    a: tw.Array, rights: Any, partials: Any, epilogue: Epilogue, is_early: bool, BN: Int, BK: Int, AXIS: Int
) -> None:
    """For one row at a time, without matrix instructions. K is axis `AXIS` of its tiles, whose last is contiguous."""

    def factor(array: tw.Array, row: Any, column: Any, shape: tuple[int, int], turned: bool) -> tw.Tile:
        tile = load_tile(array, (*batch, row, column), shape).astype(dtype)
        return tile.T if turned else tile

    _start(is_early)
    i, j, dtype = tw.bid(0), tw.bid(1), sum_dtype_of(a.dtype)
    batch, first, steps = _share(a, epilogue.out, partials, BK)
    sums = (tw.zeros((BN, BK) if AXIS else (BK, BN), dtype),) * len(rights)
    for k in range(first, first + steps):
        left = factor(a, i, k, (1, BK), AXIS == 0)
        sums = tuple(sums[r] + left * factor(rights[r], k, j, (BK, BN), AXIS == 1) for r in range(len(rights)))
    _deliver(epilogue, partials, (*batch, i, j), tuple(tw.sum(tile, AXIS)[None] for tile in sums))


@tw.kernel
def combine_kernel(partials: Any, epilogue: Epilogue, PARTS: Int, BN: Int) -> None:
    tw.grid_dependency_control_wait()
    tw.grid_dependency_control_launch_dependents()
    i, j, number = tw.bid(0), tw.bid(1), tw.bid(2)
    sums = tuple(tw.sum(tw.load(array, (number, 0, i, j), (1, PARTS, 1, BN)), 1)[0] for array in partials)
    epilogue.store((*batch_indices(epilogue.out, number), i, j), *sums)


@tw.kernel
def copy_kernel(source: tw.Array, out: tw.Array, BM: Int, BN: Int) -> None:
    tw.grid_dependency_control_wait()
    tw.grid_dependency_control_launch_dependents()
    place = (*batch_indices(out, tw.bid(2)), tw.bid(0), tw.bid(1))
    store_tile(out, place, load_tile(source, place, (BM, BN)))
