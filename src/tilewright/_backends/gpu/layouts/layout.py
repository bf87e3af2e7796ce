"""Where the elements of a tile live in registers.

A layout writes a register's number and a thread's number each in a mixed radix, least significant digit first.
Every digit steps along one axis of the tile. The accumulator of a 16x8 `mma.sync`, for instance:

    registers   2 along axis 1 by 1,  2 along axis 0 by 8
    threads     4 along axis 1 by 2,  8 along axis 0 by 1

A thread digit with no axis means that those threads hold copies. The digits of an axis may cover more than its
extent; the surplus elements are padding, which holds anything and is never stored or reduced.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from tilewright._ir import Shape

_SHORT_ELEMS = 16


class Digit(NamedTuple):
    size: int
    axis: int | None = None
    stride: int = 0


Digits = tuple[Digit, ...]


def radix_size(digits: Iterable[Digit]) -> int:
    return math.prod(digit.size for digit in digits)


def split_digits(digits: Digits, count: int) -> tuple[Digits, Digits] | None:
    """The digits that number the first `count` items, and the rest; None if `count` is no whole boundary."""
    for index, (size, axis, stride) in enumerate(digits):
        if size % count == 0:
            low, high = Digit(count, axis, stride), Digit(size // count, axis, stride * count)
            return _merged((*digits[:index], low)), _merged((high, *digits[index + 1 :]))
        if count % size:
            return None
        count //= size
    return (digits, ()) if count == 1 else None


@lru_cache(maxsize=4096)
def _merged(digits: Digits) -> Digits:
    merged: list[Digit] = []
    for digit in digits:
        if merged and merged[-1].axis == digit.axis and merged[-1].size * merged[-1].stride == digit.stride:
            merged[-1] = merged[-1]._replace(size=merged[-1].size * digit.size)
        elif digit.size > 1:
            merged.append(digit)
    return tuple(merged)


@dataclass(frozen=True)
class Layout:
    shape: Shape
    registers: Digits = ()
    threads: Digits = ()

    def __post_init__(self) -> None:
        # One spelling for each layout, so that == compares placements.
        object.__setattr__(self, "registers", _merged(self.registers))
        object.__setattr__(self, "threads", _merged(self.threads))

    def __str__(self) -> str:
        def spell(digits: Digits) -> str:
            return " ".join(f"{size}" if axis is None else f"{size}@{axis}*{stride}" for size, axis, stride in digits)

        return f"registers({spell(self.registers)}) threads({spell(self.threads)})"

    @cached_property
    def count(self) -> int:
        """Elements per thread."""
        return radix_size(self.registers)

    @cached_property
    def covered(self) -> Shape:
        digits = self.registers + self.threads
        return tuple(radix_size(d for d in digits if d.axis == axis) for axis in range(len(self.shape)))

    @property
    def is_padded(self) -> bool:
        return self.covered != self.shape

    @property
    def is_replicated(self) -> bool:
        return any(digit.axis is None for digit in self.threads)

    @property
    def inner(self) -> int:
        """The axis along which neighbouring registers, or else threads, hold neighbouring elements."""
        return next(d.axis for d in self.registers + self.threads if d.axis is not None and d.stride == 1)

    def run(self, axis: int) -> int:
        """How many consecutive registers hold consecutive elements along `axis`."""
        first = self.registers[0] if self.registers else Digit(1)
        return first.size if (first.axis, first.stride) == (axis, 1) else 1

    def is_coalesced(self, axis: int) -> bool:
        """Whether neighbouring threads hold neighbouring runs along `axis`, or each holds all of a short one."""
        first, is_short = self.threads[0], self.shape[axis] <= min(self.run(axis), _SHORT_ELEMS)
        return (first.axis, first.stride) == (axis, self.run(axis)) or is_short

    def repeat(self, axis: int, times: int) -> Layout:
        """A larger tile, in more registers."""
        return Layout(self._grown(axis, times), (*self.registers, Digit(times, axis, self.shape[axis])), self.threads)

    def spread(self, axis: int, times: int) -> Layout:
        """A larger tile, on more threads."""
        return Layout(self._grown(axis, times), self.registers, (*self.threads, Digit(times, axis, self.shape[axis])))

    def replicate(self, times: int) -> Layout:
        return Layout(self.shape, self.registers, (*self.threads, Digit(times)))

    def clip(self, shape: Shape) -> Layout:
        """The same placement for a smaller tile, the rest being padding."""
        return Layout(shape, self.registers, self.threads)

    def collapse(self, axes: Iterable[int]) -> Layout:
        """The layout of a reduction's result, and of a broadcast's source: `axes` shrink to extent 1."""
        gone = set(axes)
        return Layout(
            tuple(1 if axis in gone else extent for axis, extent in enumerate(self.shape)),
            tuple(digit for digit in self.registers if digit.axis not in gone),
            tuple(Digit(digit.size) if digit.axis in gone else digit for digit in self.threads),
        )

    def leading(self, axis: int) -> Layout:
        """The same elements on each thread, with the registers counting along `axis` first."""
        registers = sorted(self.registers, key=lambda digit: digit.stride if digit.axis == axis else math.inf)
        return Layout(self.shape, tuple(registers), self.threads)

    def adjacent(self, axis: int) -> Layout:
        """Each thread holds as many elements as before, but along `axis` they are neighbours."""
        digits, stride = [], 1
        for digit in self.registers + self.threads:
            digits.append(digit._replace(stride=stride) if digit.axis == axis else digit)
            stride *= digit.size if digit.axis == axis else 1
        return Layout(self.shape, tuple(digits[: len(self.registers)]), tuple(digits[len(self.registers) :]))

    def resize(self, shape: Shape) -> Layout | None:
        """The layout of a part of the tile, or of a tile of which it is a part, in which the two start alike."""
        layout = self
        for axis, (extent, covered) in enumerate(zip(shape, self.covered, strict=True)):
            if extent > covered > self.shape[axis]:
                return None
            if extent != self.shape[axis]:
                layout = layout._cut(axis, extent) if extent <= covered else layout._extend(axis, -(-extent // covered))
        return layout.clip(shape)

    def _cut(self, axis: int, extent: int) -> Layout:
        """Registers beyond `extent` go, and threads beyond it hold copies."""
        registers = [
            d._replace(size=min(d.size, -(-extent // d.stride))) if d.axis == axis else d for d in self.registers
        ]
        threads = []
        for digit in self.threads:
            kept = 1 << (-(-extent // digit.stride) - 1).bit_length() if digit.axis == axis else digit.size
            threads += [digit] if digit.size % kept else [digit._replace(size=kept), Digit(digit.size // kept)]
        return Layout(self.shape, tuple(registers), tuple(threads))

    def _extend(self, axis: int, times: int) -> Layout:
        """Onto threads that hold copies, if there are enough, and otherwise into more registers."""
        added, registers, threads = Digit(times, axis, self.shape[axis]), self.registers, self.threads
        for index, digit in enumerate(threads):
            if digit.axis is None and digit.size % times == 0 and times.bit_count() == 1:
                threads = (*threads[:index], added, Digit(digit.size // times), *threads[index + 1 :])
                return Layout(self.shape, registers, threads)
        # Along a new last axis the parts interleave, so that their elements will be neighbours in a row.
        default = 0 if math.prod(self.shape[axis:]) == 1 else len(registers)
        place = max((index + 1 for index, digit in enumerate(registers) if digit.axis == axis), default=default)
        return Layout(self.shape, (*registers[:place], added, *registers[place:]), threads)

    def permute(self, axes: Sequence[int]) -> Layout:
        return self._relabelled(tuple(self.shape[axis] for axis in axes), axes.index)

    def reshape(self, shape: Shape) -> Layout | None:
        """The layout of the reshaped tile in which no element moves, if there is one."""
        old = [axis for axis, extent in enumerate(self.covered) if extent != 1]
        new = [axis for axis, extent in enumerate(shape) if extent != 1]
        if [self.shape[axis] for axis in old] == [shape[axis] for axis in new]:
            return self._relabelled(shape, lambda axis: new[old.index(axis)])
        if self.is_padded:
            return self._reshape_padded(shape)
        registers, threads = (self._regrouped(digits, shape) for digits in (self.registers, self.threads))
        return None if registers is None or threads is None else Layout(shape, registers, threads)

    def _reshape_padded(self, shape: Shape) -> Layout | None:
        """The padding of an axis stays at its end if one of the new axes starts where it does."""
        covered = list(shape)
        heads = {(math.prod(shape[:axis]), extent == 1): axis for axis, extent in enumerate(shape)}
        for axis, extent in enumerate(self.shape):
            if self.covered[axis] > extent:
                head = heads.pop((math.prod(self.shape[:axis]), extent == 1), None)
                if head is None or self.covered[axis] * shape[head] % extent:
                    return None
                covered[head] = self.covered[axis] * shape[head] // extent
        whole = self.clip(self.covered).reshape(tuple(covered))
        return whole and whole.clip(shape)

    def _grown(self, axis: int, times: int) -> Shape:
        return tuple(extent * times if index == axis else extent for index, extent in enumerate(self.shape))

    def _relabelled(self, shape: Shape, new_axis: Callable[[int], int]) -> Layout:
        def relabel(digits: Digits) -> Digits:
            return tuple(d if d.axis is None else d._replace(axis=new_axis(d.axis)) for d in digits)

        return Layout(shape, relabel(self.registers), relabel(self.threads))

    def _regrouped(self, digits: Digits, shape: Shape) -> Digits | None:
        regrouped = []
        for size, axis, stride in digits:
            if axis is None:
                regrouped.append(Digit(size))
                continue
            flat = stride * math.prod(self.shape[axis + 1 :])
            for new_axis in reversed(range(len(shape))):
                pitch, end = math.prod(shape[new_axis + 1 :]), math.prod(shape[new_axis:])
                if size == 1 or flat >= end:
                    continue
                part = min(size, end // flat)
                if flat % pitch or end % (flat * part) or size % part:
                    return None
                regrouped.append(Digit(part, new_axis, flat // pitch))
                size, flat = size // part, flat * part
        return tuple(regrouped)


def replicated(shape: Shape, threads: int) -> Layout:
    """Every thread holds the tile's one element."""
    return Layout(shape, (), (Digit(threads),))


