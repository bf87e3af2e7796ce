"""Puts the arrays of a launch in the buffers that its kernel takes."""

import bisect
import ctypes
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from tilewright._backends.base import ArrayArgument, byte_range
from tilewright._backends.devices import Rows
from tilewright._backends.opencl.devices import HANDLE_SHIFT, buffer_at
from tilewright._backends.opencl.signature import Signature
from tilewright._errors import TileUnsupportedFeatureError
from tilewright._ir import VECTOR_BYTES

#: Each copy starts in a line of the device's caches that no other has.
_REGION_BYTES = 128


class Span(NamedTuple):
    """An array that has elements, with its first byte and the one after its last."""

    start: int
    stop: int
    array: ArrayArgument
    itemsize: int


def spans_of(arrays: Iterable[ArrayArgument], itemsize: int) -> list[Span]:
    return [Span(*byte_range(*array, itemsize), array, itemsize) for array in arrays if all(array.shape)]


class InPlace:
    """Arrays on the device, in the buffers that they have."""

    def __init__(self, signature: Signature, handles: list[int]) -> None:
        self._handles = {position: handles[first : first + count] for position, first, count in signature.slots}
        self.buffers = [cl.Buffer.from_int_ptr(handle) if handle else None for handle in handles]

    def locate(self, position: int, address: int) -> tuple[int, int]:
        """Which of an argument's buffers holds the address, and where."""
        handle, offset = divmod(address, 1 << HANDLE_SHIFT)
        return self._handles[position].index(handle), offset

    def bring_back(self, written: Iterable[Span]) -> None:
        pass


class Staged:
    """Copies of the arrays in one buffer, where they overlap and are aligned as the arrays themselves."""

    def __init__(self, signature: Signature, spans: Iterable[Span], queue: cl.CommandQueue) -> None:
        self._queue, regions, size_bytes = queue, _merged(spans), 0
        self._starts, self._offsets = [start for start, _ in regions], []
        for start, stop in regions:
            self._offsets.append(size_bytes + start % VECTOR_BYTES)
            size_bytes = -(-(self._offsets[-1] + stop - start) // _REGION_BYTES) * _REGION_BYTES
        if size_bytes > (most_bytes := queue.device.max_mem_alloc_size):
            raise TileUnsupportedFeatureError(
                f"the arrays span {size_bytes} bytes, and must be copied to one buffer, which on "
                f"{queue.device.name.strip()} has at most {most_bytes}: pass pyopencl arrays, or smaller ones"
            )
        self._buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size_bytes)
        self.buffers = [self._buffer] * signature.buffers
        for (start, stop), offset in zip(regions, self._offsets, strict=True):
            if _is_on_host(start):
                cl.enqueue_copy(queue, self._buffer, _host_bytes(start, stop), dst_offset=offset)
            else:
                self._copy((self._buffer, offset), buffer_at(start), stop - start)

    def locate(self, position: int, address: int) -> tuple[int, int]:
        region = bisect.bisect_right(self._starts, address) - 1
        return 0, self._offsets[region] + address - self._starts[region]

    def bring_back(self, written: Iterable[Span]) -> None:
        """On the host, other threads may be using the bytes between an array's elements, so those are left alone."""
        for start, stop, (address, shape, strides), itemsize in written:
            _, offset = self.locate(0, start)
            if not _is_on_host(start):
                self._copy(buffer_at(start), (self._buffer, offset), stop - start)
                continue
            copy, _ = cl.enqueue_map_buffer(self._queue, self._buffer, cl.map_flags.READ, offset, stop - start, "u1")
            layout: dict[str, Any] = {"offset": address - start, "strides": [stride * itemsize for stride in strides]}
            with copy.base:
                own, new = (np.ndarray(shape, f"u{itemsize}", x, **layout) for x in (_host_bytes(start, stop), copy))
                own[...] = new

    def _copy(self, to: tuple[Any, int], source: tuple[Any, int], size_bytes: int) -> None:
        cl.enqueue_copy(self._queue, to[0], source[0], dst_offset=to[1], src_offset=source[1], byte_count=size_bytes)


def arrange(signature: Signature, spans: Mapping[int, Sequence[Span]], queue: cl.CommandQueue) -> InPlace | Staged:
    """Arrays are copied if they are on the host, or lie in more buffers than a kernel can take."""
    handles = [0] * signature.buffers
    for position, first, count in signature.slots:
        wanted = {span.start >> HANDLE_SHIFT for span in spans[position]}
        own = [handle for handle in handles[first : first + count] if handle]
        own += wanted.difference(own)
        if 0 in wanted or len(own) > count:
            return Staged(signature, (span for each in spans.values() for span in each), queue)
        handles[first : first + len(own)] = own
    return InPlace(signature, handles)


def copy_rows(queue: cl.CommandQueue, to: Rows, source: Rows, width_bytes: int, rows: int) -> None:
    """Between the host and a device, in either direction."""
    host, device = (to, source) if to.on_host else (source, to)
    buffer, offset = buffer_at(device.address)
    memory = _host_bytes(host.address, host.address + (rows - 1) * host.pitch_bytes + width_bytes)
    host_pitch, pitch = (max(end.pitch_bytes, width_bytes) for end in (host, device))
    places = {"buffer_origin": (offset % pitch, offset // pitch), "host_origin": (0, 0)}
    sizes = {"region": (width_bytes, rows), "buffer_pitches": (pitch,), "host_pitches": (host_pitch,)}
    cl.enqueue_barrier(queue)
    cl.enqueue_copy(queue, *((memory, buffer) if to.on_host else (buffer, memory)), **places, **sizes)


def _merged(spans: Iterable[Span]) -> list[tuple[int, int]]:
    regions: list[tuple[int, int]] = []
    for start, stop in sorted(span[:2] for span in spans):
        if regions and start < regions[-1][1]:
            regions[-1] = regions[-1][0], max(regions[-1][1], stop)
        else:
            regions.append((start, stop))
    return regions


def _is_on_host(address: int) -> bool:
    return not address >> HANDLE_SHIFT


def _host_bytes(start: int, stop: int) -> np.ndarray[Any, Any]:
    return np.frombuffer(memoryview((ctypes.c_char * (stop - start)).from_address(start)), np.uint8)
