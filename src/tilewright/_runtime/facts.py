"""Works out what a specialisation may assume about its arrays."""

from collections.abc import Sequence
from typing import NamedTuple

from tilewright._backends.base import ArrayArgument, byte_range
from tilewright._ir import VECTOR_BYTES, ArrayFacts, ArrayType
from tilewright._ir.dtypes import int32, int64
from tilewright._runtime.arrays import Array

INT32_MAX = 2**31 - 1


class Span(NamedTuple):
    """The bytes from an array's lowest element to the end of its highest, relative to its address."""

    start: int
    stop: int


def span_of(array: Array) -> Span:
    return Span(*byte_range(0, array.shape, array.strides, array.dtype.itemsize))


def alias_groups(addresses: Sequence[int], spans: Sequence[Span]) -> list[int]:
    """Arrays that overlap, directly or through others, share a group. Groups are numbered in order of first use."""
    leaders = list(range(len(spans)))
    ranges = [(at + start, at + stop, i) for i, (at, (start, stop)) in enumerate(zip(addresses, spans, strict=True))]
    leader = reach = 0
    for start, stop, i in sorted(ranges):
        if start < stop:
            leader = leader if start < reach else i
            leaders[i], reach = leader, max(reach, stop)
    numbers: dict[int, int] = {}
    return [numbers.setdefault(leader, len(numbers)) for leader in leaders]


def specialise(array: Array, span: Span, alias_group: int) -> tuple[ArrayType, ArrayFacts, ArrayArgument]:
    """The array as the front end and the launcher see it, without the strides that no access can depend on."""
    shape, size = array.shape, array.dtype.itemsize
    strides, unit_axis = [0] * len(shape), None
    if span.stop:
        if not array.address:
            raise ValueError("it has elements but no memory of its own")
        if array.address % size:
            raise ValueError(f"its address is not a multiple of the {size} bytes of a {array.dtype}: pass a copy")
        strides = [stride if extent > 1 else 0 for extent, stride in zip(shape, array.strides, strict=True)]
        if 1 in strides or 1 in shape:
            unit_axis = len(shape) - 1 - (strides if 1 in strides else shape)[::-1].index(1)
            strides[unit_axis] = 1

    aligned = whole_vectors = False
    if unit_axis is not None:
        others = strides[:unit_axis] + strides[unit_axis + 1 :]
        aligned = array.address % VECTOR_BYTES == 0 and all(s >= 0 and s * size % VECTOR_BYTES == 0 for s in others)
        whole_vectors = shape[unit_axis] * size % VECTOR_BYTES == 0
    wide = (span.stop - span.start) // size - 1 > INT32_MAX
    index_dtype = int64 if max(map(abs, (0, *shape, *strides))) > INT32_MAX else int32
    return (
        ArrayType(array.dtype, len(shape), index_dtype),
        ArrayFacts(alias_group, unit_axis, aligned, whole_vectors, wide),
        ArrayArgument(array.address, shape, tuple(strides)),
    )
