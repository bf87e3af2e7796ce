"""Spares the operands of products conversions, and a second trip through shared memory.

An asynchronous unit reads its right operand from there, and only in some forms. Any other form must go from its ring
through registers to a buffer, with barriers on every step. The left operand may simply stay in registers.
"""

from collections import defaultdict
from collections.abc import Container, Sequence

from tilewright._backends.gpu.memory.accesses import Accesses
from tilewright._backends.gpu.pipeline.roles import load_behind
from tilewright._backends.gpu.products.arrangements import crowded_product
from tilewright._backends.gpu.products.matrix import (
    is_asynchronous_shape,
    operand_bytes,
    products_of,
    unit_for,
)
from tilewright._backends.gpu.remarks import Remarks
from tilewright._backends.gpu.target import Target
from tilewright._ir import Block, Function, Op, TileType, Value
from tilewright._ir.dtypes import bfloat16, float16, float32, tfloat32
from tilewright._ir.ops import LOOPS, carried
from tilewright._passes import optimize
from tilewright._passes.axes import links
from tilewright._passes.rewrite import Rewriter

#: The rows of a transposed result lie across warps, which makes them slow to reduce. So a swap must save this factor.
_LEAST_SAVING = 4
_HALVES = (float16, bfloat16)


def narrow_operands(function: Function, remarks: Remarks) -> Function:
    """Multiplies 16-bit floats as they are, if both operands were only widened from them. The products are exact."""
    narrow = {}
    for op in products_of(function):
        a, b = (_before_widening(tile) for tile in op.operands[:2])
        if a.dtype == b.dtype != op.operands[0].dtype and a.dtype in _HALVES and op.result.dtype == float32:
            narrow[op] = a, b
            remarks.taken(op, f"mma takes its operands as the {a.dtype} that they were converted from")
    return optimize(_Narrower(narrow).run(function)) if narrow else function


def _before_widening(tile: Value) -> Value:
    """The tile of which this is a view, in a dtype that holds every 16-bit float."""
    while tile.op and tile.dtype in (float32, tfloat32):
        if not tile.made_by("permute", "reshape") and tile.op.attrs != {"fn": "cast"}:
            break
        tile = tile.op.operands[0]
    return tile


class _Narrower(Rewriter):
    def __init__(self, sources: dict[Op, tuple[Value, Value]]) -> None:
        super().__init__()
        self.sources = sources

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op in self.sources:
            operands[:2] = map(self.view, op.operands, self.sources[op])
        return super().rewrite(op, operands)

    def view(self, tile: Value, source: Value) -> Value:
        if tile is source or not tile.op:
            return self.renamed[source]
        inner = self.view(tile.op.operands[0], source)
        if tile.op.kind == "map":
            return inner
        return self.builder.value(tile.op.kind, [inner], TileType(inner.dtype, tile.shape), **tile.op.attrs)


def round_in_loads(function: Function) -> Function:
    """Marks the loads that may give tfloat32 for float32, as a copy engine can, because all their users round."""
    function = Rewriter().run(function)
    ops = list(function.body.walk())
    exact = {value for block in function.blocks() for value in block.yields}
    for op in reversed(ops):
        is_view = op.kind in ("permute", "reshape") and op.result not in exact
        if not is_view and not (op.attrs.get("fn") == "cast" and op.result.dtype == tfloat32):
            exact.update(op.operands)
        if op.kind == "load" and op.result.dtype == float32 and op.result not in exact:
            op.attrs["to_tfloat32"] = True
    return function


def swap_operands(function: Function, target: Target, remarks: Remarks) -> Function:
    """Computes `a @ b` as `(b.T @ a.T).T` if that moves far less: where `b` is converted on the way or lies the wrong
    way round, or `a` has too few rows. Products feed each other, so all that can be swapped are, or none."""
    accesses, swapped = Accesses(function), []
    moved: dict[bool, int] = defaultdict(int)
    for block in function.blocks():
        local = set(block.ops)
        for op in (op for op in block.ops if op.kind == "mma"):
            if is_asynchronous_shape(op, target, op.result.shape[::-1]):
                swapped.append(op)
                moved[True] += _moved_bytes(op, 0, local, accesses, target)
                is_fast = is_asynchronous_shape(op, target)
                moved[False] += (
                    _moved_bytes(op, 1, local, accesses, target) if is_fast else operand_bytes(op.operands[:2])
                )
    if moved[False] <= _LEAST_SAVING * moved[True]:
        return function
    transposed = optimize(_Swapper(set(swapped)).run(function))
    if crowded_product(transposed, target):
        return function
    for op in swapped:
        remarks.taken(op, "mma swaps its operands and transposes them, so that fewer pass through registers")
    return transposed


def _moved_bytes(op: Op, side: int, local: Container[Op | None], accesses: Accesses, target: Target) -> int:
    """What each step must write to shared memory, if the unit is to read operand number `side` from there."""
    tile, unit = op.operands[side], unit_for(op, target)
    assert unit
    if tile.op not in local:
        return 0
    load = load_behind(tile)
    if load and (load.result.dtype == tile.dtype or "to_tfloat32" in load.attrs):
        is_along_k = _source_axis(tile, 1 - side, load) == accesses.contiguous_axis(load)
        if is_along_k or tile.dtype.itemsize in unit.transposable_itemsizes:
            return 0
    return operand_bytes([tile])


def _source_axis(tile: Value, axis: int | None, source: Op) -> int | None:
    while tile.op and tile.op is not source:
        if tile.op.kind != "cat":
            axis = next((link[0] for link in links(tile.op) if link[-1] == axis), None)
        tile = tile.op.operands[0]
    return axis


class _Swapper(Rewriter):
    def __init__(self, products: set[Op]) -> None:
        super().__init__()
        self.products = products

    def transpose(self, tile: Value) -> Value:
        return self.builder.permute(tile, (1, 0))

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.kind in LOOPS:
            return self.loop(op, operands)
        if op not in self.products:
            return super().rewrite(op, operands)
        build, (a, b, acc) = self.builder, map(self.transpose, operands)
        if last := operands[1].made_by("map"):
            # Only an operand that ends in a map is computed where the instruction wants it.
            b = build.value("map", list(map(self.transpose, last.operands)), b.type, **last.attrs)
        return [self.transpose(build.value("mma", [b, a, acc], acc.type, **op.attrs))]

    def loop(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        """A variable that takes a swapped product is itself transposed, so that the product can stay in flight."""
        build, (old,) = self.builder, op.blocks
        turned = [following.op in self.products for _, _, following, _ in carried(op)]

        def turn(values: Sequence[Value]) -> list[Value]:
            flags = [*[False] * (len(values) - len(turned)), *turned]
            return [self.transpose(value) if flag else value for value, flag in zip(values, flags, strict=True)]

        operands = turn(operands)
        types = [value.type for value in operands[len(operands) - len(turned) :]]
        counter = [arg.type for arg in old.args[: len(old.args) - len(turned)]]
        body = Block([Value(type_, name=arg.name) for type_, arg in zip(counter + types, old.args, strict=True)])
        with build.inside(body):
            self.renamed.update(zip(old.args, turn(body.args), strict=True))
            body.yields = turn(self.inline(old))
        build.location = op.location
        return turn(build.op(op.kind, operands, types, [body]).results)
