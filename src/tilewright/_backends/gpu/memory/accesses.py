"""What is known about each access to global memory: its alignment, its contiguous axis, what it may alias."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from tilewright._backends.gpu.layouts.layout import Layout, blocked
from tilewright._ir import VECTOR_BYTES, ArrayFacts, Function, ListType, Op, Value
from tilewright._ir.arrays import array_roots, changing_groups
from tilewright._ir.ops import WRITES, accessed_tile, starts_of
from tilewright._passes.divisors import divisors
from tilewright._passes.rewrite import count_uses
from tilewright._passes.runs import Pattern, run_patterns


def pads_with_zero(load: Op) -> bool:
    padding = load.attrs["padding"] if "axes" in load.attrs else load.operands[2].constant
    return padding is not None and repr(float(padding)) == "0.0"


def _is_narrow_sum(op: Op) -> bool:
    """The only atomics that come in vectors."""
    return op.attrs.get("fn") == "add" and op.result.dtype.is_float and op.result.dtype.itemsize <= 4


@dataclass(frozen=True)
class Runs:
    """A thread moves `length` consecutive registers as one, once it has checked what the compiler could not prove."""

    length: int = 1
    #: Whether the array's address is aligned, and whether the index along its unit axis is.
    check_address: bool = False
    check_index: bool = False
    #: Which elements tell whether the run is contiguous, and wholly accessed or wholly skipped.
    check_elements: Literal["first", "ends", "all"] = "first"

    @property
    def is_certain(self) -> bool:
        return self == Runs(self.length)


class Accesses:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.roots = array_roots(function)
        self._patterns: dict[tuple[int, bool], dict[Value, tuple[Pattern, ...]]] = {}
        ops = list(function.body.walk())
        self.written_groups = changing_groups(function, self.roots)
        roots = [self.roots[op.operands[0]] for op in ops if op.kind in ("load", "store")]
        #: How many loads and stores go to arrays out of lists.
        self.listed_tiles = sum(any(isinstance(root.type, ListType) for root in some) for some in roots)

    @cached_property
    def divisors(self) -> dict[Value, int]:
        return divisors(self.function)

    @cached_property
    def _hoped_divisors(self) -> dict[Value, int]:
        return divisors(self.function, hopeful=True)

    @cached_property
    def _uses(self) -> Counter[Value]:
        return count_uses(self.function.body)

    def alias_groups(self, op: Op) -> set[int]:
        return {self.function.facts[root].alias_group for root in self.roots[op.operands[0]]}

    def is_read_only(self, op: Op) -> bool:
        """Whether nothing in the kernel can change what `op` reads."""
        return "order" not in op.attrs and self.written_groups.isdisjoint(self.alias_groups(op))

    def only_writes(self, op: Op) -> bool:
        return op.kind in WRITES and not any(self._uses[result] for result in op.results)

    def facts(self, array: Value, hopeful: bool = False) -> ArrayFacts:
        views = []
        while view := array.made_by("item", "flat", "slice"):
            views.append(view)
            array = view.operands[0]
        if not (facts := self.function.facts.get(array)):
            roots = [self.function.facts[root] for root in self.roots[array]]
            unit_axis = roots[0].unit_axis if len({root.unit_axis for root in roots}) == 1 else None
            facts = ArrayFacts(-1, unit_axis, hopeful and unit_axis is not None and all(root.aligned for root in roots))
        for view in reversed(views):
            facts = self._facts_of_view(view, facts, hopeful)
        return facts

    def _facts_of_view(self, view: Op, whole: ArrayFacts, hopeful: bool) -> ArrayFacts:
        if view.kind == "flat":
            whole_vectors = whole.aligned and whole.whole_vectors
            return replace(whole, unit_axis=0, aligned=whole.aligned or hopeful, whole_vectors=whole_vectors)
        if view.kind == "item" or view.attrs["axis"] != whole.unit_axis:
            return whole
        known = self._hoped_divisors if hopeful else self.divisors
        start, stop = (known[bound] * view.result.dtype.itemsize % VECTOR_BYTES == 0 for bound in view.operands[1:])
        # Clamping may move the start to the array's end, but then the view is empty.
        return replace(whole, aligned=whole.aligned and start, whole_vectors=whole.whole_vectors and start and stop)

    def contiguous_axis(self, op: Op) -> int | None:
        """The axis of the tile that is contiguous in memory; for indices, the one that is likely to be."""
        unit_axis = self.facts(op.operands[0]).unit_axis
        if "axes" in op.attrs:
            return op.attrs["axes"].index(unit_axis) if unit_axis in op.attrs["axes"] else None
        shape = accessed_tile(op).shape
        return next((axis for axis in reversed(range(len(shape))) if self._counts(op, axis, 2, hopeful=True)), None)

    def vector_elems(self, op: Op) -> int:
        """The longest run along the contiguous axis that is likely to be aligned."""
        array, axis = op.operands[0], self.contiguous_axis(op)
        facts = self.facts(array, hopeful=True)
        if axis is None or not facts.aligned or ("order" in op.attrs and not _is_narrow_sum(op)):
            return 1
        length = math.gcd(VECTOR_BYTES // array.dtype.itemsize, accessed_tile(op).shape[axis])
        while length > 1 and not (self._counts(op, axis, length, True) and self.is_round(op, length, hopeful=True)):
            length //= 2
        return length

    def best_layout(self, op: Op, tile: Value, threads: int, lanes: int) -> Layout:
        # Into a ring, one panel at a time, so that a thread's runs are all swizzled alike.
        vector, buffer = self.vector_elems(op), op.attrs["stream"].buffer if "fill" in op.attrs else None
        row = buffer.swizzle_bytes // (vector * tile.dtype.itemsize) if buffer else 0
        return blocked(tile.shape, threads, lanes, self.contiguous_axis(op), vector, row)

    def runs(self, op: Op, layout: Layout) -> Runs:
        axis = self.contiguous_axis(op)
        if axis is None or (length := math.gcd(self.vector_elems(op), layout.run(axis))) == 1:
            return Runs()
        facts = self.facts(op.operands[0])
        mask = "equal" if "axes" in op.attrs else self._pattern(op.operands[1], axis, length, False).trend
        runs = Runs(length, check_address=not facts.aligned, check_index=not self.is_round(op, length))
        if not self._counts(op, axis, length) or mask not in ("equal", "prefix"):
            return replace(runs, check_elements="all")
        return runs if mask == "equal" and facts.whole_vectors else replace(runs, check_elements="ends")

    def axes_on_grid(self, op: Op, extents: Sequence[int]) -> set[int]:
        """The array's axes along which a piece of the tile with these `extents` is wholly outside if it starts below
        zero."""
        pairs = zip(op.attrs.get("axes", ()), extents, strict=False)
        return {axis for axis, n in pairs if axis is not None and self.divisors[starts_of(op)[axis]] % n == 0}

    def is_round(self, op: Op, length: int, hopeful: bool = False) -> bool:
        """Whether each run of `length` along the contiguous axis starts at a multiple of that."""
        unit_axis, axis = self.facts(op.operands[0]).unit_axis, self.contiguous_axis(op)
        assert unit_axis is not None and axis is not None
        start = starts_of(op)[unit_axis]
        if "axes" in op.attrs:
            return (self._hoped_divisors if hopeful else self.divisors)[start] % length == 0
        return self._pattern(start, axis, length, hopeful).divisor % length == 0

    def equal_elems(self, tile: Value, layout: Layout) -> int:
        """How many registers in a row hold the same number, as in a mask for the end of an aligned row."""
        length = math.gcd(layout.run(layout.inner), VECTOR_BYTES // 2) if layout.count > 1 else 1
        while length > 2 and self._pattern(tile, layout.inner, length, False).trend != "equal":
            length //= 2
        return length if length > 2 else 1

    def _counts(self, op: Op, axis: int, length: int, hopeful: bool = False) -> bool:
        """Whether runs along `axis` step through the array's unit axis, and stay put on its others."""
        unit_axis = self.facts(op.operands[0]).unit_axis
        if "axes" in op.attrs or unit_axis is None:
            return unit_axis is not None
        trends = [self._pattern(index, axis, length, hopeful).trend for index in starts_of(op)]
        return trends == ["counting" if other == unit_axis else "equal" for other in range(len(trends))]

    def _pattern(self, tile: Value, axis: int, length: int, hopeful: bool) -> Pattern:
        if (length, hopeful) not in self._patterns:
            known = self._hoped_divisors if hopeful else self.divisors
            self._patterns[length, hopeful] = run_patterns(self.function, length, known, hopeful)
        return self._patterns[length, hopeful][tile][axis]
