"""Fits K, the depth of each product, to shared memory and to the matrix instructions."""

import math
from collections import defaultdict
from collections.abc import Sequence

from tilewright._backends.gpu.memory.accesses import Accesses
from tilewright._backends.gpu.pipeline.roles import load_behind
from tilewright._backends.gpu.products.matrix import depth_step, operand_bytes, products_of
from tilewright._backends.gpu.remarks import Remarks
from tilewright._backends.gpu.target import Target
from tilewright._ir import Block, Function, Op, TileType, Value
from tilewright._ir.dtypes import int32
from tilewright._ir.ops import LOOPS
from tilewright._passes import optimize
from tilewright._passes.axes import ELEMENTWISE, Part, divides, links
from tilewright._passes.rewrite import Rewriter

#: Operands are split unless shared memory holds the first number of them, and then so that it holds the second.
_SLOTS, _FORCED_SLOTS, _TIGHT_SLOTS = (3, 4), (2, 4), (16, 16)
_PIPELINED_SLOTS = (2, 2)
#: In a software pipeline, up to this many steps are stages of the enclosing loop, which then never drains it.
_MOST_UNROLLED = 8
#: An operand is loaded and computed a step at a time if that takes no longer a chain of ops than this.
_LONGEST_CHAIN = 32
#: Multiply-adds beat padding if K is shorter than an instruction's by this factor, or the result smaller than this.
_MOST_PADDING, _FEWEST_RESULTS = 4, 128


