"""Corners of the tiles that matter most, with the thread or the bank that holds each element."""

from collections.abc import Iterator

import numpy as np

from tilewright._analysis.report import Picture
from tilewright._backends.gpu.layouts.banks import BANKS, WORD_BYTES, byte_offsets
from tilewright._backends.gpu.layouts.layout import Layout
from tilewright._backends.gpu.placed import InRegisters, InShared
from tilewright._backends.gpu.plan import Plan
from tilewright._ir import Value
from tilewright._ir.numerics import Elements

_ROWS, _COLUMNS, _MOST_OF_A_KIND = 16, 32, 4
#: The results of these ops, in this order. The layouts of other tiles follow from theirs.
_SHOWN = ("mma_start", "mma", "acquire", "to_shared", "load", "gather", "unstash")


def pictures(plan: Plan) -> tuple[Picture, ...]:
    ops = [op for op in plan.consumer.body.walk() if op.operands or op.kind != "to_shared"]  # not what only reserves
    tiles = [x for kind in _SHOWN for op in ops if op.kind == kind for x in op.results]
    tiles += [x for op in plan.consumer.body.walk() if op.kind in ("store", "scatter") for x in op.operands[1:3]]
    distinct: dict[object, Picture] = {}
    for tile in (tile for tile in tiles if tile.size >= _COLUMNS and tile.op and tile.dtype.kind != "bool"):
        distinct.setdefault(tile.type.layout if isinstance(tile.type, InRegisters) else tile.type, _picture(tile))
    kinds = ([each for each in distinct.values() if each.kind == kind] for kind in ("threads", "banks"))
    return tuple(picture for kind in kinds for picture in kind[:_MOST_OF_A_KIND])


def _picture(tile: Value) -> Picture:
    position, location = _corner(tile), tile.op.location if tile.op else None
    if isinstance(tile.type, InShared):
        buffer, kind = tile.type, "banks"
        cells = byte_offsets(buffer, position) // WORD_BYTES % BANKS
        mixing = f"swizzled in panels of {buffer.swizzle_bytes} bytes" if buffer.swizzle_bytes else "in plain rows"
        caption = (
            f"In shared memory, contiguous along axis {buffer.inner}, {'skewed' if buffer.skew_bytes else mixing}."
        )
    else:
        assert isinstance(tile.type, InRegisters)
        layout, kind = tile.type.layout, "threads"
        cells = sum(_thread_digits(layout, position), np.zeros_like(position[0]))
        caption = f"In registers, {layout.count} to a thread." + " Other threads hold copies." * layout.is_replicated
    caption += f" Folded into rows of {_COLUMNS}." * (_COLUMNS < tile.size == max(tile.shape))
    title = f"{tile.name}: " * bool(tile.name) + f"{tile.dtype}{list(tile.shape)}"
    file, line = (location.file, location.line) if location else ("", 0)
    return Picture(file, line, title, caption, kind, tuple(map(tuple, cells.tolist())))


def _corner(tile: Value) -> Elements:
    """For each axis, a table of positions. Rows and columns are the last two axes that are longer than 1.

    A tile with only one such axis is folded into rows.
    """
    *others, across = (axis for axis, extent in enumerate(tile.shape) if extent > 1)
    columns = min(tile.shape[across], _COLUMNS)
    rows = min(tile.shape[others[-1]] if others else tile.shape[across] // columns, _ROWS)
    position = np.zeros((len(tile.shape), rows, columns), np.int64)
    down, position[across] = np.indices((rows, columns))
    position[others[-1] if others else across] += down if others else down * columns
    return position


def _thread_digits(layout: Layout, position: Elements) -> Iterator[Elements]:
    weight = 1
    for size, axis, stride in layout.threads:
        if axis is not None:
            yield position[axis] // stride % size * weight
        weight *= size
