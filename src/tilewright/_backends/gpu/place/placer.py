"""Gives each tile its home, and moves it wherever a use needs it elsewhere."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tilewright._backends.gpu.layouts.banks import choose_buffer, natural_buffer
from tilewright._backends.gpu.layouts.inference import Layouts, operand_layout
from tilewright._backends.gpu.layouts.layout import Layout
from tilewright._backends.gpu.memory.accesses import Accesses
from tilewright._backends.gpu.place.mover import Mover, in_registers, same_threads
from tilewright._backends.gpu.placed import InRegisters, InShared, layout_of
from tilewright._backends.gpu.products.matrix import MatrixChoice
from tilewright._backends.gpu.remarks import Remarks
from tilewright._ir import ArrayType, Block, Function, Op, TileType, Value
from tilewright._ir.ops import LOOPS
from tilewright._passes.axes import ELEMENTWISE

_Rule = Callable[["Placer", Op], Sequence[Value]]
_RULES: dict[str, _Rule] = {}


def places(*kinds: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


@dataclass
class Placer(Mover):
    accesses: Accesses
    layouts: Layouts
    choices: dict[Op, MatrixChoice]
    stage_stores: bool
    remarks: Remarks

    def run(self, function: Function) -> Function:
        #: Each tile as its op leaves it, and the block in which that is.
        self.homes: dict[Value, tuple[Value, Block]] = {}
        #: For each open block, the forms that it has made of each tile.
        self.forms: dict[Block, dict[Value, dict[TileType, Value]]] = {}
        body = self.block(function.body, function.body.args, [])
        facts = {self.home(array): known for array, known in function.facts.items()}
        return replace(function, body=body, facts=facts)

    # ---- Getting a tile where it is needed

    def home(self, value: Value) -> Value:
        return self.homes[value][0]

    def type_like(self, value: Value) -> InRegisters | ArrayType:
        return value.type if isinstance(value.type, ArrayType) else in_registers(value, self.layouts.of(value))

    def like(self, value: Value, model: Value) -> Value:
        """`value`, in the layout that was chosen for `model`."""
        return self.home(value) if isinstance(value.type, ArrayType) else self.get(value, self.layouts.of(model))

    def scalars(self, values: Sequence[Value]) -> list[Value]:
        return [self.like(value, value) for value in values]

    def is_shared(self, value: Value) -> bool:
        return value in self.homes and isinstance(self.home(value).type, InShared)

    def made(self, value: Value) -> dict[TileType, Value]:
        """The forms of a tile that are in scope."""
        return {type_: form for forms in self.forms.values() for type_, form in forms.get(value, {}).items()}

    def form(self, value: Value, type_: TileType, make: Callable[[], Value]) -> Value:
        if not (form := self.made(value).get(type_)):
            form = self.forms[self.build.block].setdefault(value, {})[type_] = make()
            form.name = form.name or value.name
        return form

    def get(self, value: Value, layout: Layout) -> Value:
        if value in self.layouts.cheap:
            return self.rebuild(value, layout)
        type_, home = in_registers(value, layout), self.home(value)
        return home if home.type == type_ else self.form(value, type_, lambda: self.convert(value, layout))

    def convert(self, value: Value, layout: Layout) -> Value:
        home = self.home(value)
        if not self.is_shared(value):
            if same_threads(layout_of(home), layout):
                return self.recast("renumber", home, layout)
            if route := self.route([home], layout):
                return self.follow(route, [home], layout)
        return self.fetch(value, layout)

    def rebuild(self, value: Value, layout: Layout) -> Value:
        """A cheap tile. Its operands come first, with no recursion, since the chain may be as long as the kernel."""

        def is_made(tile: Value, wanted: Layout) -> bool:
            return in_registers(tile, wanted) in self.made(tile)

        stack = [(value, layout)]
        while stack:
            tile, wanted = stack[-1]
            if is_made(tile, wanted):
                stack.pop()
                continue
            assert tile.op
            needs = [(x, each) for x, each in self.needs(tile.op, wanted) if x in self.layouts.cheap]
            if missing := [need for need in needs if not is_made(*need)]:
                stack += reversed(missing)
            else:
                self.form(tile, in_registers(tile, wanted), partial(self.compute, tile.op, wanted))
        return self.made(value)[in_registers(value, layout)]

    def fetch(self, value: Value, layout: Layout, where: Sequence[Value] = (), **attrs: Any) -> Value:
        """By way of shared memory. `where` and `attrs` are as for `from_shared`."""
        if buffer := self.buffer_for(value, layout):
            return self.read(buffer, layout, where, **attrs)
        return self.relay([self.source(value)], layout, value.shape, where, **attrs)

    def source(self, value: Value) -> Value:
        return self.like(value, value) if value in self.layouts.cheap else self.home(value)

    def buffer_for(self, value: Value, layout: Layout) -> Value | None:
        """One from which `layout` can read the tile, if there is room."""
        if self.is_shared(value):
            return self.home(value)
        buffer = next((form for type_, form in self.made(value).items() if isinstance(type_, InShared)), None)
        if buffer or self.needs_pieces(value):
            return buffer
        layouts = [layout_of(self.source(value)), layout]
        return self.buffer(value, choose_buffer(value.dtype, value.shape, layouts, self.target))

    def way_through_shared(self, value: Value, layout: Layout) -> Value | None:
        """The buffer that `get` would read, if any."""
        if value in self.layouts.cheap:
            return None
        home = self.home(value)
        stays = not self.is_shared(value) and (same_threads(layout_of(home), layout) or self.route([home], layout))
        return None if stays else self.buffer_for(value, layout)

    def acquire(self, load: Op) -> Value:
        """The tile of a load that has run ahead, in its ring."""
        attrs = {name: load.attrs[name] for name in ("stream", "pipeline") if name in load.attrs}
        return self.build.value("acquire", [], load.attrs["stream"].buffer, **attrs)

    def buffer(self, value: Value, wanted: InShared | None = None) -> Value:
        """`value` in shared memory. It is written where it is defined, so that a loop does not write it again."""
        is_cheap = value in self.layouts.cheap
        home, block = (self.like(value, value), self.build.block) if is_cheap else self.homes[value]
        if isinstance(home.type, InShared):
            if wanted in (None, home.type):
                return home
            with self.build.inside(block):
                home = self.read(home, self.layouts.of(value))
        type_ = wanted or buffer_type(home)
        with self.build.inside(block):
            return self.form(value, type_, lambda: self.write([home], type_))

    def emit(self, op: Op, operands: Sequence[Value], layout: Layout, **attrs: Any) -> Value:
        return self.build.value(op.kind, operands, in_registers(op.result, layout), **op.attrs, **attrs)

    def needs(self, op: Op, layout: Layout) -> list[tuple[Value, Layout]]:
        """The layout of each operand of an op that works in any."""
        if op.kind in ("constant", "iota", "map"):
            return [(operand, layout) for operand in op.operands]
        return [(op.operands[0], operand_layout(op, layout) or self.layouts.of(op.operands[0]))]

    def compute(self, op: Op, layout: Layout) -> Value:
        operands = [self.get(*need) for need in self.needs(op, layout)]
        if op.kind == "reshape" and not operand_layout(op, layout):
            return self.move(operands[0], layout)
        is_bound = op.attrs.get("fn") in ("lt", "le", "gt", "ge") and op.operands[0].dtype.is_integer
        if is_bound and (equal := self.accesses.equal_elems(op.result, layout)) > 1:
            return self.emit(op, operands, layout, equal_elems=equal)
        return self.emit(op, operands, layout)

    def view(self, op: Op) -> Value | None:
        """A permute or reshape of a tile that lives in shared memory, if it can leave the bytes where they are."""
        if not self.is_shared(op.operands[0]):
            return None
        home = self.home(op.operands[0])
        assert isinstance(home.type, InShared)
        type_ = home.type.permute(op.attrs["axes"]) if op.kind == "permute" else home.type.reshape(op.result.shape)
        return self.build.value(op.kind, [home], type_, **op.attrs) if type_ else None

    # ---- The ops

    def block(self, block: Block, args: Sequence[Value], models: Sequence[Value]) -> Block:
        """`args` and `models` are the values whose layouts the block's arguments and yields take."""
        new = Block([Value(self.type_like(like), name=arg.name) for arg, like in zip(block.args, args, strict=True)])
        self.homes.update((old, (arg, new)) for old, arg in zip(block.args, new.args, strict=True))
        self.forms[new] = {}
        with self.build.inside(new):
            for op in block.ops:
                if not self.layouts.cheap.intersection(op.results):
                    self.build.location = op.location
                    for old, result in zip(op.results, self.place(op), strict=True):
                        result.name = result.name or old.name
                        self.homes[old] = result, new
            new.yields = [self.like(value, model) for value, model in zip(block.yields, models, strict=True)]
        del self.forms[new]
        return new

    def place(self, op: Op) -> Sequence[Value]:
        if op.blocks:
            return self.control(op)
        if op.kind in _RULES:
            return _RULES[op.kind](self, op)
        if op.kind in ("permute", "reshape") and (view := self.view(op)):
            return [view]
        if op.kind in ELEMENTWISE:
            return [self.compute(op, self.layouts.of(op.result))]
        types = [self.type_like(result) for result in op.results]
        return self.build.op(op.kind, self.scalars(op.operands), types, **op.attrs).results

    def control(self, op: Op) -> Sequence[Value]:
        def models(values: list[Value]) -> list[Value]:
            return [*values[: len(values) - len(op.results)], *op.results]

        operands = list(map(self.like, op.operands, models(op.operands) if op.kind in LOOPS else op.operands))
        blocks = [self.block(b, models(b.args) if op.kind in LOOPS else [], models(b.yields)) for b in op.blocks]
        self.build.location = op.location
        return self.build.op(op.kind, operands, [self.type_like(result) for result in op.results], blocks).results


def buffer_type(tile: Value) -> InShared:
    return natural_buffer(tile.dtype, layout_of(tile))
