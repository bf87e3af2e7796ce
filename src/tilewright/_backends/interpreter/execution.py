"""Control flow, and the ops that compute tiles. Tiles are NumPy arrays that nothing writes to once they are made."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright._backends.base import Grid
from tilewright._backends.interpreter import memory
from tilewright._errors import TileValueError
from tilewright._ir import Block, Op, Value, numerics
from tilewright._ir.numerics import Elements


class BlockRun:
    """One block of the grid."""

    def __init__(self, grid: Grid, index: Grid) -> None:
        self.position = {"bid": index, "num_blocks": grid}
        self.values: dict[Value, Elements] = {}

    def run(self, block: Block, arguments: Sequence[Elements]) -> list[Elements]:
        values = self.values
        values.update(zip(block.args, arguments, strict=True))
        for op in block.ops:
            operands = [values[operand] for operand in op.operands]
            if op.blocks:
                values.update(zip(op.results, self._control(op, operands), strict=True))
            elif op.kind in self.position:
                values[op.result] = np.asarray(self.position[op.kind][op.attrs["axis"]], np.int32)
            elif op.results:
                values[op.result] = np.asarray(_OPS[op.kind](op, *operands))
            else:
                _OPS[op.kind](op, *operands)
        return [values[value] for value in block.yields]

    def _control(self, op: Op, operands: list[Elements]) -> list[Elements]:
        if op.kind == "if":
            return self.run(op.blocks[0 if operands[0] else 1], [])
        if op.kind == "while":
            condition, *carried = operands
            while condition:
                condition, *carried = self.run(op.blocks[0], carried)
            return carried
        start, stop, step, *carried = operands
        if step <= 0:
            raise TileValueError(f"the step of a range must be positive, but is {step}", op.location)
        for counter in range(int(start), int(stop), int(step)):
            carried = self.run(op.blocks[0], [np.asarray(counter, start.dtype), *carried])
        return carried


def _extract(op: Op, tile: Elements, *starts: Elements) -> Elements:
    index = []
    for start, part, whole in zip(starts, op.result.shape, tile.shape, strict=True):
        first = min(max(int(start), 0), whole - part)
        index.append(slice(first, first + part))
    return tile[tuple(index)]


def _reduce(op: Op, tile: Elements) -> Any:
    flush = numerics.flush if op.attrs.get("ftz") else np.asarray
    # NumPy sums pairwise, and so as accurately as a parallel tree, only along a contiguous axis.
    rows = np.ascontiguousarray(np.moveaxis(flush(numerics.widen(tile)), op.attrs["axis"], -1))
    folded = numerics.function(op.attrs).reduce(rows, -1, rows.dtype, keepdims=True)
    return flush(folded).astype(tile.dtype).reshape(op.result.shape)


def _scan(op: Op, tile: Elements) -> Any:
    axis = op.attrs["axis"]
    flipped = (axis,) if op.attrs["reverse"] else ()
    wide = np.flip(numerics.widen(tile), flipped)
    return np.flip(numerics.function(op.attrs).accumulate(wide, axis, wide.dtype), flipped).astype(tile.dtype)


def _mma(op: Op, a: Elements, b: Elements, acc: Elements) -> Any:
    if op.result.dtype.is_float:
        return (numerics.widen(acc) + numerics.widen(a) @ numerics.widen(b)).astype(acc.dtype, copy=False)
    # Sums of products of 8-bit integers are exact in float64, for which NumPy has BLAS.
    return acc + (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64).astype(acc.dtype)


_OPS: dict[str, Callable[..., Any]] = {
    "constant": lambda op: np.full(op.result.shape, op.attrs["value"], op.result.dtype.numpy),
    "dim": lambda op, array: np.asarray(array.shape[op.attrs["axis"]]).astype(op.result.dtype.numpy),
    "stride": lambda op, array: np.asarray(array.strides[op.attrs["axis"]] // array.itemsize).astype(
        op.result.dtype.numpy
    ),
    "slice": memory.slice_array,
    "iota": lambda op: np.arange(op.result.size, dtype=np.int32),
    "map": lambda op, *tiles: numerics.apply(op.attrs, tiles, op.result.dtype),
    "broadcast": lambda op, tile: np.broadcast_to(tile, op.result.shape),
    "reshape": lambda op, tile: tile.reshape(op.result.shape),
    "permute": lambda op, tile: tile.transpose(op.attrs["axes"]),
    "extract": _extract,
    "cat": lambda op, *tiles: np.concatenate(tiles, op.attrs["axis"]),
    "reduce": _reduce,
    "scan": _scan,
    "mma": _mma,
    "load": memory.load,
    "store": memory.store,
    "gather": memory.gather,
    "scatter": memory.scatter,
    "atomic": memory.atomic,
}
