"""Chooses the tiles of a product from its sizes and the device's capacities.

For tensor cores the choice is the candidate that a small formula expects to be fastest. Its constants were fitted to
times measured on an H100; only their ratios matter.
"""

import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from tilewright import cdiv
from tilewright.ops._arrays import round_up
from tilewright.ops._gemm.kernels import GROUP

#: A step along K takes this much of each row of a tile.
_STEP_BYTES = 128
#: Each tile's rows and columns, the steps that one load takes, and its ring's slots if the compiler's are too few.
_THIN = (8, 64, 4, 5), (16, 64, 4, 5), (32, 64, 2, 8), (16, 128, 2, 5), (32, 128, 2, 5), (64, 16, 4, 5)
_SMALL = (64, 32, 2, 8), (64, 64, 2, 6), (64, 128, 1, 8), (128, 48, 2, None)
_LARGE = (
    *((128, columns, 1, None) for columns in (64, 80, 96, 112, 128, 160, 192, 208, 224, 256)),
    *((256, columns, 1, None) for columns in (144, 160, 176, 192)),
)
_SPLITS = 1, 2, 3, 4, 6, 8, 16, 32, 64

# Microseconds for a step: for each result, for each row of the factors, and at the least.
_RESULT_US, _ROW_US, _STEP_US = 1.93e-5, 3.43e-5, 0.0485
#: For a row to reach one multiprocessor, and to leave L2; and how much longer the second takes if it is misaligned.
_LOAD_US, _L2_US, _SLOW = 0.00113, 7.29e-6, 3.56
#: A row outside the array is filled in at this cost.
_FILL_US = 0.00295
#: An idle multiprocessor lends the others its power, so a wave that is not full takes only this share of a full one's.
_IDLE_SHARE = 0.714
_STORE_US, _BYTE_US, _SPLIT_US, _PARTIAL_US, _PACK_US, _PAIR_US, _START_US = (
    5.14e-5,
    3.39e-7,
    1.52,
    2.64e-6,
    2.95,
    0.5,
    1.4,
)
#: How sharply the slowest resource hides the others.
_OVERLAP = 4.15
_PROMOTE_US, _PARTS_SHARE = 0.044, 1.09


class Problem(NamedTuple):
    m: int
    n: int
    k: int
    batch: int
    itemsize: int
    #: How many right factors there are.
    rights: int
    #: Multiply-adds; tensor cores; those with a sum that is widened after each group; and with scales for each.
    method: Literal["plain", "tensor", "promoted", "scaled"]
    #: For the left factor and the right: whether it is contiguous along K, and whether its rows straddle sectors.
    along_k: tuple[bool, bool]
    slow: tuple[bool, bool]
    #: Whether the epilogue needs no registers beside the sums.
    is_bare: bool = True


class Tiling(NamedTuple):
    rows: int
    columns: int
    depth: int
    stages: int | None = None
    splits: int = 1
    #: With 2, blocks share the right factor in pairs.
    cluster: int = 1
    #: Whether each factor is first copied to aligned rows.
    packs: tuple[bool, ...] = (False, False)

    def grid(self, problem: Problem) -> tuple[int, int, int]:
        rows = cdiv(problem.m, self.rows * self.cluster) * self.cluster
        return rows, cdiv(problem.n, self.columns), problem.batch * self.splits


