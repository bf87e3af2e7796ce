"""Chooses the tiles of a product from its sizes and the device's capacities.

For tensor cores the choice is the candidate that a small formula expects to be fastest. Its constants were fitted to
2,000 times measured on an H200; only their ratios matter.
"""

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from tilewright import cdiv
from tilewright.ops._arrays import round_up
from tilewright.ops._gemm.kernels import GROUP, RUN, WIDEST_PROMOTED

#: A step along K takes this much of each row of a tile.
_STEP_BYTES = 128
#: Each tile's rows and columns, the steps that one load takes, and its ring's slots if the compiler's are too few.
#: The compiler swaps the factors where the rows are no multiple of 64. Rows beyond an array are slow to load, so the
#: many heights matter as much as the many widths, which fill whole waves.
_TILES = (
    *((8, 64, 4, 5), (16, 64, 4, 5), (32, 64, 2, 8), (48, 64, 2, 7)),
    *((8, 128, 2, 6), (16, 128, 2, 5), (32, 128, 2, 5), (16, 256, 1, 6)),
    *((64, 16, 4, 5), (64, 32, 2, 8), (64, 64, 2, 6), (64, 96, 2, 5), (64, 128, 1, 8), (128, 48, 2, None)),
    *((rows, 64, 1, 8) for rows in (80, 96, 112)),
    *((128, columns, 1, None) for columns in (64, 80, 96, 112, 128, 160, 192, 208, 224, 256)),
    *((rows, 128, 1, None) for rows in (48, 80, 96, 112, 144, 160, 176, 208, 224)),
    *((256, columns, 1, None) for columns in (160, 176, 192)),
    *((rows, 256, 1, None) for rows in (96, 112, 160, 176)),
    (192, 192, 1, 4),
)
_SPLITS = 1, 2, 3, 4, 6, 8, 16, 32, 64

# Times are in microseconds.
#: A step's products take the first for each result and the second for each row of the factors. Widening adds the third.
_RESULT_US, _ROW_US, _PROMOTE_US = 1.88e-5, 1.85e-5, 0.1
#: Products take this share of their time in a tile that is widened in two parts, and as little as that if other
#: multiprocessors are idle and lend their power.
_PARTS_SHARE, _ALONE_SHARE = 1.06, 0.7
#: For a row to reach one multiprocessor, and to leave L2; and for a byte to leave memory.
_LOAD_US, _L2_US, _BYTE_US = 0.000755, 6.34e-6, 2.37e-7
#: How many times as long a row takes if it is misaligned, or outside its array; and memory in a wave that is not full.
_SLOW, _OUTSIDE, _TAIL = 2.45, 4.3, 1.1
#: How well the slowest of these resources hides the others.
_OVERLAP = 3.32
#: For each result to be stored: as it is, after a swap, or with no swap into misaligned rows.
_STORE_US, _SWAPPED_STORE_US, _SLOW_STORE_US = 4.85e-5, 7e-5, 2.2e-4
#: For each result of a split to be added up.
_PARTIAL_US = 1.6e-6
#: The fixed costs of a launch, a split, a copy, and a pair of blocks.
_START_US, _SPLIT_US, _PACK_US, _PAIR_US = 1.63, 1.5, 1.25, 0.4

#: No asynchronous tensor cores; those; those with a sum that is widened after each group; and with scales for each.
Method = Literal["plain", "tensor", "promoted", "scaled"]


class Problem(NamedTuple):
    m: int
    n: int
    k: int
    batch: int
    itemsize: int
    #: How many right factors there are.
    rights: int
    method: Method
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
    warp_groups: int | None = None

    def grid(self, problem: Problem) -> tuple[int, int, int]:
        rows = cdiv(problem.m, self.rows * self.cluster) * self.cluster
        return rows, cdiv(problem.n, self.columns), problem.batch * self.splits


