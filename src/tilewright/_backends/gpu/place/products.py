"""Brings the operands of matrix products to where their instructions read them."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright._backends.gpu.place.fragments import multiply_in_slabs, packed
from tilewright._backends.gpu.place.mover import in_registers, same_threads
from tilewright._backends.gpu.place.placer import Placer, buffer_type, places
from tilewright._backends.gpu.placed import InShared, buffer_of, swizzled
from tilewright._backends.gpu.products.matrix import MatrixChoice
from tilewright._ir import Op, Value
from tilewright._ir.dtypes import float32


@places("mma")
def mma(placer: Placer, op: Op) -> Sequence[Value]:
    (a, b, acc), choice = op.operands, placer.choices[op]
    if choice.a and choice.b:
        if not placer.target.has_roles:
            return [multiply_in_slabs(placer, op, choice)]
        operands = [packed(placer, a, choice.a), packed(placer, b, choice.b)]
    elif not choice.a:
        operands = [placer.buffer(a), placer.buffer(b)]
    elif choice.pairs_rows or _is_best_in_registers(placer, a, choice):
        operands = [_left_in_registers(placer, a, choice), placer.buffer(b, _readable(placer, b, choice, 0))]
    else:
        operands = [placer.buffer(tile, _readable(placer, tile, choice, axis)) for tile, axis in ((a, 1), (b, 0))]
    return [placer.emit(op, [*operands, placer.get(acc, choice.acc)], choice.acc, choice=choice)]


def _left_in_registers(placer: Placer, a: Value, choice: MatrixChoice) -> Value:
    assert choice.a
    buffer, type_ = placer.home(a).type if placer.is_shared(a) else None, in_registers(a, choice.a)
    if choice.pairs_rows and isinstance(buffer, InShared) and buffer.inner == 0 and buffer.swizzle_bytes:
        placer.form(a, type_, lambda: placer.build.value("transpose_bytes", [placer.home(a)], type_))
    return packed(placer, a, choice.a)


def _is_best_in_registers(placer: Placer, a: Value, choice: MatrixChoice) -> bool:
    """Whether the asynchronous unit should take its left operand from there, which needs no barrier."""
    assert choice.a
    if placer.is_shared(a):
        home, block = placer.homes[a]
        return block is placer.build.block and home.type != _readable(placer, a, choice, 1)
    return (
        a in placer.layouts.from_matrix_unit and bool(a.made_by("map")) and same_threads(placer.layouts.of(a), choice.a)
    )


def _readable(placer: Placer, tile: Value, choice: MatrixChoice, k_axis: int) -> InShared:
    """A buffer that the asynchronous unit can read, as like the operand's present form as may be."""
    assert choice.unit
    home = placer.like(tile, tile) if tile in placer.layouts.cheap else placer.home(tile)
    inner = (home.type if isinstance(home.type, InShared) else buffer_type(home)).inner
    along_k = swizzled(tile.dtype, tile.shape, k_axis)
    if inner == k_axis or tile.dtype.itemsize not in choice.unit.transposable_itemsizes:
        return along_k
    across = swizzled(tile.dtype, tile.shape, inner, choice.m if k_axis else choice.n)
    return across if across.swizzle_bytes else along_k


@places("map")
def map_(placer: Placer, op: Op) -> Sequence[Value]:
    """A cast that the copy engine has done already leaves the tile in its ring."""
    source = op.operands[0]
    if placer.is_shared(source) and (acquire := buffer_of(home := placer.home(source)).made_by("acquire")):
        tensor_map = acquire.attrs["stream"].tensor_map
        if tensor_map and tensor_map.to_tfloat32 and source.dtype == float32:
            return [placer.build.value("reshape", [home], replace(home.type, dtype=op.result.dtype))]
    return [placer.compute(op, placer.layouts.of(op.result))]