@lru_cache(maxsize=1024)
def blocked(shape: Shape, threads: int, lanes: int, inner: int | None = None, vector: int = 1, row: int = 0) -> Layout:
    """The generic layout: runs of up to `vector` elements along axis `inner`, dealt out to neighbouring threads.

    At most `row` threads, if given, share a row.
    """
    axes = [axis for axis in reversed(range(len(shape))) if shape[axis] > 1]
    if not axes:
        return replicated(shape, threads)
    order = sorted(axes, key=lambda axis: axis != inner)
    vector = math.gcd(vector, shape[order[0]])
    while vector > 1 and math.prod(shape) < vector * threads:
        vector //= 2
    runs = [shape[axis] // (vector if axis == order[0] else 1) for axis in order]

    def cost(shares: Sequence[int]) -> tuple[float, int, Sequence[int]]:
        repeats = math.prod(-(-extent // share) for extent, share in zip(runs, shares, strict=True))
        scattered = shares[0] < min(runs[0] // 2, lanes // 4)
        return repeats * (1.5 if scattered else 1), math.prod(shares), [-share for share in shares]

    # Shuffles need the lanes of a warp to be whole digits.
    ends = [n for n in range(1, threads + 1) if threads % n == 0 and (lanes % n == 0 or n % lanes == 0)]
    options = [
        [high // low for low, high in itertools.pairwise((1, *chosen))]
        for chosen in itertools.combinations_with_replacement(ends, min(len(order), 4))
        if all(high % low == 0 for low, high in itertools.pairwise(chosen)) and chosen[0] <= (row or threads)
    ]
    shares = min(([*option, *[1] * (len(order) - len(option))] for option in options), key=cost)
    layout = Layout((1,) * len(shape)).repeat(order[0], vector)
    for axis, share in zip(order, shares, strict=True):
        layout = layout.spread(axis, share)
    for axis, extent, share in zip(order, runs, shares, strict=True):
        layout = layout.repeat(axis, -(-extent // share))
    return layout.replicate(threads // math.prod(shares)).clip(shape)
