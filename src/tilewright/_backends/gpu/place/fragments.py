"""Brings the operands of a synchronous matrix unit into registers, one slab along K at a time.

All of both operands would not fit beside the accumulator. So the product becomes a chain of shallow ones, and the
fragments of each are read from shared memory while the one before it runs.
"""

from collections.abc import Callable
from dataclasses import replace

from tilewright._backends.gpu.layouts.layout import Layout
from tilewright._backends.gpu.place.mover import in_registers
from tilewright._backends.gpu.place.placer import Placer
from tilewright._backends.gpu.products.matrix import MatrixChoice
from tilewright._ir import VECTOR_BYTES, Op, TileType, Value
from tilewright._ir.dtypes import int32

_MOST_SLABS = 16
#: An operand is read ahead only if the registers that accumulators may have would hold this many of its slabs.
_SLABS_OF_ROOM = 6


def multiply_in_slabs(placer: Placer, op: Op, choice: MatrixChoice) -> Value:
    (a, b, addend), depth = op.operands, op.operands[0].shape[1]
    count = _slab_count(op, choice)
    slab = _slab_of(choice, depth // count)
    assert slab.a and slab.b
    readers = _reader(placer, a, slab.a, 1, 0 in choice.kept), _reader(placer, b, slab.b, 0, 1 in choice.kept)
    room = placer.target.accumulator_registers.get(max(placer.layouts.threads // placer.target.group_threads, 1), 0)
    lead = int(max(slab.a.count, slab.b.count) * a.dtype.itemsize // 4 * _SLABS_OF_ROOM <= room)
    acc, fragments = placer.get(addend, choice.acc), list[list[Value]]()
    for number in range(count + lead):
        if number < count:
            fragments.append([read(number) for read in readers])
        if number >= lead:
            acc = placer.emit(op, [*fragments.pop(0), acc], choice.acc, choice=slab)
    return acc


def _slab_of(choice: MatrixChoice, depth: int) -> MatrixChoice:
    assert choice.a and choice.b
    return replace(choice, a=choice.a.resize((choice.a.shape[0], depth)), b=choice.b.resize((depth, choice.b.shape[1])))


def _slab_count(op: Op, choice: MatrixChoice) -> int:
    """As many as leave each thread whole vectors to read."""
    assert choice.a and choice.b
    steps, itemsize = op.operands[0].shape[1] // choice.k, op.operands[0].dtype.itemsize
    counts = [n for n in range(1, _MOST_SLABS + 1) if steps % n == 0]
    sizes = [layout.count * itemsize for layout in (choice.a, choice.b)]
    return max((n for n in counts if all(size // n % VECTOR_BYTES == 0 for size in sizes)), default=counts[-1])


def _reader(placer: Placer, tile: Value, slab: Layout, k_axis: int, is_kept: bool) -> Callable[[int], Value]:
    """Gives the packed fragments of each slab."""
    build, whole = placer.build, slab.repeat(k_axis, tile.shape[k_axis] // slab.shape[k_axis])
    if not is_kept and (read := _from_shared(placer, tile, slab, whole, k_axis)):
        return lambda number: build.value("pack", [read(number)], in_registers(tile, slab))
    with build.inside(placer.homes[tile][1] if is_kept and tile in placer.homes else build.block):
        words = packed(placer, tile, whole)
    return lambda number: build.value("slab", [words], in_registers(tile, slab), number=number)


def _from_shared(placer: Placer, tile: Value, slab: Layout, whole: Layout, axis: int) -> Callable[[int], Value] | None:
    """For a tile that is in shared memory or must go through it, and for one that is only converted from there."""
    if (op := tile.made_by("map", "permute")) and _is_converted(placer, tile):
        order = [op.attrs["axes"].index(each) for each in range(2)] if op.kind == "permute" else [0, 1]
        source = _from_shared(placer, op.operands[0], slab.permute(order), whole.permute(order), order.index(axis))
        return source and (lambda number: placer.emit(op, [source(number)], slab))
    if not (buffer := placer.way_through_shared(tile, whole)):
        return None
    scalar, multiples = placer.type_like(Value(TileType(int32))), [0, 0]
    multiples[axis] = slab.shape[axis]

    def read(number: int) -> Value:
        starts = [placer.build.value("constant", [], scalar, value=number * step) for step in multiples]
        return placer.read(buffer, slab, starts, multiples=tuple(multiples), is_slab=True)

    return read


def _is_converted(placer: Placer, tile: Value) -> bool:
    """Whether it is a cast, perhaps transposed, of a tile that a ring holds."""
    op = tile.made_by("map", "permute")
    if not op or placer.is_shared(tile) or op.attrs.get("fn", "cast") != "cast":
        return False
    return placer.is_shared(op.operands[0]) or _is_converted(placer, op.operands[0])


def packed(placer: Placer, tile: Value, layout: Layout) -> Value:
    """An operand in registers. It is packed as soon as it exists, so that its wider source can die."""
    operand, ops = placer.get(tile, layout), placer.build.block.ops
    words = placer.build.value("pack", [operand], operand.type)
    if operand.op in ops:
        ops.insert(ops.index(operand.op) + 1, ops.pop())
    return words
