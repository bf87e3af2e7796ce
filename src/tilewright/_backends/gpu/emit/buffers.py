"""Prints the moves between registers and shared memory."""

import math
from collections.abc import Callable, Iterator, Sequence

from tilewright._backends.gpu.emit.emitter import Emitter, Variable, prints
from tilewright._backends.gpu.emit.indexing import (
    FIRST,
    coordinates,
    flat_index,
    guarded,
    is_first_copy,
    is_real,
    register_offset,
    shared_offset,
    total,
)
from tilewright._backends.gpu.emit.numbers import c_type
from tilewright._backends.gpu.layouts.banks import matrix_rows, run_length
from tilewright._backends.gpu.layouts.layout import Layout, split_digits
from tilewright._backends.gpu.placed import InShared, layout_of
from tilewright._ir import VECTOR_BYTES, Op, Shape, Value

#: The element in register `r`, as something whose address can be taken.
Registers = Callable[[str], str]


@prints("to_shared")
def to_shared(out: Emitter, op: Op) -> None:
    buffer, address = op.result.type, f"(shared + {out.plan.memory.buffers[op.result]})"
    assert isinstance(buffer, InShared)
    out.variables[op.result] = Variable(address)
    if not op.operands:
        return
    claim(out, op.result)
    for tile, corner in _corners(op, op.operands):
        write_buffer(out, out.addressable(tile).__getitem__, layout_of(tile), buffer, address, corner)
    if op.attrs.get("read_asynchronously"):
        out.code.line("fence_async_shared();")
    if not op.attrs.get("shares_barrier"):
        out.sync()


def claim(out: Emitter, buffer: Value) -> Variable:
    """Before the first write to a buffer: whatever had its bytes before may still have readers."""
    if buffer.op and not buffer.op.attrs.get("has_no_readers"):
        out.sync()
    return out[buffer]


def _corners(op: Op, tiles: Sequence[Value]) -> Iterator[tuple[Value, Shape]]:
    """Where each of the tiles that are written side by side starts."""
    joined = op.attrs.get("joined")
    for index, tile in enumerate(tiles):
        start = sum(earlier.shape[op.attrs["joined"]] for earlier in tiles[:index])
        yield tile, tuple(start if axis == joined else 0 for axis in range(len(tile.shape)))


def _shifted(position: Sequence[str], corner: Sequence[object]) -> list[str]:
    return [total([x, str(start)]) for x, start in zip(position, corner, strict=True)] if corner else list(position)


def write_buffer(
    out: Emitter, registers: Registers, layout: Layout, buffer: InShared, address: str, corner: Shape = ()
) -> None:
    once = is_first_copy(layout)
    if out.plan.target.matrix_stores and not any(corner) and (matrices := _matrix_move(out, layout, buffer)):
        suffix, count, position = matrices
        with out.code.loop("r", layout.count, count):
            out.code.line(f"u32 words[4]; pack_words<{count}>(words, &{registers('r')});")
            out.code.line(
                guarded(once, f"store_matrices{suffix}({address} + {shared_offset(buffer, position)}, words);")
            )
        return
    run, position = run_length(layout, buffer), coordinates(layout)
    if corner:
        run = math.gcd(run, corner[buffer.inner], layout.shape[buffer.inner])
    offset = shared_offset(buffer, _shifted(position, corner)) if any(corner) else register_offset(buffer, layout)
    with out.code.loop("r", layout.count, run):
        store = out.spell.write_shared(run, c_type(buffer.dtype), registers("r"), f"{address} + {offset}")
        out.code.line(guarded([*once, *is_real(layout, position)], store))


@prints("from_shared")
def from_shared(out: Emitter, op: Op) -> None:
    source, *where = op.operands
    buffer, layout, result = source.type, layout_of(op.result), out.define(op.result)
    assert isinstance(buffer, InShared)
    multiple = op.attrs["multiples"][buffer.inner] if where else 0
    is_aligned = "axis" not in op.attrs and multiple * buffer.dtype.itemsize % VECTOR_BYTES == 0
    if is_aligned and (matrices := _matrix_move(out, layout, buffer)):
        suffix, count, position = matrices
        offset = shared_offset(buffer, _shifted(position, [f"u32({out[start]})" for start in where]))
        if "is_slab" in op.attrs:
            offset = _slab_offset(out, op, count) or offset
        with out.code.loop("r", layout.count, count):
            out.code.line(f"u32 words[4]; load_matrices{suffix}(words, {out[source]} + {offset});")
            out.code.line(f"unpack_words<{count}>(&{result['r']}, words);")
        return
    run = math.gcd(run_length(layout, buffer), multiple)
    lasts = [extent - (run if axis == buffer.inner else 1) for axis, extent in enumerate(buffer.shape)]
    offset = register_offset(buffer, layout)
    if where or layout.is_padded:
        offset = shared_offset(buffer, _source_position(out, op, where, lasts))
    with out.code.loop("r", layout.count, run):
        out.code.line(out.spell.read_shared(run, c_type(buffer.dtype), result["r"], f"{out[source]} + {offset}"))


