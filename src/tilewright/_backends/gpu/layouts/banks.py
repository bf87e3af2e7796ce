"""How a layout reads or writes a buffer, and which buffer makes that cheapest."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from tilewright._backends.gpu.layouts.layout import Digit, Layout, split_digits
from tilewright._backends.gpu.layouts.routes import Table, offsets
from tilewright._backends.gpu.placed import InShared, row_major, swizzled
from tilewright._backends.gpu.target import Target
from tilewright._ir import VECTOR_BYTES, DType, Shape

#: In one cycle, shared memory serves a word from each bank.
BANKS, WORD_BYTES = 32, 4
_CYCLE_BYTES = BANKS * WORD_BYTES


def run_length(layout: Layout, buffer: InShared) -> int:
    """The consecutive registers that one access moves."""
    if not buffer.shape:
        return 1
    return math.gcd(layout.run(buffer.inner), VECTOR_BYTES // buffer.dtype.itemsize, buffer.shape[buffer.inner])


def matrix_rows(layout: Layout, buffer: InShared, target: Target) -> tuple[int, bool] | None:
    """If each word of a warp is an 8x8 matrix of the buffer: the axis that numbers the matrix's rows in memory, and
    whether it moves transposed."""
    itemsize, lanes = buffer.dtype.itemsize, split_digits(layout.threads, target.lanes)
    if not target.matrix_moves or not buffer.swizzle_bytes or itemsize > 4 or layout.is_padded or not lanes:
        return None
    word = 4 // itemsize
    along, across = lanes[0][0].axis, lanes[0][-1].axis
    if along is None or across is None or lanes[0] != (Digit(4, along, word), Digit(8, across, 1)):
        return None
    if layout.run(along) % word or layout.count % (4 * word):
        return None
    if along == buffer.inner:
        return across, False
    return (along, True) if across == buffer.inner and itemsize == 2 else None


def access_order(layout: Layout, buffer: InShared, target: Target) -> Layout:
    """`layout`, with its registers in the order that gives the widest accesses."""
    if not buffer.shape or matrix_rows(layout, buffer, target):
        return layout
    return max(layout, layout.leading(buffer.inner), key=lambda order: run_length(order, buffer))


def natural_buffer(dtype: DType, layout: Layout) -> InShared:
    """The buffer that suits a layout, if nothing is known of the other side."""
    if math.prod(layout.shape) == 1:
        return row_major(dtype, layout.shape)
    return swizzled(dtype, layout.shape, layout.inner)


def choose_buffer(dtype: DType, shape: Shape, layouts: Sequence[Layout], target: Target) -> InShared:
    """For a tile of `shape`, or parts of it, that these layouts write or read. A writer comes first."""
    natural = natural_buffer(dtype, layouts[0].clip(shape)) if layouts[0].shape == shape else row_major(dtype, shape)
    if math.prod(shape) == 1 or any(matrix_rows(layout, natural, target) for layout in layouts):
        return natural
    options = []
    for inner in dict.fromkeys([natural.inner, *(each.inner for each in layouts if math.prod(each.shape) > 1)]):
        buffer = replace(swizzled(dtype, shape, inner), swizzle_bytes=0)
        cycles, skew = choose_skew(tuple((layout, buffer) for layout in layouts), target.lanes)
        options.append((cycles, replace(buffer, skew_bytes=skew)))
    return min(options, key=lambda option: option[0])[1]


@lru_cache(maxsize=256)
def choose_skew(accesses: tuple[tuple[Layout, InShared], ...], lanes: int) -> tuple[int, int]:
    """The fewest cycles that a warp needs for these accesses to views of one buffer, and the skew that gives them."""
    size_bytes = accesses[0][1].size_bytes
    units = {_CYCLE_BYTES, *(view.shape[view.inner] * view.dtype.itemsize for _, view in accesses if view.shape)}
    periods = {unit << shift for unit in units for shift in range(size_bytes.bit_length())}
    skews = [n for n in periods if n < size_bytes and n % _CYCLE_BYTES == size_bytes % _CYCLE_BYTES == 0]

    def cycles(skew: int) -> int:
        runs = [
            (each, view, run_length(each.leading(view.inner), view) if view.shape else 1) for each, view in accesses
        ]
        return sum(
            layout.count // run * access_cycles(layout, replace(view, skew_bytes=skew), run, lanes)
            for layout, view, run in runs
        )

    return min((cycles(skew), skew) for skew in (0, *skews))


def access_cycles(layout: Layout, buffer: InShared, run: int, lanes: int) -> int:
    """How often the first warp's first access, to `run` elements for each thread, goes back to the busiest bank."""
    if not buffer.shape:
        return 1
    address = byte_offsets(buffer, offsets(layout.threads, len(buffer.shape))[:lanes].T)
    # As many lanes are served at a time as there are banks, or fewer if their accesses are wide.
    phases = (address // WORD_BYTES).reshape(min(fewest_cycles(buffer.dtype, run) * -(-lanes // BANKS), lanes), -1)
    return sum(int(np.bincount(np.unique(words) % BANKS).max()) for words in phases)


def fewest_cycles(dtype: DType, run: int) -> int:
    return max(run * dtype.itemsize // WORD_BYTES, 1)


def byte_offsets(buffer: InShared, position: Table) -> Table:
    """Of the elements at `position`, which has an entry for each axis. It is what `emit/indexing.py` prints."""
    row, position = 0, np.array([np.minimum(x, n - 1) for x, n in zip(position, buffer.shape, strict=False)], int)
    for axis in buffer.order[:-1]:
        row = row * buffer.shape[axis] + position[axis]
    panel, column = np.divmod(position[buffer.inner], buffer.panel_elems)
    address: Table = ((panel * buffer.rows + row) * buffer.panel_elems + column) * buffer.dtype.itemsize
    if buffer.swizzle_bytes:
        address ^= address // _CYCLE_BYTES % (buffer.swizzle_bytes // VECTOR_BYTES) * VECTOR_BYTES
    if buffer.skew_bytes:
        address ^= address // buffer.skew_bytes % (_CYCLE_BYTES // VECTOR_BYTES) * VECTOR_BYTES
    return address
