"""Launches a loaded kernel, and turns what it reports into output and exceptions."""

import ctypes
import math
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, c_char_p, c_int64, c_void_p
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright._backends.base import Argument, Artifact, BoundLauncher, Grid, passed
from tilewright._backends.cpu import jobs
from tilewright._backends.cpu.llvm.toolchain import Library
from tilewright._backends.cpu.parameters import SYMBOL, packer
from tilewright._backends.cpu.pool import Job, pool, scratch
from tilewright._backends.cpu.threads import allowed_cores, thread_count
from tilewright._backends.interpreter.debugging import write_tiles
from tilewright._errors import KernelAssertionError, Location, TileValueError
from tilewright._ir import Function
from tilewright._ir.dtypes import BY_NAME

MOST_BLOCKS = (jobs.CANCELLED >> jobs.SITE_BITS) - 1
#: Bounds the time to the next look at a failure or a signal, should blocks suddenly take longer.
_LONGEST_CHUNK = 256
PAGE_BYTES = 4096
ZERO_STEP = "a range cannot have the step 0"
_Printer = CFUNCTYPE(c_int64, c_int64, c_void_p)


class CpuLauncher:
    def __init__(self, function: Function, artifact: Artifact) -> None:
        self._parameters, self._library = function.body.args, Library(artifact.binary, [SYMBOL])
        self._axes, self._may_wait, self._prints, self._sites = (
            artifact.interface[key] for key in ("axes", "may_wait", "prints", "sites")
        )
        self._scratch_bytes = artifact.resources.shared_bytes + -artifact.resources.shared_bytes % PAGE_BYTES

    def __call__(self, grid: Grid, arguments: Sequence[Argument], stream: int) -> None:
        self.bind(grid, arguments)(stream, *map(passed, arguments))

    def bind(self, grid: Grid, arguments: Sequence[Argument], early: bool = False) -> BoundLauncher:
        if (blocks := math.prod(grid)) > MOST_BLOCKS:
            raise ValueError(f"the grid {grid} has {blocks} blocks, and the CPU runs at most {MOST_BLOCKS}")
        pack = packer(self._parameters, self._library[SYMBOL], grid, arguments)
        run_briefly, scratch_bytes = pool().run_briefly, self._scratch_bytes
        may_be_brief, was_brief = not (self._prints or (self._may_wait and blocks > 1)), False

        def launch(stream: int, *values: Any) -> None:
            nonlocal was_brief
            words, done = pack(*values), 0
            if was_brief:
                memory = scratch(scratch_bytes)  # a daemon thread loses its own when Python exits, but not its locals
                if not (done := run_briefly(words, memory.address)):
                    return
                if done < 0:
                    raise self._error(-done, grid)
            busy_ns = self._run(words, grid, done)
            was_brief = may_be_brief and (blocks == 1 or (not done and busy_ns < jobs.BRIEF_NS))

        return launch

    def _run(self, words: bytes, grid: Grid, first: int) -> int:
        """Runs the blocks from `first` on, and gives the nanoseconds that all threads spent on them."""
        cores = allowed_cores()
        threads = min(thread_count(cores), math.prod(grid) - first)
        threads = 1 if self._prints and not self._may_wait else threads  # so that the output is in order
        memory, job = scratch(threads * self._scratch_bytes), Job()
        job[jobs.ARGUMENTS] = ctypes.cast(c_char_p(words), c_void_p).value or 0
        job[jobs.SCRATCH], job[jobs.SCRATCH_PITCH] = memory.address, self._scratch_bytes
        job[jobs.THREADS], job[jobs.LONGEST_CHUNK] = threads, 1 if self._may_wait else _LONGEST_CHUNK
        job[jobs.NEXT], job[jobs.FAILURE] = first, jobs.NO_FAILURE
        raised: list[BaseException] = []
        if self._prints:
            printer = _Printer(self._printer(raised))
            job[jobs.PRINT] = ctypes.cast(printer, c_void_p).value or 0
        with memory:
            pool().run(job, cores, together=self._may_wait)
        if job[jobs.FAILURE] != jobs.NO_FAILURE:
            raise raised[0] if raised else self._error(job[jobs.FAILURE], grid)
        busy_ns: int = job[jobs.BUSY_NS]
        return busy_ns

    def _printer(self, raised: list[BaseException]) -> Callable[[int, int], int]:
        def write(number: int, base: int) -> int:
            try:
                site = self._sites[number - 1]
                write_tiles(site["parts"], [_tile_at(base + offset, *rest) for offset, *rest in site["tiles"]])
            except BaseException as error:  # which cannot pass through native code
                raised.append(error)
            return len(raised)

        return write

    def _error(self, failure: int, grid: Grid) -> Exception:
        rest, number = divmod(failure, 1 << jobs.SITE_BITS)
        site, block = self._sites[number - 1], [0, 0, 0]
        for axis in self._axes:
            rest, block[axis] = divmod(rest, grid[axis])
        if site["kind"] == "for":
            return TileValueError(ZERO_STEP, location_of(site["location"]))
        return KernelAssertionError.in_block(block, site["message"], location_of(site["location"]))


def _tile_at(address: int, dtype_name: str, shape: Sequence[int]) -> Any:
    dtype = BY_NAME[dtype_name].numpy
    return np.frombuffer(ctypes.string_at(address, math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def location_of(fields: dict[str, Any] | None) -> Location | None:
    return replace(Location(**fields), caller=location_of(fields["caller"])) if fields else None