def _source_position(out: Emitter, op: Op, where: Sequence[Value], lasts: Sequence[int]) -> list[str]:
    """Where register `r` of the result comes from. Indices and padding go no further than `lasts`."""
    layout, indexed = layout_of(op.result), op.attrs.get("axis")
    position = _shifted(coordinates(layout), [f"u32({out[start]})" for start in where if indexed is None])
    for axis, last in enumerate(lasts):
        if axis == indexed:
            position[axis] = f"u32({out.spell.generic('int_min', 'i32')}(non_negative({out[where[0]]['r']}), {last}))"
        elif layout.covered[axis] > layout.shape[axis]:
            position[axis] = f"{out.spell.generic('int_min', 'u32')}({position[axis]}, {last})"
    return position


@prints("relay")
def relay(out: Emitter, op: Op) -> None:
    (buffer, *rest), shape, code = op.operands, op.attrs["shape"], out.code
    tiles, where, result = rest[: op.attrs["tiles"]], rest[op.attrs["tiles"] :], out.define(op.result)
    address, is_inside = f"{out[buffer]} + index * {buffer.dtype.itemsize}", f"index < {buffer.size}"
    load, store = (out.spell.generic(name, c_type(buffer.dtype)) for name in ("load_shared", "store_shared"))
    with code.loop("first", math.prod(shape), buffer.size, rolled=True):
        out.sync()
        for tile, corner in _corners(op, tiles):
            layout, whole = layout_of(tile), shape if "joined" in op.attrs else tile.shape
            wanted = [*is_first_copy(layout), *is_real(layout, coordinates(layout)), is_inside]
            with code.loop("r", layout.count):
                code.line(f"const u32 index = {flat_index(_shifted(coordinates(layout), corner), whole)} - first;")
                code.line(guarded(wanted, f"{store}({address}, {out[tile]['r']});"))
        out.sync()
        position = _source_position(out, op, where, [extent - 1 for extent in shape])
        with code.loop("r", layout_of(op.result).count):
            code.line(f"const u32 index = {flat_index(position, shape)} - first;")
            code.line(f"if ({is_inside}) {result['r']} = {load}({address});")


def _slab_offset(out: Emitter, op: Op, count: int) -> str | None:
    """The same address with the thread's part and the register's apart, if they share no bit. A whole tile then takes
    a few addresses and immediates, where ptxas would keep or compute one for each instruction."""
    (source, *starts), layout = op.operands, layout_of(op.result)
    buffer, threads = source.type, (digit for digit in layout.threads if digit.axis is not None)
    assert isinstance(buffer, InShared)
    is_odd = any((digit.size * digit.stride).bit_count() > 1 for digit in threads if digit.axis == buffer.inner)
    if is_odd or not split_digits(layout.registers, count) or not (first := _matrix_move(out, layout, buffer, "0")):
        return None
    further = shared_offset(buffer, _shifted(coordinates(layout, FIRST), [start.constant for start in starts]))
    width = buffer.swizzle_bytes
    return f"({shared_offset(buffer, first[2])} ^ {further} % {width}) + {further} / {width} * {width}"


def _matrix_move(
    out: Emitter, layout: Layout, buffer: InShared, register: str = "r"
) -> tuple[str, int, list[str]] | None:
    """The instruction's suffix, the elements that it moves for each thread, and the row that this lane points at."""
    if not (rows := matrix_rows(layout, buffer, out.plan.target)):
        return None
    (row_axis, is_transposed), word = rows, 4 // buffer.dtype.itemsize
    corner = coordinates(layout, ("warp", out.plan.target.lanes), (f"({register} / {word} + lane / 8)", word))
    position = [total([x, "lane % 8"]) if axis == row_axis else x for axis, x in enumerate(corner)]
    return "_transposed" * is_transposed, 4 * word, position
