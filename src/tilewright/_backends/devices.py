"""What the runtime and the tuner ask of devices that have memory of their own."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

from tilewright._backends.arrays import Library

#: Does a piece of work, and gives its microseconds.
Measure = Callable[[Callable[[], object]], float]


@dataclass(frozen=True)
class Device:
    """A device's capacities. Zero stands for something that it does not have or does not report."""

    #: "cpu", "cuda", "hip", "opencl", or what an outside back end calls its devices.
    kind: str
    index: int
    name: str
    #: The target whose limits these are. Unless one is requested, it is the default for the device's arrays.
    target: str
    #: Streaming multiprocessors, or the threads that run blocks on the CPU.
    processors: int
    #: The most shared memory that one block can have.
    shared_bytes: int
    l2_bytes: int
    memory_bytes: int


def host_memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


class Rows(NamedTuple):
    """One end of a copy."""

    address: int
    #: From the start of one row to that of the next.
    pitch_bytes: int
    on_host: bool


class Driver(ABC):
    """Speaks for all devices of one kind. Making one must not touch the hardware.

    `device` is an ordinal and `stream` a handle, where 0 is the default stream.
    """

    #: The name of its arrays' place. Tensors whose `device.type` in PyTorch is this belong to it.
    kind: str
    #: Arrays on its devices that are not PyTorch's, CuPy's or DLPack's.
    arrays: Library | None = None
    #: `tw.guard` ignores a smaller loss than this, since `stopwatch` cannot tell it from noise.
    noise_us = 20.0

    @abstractmethod
    def device(self, device: int) -> Device:
        """Its capacities, with the target that it runs by default. Operators ask at each call, so keep the answer."""

    @abstractmethod
    def synchronize(self, device: int, stream: int) -> None:
        """Waits for the work that is on `stream`."""

    @abstractmethod
    def copy(self, to: Rows, source: Rows, width_bytes: int, rows: int, device: int, stream: int) -> None:
        """Puts a copy on `stream`. Both ends are on the device only if `spare_memory` gave one of them."""

    def spare_memory(self, size_bytes: int, device: int, stream: int) -> AbstractContextManager[int]:
        """The address of memory for the work that the `with` block puts on `stream`, or 0 if there is none to spare."""
        return nullcontext(0)

    def stopwatch(self, device: int, stream: int, flush_l2: bool) -> AbstractContextManager[Measure]:
        """Gives a function that runs a callable, and returns the microseconds of the work that it put on `stream`."""

        def measure(work: Callable[[], object]) -> float:
            self.synchronize(device, stream)
            start = perf_counter()
            work()
            self.synchronize(device, stream)
            return (perf_counter() - start) * 1e6

        return nullcontext(measure)

    def is_capturing(self, stream: int) -> bool:
        """Whether work on `stream` goes into a graph. Nothing is timed or copied while it does."""
        return False

    def torch_stream_getter(self) -> Callable[[int], int] | None:
        """A function from a device's ordinal to the handle of PyTorch's current stream there."""
        return None

    def dlpack_stream(self, stream: int) -> int | None:
        """How `__dlpack__` names `stream`, if it takes one for these devices."""
        return None
