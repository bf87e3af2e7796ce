"""Layouts as C expressions."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from tilewright._backends.gpu.layouts.layout import Digit, Digits, Layout, radix_size
from tilewright._backends.gpu.placed import InShared

#: An expression that binds as tightly as a name, and a number to multiply it by.
Multiple = tuple[str, int]
FIRST = ("0", 1)


def total(terms: Iterable[str]) -> str:
    parts = [term for term in terms if term != "0"]
    return "0" if not parts else parts[0] if len(parts) == 1 and " " not in parts[0] else f"({' + '.join(parts)})"


def times(term: str, factor: int) -> str:
    return term if factor == 1 or term == "0" else f"{term} * {factor}"


def all_of(conditions: Iterable[str]) -> str:
    # Not &&, which invites a branch for each condition.
    return " & ".join(f"({condition})" for condition in conditions) or "true"


def guarded(conditions: Sequence[str], statement: str) -> str:
    return f"if ({all_of(conditions)}) {statement}" if conditions else statement


def digit_values(digits: Digits, number: str, unit: int = 1) -> Iterator[tuple[Digit, str]]:
    """The digits of `number * unit`."""
    place = 1
    for digit in digits:
        common = math.gcd(unit, place)
        shifted = times(number, unit // common) + (f" / {place // common}" if place > common else "")
        yield digit, "0" if number == "0" or unit % (place * digit.size) == 0 else f"{shifted} % {digit.size}"
        place *= digit.size


def coordinates(layout: Layout, thread: Multiple = ("thread", 1), register: Multiple = ("r", 1)) -> list[str]:
    values = [*digit_values(layout.threads, *thread), *digit_values(layout.registers, *register)]
    return [total(times(x, d.stride) for d, x in values if d.axis == axis) for axis in range(len(layout.shape))]


def register_among(layout: Layout, kept: Callable[[Digit], bool]) -> str:
    """The number that register `r` has if only the `kept` digits count."""
    values = [(digit, value) for digit, value in digit_values(layout.registers, "r") if kept(digit)]
    return total(times(value, radix_size(digit for digit, _ in values[:i])) for i, (_, value) in enumerate(values))


def register_holding(layout: Layout, position: Sequence[str]) -> str:
    """The register in which thread 0 holds the element at `position`."""
    return total(
        times(f"{position[digit.axis]} / {digit.stride} % {digit.size}", radix_size(layout.registers[:index]))
        for index, digit in enumerate(layout.registers)
        if digit.axis is not None
    )


def is_real(layout: Layout, position: Sequence[str]) -> list[str]:
    """The conditions under which an element is not padding."""
    return [f"{x} < {n}" for x, n, covered in zip(position, layout.shape, layout.covered, strict=True) if covered > n]


def is_first_copy(layout: Layout) -> list[str]:
    return [f"{value} == 0" for digit, value in digit_values(layout.threads, "thread") if digit.axis is None]


def flat_index(position: Sequence[str], shape: Sequence[int]) -> str:
    """In row-major order."""
    index = "0"
    for x, extent in zip(position, shape, strict=True):
        index = total([times(index, extent), x])
    return index


def register_offset(buffer: InShared, layout: Layout) -> str:
    """Of register `r`, in a buffer that holds just the tile."""
    if not buffer.skew_bytes or any(n.bit_count() > 1 for n in (*buffer.shape, *layout.covered)):
        return shared_offset(buffer, coordinates(layout))
    parts = coordinates(layout, register=FIRST), coordinates(layout, thread=FIRST)
    thread, register = (shared_offset(replace(buffer, skew_bytes=0), position) for position in parts)
    return f"skewed_sum({buffer.skew_bytes}, {thread}, {register})"


def shared_offset(buffer: InShared, position: Sequence[str]) -> str:
    """In bytes."""
    if not buffer.shape:
        return "0"
    outer = buffer.order[:-1]
    row = flat_index([position[axis] for axis in outer], [buffer.shape[axis] for axis in outer])
    byte = times(position[buffer.inner], buffer.dtype.itemsize)
    if buffer.swizzle_bytes:
        return f"swizzled_offset({buffer.rows}, {buffer.swizzle_bytes}, {row}, {byte})"
    offset = total([times(row, buffer.shape[buffer.inner] * buffer.dtype.itemsize), byte])
    return f"skewed_offset({buffer.skew_bytes}, {offset})" if buffer.skew_bytes else offset
