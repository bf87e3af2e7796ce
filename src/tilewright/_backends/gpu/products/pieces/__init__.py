"""Runs each of the user's blocks as several, if its tiles were sized for another GPU.

Rows, columns and batches of a product are independent until something reduces along them. So a block can be cut
along such an axis, through every op that the axis reaches, into pieces that are blocks of a longer grid.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright._backends.gpu.products.arrangements import crowded_product
from tilewright._backends.gpu.products.matrix import is_asynchronous_shape, products_of, unit_for
from tilewright._backends.gpu.products.pieces.cut import Cut, apply_cut, find_cut
from tilewright._backends.gpu.products.pieces.independence import find_dependence
from tilewright._backends.gpu.remarks import Remarks
from tilewright._backends.gpu.target import Target
from tilewright._ir import Function, Op

#: A product with fewer rows or columns than this loads too much for what it computes.
_FULL_RATE_EXTENT = 128
#: With fewer than this, it loads far too much.
_FEWEST_ROWS = 32
#: A matrix of a batch with fewer multiply-adds than this is not worth a block.
_LEAST_WORK = 16**3
_FACTORS = (2, 3, 5, 7)


def cut_blocks(function: Function, target: Target, remarks: Remarks) -> tuple[Function, int]:
    """The kernel of one piece, and the number of pieces to a block."""
    block = _Pieces(function, target, remarks)
    while op := next((op for op in products_of(block.function) if _is_large_batch(op, target)), None):
        if not block.cut(op, [(0, op.result.shape[0])], "tensor cores take no batch"):
            break
    while op := crowded_product(block.function, target):
        if not block.cut(op, _rows_or_columns(op, _FACTORS), "the accumulators do not fit the registers"):
            break
    if (op := crowded_product(block.function, target, with_operand=True)) and op.result.shape[0] > _FULL_RATE_EXTENT:
        block.cut(op, [(0, 2)], "the accumulators leave no registers for an operand", _FULL_RATE_EXTENT)
    # Whoever launches a kernel that strides over its work has left `num_ctas` multiprocessors for each block.
    strides = any(op.kind == "num_blocks" for op in function.body.walk())
    while strides and 2 * block.count <= (wanted := function.hints.get("num_ctas", 1)):
        op = max(products_of(block.function), key=lambda op: op.result.size)
        if not block.cut(op, _rows_or_columns(op, [2]), f"num_ctas is {wanted}", _FULL_RATE_EXTENT):
            break
    return block.function, block.count


def halve_block(function: Function, target: Target, remarks: Remarks) -> Function | None:
    """The kernel of half a block, along whichever axis of its largest product can be cut."""
    block, op = _Pieces(function, target, remarks), max(products_of(function), key=lambda op: op.result.size)
    return block.function if block.cut(op, _rows_or_columns(op, [2]), "shared memory is short", _FEWEST_ROWS) else None


@dataclass
class _Pieces:
    function: Function
    target: Target
    remarks: Remarks
    count: int = 1

    def cut(self, op: Op, options: Sequence[tuple[int, int]], why: str, shortest: int = 1) -> bool:
        """Takes the first of `options`, each an axis of `op` and a count, that repeats the least work."""
        cuts, reasons = list[Cut](), dict[int, str]()
        for axis, count in options:
            if isinstance(cut := self.consider(op, axis, count, shortest), Cut):
                cuts.append(cut)
            else:
                reasons.setdefault(axis, f"; along the {_axis_name(op, axis)}, {cut}")
        if not cuts:
            self.remarks.declined(op, f"{why}, but a block cannot be cut into pieces{''.join(reasons.values())}")
            return False
        cut = max(cuts, key=lambda cut: sum(_work(other) for other in cut.links if other.kind == "mma"))
        shape, along = "x".join(map(str, op.result.shape)), _axis_name(op, cut.axes[op.result])
        self.remarks.taken(op, f"{why}, so a block is cut in {cut.count} along the {along} of this {shape} product")
        self.function, self.count = apply_cut(self.function, cut), self.count * cut.count
        return True

    def consider(self, op: Op, axis: int, count: int, shortest: int) -> Cut | str:
        cut = find_cut(self.function, op.result, axis, count)
        if isinstance(cut, str):
            return cut
        for product in (other for other in cut.links if other.kind == "mma"):
            along = cut.axes[product.result]
            shape = tuple(n // count if index == along else n for index, n in enumerate(product.result.shape))
            was_fast, is_fast = (is_asynchronous_shape(product, self.target, each) for each in (None, shape))
            if shape[along] < shortest or (was_fast and not is_fast):
                return "they would be too small"
        return find_dependence(self.function, cut) or cut


def _work(product: Op) -> int:
    return product.result.size * product.operands[0].shape[-1]


def _is_large_batch(op: Op, target: Target) -> bool:
    batch = math.prod(op.result.shape[:-2])
    return batch > 1 and unit_for(op, target) is not None and _work(op) >= batch * _LEAST_WORK


def _axis_name(op: Op, axis: int) -> str:
    return ("batch", "rows", "columns")[axis - len(op.result.shape)]


def _rows_or_columns(op: Op, factors: Sequence[int]) -> list[tuple[int, int]]:
    """The longer first, which leaves the pieces the least to load."""
    shape = op.result.shape
    axes = sorted(range(len(shape))[-2:], key=lambda axis: -shape[axis])
    return [(axis, factor) for axis in axes for factor in factors if shape[axis] % factor == 0]
