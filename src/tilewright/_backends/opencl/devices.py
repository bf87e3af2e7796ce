"""OpenCL's devices, and pyopencl's arrays on them. Nothing imports pyopencl until it is needed."""

import os
import sys
import threading
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple

from tilewright._backends.arrays import Array, Library, Place, strides_in_elements, to_dtype
from tilewright._backends.base import byte_range
from tilewright._backends.devices import Device, Driver, Rows
from tilewright._errors import TileUnsupportedFeatureError
from tilewright._ir import DType, Shape

#: OpenCL gives the host no addresses. A buffer's handle above these bits and an offset below them serve as one.
HANDLE_SHIFT = 64
#: Some drivers keep a few bytes of local memory for themselves.
_RESERVED_BYTES = 64


class Limits(NamedTuple):
    """What a kernel is compiled for. These defaults suit any GPU, and serve if there is no device."""

    shared_bytes: int = 32768 - _RESERVED_BYTES
    threads: int = 256


def limits_of(device: Any) -> Limits:
    """No more than GPUs commonly have. Larger work-groups often leave a thread too few registers."""
    threads = min(device.max_work_group_size, device.max_work_item_sizes[0], Limits().threads)
    return Limits(min(device.local_mem_size, 65536) - _RESERVED_BYTES, 1 << threads.bit_length() - 1)


def pyopencl() -> Any:
    try:
        import pyopencl
    except ImportError as error:
        raise TileUnsupportedFeatureError("the target opencl needs pyopencl: install `tilewright[opencl]`") from error
    return pyopencl


@cache
def default_device() -> Any:
    """For host arrays: the one that PYOPENCL_CTX names, or else the first GPU, or else the first of any type."""
    cl = pyopencl()
    if choice := os.environ.get("PYOPENCL_CTX"):
        try:
            return cl.choose_devices(interactive=False)[0]
        except (cl.Error, RuntimeError) as error:
            raise TileUnsupportedFeatureError(f"PYOPENCL_CTX={choice} names no OpenCL device: {error}") from error
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    if not (devices := [device for platform in platforms for device in platform.get_devices()]):
        raise TileUnsupportedFeatureError("there is no OpenCL device: install its vendor's driver, or PoCL for the CPU")
    return max(devices, key=lambda device: bool(device.type & cl.device_type.GPU))


class Site:
    """One device of one context. Buffers and programs belong to a context, so each has an ordinal of its own."""

    def __init__(self, context: Any, device: Any) -> None:
        self.context, self.device = context, device

    def queue(self, stream: int) -> Any:
        return pyopencl().CommandQueue.from_int_ptr(stream) if stream else self._default_queue

    @cached_property
    def _default_queue(self) -> Any:
        return pyopencl().CommandQueue(self.context, self.device)


#: By ordinal, from 1. Holding a context keeps its handle from being reused.
_sites: list[Site] = []
_lock = threading.Lock()


def site(ordinal: int) -> Site:
    return _sites[ordinal - 1] if ordinal else _default_site()


@cache
def _default_site() -> Site:
    return Site(pyopencl().Context([default_device()]), default_device())


def _ordinal(context: Any, device: Any) -> int:
    with _lock:
        known = [(each.context, each.device) for each in _sites]
        if (context, device) in known:
            return known.index((context, device)) + 1
        _sites.append(Site(context, device))
        return len(_sites)


def buffer_at(address: int) -> tuple[Any, int]:
    """The buffer and the offset that an address stands for."""
    handle, offset = divmod(address, 1 << HANDLE_SHIFT)
    return pyopencl().Buffer.from_int_ptr(handle), offset


class _PyOpenCL(Library):
    def owns(self, value: object) -> bool:
        return isinstance(value, getattr(sys.modules.get("pyopencl.array"), "Array", ()))

    def place(self, array: Any) -> Place:
        return Place("opencl", _ordinal(array.context, array.queue.device if array.queue else array.context.devices[0]))

    def read(self, array: Any, stream: int) -> Array:
        if array.queue and stream and array.queue.int_ptr != stream:
            raise ValueError("its queue is not the launch's, so nothing would order the two: use `.with_queue(queue)`")
        cl, dtype, memory, address = pyopencl(), to_dtype(array.dtype), array.base_data, 0
        strides = strides_in_elements(array.shape, array.strides, dtype)
        if array.size:
            if not isinstance(memory, cl.MemoryObjectHolder):
                raise TypeError("it lies in shared virtual memory, and kernels take only buffers")
            start, stop = byte_range(array.offset, array.shape, strides, dtype.itemsize)
            if start < 0 or stop > memory.size:
                raise ValueError(f"it takes bytes {start} to {stop} of a buffer of {memory.size}")
            # Sub-buffers may overlap each other, which shows only in their parent.
            parent = memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT) or memory
            address = (parent.int_ptr << HANDLE_SHIFT) + memory.get_info(cl.mem_info.OFFSET) + array.offset
        if array.events:  # which may come from any queue
            cl.enqueue_barrier(site(self.place(array).ordinal or 0).queue(stream), wait_for=array.events)
        writable = not array.size or not memory.flags & cl.mem_flags.READ_ONLY
        return Array(address, array.shape, strides, dtype, writable)

    def stream_getter(self, array: Any) -> Callable[[int], int] | None:
        return (lambda device: int(array.queue.int_ptr)) if array.queue else None

    def empty(self, shape: Shape, dtype: DType, like: Any) -> Any:
        kind = sys.modules["pyopencl.array"].Array
        return kind(like.queue or like.context, shape, dtype.numpy, allocator=like.allocator)


class OpenCLDriver(Driver):
    kind, arrays = "opencl", _PyOpenCL()

    def device(self, device: int) -> Device:
        return _device(device, site(device).device if device else default_device())

    def synchronize(self, device: int, stream: int) -> None:
        site(device).queue(stream).finish()

    def copy(self, to: Rows, source: Rows, width_bytes: int, rows: int, device: int, stream: int) -> None:
        from tilewright._backends.opencl.memory import copy_rows

        copy_rows(site(device).queue(stream), to, source, width_bytes, rows)


@cache
def _device(ordinal: int, device: Any) -> Device:
    sizes = limits_of(device).shared_bytes, device.global_mem_cache_size, device.global_mem_size
    return Device("opencl", ordinal, device.name.strip(), "opencl", device.max_compute_units, *sizes)
