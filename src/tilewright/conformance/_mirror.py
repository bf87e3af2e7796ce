"""Launches with NumPy arrays on any target. If it takes no host arrays, they are copied to its device and back."""

from contextlib import ExitStack

import numpy as np
from numpy.lib.array_utils import byte_bounds

import tilewright as tw
from tilewright._backends.arrays import Place
from tilewright._backends.devices import Rows
from tilewright._runtime.arrays import Located, library_of
from tilewright._runtime.registry import backend

#: Device copies keep each address modulo this, so they are exactly as aligned as the arrays that they mirror.
_ALIGNMENT = 256
_ORDINAL = _STREAM = 0


def needs_device(target):
    return not backend(target).takes_host_arrays


def launch(target, kernel, grid, args, kwargs):
    with tw.target(target):
        if needs_device(target):
            _launch_mirrored(backend(target).driver, kernel, grid, args, kwargs)
        else:
            kernel[grid](*args, **kwargs)


def _launch_mirrored(driver, kernel, grid, args, kwargs):
    """All of each buffer behind the arrays goes, so that a stray store shows."""
    arrays = []
    _map_arrays((args, kwargs), arrays.append)
    with ExitStack() as stack:
        ranges = _merged(byte_bounds(_root(array)) for array in arrays if array.size)
        mirrors = [_Mirror(driver, start, stop, stack) for start, stop in ranges]

        def on_device(array):
            read = library_of(array).read(array, _STREAM)
            shifts = (mirror.shift for mirror in mirrors if mirror.start <= read.address < mirror.stop)
            address = read.address + next(shifts) if array.size else 0
            return Located(Place(driver.kind, _ORDINAL), read._replace(address=address))

        kernel[grid](*_map_arrays(args, on_device), **_map_arrays(kwargs, on_device))
        driver.synchronize(_ORDINAL, _STREAM)
        for mirror in mirrors:
            mirror.copy_back()


class _Mirror:
    def __init__(self, driver, start, stop, stack):
        self.driver, self.start, self.stop = driver, start, stop
        if not (memory := stack.enter_context(driver.spare_memory(stop - start + _ALIGNMENT, _ORDINAL, _STREAM))):
            raise MemoryError(f"the `spare_memory` of the {driver.kind} driver gave no {stop - start} bytes")
        self.copy = Rows(memory + (start - memory) % _ALIGNMENT, 0, on_host=False)
        self.shift = self.copy.address - start
        self.__array_interface__ = {"version": 3, "data": (start, False), "shape": (stop - start,), "typestr": "|u1"}
        self._move(self.copy, Rows(start, 0, on_host=True))

    def copy_back(self):
        host = np.asarray(self)
        result = np.empty_like(host)
        self._move(Rows(result.ctypes.data, 0, on_host=True), self.copy)
        # Memory that did not change may be read-only.
        if not np.array_equal(result, host):
            host[:] = result

    def _move(self, to, source):
        self.driver.copy(to, source, self.stop - self.start, 1, _ORDINAL, _STREAM)
        self.driver.synchronize(_ORDINAL, _STREAM)


def _map_arrays(value, function):
    if type(value) in (tuple, list):
        return type(value)(_map_arrays(item, function) for item in value)
    if type(value) is dict:
        return {name: _map_arrays(item, function) for name, item in value.items()}
    return function(value) if isinstance(value, np.ndarray) else value


def _root(array):
    root = base = array
    while (base := getattr(base, "base", None)) is not None:
        root = base if isinstance(base, np.ndarray) else root
    return root


def _merged(ranges):
    merged = []
    for start, stop in sorted(ranges):
        if merged and start < merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], stop)
        else:
            merged.append([start, stop])
    return merged
