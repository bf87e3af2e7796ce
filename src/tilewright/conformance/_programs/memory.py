"""The ways to read and write arrays. Blocks share only what they read, or update with one atomic."""

import math
from dataclasses import dataclass

from tilewright.conformance._programs.arrays import (
    along,
    array,
    index_tiles,
    index_vector,
    mask_option,
    offset,
    source,
    view,
)
from tilewright.conformance._programs.builder import (
    ANY,
    DTYPES,
    FLOATS,
    INTEGERS,
    LEAVES,
    NUMBERS,
    TILES,
    Rules,
    exact,
    listed,
)
from tilewright.conformance._programs.harness import Alias, View

#: rule(builder, value) writes the value somewhere.
WRITES = Rules()
_LARGEST_INPUT = 300_000
_SHIFTS = (0, 0, 0, 0, 0, 1, -1, 8, -8, -16)
_WORDS = ("int32", "uint32", "int64", "uint64")


@dataclass(frozen=True)
class Owned:
    """An array of which each unit of work has `period` positions along `axis` to itself."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    axis: int
    period: int
    bound: float


def _input_type(b, dtype):
    dtype = "float32" if dtype == "tfloat32" else dtype
    return dtype, 1 if dtype == "bool_" else 100 if dtype in INTEGERS and b.chance(0.3) else 3


def _embedding(b, shape):
    """The shape with extents of 1 added, and an order of the array's axes."""
    shape = list(shape)
    while not shape or (len(shape) < 4 and b.chance(0.3)):
        shape.insert(b.choice([0, 0, b.randint(0, len(shape))]), 1)
    order = b.sample(range(len(shape)), len(shape)) if b.chance(0.25) else list(range(len(shape)))
    return tuple(shape), order


def _options(b, order):
    options = f", order={tuple(order)}" if order != sorted(order) else ""
    ordered = ", memory_order=tw.MemoryOrder.RELAXED, memory_scope=tw.MemoryScope.DEVICE"
    return options + (b.choice([", latency=3", ", allow_tma=False", ordered]) if b.hinders(0.06) else "")


def _unit_axis(b, shape, order):
    long = sorted(axis for axis, extent in zip(order, shape, strict=True) if extent > 1)
    return long[-1] if long and not b.untidy() else -1


def _unordered(items, order):
    return [items[order.index(axis)] for axis in range(len(order))]


