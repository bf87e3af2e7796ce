"""Appends operations to a block."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tilewright._errors import Location
from tilewright._ir.core import ArrayType, Block, Op, Shape, TileType, Value
from tilewright._ir.dtypes import DType, bool_
from tilewright._ir.ops import PREDICATES


class Builder:
    def __init__(self, block: Block, location: Location | None = None) -> None:
        self.block = block
        self.location = location

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    def op(
        self,
        kind: str,
        operands: Sequence[Value] = (),
        types: Sequence[TileType | ArrayType] = (),
        blocks: Sequence[Block] = (),
        **attrs: Any,
    ) -> Op:
        op = Op(kind, list(operands), [], attrs, list(blocks), self.location)
        op.results = [Value(type_, op) for type_ in types]
        self.block.ops.append(op)
        return op

    def value(self, kind: str, operands: Sequence[Value], type_: TileType | ArrayType, **attrs: Any) -> Value:
        return self.op(kind, operands, [type_], **attrs).result

    def constant(self, value: bool | int | float, dtype: DType, shape: Shape = ()) -> Value:
        return self.value("constant", [], TileType(dtype, shape), value=value)

    def map(self, fn: str, *operands: Value, dtype: DType | None = None, **options: Any) -> Value:
        dtype = dtype or (bool_ if fn in PREDICATES else operands[-1].dtype)
        return self.value("map", operands, TileType(dtype, operands[0].shape), fn=fn, **options)

    def cast(self, tile: Value, dtype: DType) -> Value:
        return tile if tile.dtype == dtype else self.map("cast", tile, dtype=dtype)

    def reshape(self, tile: Value, shape: Shape) -> Value:
        return tile if tile.shape == shape else self.value("reshape", [tile], TileType(tile.dtype, shape))

    def broadcast(self, tile: Value, shape: Shape) -> Value:
        """NumPy's broadcasting, which adds leading axes."""
        if tile.shape:
            tile = self.reshape(tile, (1,) * (len(shape) - len(tile.shape)) + tile.shape)
        return tile if tile.shape == shape else self.value("broadcast", [tile], TileType(tile.dtype, shape))

    def permute(self, tile: Value, axes: tuple[int, ...]) -> Value:
        shape = tuple(tile.shape[axis] for axis in axes)
        return self.value("permute", [tile], TileType(tile.dtype, shape), axes=axes)
