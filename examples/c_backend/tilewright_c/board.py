"""The target `board`: the same code on a simulated device, which has memory and arrays of its own.

Its memory is the host's at other addresses, which only its driver and its kernels can use.
"""

import ctypes
from contextlib import contextmanager

import numpy as np

from tilewright.backend import Array, Device, Driver, Library, Place, to_dtype
from tilewright_c.backend import CBackend

_BASE = 1 << 62
_DEVICE = Device("board", 0, "simulated board", "board", processors=1, shared_bytes=0, l2_bytes=0, memory_bytes=0)


class BoardArray:
    """A copy of a NumPy array on the board."""

    def __init__(self, values):
        self._memory = np.array(values)
        self.shape, self.dtype = self._memory.shape, self._memory.dtype

    def to_host(self):
        return self._memory.copy()


class BoardArrays(Library):
    def owns(self, value):
        return isinstance(value, BoardArray)

    def place(self, array):
        return Place("board", 0)

    def read(self, array, stream):
        memory = array._memory
        strides = tuple(stride // memory.itemsize for stride in memory.strides)
        return Array(_BASE + memory.ctypes.data, memory.shape, strides, to_dtype(memory.dtype))

    def empty(self, shape, dtype, like):
        return BoardArray(np.empty(shape, dtype.numpy))


class BoardDriver(Driver):
    kind, arrays = "board", BoardArrays()

    def device(self, device):
        return _DEVICE

    def synchronize(self, device, stream):
        """Launches and copies have finished when they return."""

    def copy(self, to, source, width_bytes, rows, device, stream):
        for row in range(rows):
            ends = (end.address + row * end.pitch_bytes - (0 if end.on_host else _BASE) for end in (to, source))
            ctypes.memmove(*ends, width_bytes)

    @contextmanager
    def spare_memory(self, size_bytes, device, stream):
        memory = np.empty(size_bytes, np.uint8)
        yield _BASE + memory.ctypes.data


class BoardBackend(CBackend):
    driver = BoardDriver()
    takes_host_arrays = False

    def pointer(self, address):
        return address - _BASE
