"""What host code needs around a launch, whichever library and device hold its arrays."""

import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex, cast

from tilewright._backends.cpu.threads import allowed_cores, thread_count
from tilewright._backends.cuda import driver
from tilewright._runtime.arrays import HOST, NOWHERE, Library, library_of, to_dtype
from tilewright._runtime.descriptions import current_rehearsal, extents_of
from tilewright._runtime.targets import EMULATE, requested_target


@dataclass(frozen=True)
class Device:
    """A device's capacities. Zero stands for something that it does not have or does not report."""

    #: "cpu" or "cuda".
    kind: str
    index: int
    name: str
    #: The target that launches on its arrays use by default.
    target: str
    #: Streaming multiprocessors, or the threads that run blocks on the CPU.
    processors: int
    #: The most shared memory that one block can have.
    shared_bytes: int
    l2_bytes: int
    memory_bytes: int


def device(array: Any) -> Device:
    """The `Device` that holds `array`. Under an `emulate:` target, host arrays are on a small GPU of that type.

    Not in cuTile.
    """
    place = _library(array).place(array)
    if place == NOWHERE:
        return cast(Device, current_rehearsal("the argument").device)
    if place == HOST:
        memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if (name := requested_target() or "").startswith(EMULATE):
            return _emulated(name, memory_bytes)
        return Device("cpu", 0, platform.machine(), "cpu", thread_count(allowed_cores()), 0, 0, memory_bytes)
    if place.kind != "cuda":
        raise ValueError(f"the array is on {place}, and kernels run only on the CPU and on CUDA devices")
    return Device("cuda", place.ordinal or 0, *driver.properties(place.ordinal or 0))


def _emulated(name: str, memory_bytes: int) -> Device:
    from tilewright._backends.cuda.targets import TARGETS
    from tilewright._backends.emulator.machine import RESIDENT_BLOCKS

    shared_bytes = TARGETS[name.removeprefix(EMULATE)].shared_bytes
    return Device("cuda", 0, "emulator", name, RESIDENT_BLOCKS, shared_bytes, 0, memory_bytes)


def empty(shape: SupportsIndex | Sequence[SupportsIndex], dtype: Any, *, like: Any) -> Any:
    """An uninitialised row-major array of the same library and device as `like`.

    That library's own allocator provides the memory, so its rules for streams and graph capture apply.

    Not in cuTile.
    """
    return _library(like).empty(extents_of(shape), to_dtype(dtype), like)


def _library(array: Any) -> Library:
    if library := library_of(array):
        return library
    raise TypeError(f"expected an array, not {type(array).__name__}")