@LEAVES.rule(8)
def load(b, dtype, shape):
    (dtype, bound), (full, order) = _input_type(b, dtype), _embedding(b, shape)
    index, reach, room = [], [], _LARGEST_INPUT // math.prod(full)
    for extent in full:
        x, tiles = b.index(min(room - 1, 4)) if room > 1 and b.chance(0.75) else (0, 1)
        index.append(x)
        reach.append(tiles * extent)
        room //= tiles
    reach = _unordered(reach, order)
    name = source(b, dtype, reach, bound, _unordered(full, order), _unit_axis(b, full, order))
    padding = b.choice(["NEG_INF", "NAN"]) if dtype in FLOATS and b.hinders(0.06) else "ZERO"
    options = _options(b, order) + (f", padding_mode=tw.PaddingMode.{padding}" if padding != "ZERO" else "")
    text = f"tw.load({name}, {listed(index)}, {full}{options})"
    if b.chance(0.12):
        starts = [f"{x} * {extent} + {b.choice(_SHIFTS)}" for x, extent in zip(index, full, strict=True)]
        text = f"tw.load_at({name}, {listed(starts)}, {full}{options})"
    elif not options and b.chance(0.08):
        steps = tuple(b.choice([extent, extent // 2 + 1, 8]) for extent in full)
        text = f"{name}.tiled_view({full}, traversal_steps={steps}).load({listed(index)})"
    text += f".reshape({shape})" * (full != shape)
    return b.define(text if padding == "ZERO" else f"tw.maximum({text}, -{bound})", dtype, shape, bound)


@LEAVES.rule(2)
def gather(b, dtype, shape):
    dtype, bound = _input_type(b, dtype)
    b.depth -= 1
    (indices, reach), options = index_tiles(b, shape, distinct=False), mask_option(b, shape)
    b.depth += 1
    if shape and b.chance(0.2):
        indices, reach = [b.position(1), *indices], [2, *reach]
    name = source(b, dtype, reach, bound, [8] * len(reach))
    padding = ", padding_value=1" if dtype in NUMBERS and b.chance(0.3) else ""
    text = f"tw.gather({name}, {listed(indices)}{options}{padding})"
    if not options and b.chance(0.3):
        offsets, inside = _raw(name, indices)
        text = f"{name}.get_raw_memory().load_offset({offsets}, mask={inside}{padding})"
    return b.define(text, dtype, shape, bound)


def _raw(name, indices):
    """The offsets of these elements, and a mask that keeps out the gaps between an array's elements."""
    axes = [(f"({index}).astype(tw.int32)", axis) for axis, index in enumerate(indices)]
    inside = [f"({index} >= 0) & ({index} < {name}.shape[{axis}])" for index, axis in axes]
    return " + ".join(f"{index} * {name}.strides[{axis}]" for index, axis in axes), " & ".join(inside)


@LEAVES.rule(0.4)
def gather_rows(b, dtype, shape):
    if len(shape) == 2:
        (dtype, bound), (start, most) = _input_type(b, dtype), offset(b, shape[1])
        b.depth -= 1
        rows, count = index_vector(b, shape[0], distinct=False)
        b.depth += 1
        name = source(b, dtype, [count, most + shape[1]], bound, shape)
        return b.define(
            f"tw.load_advanced_indexing({name}, ({rows}, tw.Slice({start}, {shape[1]})))", dtype, shape, bound
        )


def _owned(b, dtype, tile, reach, bound, unit_axis=-1):
    axis = b.choice([0, b.randrange(len(tile))])
    shape = [b.works * tile[a] if a == axis else extent for a, extent in enumerate(reach)]
    name = array(b, dtype, shape, 1, written=True, unit_axis=unit_axis)
    return Owned(name, dtype, tuple(shape), axis, tile[axis], bound)


def _own_part(b, out):
    return b.let("view", f"{out.name}.slice({out.axis}, {b.work} * {out.period}, ({b.work} + 1) * {out.period})")


def _storable(b, x):
    """`x` in an array's dtype, that dtype, and a bound unless it may have been rounded."""
    dtype = b.dtype(DTYPES, x.dtype)
    if x.dtype in FLOATS and b.chance(0.3):
        return b.let("rounded", f"{x}.astype(tw.{(dtype := b.choice(FLOATS))})"), dtype, None
    x = b.fit(x, dtype if x.dtype not in DTYPES or b.chance(0.5) else x.dtype)
    return x, x.dtype, x.bound


@WRITES.rule(6)
def store(b, x):
    (full, order), (stored, dtype, bound) = _embedding(b, x.shape), _storable(b, x)
    index, reach = [0] * len(full), list(full)
    for axis in b.sample(range(len(full)), b.randint(0, 1)):
        index[axis], tiles = b.index(3)
        reach[axis] *= tiles
    reach = _unordered(reach, order)
    out = _owned(b, dtype, _unordered(full, order), reach, bound, _unit_axis(b, full, order))
    through_view = b.chance(0.12)
    index[order.index(out.axis)] = 0 if through_view else b.work
    tile = f"{stored}.reshape({full})" if full != x.shape else stored
    name, function = _own_part(b, out) if through_view else out.name, b.choice(["store"] * 5 + ["store_at"])
    if function == "store_at":
        shifts = [b.choice(_SHIFTS) * (through_view or axis != out.axis) for axis in order]
        index = [f"{x} * {extent} + {shift}" for x, extent, shift in zip(index, full, shifts, strict=True)]
    b.say(f"tw.{function}({name}, {listed(index)}, {tile}{_options(b, order)})")
    b.scratch += [out] if bound else []
    return out


@WRITES.rule(0.4)
def store_in_list(b, x):
    if x.shape and b.works < 10:
        stored, dtype, _ = _storable(b, x)
        views = b.argument("outs", [view(b, dtype, x.shape, 1, True, -1) for _ in range(b.works)])
        return b.say(f"tw.store({views}[{b.work}], {(0,) * len(x.shape)}, {stored})")


@WRITES.rule(2)
def scatter(b, x):
    (stored, dtype, bound), (indices, reach) = _storable(b, x), index_tiles(b, x.shape, distinct=True)
    out = Owned(array(b, dtype, [b.works, *reach], 1, written=True), dtype, (b.works, *reach), 0, 1, bound)
    if b.chance(0.2):
        offsets, inside = _raw(out.name, [b.work, *indices])
        b.say(f"{out.name}.get_raw_memory().store_offset({offsets}, {stored}, mask={inside})")
    else:
        b.say(f"tw.scatter({out.name}, {listed([b.work, *indices])}, {stored}{mask_option(b, x.shape)})")
    b.scratch += [out] if bound else []
    return out


@WRITES.rule(1)
def atomic_update(b, x):
    """All blocks update the same elements, in any order."""
    function = b.choice(["add", "add", "add", "max", "min", "and", "or", "xor"])
    dtype = b.choice(_WORDS + (FLOATS if function == "add" else ()))
    bound = (exact(dtype) - 1) / (b.trips * math.prod(x.shape))
    if bound < 1:
        return None
    x, (indices, reach) = b.fit(x, dtype, bound), index_tiles(b, x.shape, distinct=False)
    options = mask_option(b, x.shape) + b.choice(["", ", memory_order=tw.MemoryOrder.RELAXED"])
    return b.say(f"tw.atomic_{function}({array(b, dtype, reach, 1, written=True)}, {listed(indices)}, {x}{options})")


@TILES.rule(0.4)
def atomic_result(b, dtype, shape):
    dtype, function = b.dtype(_WORDS, dtype), b.choice(["add", "max", "xor", "xchg", "cas"])
    indices = [along(f"tw.arange({extent}, dtype=tw.int32)", axis, len(shape)) for axis, extent in enumerate(shape)]
    name = b.argument("out", View.dense(dtype, (b.works, *shape), b.randrange(1000), written=True))
    operands = f"{'1, ' * (function == 'cas')}{b.tile(dtype, shape)}{mask_option(b, shape)}"
    return b.define(f"tw.atomic_{function}({name}, {listed([b.work, *indices])}, {operands})", dtype, shape, ANY)


def _revisit(b, shape):
    """A block's own part of an array that it has written, and the index, shape and order of a tile in that."""
    arrays = [out for out in b.scratch if len(out.shape) >= len(shape)]
    if not arrays:
        return None
    out = b.choice(arrays)
    rank = len(out.shape)
    full = (1,) * (rank - len(shape)) + shape
    order = b.sample(range(rank), rank) if b.chance(0.4) else list(range(rank))
    index = [b.position(1) if b.chance(0.2) else 0 for _ in full]
    if full[order.index(out.axis)] != out.period:
        return out, _own_part(b, out), listed(index), full, tuple(order)
    index[order.index(out.axis)] = b.work
    name = b.argument("alias", Alias(out.name)) if b.chance(0.2) else out.name
    return out, name, listed(index), full, tuple(order)


@LEAVES.rule(2)
def read_back(b, dtype, shape):
    if visit := _revisit(b, shape):
        out, name, index, full, order = visit
        text = f"tw.load({name}, {index}, {full}, order={order}).reshape({shape})"
        return b.define(text, out.dtype, shape, out.bound)


def overwrite(b, x):
    if visit := _revisit(b, x.shape):
        out, name, index, full, order = visit
        return b.say(f"tw.store({name}, {index}, {b.fit(x, out.dtype, out.bound)}.reshape({full}), order={order})")
