"""Prints the arrays that a kernel picks out of lists, and the flat views of arrays."""

from tilewright._backends.gpu.emit.emitter import Emitter, prints
from tilewright._backends.gpu.emit.numbers import c_type
from tilewright._backends.gpu.interface import ListTable
from tilewright._ir import ArrayType, ListType, Op, Value, dtypes


@prints("length")
def length(out: Emitter, op: Op) -> None:
    out.compute(op.result, _length(out, op.operands[0]))


@prints("item")
def item(out: Emitter, op: Op) -> None:
    (arrays, index), type_ = op.operands, op.result.type
    assert isinstance(type_, ArrayType)
    least = out.spell.generic("int_min", "i32")
    clamped = out.constant("i32", f"non_negative({least}({out[index]}, {_length(out, arrays)} - 1))", "item")
    out.item_indices[op.result] = clamped
    table, width = _table(out, arrays), ListTable.width(type_.ndim)
    address, *words = (f"{table}[{clamped} * {width} + {column}]" for column in range(width))
    extents = (f"{c_type(type_.index_dtype)}({extent})" for extent in words[: type_.ndim])
    address = out.spell.listed_address(out.argument(arrays), address)
    out.compute(op.result, out.view(type_, address, extents, words[type_.ndim :]))


@prints("flat")
def flat(out: Emitter, op: Op) -> None:
    array, start, elements = op.operands
    assert isinstance(op.result.type, ArrayType)
    address = f"u64({out.address(array)} + {out[start]})"
    out.compute(op.result, out.view(op.result.type, address, [out[elements].text], ["1"]))


def _length(out: Emitter, arrays: Value) -> str:
    return out.parameter("length", dtypes.int32, out.argument(arrays))


def _table(out: Emitter, arrays: Value) -> str:
    if sum(map(_table_words, out.plan.consumer.facts)) * dtypes.int64.itemsize > out.spell.passed_tables_bytes:
        return out.parameter("table_address", dtypes.int64, out.argument(arrays))
    return out.table(out.argument(arrays), _table_words(arrays))


def _table_words(parameter: Value) -> int:
    type_ = parameter.type
    return type_.capacity * ListTable.width(type_.ndim) if isinstance(type_, ListType) else 0