@lru_cache(4096)
def choose_tiling(problem: Problem, processors: int, shared_bytes: int) -> Tiling:
    m, n, k = problem[:3]
    if m > 64 and m % 64:  # rows vary from call to call, and a choice takes a millisecond
        return choose_tiling(problem._replace(m=round_up(m, 64)), processors, shared_bytes)
    if shared_bytes and problem.method != "plain" and (m > 1 or n >= 64 or problem.method != "tensor"):
        return min(_candidates(problem, processors), key=lambda tiling: _time_us(problem, tiling, processors))
    if m == 1 and problem.method in ("plain", "tensor"):
        tiling, processors = _for_a_row(problem, shared_bytes), processors * (4 if shared_bytes else 1)
    elif shared_bytes:
        rows = 128 if problem.itemsize == 4 and m * n * problem.batch >= 128 * 128 * processors else 64
        tiling = Tiling(_fitted(m, rows), _fitted(n, 64 // problem.rights), _STEP_BYTES // problem.itemsize)
    elif min(m, n, k) >= 1024 and problem.method in ("plain", "tensor"):
        tiling = Tiling(512, 256, 256)
    else:
        tiling = Tiling(_fitted(m, 128), _fitted(n, 128), GROUP)
    rows, columns, matrices = tiling.grid(problem)
    return tiling._replace(splits=max(min(processors // (rows * columns * matrices), k // (4 * tiling.depth)), 1))


def _fitted(extent: int, most: int) -> int:
    """Few sizes, so that few kernels are compiled."""
    return min(16 if extent <= 16 else 64 if extent <= 64 else most, most)


def _for_a_row(problem: Problem, shared_bytes: int) -> Tiling:
    if problem.n == 1:
        return Tiling(1, 1, 256 if problem.k <= 256 else 4096)
    if not shared_bytes:  # the sums stay in registers, or else memory is read in long runs
        return Tiling(1, 8, 32) if problem.along_k[1] else Tiling(1, 2048, 1) if problem.n > 512 else Tiling(1, 64, 4)
    if problem.along_k[1]:
        return Tiling(1, 2, 1024) if problem.k > 512 else Tiling(1, 16, 128)
    return Tiling(1, 128, 32)


def _candidates(problem: Problem, processors: int) -> Iterator[Tiling]:
    packings = list(itertools.product(*({False, slow} for slow in problem.slow)))
    for tile in _tiles(problem):
        rows, columns, matrices = tile.grid(problem)
        most = min(2 * processors // (rows * columns * matrices), problem.k // (2 * tile.depth))
        for packs in packings:
            yield from (tile._replace(splits=count, packs=packs) for count in _SPLITS if count <= max(most, 1))
            if rows > 1 and tile.rows >= 128 and tile.columns >= 128 // problem.rights:
                yield tile._replace(cluster=2, packs=packs)


def _tiles(problem: Problem) -> Iterator[Tiling]:
    """Those that suit the factors' layouts, and whose sums fit the registers."""
    promotes = problem.method in ("promoted", "scaled")
    for rows, width, steps, stages in (*_THIN, *_SMALL, *_LARGE):
        # Where there are few rows, the right factors take the place of the left, each with whole instructions.
        columns = width if rows < 64 else width // problem.rights
        steps = 1 if promotes else max(steps // problem.rights, 1) if rows < 64 else steps
        # The copy engine needs whole lines along the contiguous axis, and integers are multiplied 16 columns at a time.
        fewest = [16 // min(problem.itemsize, 2) if along_k else 64 for along_k in problem.along_k]
        if (rows % fewest[0] and (problem.m > 1 or rows < 16)) or columns % fewest[1]:
            continue
        if (rows < 64 and problem.m > rows) or (width < 32 and problem.n > width):
            continue
        if rows > 128 and (problem.itemsize != 2 or problem.rights > 1 or not problem.is_bare):
            continue
        if promotes and (columns == 224 or (problem.method == "scaled" and columns % 32)):
            continue
        if stages and promotes:
            stages = 8
        elif problem.method == "scaled":
            stages = 4 if columns > 128 else None
        yield Tiling(rows, columns, steps * _STEP_BYTES // problem.itemsize, stages)


def _time_us(problem: Problem, tiling: Tiling, processors: int) -> float:
    m, n, k, batch, itemsize, rights = problem[:6]
    grid, rows, columns = tiling.grid(problem), tiling.rows, tiling.columns * rights
    blocks = grid[0] * grid[1] * grid[2]
    waves = cdiv(blocks, processors)
    steps = cdiv(k, tiling.depth * tiling.splits) * tiling.depth * itemsize / _STEP_BYTES

    step_us = max(rows * columns * _RESULT_US + (rows + columns) * _ROW_US, _STEP_US)
    if problem.method != "tensor":
        step_us = (step_us + _PROMOTE_US) * (_PARTS_SHARE if columns == 256 else 1)
    busy = _IDLE_SHARE * waves + (1 - _IDLE_SHARE) * blocks / processors
    outside = max(rows - m, 0) + max(tiling.columns - n, 0)
    weights = [_SLOW if slow and not packs else 1 for slow, packs in zip(problem.slow, tiling.packs, strict=True)]
    fetched = min(rows, m) * weights[0] + columns * weights[1] / tiling.cluster
    sizes = [m * k * batch * itemsize, n * rights * k * batch * itemsize]
    limits = (
        busy * steps * step_us,
        waves * steps * ((rows + columns) * _LOAD_US + outside * _FILL_US),
        blocks * steps * fetched * _L2_US,
        sum(sizes) * _BYTE_US,
    )
    time_us = sum(limit**_OVERLAP for limit in limits) ** (1 / _OVERLAP) + waves * rows * columns * _STORE_US
    if tiling.splits > 1:
        time_us += _SPLIT_US + blocks * rows * columns * _PARTIAL_US
    time_us += sum(_PACK_US + 2 * size * _BYTE_US for size, packs in zip(sizes, tiling.packs, strict=True) if packs)
    return float(time_us + _PAIR_US * (tiling.cluster - 1) + _START_US)
