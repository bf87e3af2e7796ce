"""Works out what a specialisation may assume about its arrays."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

from tilewright._backends.arrays import Array
from tilewright._backends.base import ArrayArgument, byte_range
from tilewright._ir import VECTOR_BYTES, ArrayFacts, ArrayType, DType, ListType, Shape
from tilewright._ir.arrays import has_no_repeats
from tilewright._ir.dtypes import int64
from tilewright._language import ArrayAnnotation

INT32_MAX = 2**31 - 1
#: A list is compiled for the first of these lengths that it does not exceed.
_CAPACITIES = (8, 32, 128, INT32_MAX)
#: A shape and its strides.
_Layout = tuple[Shape, tuple[int, ...]]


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


def joint_groups(groups: Sequence[int], counts: Sequence[int]) -> list[int]:
    """From an alias group for each array, one for each parameter, which holds the next `count` arrays."""
    remaining = iter(groups)
    owned = [set(islice(remaining, count)) for count in counts]
    joined: list[set[int]] = []
    for own in owned:
        joined = [other for other in joined if own.isdisjoint(other)] + [own.union(*filter(own.intersection, joined))]
    leaders = {group: min(members) for members in joined for group in members}
    numbers: dict[int, int] = {}
    return [numbers.setdefault(leaders[min(own)], len(numbers)) for own in owned]


def specialise(
    arrays: Sequence[Array], alias_group: int, note: ArrayAnnotation, signed_strides: bool
) -> tuple[ArrayType, ArrayFacts, list[ArrayArgument]]:
    """One type and one set of facts that fit all the arrays, and the arrays as a launcher sees them."""
    dtype, rank = arrays[0].dtype, len(arrays[0].shape)
    layouts, bits = [], 0
    for index, (address, shape, strides, item_dtype, *_) in enumerate(arrays):
        if item_dtype is not dtype or len(shape) != rank:
            raise TypeError(
                f"item 0 is {dtype} of rank {rank}, but item {index} is {item_dtype} of rank {len(shape)}: "
                "the arrays of a list share both, so pass these in a tuple"
            )
        if 0 not in shape:
            if not address:
                raise ValueError("it has elements but no memory of its own")
            bits |= address
        layouts.append((shape, strides))
    if bits % dtype.itemsize:
        raise ValueError(f"its address is not a multiple of the {dtype.itemsize} bytes of a {dtype}: pass a copy")
    type_, facts, used = _analyse(tuple(layouts), dtype, bits % VECTOR_BYTES == 0, alias_group, note, signed_strides)
    return type_, facts, [ArrayArgument(array.address, array.shape, used[i]) for i, array in enumerate(arrays)]


@lru_cache(1024)
def _analyse(
    layouts: tuple[_Layout, ...], dtype: DType, aligned: bool, alias_group: int, note: ArrayAnnotation, signed: bool
) -> tuple[ArrayType, ArrayFacts, list[tuple[int, ...]]]:
    size, shapes = dtype.itemsize, [shape for shape, _ in layouts]
    filled = [layout for layout in layouts if 0 not in layout[0]]
    unit_axis = _unit_axis(filled) if filled else None
    used = [_used_strides(*layout, unit_axis) for layout in layouts]

    others = [stride for strides in used for axis, stride in enumerate(strides) if axis != unit_axis]
    aligned = aligned and unit_axis is not None and len(filled) == len(layouts)
    aligned = aligned and all(stride >= 0 and stride * size % VECTOR_BYTES == 0 for stride in others)
    whole_vectors = unit_axis is not None and not any(shape[unit_axis] * size % VECTOR_BYTES for shape in shapes)
    wide = any(stop - start - 1 > INT32_MAX for start, stop in (byte_range(0, *layout, 1) for layout in filled))

    extents = _static("extent", note.static_shape_dims, shapes)
    strides = _static("stride", note.static_stride_dims, [strides for _, strides in layouts])
    largest = max(map(abs, chain([0], *shapes, *used, *strides)))
    type_ = ArrayType(
        dtype, len(shapes[0]), int64 if largest > INT32_MAX else note.index_dtype, extents, strides, signed
    )
    distinct = all(has_no_repeats(*layout) for layout in filled)
    return type_, ArrayFacts(alias_group, unit_axis, aligned, whole_vectors, wide, distinct), used


def list_type(item: ArrayType, length: int) -> ListType:
    return ListType(**vars(item), capacity=next(capacity for capacity in _CAPACITIES if length <= capacity))


def _unit_axis(layouts: Sequence[_Layout]) -> int | None:
    """The last axis along which every array is contiguous; if possible, one that is longer than a single element."""
    axes = [
        (any(shape[axis] > 1 for shape, _ in layouts), axis)
        for axis in range(len(layouts[0][0]))
        if all(1 in (shape[axis], strides[axis]) for shape, strides in layouts)
    ]
    return max(axes)[1] if axes else None


def _used_strides(shape: Shape, strides: tuple[int, ...], unit_axis: int | None) -> tuple[int, ...]:
    """Leaves out the strides that no access can depend on."""
    return tuple(
        1 if axis == unit_axis else stride if shape[axis] > 1 and 0 not in shape else 0
        for axis, stride in enumerate(strides)
    )


def _static(what: str, axes: Sequence[int], measures: Sequence[Sequence[int]]) -> tuple[tuple[int, int], ...]:
    rank, static = len(measures[0]), {}
    for axis in axes:
        if not -rank <= axis < rank:
            raise ValueError(f"its annotation makes the {what} of axis {axis} static, but it has rank {rank}")
        first, *others = sorted({measure[axis] for measure in measures})
        if others:
            raise ValueError(
                f"the {what} of axis {axis} is static, but is {first} in one item and {others[0]} in another"
            )
        static[axis % rank] = first
    return tuple(sorted(static.items()))