@lru_cache(4096)
def choose_tiling(problem: Problem, processors: int, shared_bytes: int) -> Tiling:
    m, n, k = problem[:3]
    if m > 16 and m % 16:  # rows vary from call to call, and a choice takes milliseconds
        return choose_tiling(problem._replace(m=round_up(m, 16)), processors, shared_bytes)
    if m == 1 and (problem.method == "plain" or (problem.method == "tensor" and (n < 64 or not shared_bytes))):
        tiling, processors = _for_a_row(problem, shared_bytes), processors * (4 if shared_bytes and n > 1 else 1)
    elif shared_bytes and problem.method != "plain":
        return min(_candidates(problem, processors), key=lambda tiling: _time_us(problem, tiling, processors))
    elif shared_bytes:
        tiling = _for_wide_floats(problem, processors)
    elif min(m, n, k) >= 1024 and problem.method in ("plain", "tensor"):
        tiling = Tiling(512, 256, 256)
    else:
        tiling = Tiling(_fitted(m, 128), _fitted(n, 128), GROUP)
    rows, columns, matrices = tiling.grid(problem)
    return tiling._replace(splits=max(min(processors // (rows * columns * matrices), k // (4 * tiling.depth)), 1))


def _for_wide_floats(problem: Problem, processors: int) -> Tiling:
    m, n, depth = problem.m, problem.n, _STEP_BYTES // problem.itemsize
    if min(m, n) < 256 or m * n * problem.batch * 2 < 128 * 128 * processors or problem.rights > 1:
        return Tiling(_fitted(m, 64), _fitted(n, 64), depth)
    if problem.itemsize == 8:
        return Tiling(256, 64, depth, warp_groups=2)
    return Tiling(128, 128 if problem.along_k[1] else 64, depth)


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
    # Misaligned rows that every block reads cost more than the formula says, and a small factor is soon copied.
    is_small = 16 * problem.m <= problem.n and problem.n * problem.k >= 2**23
    packings = list(itertools.product({problem.slow[0] and is_small, problem.slow[0]}, {False, problem.slow[1]}))
    for tile in _tiles(problem):
        rows, columns, matrices = tile.grid(problem)
        least = GROUP * RUN if problem.method == "scaled" else 2 * tile.depth
        most = max(min(2 * processors // (rows * columns * matrices), problem.k // least), 1)
        clusters = (1, 2) if rows > 1 else (1,)
        for packs, splits, cluster in itertools.product(packings, _SPLITS, clusters):
            if splits <= most:
                yield tile._replace(splits=splits, cluster=cluster, packs=packs)


def _tiles(problem: Problem) -> Iterator[Tiling]:
    """Those that suit the problem's sizes and layouts, and whose sums fit the registers."""
    promotes = problem.method in ("promoted", "scaled")
    # The copy engine needs whole lines along the contiguous axis, and integers are multiplied 16 columns at a time.
    units = [16 // min(problem.itemsize, 2) if along_k else 64 for along_k in problem.along_k]
    for rows, width, steps, stages in _TILES:
        is_swapped = rows % 64 != 0
        columns = width if is_swapped else width // problem.rights
        sums = rows * columns * problem.rights
        if (rows % units[0] and (problem.m > 1 or rows < 16)) or columns % units[1]:
            continue
        if (rows < 64 and not 0 <= rows - problem.m < 16) or (width < 32 and problem.n > width):
            continue
        if rows < 64 and width > 128 and (problem.rights > 1 or promotes):
            continue
        if sums > 128 * 256 and (problem.itemsize != 2 or problem.rights > 1 or not problem.is_bare):
            continue
        if promotes and sums > 128 * WIDEST_PROMOTED and (rows, columns) != (128, 256):
            continue
        if problem.method == "scaled" and GROUP % columns and columns % GROUP:
            continue
        if (
            is_swapped
            and rows > 64
            and (problem.rights > 1 or problem.method == "scaled" or (promotes and width > 128))
        ):
            continue
        steps = 1 if promotes else max(steps // problem.rights, 1) if is_swapped else steps
        stages = 8 if stages and promotes else 4 if problem.method == "scaled" and columns > 128 else stages
        yield Tiling(rows, columns, steps * _STEP_BYTES // problem.itemsize, stages)


def _time_us(problem: Problem, tiling: Tiling, processors: int) -> float:
    m, n, k, batch, itemsize, rights = problem[:6]
    grid, rows, columns = tiling.grid(problem), tiling.rows, tiling.columns * rights
    blocks, sizes = math.prod(grid), [m * k * batch * itemsize, n * rights * k * batch * itemsize]
    unit = GROUP * RUN if problem.method == "scaled" and tiling.splits > 1 else tiling.depth
    steps = cdiv(k, unit * tiling.splits) * unit * itemsize / _STEP_BYTES

    products_us = rows * columns * _RESULT_US + (rows + columns) * _ROW_US
    if problem.method != "tensor":
        products_us = (products_us + _PROMOTE_US) * (_PARTS_SHARE if columns > WIDEST_PROMOTED else 1)
    slow = [is_slow and not packs for is_slow, packs in zip(problem.slow, tiling.packs, strict=True)]
    inside = m / grid[0], n * rights / grid[1]
    fetched = inside[0] * _SLOW ** slow[0] + inside[1] * _SLOW ** slow[1] / tiling.cluster
    outside = rows - inside[0] + columns - inside[1]
    waves, new_bytes = cdiv(blocks, processors), sum(sizes) / (blocks * steps or 1)
    store_us = _SWAPPED_STORE_US if rows % 64 else _SLOW_STORE_US if n % 8 and tiling.splits == 1 else _STORE_US

    def wave_us(busy: int) -> float:
        step_us = _overlapped(
            products_us * (_ALONE_SHARE + (1 - _ALONE_SHARE) * busy / processors),
            (rows + columns + outside * _OUTSIDE) * _LOAD_US,
            fetched * _L2_US * busy,
            new_bytes * _BYTE_US * busy * (_TAIL if waves > 1 and busy < processors else 1),
        )
        return steps * step_us + rows * columns * store_us

    time_us = _START_US + (waves - 1) * wave_us(processors) + wave_us(blocks - (waves - 1) * processors)
    if tiling.splits > 1:
        time_us += _SPLIT_US + blocks * rows * columns * _PARTIAL_US
    time_us += sum(_PACK_US + 2 * size * _BYTE_US for size, packs in zip(sizes, tiling.packs, strict=True) if packs)
    return time_us + _PAIR_US * (tiling.cluster - 1)


def _overlapped(*times_us: float) -> float:
    return math.pow(sum(time_us**_OVERLAP for time_us in times_us), 1 / _OVERLAP)
