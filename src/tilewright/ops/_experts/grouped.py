"""Products of groups of rows, each group with a matrix of its own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import tilewright as tw
from tilewright.ops._arrays import FLOATS, Array, Int, dtype_of, empty, sum_dtype, swapped
from tilewright.ops._checks import check
from tilewright.ops._gemm.epilogue import Epilogue, store_tile
from tilewright.ops._operator import operator
from tilewright.ops._rows.tiling import hinted, launch_next

_PLAN_TILES, _PLAN_GROUPS = 4, 128
#: Blocks go down so many tiles of rows before they move on to the next columns; half as many if groups are small.
_BAND = 16
#: Rows that are gathered multiply a little more slowly. If so many tiles read each, they are first copied into order.
_TILES_TO_COPY, _COPIED = 32, 2048
#: With this much of K for each multiprocessor, to draw blocks from a counter gains more than a dependent launch does.
_LONG_DEPTH = 2**16


def grouped_mm(mat_a: Array, mat_b: Array, offs: Array) -> Array:
    """A product for each group, as `torch._grouped_mm`. Group `g` is `s = slice(offs[g - 1], offs[g])`, or starts at 0.

    | `mat_a` | `mat_b` | Result | Its part for a group |
    |---|---|---|---|
    | (M, K) | (groups, K, N) | (M, N) | `mat_a[s] @ mat_b[g]` |
    | (groups, M, K) | (K, N) | (M, N) | `mat_a[g] @ mat_b[:, s]` |
    | (M, K) | (K, N) | (groups, M, N) | `mat_a[:, s] @ mat_b[s]` |

    `offs` is `int32` or `int64`, stays on the device, and must not decrease. Groups may have any size, 0 included. Rows
    or columns of the result that lie past the last group are zeros. For two batches of matrices, use `matmul`.
    """
    return _grouped_mm(mat_a, mat_b, offs)


@operator(autocast=("mat_a", "mat_b"))
def _grouped_mm(mat_a: Array, mat_b: Array, offs: Array) -> Iterator[Array]:
    check("offs", offs, ("groups",), (tw.int32, tw.int64))
    check("mat_a", mat_a, (*offs.shape, "m", "k") if mat_a.ndim > 2 else ("m", "k"), FLOATS)
    (m, k), is_stack = mat_a.shape[-2:], mat_b.ndim > 2 and mat_a.ndim == 2
    check("mat_b", mat_b, (*offs.shape, k, "n") if is_stack else (k, "n"), (dtype_of(mat_a),))
    n = mat_b.shape[-1]
    yield (out := empty(mat_a, (m, n) if is_stack or mat_a.ndim > 2 else (*offs.shape, m, n)))
    if 0 in out.shape:
        return
    if out.ndim > 2:
        tiles = choose_tiles(mat_a, m * out.shape[0], out.shape[0], n)
        grid = tw.cdiv(m, tiles.rows), tw.cdiv(n, tiles.columns), out.shape[0]
        launch_next(hinted(depths_kernel, num_stages=tiles.stages), grid, mat_a, mat_b, offs, out, *tiles[:3])
        return
    a, b, result = (mat_a, mat_b, out) if is_stack else (mat_b.T, swapped(mat_a, 1, 2), out.T)
    tiles = choose_tiles(a, a.shape[0], b.shape[0], b.shape[2])
    multiply_groups(a, None, b[:, None], plan_tiles(offs, a.shape[0], tiles.rows, with_rest=True), tiles, result)


@_grouped_mm.gradient
def _gradients(grad_out: Array, mat_a: Array, mat_b: Array, offs: Array, wanted: set[str]) -> Any:
    factors = {"mat_a": (grad_out, mat_b.mT), "mat_b": (mat_a.mT, grad_out)}
    return {name: _grouped_mm(*factors[name], offs) for name in wanted}


class Tiles(NamedTuple):
    rows: int
    #: Of all right factors together.
    columns: int
    depth: int
    stages: int | None = None


def choose_tiles(a: Array, rows: int, groups: int, columns: int) -> Tiles:
    """The host knows only the mean size of a group. The rows of a tile do not depend on `columns`."""
    device, bits = tw.device(a), dtype_of(a).bitwidth
    if not device.shared_bytes:
        return Tiles(16 if rows <= 16 * groups else 64 if rows <= 128 * groups else 128, 128, 128)
    if bits > 16:
        return Tiles(64, 64, 1024 // bits)
    if rows <= 48 * groups:  # reading the matrices takes all the time
        return Tiles(64, 128, 64, 8)
    is_wide = columns > 128 and tw.cdiv(rows, 128) * tw.cdiv(columns, 256) >= 0.75 * device.processors
    return Tiles(128, 256 if is_wide else 128, 64)


def plan_tiles(ends: Array, rows: int, tile_rows: int, with_rest: bool) -> Array:
    """For each tile of rows: its group, its first row, its group's end, and the number of tiles. Spare ones come last.

    `with_rest`, the rows past the last group are one more.
    """
    groups = ends.shape[0] + with_rest
    plan = empty(ends, (4, (rows + min(groups, rows) * (tile_rows - 1)) // tile_rows), tw.int32)
    launch_next(plan_kernel, (tw.cdiv(plan.shape[1], _PLAN_TILES),), ends, plan, groups, rows, tile_rows)
    return plan


def multiply_groups(
    a: Array, sources: Array | None, rights: Array, plan: Array, tiles: Tiles, out: Array, activation: Any = None
) -> None:
    """Row `i` of `out` comes from row `sources[i]` of `a`. `rights` is (groups, 1, K, N), or with a gate 2."""
    groups, count = rights.shape[:2]
    columns = tw.cdiv(out.shape[1], width := tiles.columns // count)
    if sources is not None and tiles.rows > 64 and columns >= _TILES_TO_COPY:
        scattered, a = a, empty(a, (sources.shape[0], a.shape[1]))
        launch_next(gather_kernel, (a.shape[0], tw.cdiv(a.shape[1], _COPIED)), scattered, sources, a)
        sources = None
    band, blocks = _BAND if out.shape[0] > 4 * tiles.rows * groups else _BAND // 2, plan.shape[1] * columns
    arguments = a, sources, rights, plan, out, band, activation, count, tiles.rows, width, tiles.depth
    is_short = blocks * a.shape[1] < _LONG_DEPTH * tw.device(a).processors
    kernel = hinted(rows_kernel, num_stages=tiles.stages)
    tw.launch(None, (blocks,), kernel, arguments, programmatic_dependent_launch=is_short)


def _bounds(ends: tw.Array, group: Any, size: Any) -> tuple[tw.Tile, tw.Tile]:
    """Whatever `ends` holds, they lie within `size`."""
    start = tw.minimum(tw.maximum(tw.gather(ends, group - 1), 0), size)
    stop = tw.minimum(tw.maximum(tw.where(group < ends.shape[0], tw.gather(ends, group), size), start), size)
    return start.astype(tw.int32), stop.astype(tw.int32)


@tw.kernel
def plan_kernel(ends: tw.Array, plan: tw.Array, groups: int, rows: int, BM: Int) -> None:
    tw.grid_dependency_control_wait()
    tw.grid_dependency_control_launch_dependents()
    tiles = tw.bid(0) * _PLAN_TILES + tw.arange(_PLAN_TILES, dtype=tw.int32)
    group = earlier = tw.zeros(_PLAN_TILES, tw.int32)
    total = tw.int32(0)
    for first in range(0, groups, _PLAN_GROUPS):
        some = first + tw.arange(_PLAN_GROUPS, dtype=tw.int32)
        start, stop = _bounds(ends, some, rows)
        counts = tw.where(some < groups, tw.cdiv(stop - start, BM), 0)
        is_earlier = total + tw.cumsum(counts) <= tiles[:, None]
        group += tw.sum(is_earlier, 1)
        earlier += tw.sum(tw.where(is_earlier, counts, 0), 1)
        total += tw.sum(counts)
    start, stop = _bounds(ends, group, rows)
    fields = group, start + (tiles - earlier) * BM, stop, tw.full(_PLAN_TILES, min(total, plan.shape[1]), tw.int32)
    for field, values in enumerate(fields):
        tw.store(plan, (field, tw.bid(0)), values[None])


@tw.kernel
def gather_kernel(a: tw.Array, sources: tw.Array, out: tw.Array) -> None:
    tw.grid_dependency_control_wait()
    tw.grid_dependency_control_launch_dependents()
    i, j = tw.bid(0), tw.bid(1)
    tw.store(out, (i, j), tw.load(a, (tw.load(sources, i, ()), j), (1, _COPIED)))


# The kernel orders its own blocks, since only the plan knows how many tiles there are. With spare ones among them,
# neighbours that share a right factor would fall out of step.
@tw.kernel(block_band=1)
def rows_kernel(
    a: tw.Array, sources: Any, rights: tw.Array, plan: tw.Array, out: tw.Array, band: int,
    ACTIVATION: tw.Constant[Any], RIGHTS: Int, BM: Int, BN: Int, BK: Int,
) -> None:  # fmt: skip
    tw.grid_dependency_control_wait()
    tw.grid_dependency_control_launch_dependents()
    tiles, columns = tw.load(plan, (3, 0), ()), tw.cdiv(out.shape[1], BN).astype(tw.int32)
    if tw.bid(0) >= tiles * columns:
        return
    first = tw.bid(0) // (band * columns) * band
    j, i = tw.divmod(tw.bid(0) - first * columns, tw.minimum(tiles - first, band))
    group, start, stop = tuple(tw.load(plan, (field, first + i), ()) for field in range(3))
    if sources is not None:
        rows = start + tw.arange(BM, dtype=tw.int32)
        rows = tw.gather(sources, rows, mask=rows < stop, padding_value=-1)
    sums = tw.zeros((BM, RIGHTS * BN), sum_dtype(a.dtype))
    if group < rights.shape[0]:
        for k in range(tw.cdiv(a.shape[1], BK)):
            if sources is None:  # the next group's rows load faster than padding, and their results are dropped
                left = tw.load_at(a, (start, k * BK), (BM, BK))
            else:
                left = tw.load_advanced_indexing(a, (rows, tw.Slice(k * BK, BK)))
            parts = tuple(tw.load(rights, (group, r, k, j), (1, 1, BK, BN))[0, 0] for r in range(RIGHTS))
            sums = tw.mma(left, tw.cat(parts, 1) if RIGHTS > 1 else parts[0], sums)
    each = tuple(sums[:, r * BN : (r + 1) * BN] for r in range(RIGHTS))
    Epilogue(out.slice(0, start, stop), activation=ACTIVATION).store((0, j), *each)


@tw.kernel
def depths_kernel(a: tw.Array, b: tw.Array, ends: tw.Array, out: tw.Array, BM: Int, BN: Int, BK: Int) -> None:
    """The groups divide K."""
    tw.grid_dependency_control_wait()
    tw.grid_dependency_control_launch_dependents()
    i, j, group = tw.bid(0), tw.bid(1), tw.bid(2)
    start, stop = _bounds(ends, group, a.shape[1])
    left, right = a.slice(1, start, stop), b.slice(0, start, stop)
    sums = tw.zeros((BM, BN), sum_dtype(a.dtype))
    for k in range(tw.cdiv(stop - start, BK)):
        sums = tw.mma(tw.load(left, (i, k), (BM, BK)), tw.load(right, (k, j), (BK, BN)), sums)
    store_tile(out, (group, i, j), sums)
