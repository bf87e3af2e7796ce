"""What is known about each access to global memory: its alignment, its contiguous axis, what it may alias."""

import math

from tilewright._backends.gpu.layout import Layout, blocked
from tilewright._ir import VECTOR_BYTES, ArrayFacts, Function, Op, Value
from tilewright._ir.arrays import array_roots
from tilewright._ir.ops import WRITES
from tilewright._passes.integers import divisors


def starts_of(op: Op) -> list[Value]:
    return op.operands[2 if op.kind == "store" else 1 :]


class Accesses:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.roots = array_roots(function)
        self.divisors = divisors(function)
        writes = [op for op in function.body.walk() if op.kind in WRITES]
        self.written_groups = {group for op in writes for group in self.alias_groups(op)}

    def alias_groups(self, op: Op) -> set[int]:
        return {self.function.facts[root].alias_group for root in self.roots[op.operands[0]]}

    def is_read_only(self, op: Op) -> bool:
        """Whether nothing in the kernel can change what `op` reads."""
        return self.written_groups.isdisjoint(self.alias_groups(op))

    def facts(self, array: Value) -> ArrayFacts:
        if array in self.function.facts:
            return self.function.facts[array]
        if not (view := array.made_by("slice")):
            unit_axes = {self.function.facts[root].unit_axis for root in self.roots[array]}
            return ArrayFacts(-1, unit_axes.pop() if len(unit_axes) == 1 else None)
        whole = self.facts(view.operands[0])
        if view.attrs["axis"] != whole.unit_axis:
            return whole
        on_vector = self.divisors[view.operands[1]] * array.dtype.itemsize % VECTOR_BYTES == 0
        # Clamping may move the start to the array's end, but then the view is empty.
        return ArrayFacts(whole.alias_group, whole.unit_axis, whole.aligned and on_vector)

    def contiguous_axis(self, op: Op) -> int | None:
        """The axis of a loaded or stored tile that is contiguous in memory."""
        unit_axis, axes = self.facts(op.operands[0]).unit_axis, op.attrs.get("axes", ())
        return axes.index(unit_axis) if unit_axis in axes else None

    def vector_elems(self, op: Op) -> int:
        """The longest run along the contiguous axis that is certain to be aligned."""
        array = op.operands[0]
        facts = self.facts(array)
        if facts.unit_axis is None or not facts.aligned or self.contiguous_axis(op) is None:
            return 1
        return math.gcd(VECTOR_BYTES // array.dtype.itemsize, self.divisors[starts_of(op)[facts.unit_axis]])

    def best_layout(self, op: Op, tile: Value, threads: int, lanes: int) -> Layout:
        return blocked(tile.shape, threads, lanes, self.contiguous_axis(op), self.vector_elems(op))
