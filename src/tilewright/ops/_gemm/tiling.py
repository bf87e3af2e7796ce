"""Chooses the tiles of a product from its sizes and the device's capacities."""

from typing import NamedTuple

import tilewright as tw
from tilewright.ops._arrays import power_of_two
from tilewright.ops._gemm.kernels import GROUP


class Problem(NamedTuple):
    m: int
    n: int
    k: int
    batch: int
    itemsize: int
    #: How many right factors there are.
    rights: int
    #: Whether matrix units take the dtype, and whether their sums are widened after each group.
    on_units: bool
    promotes: bool
    #: Whether the right factor is contiguous along K.
    along_k: bool


class Tiling(NamedTuple):
    rows: int
    columns: int
    depth: int
    splits: int = 1
    stages: int | None = None
    cluster: int | None = None


def choose_tiling(problem: Problem, processors: int, shared_bytes: int) -> Tiling:
    m, n, k = problem[:3]
    if m == 1 and not problem.promotes and not (shared_bytes and problem.on_units and n >= 64):
        tiling = _for_a_row(problem, shared_bytes)
    elif not shared_bytes:
        size = 256 if min(m, n, k) >= 1024 else 128
        tiling = Tiling(
            2 * size if size > 128 else _fitted(m, 128), _fitted(n, size), GROUP if problem.promotes else size
        )
    elif not problem.on_units:
        size = 128 if problem.itemsize == 4 and m * n * problem.batch >= 128 * 128 * processors else 64
        tiling = Tiling(_fitted(m, size), _fitted(n, size // problem.rights), 128 // problem.itemsize)
    else:
        return min(_candidates(problem), key=lambda tiling: _time_us(problem, tiling, processors))
    blocks = tw.cdiv(m, tiling.rows) * tw.cdiv(n, tiling.columns) * problem.batch
    wanted = processors * (4 if shared_bytes and m == 1 else 1)
    return tiling._replace(splits=max(min(wanted // blocks, k // (4 * tiling.depth)), 1))


def _fitted(extent: int, most: int) -> int:
    """Few sizes, so that few kernels are compiled."""
    return min(16 if extent <= 16 else 64 if extent <= 64 else most, most)


def _for_a_row(problem: Problem, shared_bytes: int) -> Tiling:
    if not shared_bytes and problem.n > 1:  # the sums stay in registers, or else memory is read in long runs
        return Tiling(1, 8, 32) if problem.along_k else Tiling(1, 2048, 1) if problem.n > 512 else Tiling(1, 64, 4)
    if problem.along_k or problem.n == 1:
        columns = 4 if problem.n > 1 else 1
        return Tiling(1, columns, 256 if problem.k <= 256 else 4096 // columns)
    return Tiling(1, 128, 32)


def _candidates(problem: Problem) -> list[Tiling]:
    depth = 128 // problem.itemsize
    if problem.m <= 32:
        shapes = [Tiling(max(power_of_two(problem.m), 16), 64, depth * (1 if problem.promotes else 2), stages=4)]
    else:
        widths = (64, 128, 256) if problem.promotes else (64, 128, 192, 256)
        shapes = [Tiling(128, width // problem.rights, depth) for width in widths]
    most = max(problem.k // (8 * depth), 1)
    return [shape._replace(splits=splits) for shape in shapes for splits in (1, 2, 4, 8) if splits <= most]


def _time_us(problem: Problem, tiling: Tiling, processors: int) -> float:
    blocks = tw.cdiv(problem.m, tiling.rows) * tw.cdiv(problem.n, tiling.columns) * problem.batch * tiling.splits
    steps = tw.cdiv(problem.k * problem.itemsize, 128 * tiling.splits)
    step_us = 0.1 + 0.55 * tiling.rows * tiling.columns * problem.rights / (128 * 256)
    memory_us = (problem.m + problem.n * problem.rights) * problem.k * problem.batch * problem.itemsize / 3e6
    return max(tw.cdiv(blocks, processors) * (steps * step_us + 1), memory_us) + 3 * (tiling.splits > 1)
