"""Turns the times of the probes' kernels into the figures of a profile.

Most time a long run and a short one, and keep the difference, so that launching, filling and draining drop out.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilewright._calibration import kernels
from tilewright._calibration.gpu import Gpu, Launch
from tilewright._errors import TileError
from tilewright._ir import DType, dtypes

_LINE_BYTES = 4 * kernels.LINE_ELEMS
#: A prime, so that no two rows of an array are the same.
_PATTERN_ELEMS = 1_000_003
#: Sizes, as multiples of L2's.
_FITS, _OVERFLOWS, _STREAMS = 0.25, 4, 16
_SWEEP = (*(sixteenths / 16 for sixteenths in range(2, 21)), 1.5, 2, _OVERFLOWS)
_SWEEP_PASSES = 3
_TEAMS = (4, 16)
_MATMUL_COLUMNS, _MATMUL_DEPTH_BYTES = 8192, 16384
_TENSOR_DTYPES = ("float16", "bfloat16", "tfloat32", "float8_e4m3fn", "float8_e5m2", "int8", "uint8")


class Reading(NamedTuple):
    value: float
    #: What else the probe saw.
    detail: str = ""


def clock_mhz(gpu: Gpu) -> Reading:
    out = gpu.array((1,), np.ones(1, np.int64))
    return Reading(1 / _step_us(gpu, 2_000_000, kernels.spin, 1, out))


def launch_us(gpu: Gpu) -> Reading:
    return Reading(gpu.time_us(Launch(kernels.nothing, (1,), (_floats(gpu, 1),))))


def blocks_per_us(gpu: Gpu) -> Reading:
    x = _floats(gpu, 1)
    return Reading(1 / _slope_us(lambda blocks: gpu.time_us(Launch(kernels.nothing, (blocks,), (x,))), 400_000))


def dram_read_gb_per_s(gpu: Gpu) -> Reading:
    return Reading(_stream_gb_per_s(gpu, kernels.read, 1))


def dram_copy_gb_per_s(gpu: Gpu) -> Reading:
    return Reading(2 * _stream_gb_per_s(gpu, kernels.copy, kernels.CHUNK_ELEMS))


def l2_gb_per_s(gpu: Gpu) -> Reading:
    """While every block reads other tiles. Those that read the same at once, as in a product, may share the reads."""
    apart, *together = (_l2_bytes_per_us(gpu, gpu.processors, team) / 1e3 for team in (1, *_TEAMS))
    rates = (f"{rate:.0f} if {team} blocks read each tile" for team, rate in zip(_TEAMS, together, strict=True))
    return Reading(apart, ", ".join(rates))


def l2_bytes_per_cycle(gpu: Gpu) -> Reading:
    return _per_cycle(gpu, _l2_bytes_per_us(gpu, 1, 1))


def l2_latency_us(gpu: Gpu) -> Reading:
    """No launch reads a line twice, so L1 is no help; the launch before has left the lines in L2."""
    lines = _lines(gpu, _FITS / 8)
    return Reading(_step_us(gpu, lines, kernels.chase, 1, *_offsets(gpu, lines), lines))


def dram_latency_us(gpu: Gpu) -> Reading:
    lines, chunks = _lines(gpu, _FITS / 16), _chunks(gpu, _OVERFLOWS)
    flush = Launch(kernels.read, (chunks,), (_floats(gpu, chunks * kernels.CHUNK_ELEMS), _floats(gpu, chunks)))
    args = (*_offsets(gpu, lines), lines)
    return Reading(_slope_us(lambda steps: gpu.time_us(flush, Launch(kernels.chase, (1,), (*args, steps))), lines))


def l2_effective_bytes(gpu: Gpu) -> Reading:
    """Where the mean latency is halfway from a hit's to a miss's. Bandwidth would not do: hits and misses overlap."""
    arrays, latencies = _offsets(gpu, _lines(gpu, _SWEEP[-1])), []
    for share in _SWEEP:
        lines = _lines(gpu, share)
        steps = _SWEEP_PASSES * lines // gpu.processors
        latencies.append(gpu.time_us(Launch(kernels.chase, (gpu.processors,), (*arrays, lines, steps))) / steps)
    sizes = [_lines(gpu, share) * _LINE_BYTES for share in _SWEEP]
    curve = ", ".join(f"{size / 2**20:.3g}: {us * 1e3:.0f}" for size, us in zip(sizes, latencies, strict=True))
    detail, hit, miss = f"ns for a load, by MiB: {curve}", min(latencies), latencies[-1]
    if miss < 1.2 * hit:
        raise TileError(f"latency does not rise with size; {detail}")
    middle = (hit + miss) / 2
    last = max(index for index, us in enumerate(latencies) if us < middle)
    return Reading(round(float(np.interp(middle, latencies[last : last + 2], sizes[last : last + 2]))), detail)


def _arithmetic_per_cycle(kernel: Any, dtype: type, gpu: Gpu) -> Reading:
    elems = kernels.THREADS * kernels.ELEMS_PER_THREAD
    step_us = _step_us(gpu, 400, kernel, 1, _floats(gpu, elems, dtype=dtype), _floats(gpu, elems, dtype=dtype))
    return _per_cycle(gpu, elems * kernels.UNROLLED / step_us)


def shared_bytes_per_cycle(gpu: Gpu) -> Reading:
    step_us = _step_us(gpu, 1000, kernels.read_shared, 1, _floats(gpu, kernels.THREADS), _floats(gpu, kernels.THREADS))
    return _per_cycle(gpu, kernels.THREADS * kernels.UNROLLED * kernels.SHARED_READ_BYTES / step_us)


def _tensor_flops_per_cycle(dtype: DType, gpu: Gpu) -> Reading:
    """On one processor, which draws too little power to slow the clock."""
    rows, columns, depth = kernels.PRODUCT_ROWS, kernels.PRODUCT_COLUMNS, kernels.PRODUCT_DEPTH_BYTES // dtype.itemsize
    x, out = _factors(gpu, (columns, 2 * depth), dtype), _floats(gpu, rows, columns, dtype=_sum_dtype(dtype).numpy)
    step_us = _step_us(gpu, 200, kernels.repeat_product, 1, x, out, dtype, depth)
    return _per_cycle(gpu, 2 * rows * columns * depth * kernels.PRODUCTS_PER_STEP / step_us)


def _sustained_tflops(dtype: DType, gpu: Gpu) -> Reading:
    """A whole product, since moving its factors draws power too. Its blocks divide evenly among the processors."""
    grid = (-(-gpu.processors // 2), _MATMUL_COLUMNS // kernels.PRODUCT_COLUMNS)
    m, n, k = grid[0] * kernels.PRODUCT_ROWS, _MATMUL_COLUMNS, _MATMUL_DEPTH_BYTES // dtype.itemsize
    arrays = _factors(gpu, (m, k), dtype), _factors(gpu, (n, k), dtype), _floats(gpu, m, n, dtype=dtypes.bfloat16.numpy)
    constants = dtype, kernels.PRODUCT_DEPTH_BYTES // dtype.itemsize, _sum_dtype(dtype)
    return Reading(2 * m * n * k / gpu.time_us(Launch(kernels.matmul, grid, (*arrays, *constants))) / 1e6)


def _slope_us(time_us: Callable[[int], float], count: int) -> float:
    """What one more adds to the time."""
    long_us, short_us = time_us(count), time_us(count // 4)
    if long_us < 1.5 * short_us:
        raise TileError(f"a run took {long_us:.1f} µs and a quarter of it {short_us:.1f}: is the GPU busy elsewhere?")
    return (long_us - short_us) / (count - count // 4)


def _step_us(gpu: Gpu, steps: int, kernel: Any, blocks: int, *args: Any) -> float:
    return _slope_us(lambda steps: gpu.time_us(Launch(kernel, (blocks,), (*args, steps))), steps)


def _per_cycle(gpu: Gpu, per_us: float) -> Reading:
    """The clock is read afresh, as it may have changed since the last probe."""
    mhz = clock_mhz(gpu).value
    return Reading(per_us / mhz, f"at {mhz:.0f} MHz")


def _stream_gb_per_s(gpu: Gpu, kernel: Any, results_per_block: int) -> float:
    chunks = _chunks(gpu, _STREAMS)
    args = _floats(gpu, chunks * kernels.CHUNK_ELEMS), _floats(gpu, chunks * results_per_block)
    chunk_us = _slope_us(lambda blocks: gpu.time_us(Launch(kernel, (blocks,), args)), chunks)
    return 4 * kernels.CHUNK_ELEMS / chunk_us / 1e3


def _l2_bytes_per_us(gpu: Gpu, blocks: int, team: int) -> float:
    burst_bytes = 4 * kernels.BURST_ROWS * kernels.BURST_COLUMNS
    # A prime, so that every stride comes by every burst.
    bursts = next(
        n for n in itertools.count(int(_FITS * gpu.l2_bytes) // burst_bytes) if all(n % d for d in range(2, n))
    )
    x = _floats(gpu, bursts * kernels.BURST_ROWS, kernels.BURST_COLUMNS)
    out = _floats(gpu, blocks * kernels.BURST_COLUMNS)
    return blocks * burst_bytes / _step_us(gpu, 400, kernels.reread, blocks, x, out, team)


def _chunks(gpu: Gpu, share_of_l2: float) -> int:
    return int(share_of_l2 * gpu.l2_bytes) // (4 * kernels.CHUNK_ELEMS)


def _lines(gpu: Gpu, share_of_l2: float) -> int:
    """As many for each processor."""
    return int(share_of_l2 * gpu.l2_bytes) // (_LINE_BYTES * gpu.processors) * gpu.processors


def _offsets(gpu: Gpu, lines: int) -> tuple[Any, Any]:
    """The arrays of `chase`. Its loads must wait for each other, since nothing knows that they give zeros."""
    zeros = np.zeros(_PATTERN_ELEMS, np.int32)
    return gpu.array((lines * kernels.LINE_ELEMS,), zeros), gpu.array((gpu.processors * kernels.LINE_ELEMS,), zeros)


def _floats(gpu: Gpu, *shape: int, dtype: Any = np.float32) -> Any:
    return gpu.array(shape, np.random.default_rng(0).uniform(0.25, 0.75, _PATTERN_ELEMS).astype(dtype))


def _factors(gpu: Gpu, shape: tuple[int, int], dtype: DType) -> Any:
    random = np.random.default_rng(shape)
    values = random.standard_normal(_PATTERN_ELEMS) if dtype.is_float else random.integers(256, size=_PATTERN_ELEMS)
    return gpu.array(shape, values.astype(np.float32 if dtype is dtypes.tfloat32 else dtype.numpy))


def _sum_dtype(dtype: DType) -> DType:
    return dtypes.float32 if dtype.is_float else dtypes.int32


#: By the figure that each measures. Those that heat the card come last.
PROBES: dict[str, Callable[[Gpu], Reading]] = {
    "clock_mhz": clock_mhz,
    "launch_us": launch_us,
    "blocks_per_us": blocks_per_us,
    "alu_per_cycle": partial(_arithmetic_per_cycle, kernels.multiply_add, np.float32),
    "double_per_cycle": partial(_arithmetic_per_cycle, kernels.multiply_add, np.float64),
    "special_per_cycle": partial(_arithmetic_per_cycle, kernels.exponentiate, np.float32),
    "shared_bytes_per_cycle": shared_bytes_per_cycle,
    "l2_latency_us": l2_latency_us,
    "l2_bytes_per_cycle": l2_bytes_per_cycle,
    "l2_gb_per_s": l2_gb_per_s,
    "l2_effective_bytes": l2_effective_bytes,
    "dram_latency_us": dram_latency_us,
    "dram_read_gb_per_s": dram_read_gb_per_s,
    "dram_copy_gb_per_s": dram_copy_gb_per_s,
    **{
        f"{field}.{name}": partial(probe, dtypes.BY_NAME[name])
        for field, probe in {
            "tensor_flops_per_cycle": _tensor_flops_per_cycle,
            "sustained_tflops": _sustained_tflops,
        }.items()
        for name in _TENSOR_DTYPES
    },
}
