"""Places reductions and scans: first within each thread, then by shuffles, and last across warps.

Without shuffles, each thread counts as a warp, and they meet in shared memory a few at a time.
"""

from collections.abc import Sequence
from typing import Any

from tilewright._backends.gpu.layouts.layout import Digit, Digits, Layout, blocked, radix_size, split_digits
from tilewright._backends.gpu.place.mover import in_registers
from tilewright._backends.gpu.place.placer import Placer, places
from tilewright._backends.gpu.placed import layout_of
from tilewright._ir import Op, Value

#: Up to this many totals, each thread scans all of those that concern it.
_MOST_GATHERED = 32
#: Without shuffles, this many threads meet in one step.
_FAN_IN = 8


@places("reduce")
def reduce(placer: Placer, op: Op) -> Sequence[Value]:
    return [_reduce(placer, op, _operand(placer, op))]


def _reduce(placer: Placer, op: Op, tile: Value) -> Value:
    axis, layout = op.attrs["axis"], layout_of(tile)
    lanes, warps = _lanes_and_warps(placer, layout)
    per_warp = Layout(layout.shape, layout.registers, lanes).collapse([axis])
    for digit in warps:
        if digit.axis == axis:
            per_warp = per_warp.spread(axis, digit.size)
        else:
            per_warp = Layout(per_warp.shape, per_warp.registers, (*per_warp.threads, digit))
    tile = placer.emit(op, [tile], per_warp, lanes=_distances(lanes, axis))
    if per_warp.shape[axis] == 1:
        return tile
    whole = layout.collapse([axis]).repeat(axis, per_warp.shape[axis])
    if not placer.target.shuffles:
        return _reduce(placer, op, placer.exchange(tile, _gathered(per_warp, axis)))
    sharers = _distances(layout.threads, axis) if placer.layouts.threads.bit_count() == 1 else ()
    return placer.emit(op, [placer.exchange(tile, whole)], layout.collapse([axis]), lanes=(), sharers=sharers)


def _gathered(layout: Layout, axis: int) -> Layout:
    """The first few threads along `axis` each hold all that they have between them."""
    index, size = next((i, d.size) for i, d in enumerate(layout.threads) if (d.axis, d.stride) == (axis, 1))
    few = next((n for n in range(_FAN_IN, 1, -1) if size % n == 0), size)
    threads = (*layout.threads[:index], Digit(few), Digit(size // few, axis, few), *layout.threads[index + 1 :])
    return Layout(layout.shape, (Digit(few, axis, 1), *layout.registers), threads)


@places("scan")
def scan(placer: Placer, op: Op) -> Sequence[Value]:
    tile = _operand(placer, op)
    if tile.shape[op.attrs["axis"]] == 1:
        return [tile]
    return [_fold(placer, _exclusive(placer, tile, op.attrs), tile, op.attrs)]


def _fold(placer: Placer, left: Value, right: Value, attrs: dict[str, Any]) -> Value:
    """One step of the scan that has these `attrs`."""
    options = {key: x for key, x in attrs.items() if key not in ("fn", "axis", "reverse")}
    return placer.map(attrs["fn"], left, right, **options)


def _exclusive(placer: Placer, tile: Value, attrs: dict[str, Any]) -> Value:
    """Scans along the axis's lowest digit, and then the totals of that along the others."""
    axis, original = attrs["axis"], layout_of(tile)
    lanes, _ = _lanes_and_warps(placer, original)
    lowest = next((d.size for d in original.registers + lanes if (d.axis, d.stride) == (axis, 1)), None)
    if lowest is None:
        closer = _within_warps(placer, original, axis) if placer.target.shuffles else _gathered(original, axis)
        return placer.move(_exclusive(placer, placer.move(tile, closer), attrs), original)
    whole = original.clip(covered := original.covered)
    if original.is_padded:
        tile = placer.build.value("pad", [tile], in_registers(tile, whole), **attrs)
    layout = whole.reshape((*covered[:axis], covered[axis] // lowest, lowest, *covered[axis + 1 :]))
    assert layout
    types = [in_registers(tile, each) for each in (layout, layout.collapse([axis + 1]))]
    step: dict[str, Any] = attrs | {
        "axis": axis + 1,
        "lanes": _distances(_lanes_and_warps(placer, layout)[0], axis + 1),
    }
    before, totals = placer.build.op("prefix", [placer.recast("reshape", tile, layout)], types, **step).results
    if totals.shape[axis] > 1:
        carried = placer.recast("broadcast", _exclusive(placer, totals, attrs), layout)
        before = _fold(placer, carried, before, attrs)
    return placer.recast("reshape", before, original)


def _within_warps(placer: Placer, layout: Layout, axis: int) -> Layout:
    """A layout in which each warp holds all of `axis`."""
    extent, across, lanes = layout.shape[axis], layout.collapse([axis]), placer.target.lanes
    if across.count * extent <= _MOST_GATHERED:
        return across.repeat(axis, extent)
    share = min(lanes, 1 << (extent - 1).bit_length())
    run, rest = -(-extent // share), blocked(across.shape, placer.layouts.threads // share, lanes // share)
    return Layout(layout.shape, (Digit(run, axis, 1), *rest.registers), (Digit(share, axis, run), *rest.threads))


def _operand(placer: Placer, op: Op) -> Value:
    layout = placer.layouts.of(op.operands[0])
    if not split_digits(layout.threads, placer.target.lanes):  # a reshape has left rows that straddle warps
        layout = blocked(layout.shape, placer.layouts.threads, placer.target.lanes)
    return placer.get(op.operands[0], layout)


def _lanes_and_warps(placer: Placer, layout: Layout) -> tuple[Digits, Digits]:
    parts = split_digits(layout.threads, placer.target.lanes if placer.target.shuffles else 1)
    assert parts, layout
    return parts


def _distances(lanes: Digits, axis: int) -> tuple[int, ...]:
    """The bits of a lane's or a thread's number that step along `axis`."""
    spans = [(radix_size(lanes[:index]), digit.size) for index, digit in enumerate(lanes) if digit.axis == axis]
    return tuple(place << bit for place, size in spans for bit in range(size.bit_length() - 1))
