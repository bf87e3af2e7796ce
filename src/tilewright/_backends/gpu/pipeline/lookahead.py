"""Repeats, for a later step of a loop, the code that leads to some of its loads."""

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from tilewright._backends.gpu.memory.accesses import Accesses
from tilewright._backends.gpu.pipeline.foresight import foresee
from tilewright._ir import Block, Op, Value
from tilewright._ir.dtypes import BY_NAME, int32
from tilewright._ir.ops import PURE, carried
from tilewright._passes.rewrite import Rewriter


class Step(NamedTuple):
    #: The step that lies `distance` after the one with this counter, or after the first.
    counter: Value | None
    distance: Value


class Lookahead:
    """Runs through the loop's steps in order. In between, the caller keeps its `state` in variables of the loop.

    Indices that come from memory, such as the numbers of pages, are loaded one step earlier still, so that no thread
    waits for them.
    """

    def __init__(self, rewriter: Rewriter, loop: Op, loads: list[Op], bounds: list[Value], accesses: Accesses) -> None:
        """`bounds` are the start, stop and step of a `for`, whose sequel they may take in."""
        found = foresee(loop, loads, accesses)
        assert found
        self.rewriter, self.build, self.loop, self.loads, self.ops = rewriter, rewriter.builder, loop, loads, found.ops
        self.bounds = bounds
        variables = [carried(loop)[number] for number in found.variables]
        conditions = loop.operands[:1] if loop.kind == "while" else []
        #: The state is a `while`'s condition and the variables, followed by the indices.
        self.args = [*conditions, *(arg for _, arg, _, _ in variables)]
        self.nexts = [*loop.blocks[0].yields[: len(conditions)], *(new for _, _, new, _ in variables)]
        self.indices = [op for op in loop.blocks[0].ops if op in self.ops and op.kind in ("load", "gather")]
        self.state = rewriter.read([*conditions, *(init for init, _, _, _ in variables)])
        #: Whether there is no state and no branch, and no harm in running the code past the loop's end.
        self.is_straight = not self.state and set(loop.blocks[0].ops).issuperset(loads) and all(map(_is_safe, self.ops))
        self.state += self.load_indices(Step(None, self.build.constant(0, int32)))

    def run(self, step: Step, begin: Callable[[Value], object], copy: Callable[[Op, list[Value]], None]) -> None:
        """`begin` is told whether the loop gets as far as this step, and `copy` is given each load and its operands."""
        going, copier = self.enter(step)
        begin(going)
        count, (body,) = len(self.args), self.loop.blocks
        variables, indices = self.state[:count], self.state[count:]
        copier.renamed.update(zip((op.result for op in self.indices), indices, strict=True))

        def advance() -> list[Value]:
            self.repeat(copier, body.ops, self.ops.difference(self.indices), copy)
            return copier.read(self.nexts)

        self.state = advance() if self.is_straight else self.branch(going, advance, variables)
        if indices:
            following = self.build.map("add", step.distance, self.build.constant(1, int32))
            self.state += self.load_indices(Step(step.counter, following))

    def load_indices(self, step: Step) -> list[Value]:
        if not self.indices:
            return []
        going, copier = self.enter(step)

        def load() -> list[Value]:
            ops = self.loop.blocks[0].ops
            copier.inline(Block(ops=[op for op in ops[: ops.index(self.indices[-1]) + 1] if op in self.ops]))
            return copier.read([op.result for op in self.indices])

        return self.branch(going, load, [self.zeros_like(op.result) for op in self.indices])

    def enter(self, step: Step) -> tuple[Value, Rewriter]:
        """Whether the loop has this step, and what copies ops into it."""
        build, copier = self.build, Rewriter()
        copier.builder, copier.renamed = build, dict(self.rewriter.renamed)
        if self.loop.kind == "while":
            copier.renamed.update(zip(self.args[1:], self.state[1:], strict=False))
            return self.state[0], copier
        copier.renamed.update(zip(self.args, self.state, strict=False))
        start, stop, stride = self.bounds
        counter, zero = step.counter or start, build.constant(0, stride.dtype)
        further = build.map("mul", build.cast(step.distance, stride.dtype), stride)
        copier.renamed[self.loop.blocks[0].args[0]] = build.map("add", counter, further)
        # The counter may wrap past the loop's end, so this counts the steps that are left.
        unsigned = BY_NAME[f"uint{stride.dtype.bitwidth}"]
        left = build.map("sub", build.map("sub", stop, counter), build.constant(1, stride.dtype))
        left, stride_bits, distance = (build.cast(x, unsigned) for x in (left, stride, step.distance))
        if stride.constant != 1:
            left = build.map("floordiv", left, stride_bits)
        going = build.map("ge", left, distance)
        if not step.counter:
            has_steps = build.map("and", build.map("lt", start, stop), build.map("gt", stride, zero))
            going = build.map("and", going, has_steps)
        return going, copier

    def repeat(
        self, copier: Rewriter, ops: Sequence[Op], needed: Container[Op], copy: Callable[[Op, list[Value]], None]
    ) -> None:
        for op in ops:
            self.build.location = op.location
            if op in needed:
                copier.inline(Block(ops=[op]))
            elif op in self.loads:
                copy(op, copier.read(op.operands))
            elif any(inner in self.loads for inner in op.walk()):
                branches = [Block(), Block()]
                for old, new in zip(op.blocks, branches, strict=True):
                    with self.build.inside(new):
                        self.repeat(copier, old.ops, needed, copy)
                self.build.op("if", copier.read(op.operands), [], branches)

    def zeros_like(self, tile: Value) -> Value:
        return self.build.constant(0.0 if tile.dtype.is_float else 0, tile.dtype, tile.shape)

    def branch(self, condition: Value, then: Callable[[], list[Value]], otherwise: list[Value]) -> list[Value]:
        with self.build.inside(Block()) as taken:
            taken.yields = then()
        types, skipped = [value.type for value in otherwise], Block(yields=list(otherwise))
        return list(self.build.op("if", [condition], types, [taken, skipped]).results)


def _is_safe(op: Op) -> bool:
    """A user's promise holds only for the steps that run."""
    return op.kind in PURE and op.attrs.get("fn") not in ("assume", "ptx")
