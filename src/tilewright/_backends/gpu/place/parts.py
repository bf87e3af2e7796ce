"""Places the ops that take tiles apart and put them together. What is fixed when compiling stays out of shared memory
wherever the layouts allow."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tilewright._backends.gpu.layouts.banks import choose_buffer
from tilewright._backends.gpu.layouts.layout import Layout, replicated
from tilewright._backends.gpu.layouts.routes import Table
from tilewright._backends.gpu.place.mover import in_registers
from tilewright._backends.gpu.place.placer import Placer, places
from tilewright._backends.gpu.placed import layout_of
from tilewright._ir import VECTOR_BYTES, Op, Value, numerics
from tilewright._ir.dtypes import bool_
from tilewright._passes.axes import ELEMENTWISE

#: A part whose position is a run-time value is selected from registers if it has no more places to be than this.
_MOST_CHOICES = 8
#: Indices that take more ops than this to compute are left to run time.
_DEEPEST_INDICES = 32


@places("extract")
def extract(placer: Placer, op: Op) -> Sequence[Value]:
    """Its starts have been clamped."""
    (tile, *starts), layout = op.operands, placer.layouts.of(op.result)
    multiples = tuple(placer.accesses.divisors[start] for start in starts)
    options = [
        range(0, whole - part + 1, multiple or whole) if start.constant is None else [int(start.constant)]
        for start, multiple, whole, part in zip(starts, multiples, tile.shape, layout.shape, strict=True)
    ]
    if not placer.is_shared(tile) and math.prod(map(len, options)) <= _MOST_CHOICES:
        source, corners = _source(placer, tile, layout), list(itertools.product(*options))
        windows = [tuple(map(slice, corner, np.add(corner, layout.shape))) for corner in corners]
        routes = [placer.route([source], layout, _numbers(tile)[window]) for window in windows]
        parts = [route for route in routes if route and (len(routes) == 1 or not route.shuffles)]
        if len(parts) == len(routes):
            result, *others = (placer.follow(route, [source], layout) for route in parts)
            for corner, other in zip(corners[1:], others, strict=True):
                result = placer.map("select", _is_at(placer, starts, corner, layout), other, result)
            return [result]
    _report(placer, op, tile)
    return [placer.fetch(tile, layout, placer.scalars(starts), multiples=multiples)]


def _is_at(placer: Placer, starts: Sequence[Value], corner: Sequence[int], layout: Layout) -> Value:
    scalar = replicated((), placer.layouts.threads)
    tests = [
        placer.map("eq", x, placer.build.value("constant", [], in_registers(x, scalar), value=at), dtype=bool_)
        for x, at in zip(placer.scalars(starts), corner, strict=True)
    ]
    while len(tests) > 1:
        tests.append(placer.map("and", tests.pop(), tests.pop()))
    return placer.recast("broadcast", tests[0], layout)


@places("cat")
def cat(placer: Placer, op: Op) -> Sequence[Value]:
    if (load := op.operands[0].op) and "part" in load.attrs:
        return [placer.acquire(load)]
    axis, layout = op.attrs["axis"], placer.layouts.of(op.result)
    tiles = [_source(placer, tile, layout) for tile in op.operands]
    firsts = itertools.accumulate((tile.size for tile in tiles), initial=0)
    table = np.concatenate([_numbers(tile) + first for tile, first in zip(tiles, firsts, strict=False)], axis)
    if route := placer.route(tiles, layout, table):
        return [placer.follow(route, tiles, layout)]
    _report(placer, op, op.result)
    if placer.needs_pieces(op.result):
        return [placer.relay(tiles, layout, layout.shape, joined=axis)]
    buffer = choose_buffer(op.result.dtype, layout.shape, [*map(layout_of, tiles), layout], placer.target)
    return [placer.read(placer.write(tiles, buffer, joined=axis), layout)]


@places("take")
def take(placer: Placer, op: Op) -> Sequence[Value]:
    (tile, indices), axis, layout = op.operands, op.attrs["axis"], placer.layouts.of(op.result)
    multiples = (1,) * len(tile.shape)
    if (known := _evaluate(indices, {})) is not None:
        table = np.take_along_axis(_numbers(tile), known.clip(0, tile.shape[axis] - 1), axis)
        source = None if placer.is_shared(tile) else _source(placer, tile, layout)
        if source and (route := placer.route([source], layout, table)):
            return [placer.follow(route, [source], layout)]
        multiples = tuple(_run(known, along, along == axis, tile.shape[axis]) for along in range(known.ndim))
    _report(placer, op, tile)
    return [placer.fetch(tile, layout, [placer.get(indices, layout)], axis=axis, multiples=multiples)]


def _report(placer: Placer, op: Op, whole: Value) -> None:
    if not placer.is_shared(whole):
        how = ", in pieces for want of room" * placer.needs_pieces(whole)
        reason = "its elements change warps, or are chosen at run time"
        placer.remarks.declined(op, f"{op.kind} goes through shared memory{how}: {reason}")


def _run(indices: Table, along: int, counts: bool, extent: int) -> int:
    """The length of the aligned runs in which the indices stay the same, or count up within `extent`."""
    length, rows = math.gcd(VECTOR_BYTES, indices.shape[along]), np.moveaxis(indices, along, -1)
    while length > 1:
        runs = rows.reshape(-1, length)
        firsts = runs[:, :1].clip(0, max(extent - length, 0)) // length * length if counts else runs[:, :1]
        if (runs == firsts + np.arange(length) * counts).all():
            break
        length //= 2
    return length


def _numbers(tile: Value) -> Table:
    return np.arange(tile.size, dtype=np.int32).reshape(tile.shape)


def _source(placer: Placer, tile: Value, result: Layout) -> Value:
    """An operand in registers. A cheap one is made where the result will want it."""
    if tile in placer.layouts.cheap and (layout := result.resize(tile.shape)):
        return placer.get(tile, layout)
    return placer.like(tile, tile) if tile in placer.layouts.cheap or placer.is_shared(tile) else placer.home(tile)


def _evaluate(value: Value, known: dict[Value, Table | None], depth: int = 0) -> Table | None:
    """The elements of a tile of integers that is made of constants and ranges alone."""
    op = value.made_by(*ELEMENTWISE)
    if value in known or not op or value.dtype.is_float or depth > _DEEPEST_INDICES:
        return known.get(value)
    operands = [table for x in op.operands if (table := _evaluate(x, known, depth + 1)) is not None]
    result = None
    if len(operands) == len(op.operands):
        match op.kind:
            case "constant":
                result = np.asarray(value.constant, value.dtype.numpy)
            case "iota":
                result = _numbers(value)
            case "map":
                with np.errstate(all="ignore"):
                    result = numerics.apply(op.attrs, operands, value.dtype)
            case "permute":
                result = operands[0].transpose(op.attrs["axes"])
            case _:
                result = operands[0].reshape(value.shape) if op.kind == "reshape" else operands[0]
    known[value] = None if result is None else np.broadcast_to(result, value.shape)
    return known[value]
