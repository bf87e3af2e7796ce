"""Makes a kernel's arguments, runs it and compares the results."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tilewright.conformance import _mirror

#: The length of the guards around each array, and the alignment that `View.skew` counts from.
GUARD_BYTES = 256
#: Data repeats with a prime period, which is cheaper than drawing all of it and never lines up with a tile.
PERIOD = 4099


@dataclass(frozen=True)
class View:
    """An array of whole numbers from `low` to `high`. Strides and `skew` count elements."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    low: int
    high: int
    seed: int
    skew: int = 0
    written: bool = False

    @classmethod
    def dense(cls, dtype, shape, seed, written=False):
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(dtype, shape, strides, 0, 1, seed, written=written)


@dataclass(frozen=True)
class Alias:
    """An earlier argument, passed again."""

    of: str


class Memory:
    """All the arrays of one launch, in one buffer, so that a stray write shows wherever it lands."""

    def __init__(self, arguments):
        self.views = {
            (name, position): view
            for name, argument in arguments.items()
            for position, view in enumerate(argument if isinstance(argument, list) else [argument])
            if isinstance(view, View)
        }
        ends = np.cumsum([0, *(_room(view) for view in self.views.values())]).tolist()
        storage = np.empty(ends[-1] + GUARD_BYTES, np.uint8)
        self.bytes = storage[-storage.ctypes.data % GUARD_BYTES :][: ends[-1]]
        self.regions = {key: self.bytes[ends[n] : ends[n + 1]] for n, key in enumerate(self.views)}
        self.arrays = {key: _fill(view, self.regions[key]) for key, view in self.views.items()}
        self.args = tuple(self._value(name, argument) for name, argument in arguments.items())

    def _value(self, name, argument):
        if isinstance(argument, Alias):
            return self.arrays[argument.of, 0]
        if isinstance(argument, list):
            return [self.arrays[name, position] for position in range(len(argument))]
        return self.arrays.get((name, 0), argument)


def _numpy_dtype(view):
    return np.dtype(getattr(ml_dtypes, view.dtype, view.dtype))


def _reach(view, sign):
    return sum(max(sign * stride, 0) * max(n - 1, 0) for n, stride in zip(view.shape, view.strides, strict=True))


def _room(view):
    size = (view.skew + _reach(view, -1) + _reach(view, 1) + 1) * _numpy_dtype(view).itemsize
    return size + -size % GUARD_BYTES + 2 * GUARD_BYTES


def _fill(view, region):
    dtype = _numpy_dtype(view)
    # 0xFF is NaN, which spreads if it is read. It is also the emulator's poison, so it could hide a stray write.
    region[:] = 0x5A if view.written else 0xFF
    first = GUARD_BYTES + (view.skew + _reach(view, -1)) * dtype.itemsize
    array = np.ndarray(view.shape, dtype, region, first, [stride * dtype.itemsize for stride in view.strides])
    drawn = np.int64 if view.low < 0 else np.uint64
    pattern = np.random.default_rng(view.seed).integers(view.low, view.high, PERIOD, drawn, endpoint=True)
    data = np.resize((pattern if dtype.kind in "biu" else pattern.astype(np.float32)).astype(dtype), view.shape)
    array[...] = data
    return array


def difference(expected, actual):
    """How two memories differ, or None. Zeros of either sign are equal, since sums may come in any order."""
    for key, view in expected.views.items():
        if np.array_equal(expected.regions[key], actual.regions[key]):
            continue
        wanted, got = (m.arrays[key].view("u1") if view.dtype == "bool" else m.arrays[key] for m in (expected, actual))
        if view.written and len(wrong := np.argwhere(wanted != got)):
            first, last = tuple(wrong[0].tolist()), tuple(wrong[-1].tolist())
            return (
                f"{len(wrong)} of {wanted.size} elements of {key[0]} differ, from {first} to {last}; "
                f"the first is {got[first]} and should be {wanted[first]}"
            )
        if view.written:
            got[...] = wanted
        if len(stray := np.flatnonzero(expected.regions[key] != actual.regions[key])):
            return f"{len(stray)} bytes in or around {key[0]} changed, from byte {stray[0] - GUARD_BYTES}"
    return None


def launch(kernel, grid, memory, target):
    _mirror.launch(target, kernel, grid, memory.args, {})


def compare(kernel, grid, arguments, target):
    expected, actual = Memory(arguments), Memory(arguments)
    launch(kernel, grid, expected, "interpreter")
    launch(kernel, grid, actual, target)
    return difference(expected, actual)
