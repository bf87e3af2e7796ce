"""Reads, saves and restores the elements of arrays, on the host or a GPU. The bytes between them are never touched."""

import ctypes
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from tilewright._backends.arrays import HOST, Array, Place
from tilewright._backends.devices import Rows
from tilewright._runtime.facts import span_of
from tilewright._runtime.registry import driver_for

Values = np.ndarray[Any, Any]


class Memory:
    """An array's elements, seen as equal runs of adjacent bytes. A copy of them has the runs end to end."""

    def __init__(self, array: Array, place: Place, stream: int) -> None:
        self.array, self.place, self.stream = array, place, stream
        self._device, self._span = place.ordinal or 0, span_of(array)
        #: None on the host.
        self.driver = None if place == HOST else driver_for(place.kind)
        size = self._run_bytes = array.dtype.itemsize
        #: For each axis that steps over a gap, outermost first: its extent, its step, and its step in a copy.
        self._axes: list[tuple[int, int, int]] = []
        self._copy_strides = [0] * len(array.shape)
        for step, axis in sorted((abs(stride) * array.dtype.itemsize, i) for i, stride in enumerate(array.strides)):
            if (extent := array.shape[axis]) <= 1:
                continue
            if step <= self._run_bytes:
                self._copy_strides[axis] = step
                size = self._run_bytes = size + step * (extent - 1)
            else:
                self._copy_strides[axis] = size
                self._axes.insert(0, (extent, step, size))
                size *= extent
        self.size_bytes = size if all(array.shape) else 0

    def read(self) -> Values:
        """A copy on the host, in bytes, of what the array holds when the work on its stream is done."""
        copy = np.empty(self.size_bytes, np.uint8)
        self._exchange(copy, to_array=False)
        return copy

    def write(self, copy: Values) -> None:
        self._exchange(copy, to_array=True)

    def values(self, copy: Values) -> Values:
        """A view of a copy, with the array's shape and dtype."""
        shape, dtype = self.array.shape, self.array.dtype.numpy
        if not self.size_bytes:
            return np.empty(shape, dtype)
        # Only the bits are known of a dtype that this release of ml_dtypes lacks.
        dtype = dtype if dtype.itemsize == self.array.dtype.itemsize else np.dtype(np.uint8)
        backwards = tuple(axis for axis, stride in enumerate(self.array.strides) if stride < 0)
        return np.asarray(np.flip(np.ndarray(shape, dtype, copy, 0, self._copy_strides), backwards))

    def save(self, stack: ExitStack) -> Callable[[], None]:
        """Gives a function that puts the present values back, and works for as long as `stack` is open."""
        if self.driver and self.size_bytes:
            address = stack.enter_context(self.driver.spare_memory(self.size_bytes, self._device, self.stream))
            if address:
                self._exchange_on_device(address, on_host=False, to_array=False)
                return partial(self._exchange_on_device, address, on_host=False, to_array=True)
        return partial(self.write, self.read())

    def _exchange(self, copy: Values, to_array: bool) -> None:
        if not self.size_bytes:
            return
        if self.driver:
            self._exchange_on_device(copy.ctypes.data, on_host=True, to_array=to_array)
            self.driver.synchronize(self._device, self.stream)
            return
        size, (start, stop) = self.array.dtype.itemsize, self._span
        shape = [*(extent for extent, _, _ in self._axes), self._run_bytes // size]
        whole = (ctypes.c_char * (stop - start)).from_address(self.array.address + start)
        own = np.ndarray(shape, f"u{size}", memoryview(whole), 0, [*(step for _, step, _ in self._axes), size])
        other = copy.view(own.dtype).reshape(shape)
        np.copyto(*((own, other) if to_array else (other, own)))

    def _exchange_on_device(self, copy_address: int, on_host: bool, to_array: bool) -> None:
        """`on_host` is where the copy is. The driver walks the longest axis, and this function the others."""
        assert self.driver
        *others, (rows, pitch, copy_pitch) = sorted(self._axes) or [(1, 0, 0)]
        for index in itertools.product(*(range(extent) for extent, _, _ in others)):
            offset, copy_offset = (sum(i * axis[end] for i, axis in zip(index, others, strict=True)) for end in (1, 2))
            own = Rows(self.array.address + self._span.start + offset, pitch, on_host=False)
            other = Rows(copy_address + copy_offset, copy_pitch, on_host)
            to, source = (own, other) if to_array else (other, own)
            self.driver.copy(to, source, self._run_bytes, rows, self._device, self.stream)


@contextmanager
def undone(restore: Callable[[], None]) -> Iterator[None]:
    """Restores when the `with` block ends, however it does. A Ctrl-C during that makes it start again."""
    try:
        yield
        restore()
    except BaseException:
        restore()
        raise


@contextmanager
def preserved(memories: Iterable[Memory]) -> Iterator[Callable[[], None]]:
    """Gives a function that puts the arrays back as they are now, which also happens at the end."""
    with ExitStack() as stack:
        restorers = [memory.save(stack) for memory in memories]

        def restore() -> None:
            for restorer in restorers:
                restorer()

        with undone(restore):
            yield restore