def split_products(function: Function, target: Target, remarks: Remarks, tightly: bool) -> Function:
    """Makes a loop along K of each product whose operands leave no room for the next ones. Those that come from
    outside its block need no such room, nor does a computed left one; they count only if it must fit `tightly`."""
    slots = _TIGHT_SLOTS if tightly else _FORCED_SLOTS if "num_stages" in function.hints else _SLOTS
    slots = slots if tightly or target.has_roles else _PIPELINED_SLOTS
    limit, step_bytes = (target.shared_bytes // count for count in slots)
    steps = {}
    for block in function.blocks():
        local = set(block.ops)
        for op in (op for op in block.ops if op.kind == "mma"):
            a, b, _ = op.operands
            streamed = [tile for tile in ([a, b] if load_behind(a) else [b]) if tile.op in local]
            if operand_bytes([a, b] if tightly else streamed) > limit:
                depth, size_bytes = a.shape[-1], operand_bytes([a, b])
                fitting = [k for k in range(1, step_bytes * depth // size_bytes + 1) if depth % k == 0]
                k = max(fitting, key=lambda k: (math.gcd(k, depth_step(op, target)), k), default=1)
                steps[op] = depth // k
                remarks.taken(op, f"the operands take {size_bytes} bytes, so mma goes along K in steps of {k}")
    # Beside a step of multiply-adds, draining costs little, and their code is long.
    most_unrolled = _MOST_UNROLLED if target.matrix_units and not target.has_roles else 0
    return optimize(_Splitter(function, steps, most_unrolled).run(function)) if steps else function


class _Splitter(Rewriter):
    def __init__(self, function: Function, steps: dict[Op, int], most_unrolled: int) -> None:
        super().__init__()
        self.steps = steps
        in_loops = {inner for op in function.body.walk() if op.kind in LOOPS for inner in op.walk()}
        self.unrolled = {op for op in steps if op in in_loops and steps[op] <= most_unrolled}
        #: For each tile that can be made again anywhere, the longest chain of ops that this takes.
        self.chains: dict[Value, int] = {}
        accesses = Accesses(function)
        for op in function.body.walk():
            if op.kind in ELEMENTWISE or (op.kind in ("load", "gather") and accesses.is_read_only(op)):
                chain = max((self.chains.get(x, _LONGEST_CHAIN) for x in op.operands if x.size > 1), default=0)
                if chain < _LONGEST_CHAIN:
                    self.chains[op.result] = chain + 1

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op not in self.steps:
            return super().rewrite(op, operands)
        build, acc = self.builder, operands[2]
        if op in self.unrolled:
            for number in range(self.steps[op]):
                acc = self.step(op, build.constant(number, int32), acc)
            return [acc]
        bounds = [build.constant(bound, int32) for bound in (0, self.steps[op], 1)]
        with build.inside(Block([Value(bounds[0].type, name="step"), Value(acc.type, name=acc.name)])) as body:
            body.yields = [self.step(op, *body.args)]
        return build.op("for", [*bounds, acc], [acc.type], [body]).results

    def step(self, op: Op, number: Value, acc: Value) -> Value:
        (a, b, _), part, made = (
            op.operands,
            Part(self.builder, number, self.steps[op]),
            dict[tuple[Value, int], Value](),
        )
        factors = [self.part_of(tile, len(acc.shape) - back, part, made) for tile, back in ((a, 1), (b, 2))]
        self.builder.location = op.location
        return self.product(op, factors, acc)

    def part_of(self, tile: Value, axis: int | None, part: Part, made: dict[tuple[Value, int], Value]) -> Value:
        if axis is None:
            return self.renamed[tile]
        if (tile, axis) not in made:
            op = tile.op if tile in self.chains else None
            link = next((link for link in links(op) if link[-1] == axis), None) if op else None
            if op and link and divides(part.count, [*op.operands, tile], link):
                operands = [self.part_of(x, along, part, made) for x, along in zip(op.operands, link, strict=False)]
                self.builder.location = op.location
                (made[tile, axis],) = part.of(op, link, operands)
            else:
                made[tile, axis] = part.extract(self.renamed[tile], axis)
        return made[tile, axis]

    def product(self, op: Op, factors: list[Value], acc: Value) -> Value:
        build = self.builder
        if factors[0].shape[-1] > 1:
            return build.value("mma", [*factors, acc], acc.type, **op.attrs)
        # A row or a column alone may be too long for shared memory.
        terms = build.map("mul", *(build.broadcast(build.cast(tile, acc.dtype), acc.shape) for tile in factors))
        return build.map("add", acc, terms)


def pad_products(function: Function, target: Target, remarks: Remarks) -> Function:
    """Adds zeros to operands whose K is no multiple of the instruction's."""
    depths = {}
    for op in products_of(function):
        depth, step = op.operands[0].shape[-1], depth_step(op, target)
        if depth % step and depth * _MOST_PADDING >= step and op.result.size >= _FEWEST_RESULTS:
            depths[op] = depth + -depth % step
            remarks.taken(op, f"K is padded with zeros from {depth} to {depths[op]}")
    return optimize(_Padder(depths).run(function)) if depths else function


class _Padder(Rewriter):
    def __init__(self, depths: dict[Op, int]) -> None:
        super().__init__()
        self.depths = depths
        self.needs: dict[Value, list[tuple[int, int]]] = defaultdict(list)
        for op, depth in depths.items():
            for tile, axis in zip(op.operands, (1, 0), strict=False):
                self.needs[tile].append((axis, depth))

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op in self.depths:
            operands[:2] = (self.pad(tile, axis, self.depths[op]) for tile, axis in zip(operands, (1, 0), strict=False))
        results = super().rewrite(op, operands)
        # A tile is padded where it is made, too. The products then share that, and a loop does not repeat it.
        for old, new in zip(op.results, results, strict=True):
            for axis, depth in self.needs[old]:
                self.pad(new, axis, depth)
        return results

    def pad(self, tile: Value, axis: int, depth: int) -> Value:
        def shape(extent: int) -> tuple[int, ...]:
            return tuple(extent if index == axis else n for index, n in enumerate(tile.shape))

        zeros = self.builder.constant(0.0 if tile.dtype.is_float else 0, tile.dtype, shape(depth - tile.shape[axis]))
        return self.builder.value("cat", [tile, zeros], TileType(tile.dtype, shape(depth)), axis=axis)
