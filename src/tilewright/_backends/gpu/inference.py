"""Decides the register layout of each tile.

Layouts start at the ops that care, matrix products before global accesses, and spread in both directions through
everything else. The first layout to reach a tile stays. Cheap tiles get none: they are rebuilt wherever they are used.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from tilewright._backends.gpu.accesses import Accesses
from tilewright._backends.gpu.layout import Layout, blocked, replicated
from tilewright._backends.gpu.matrix import MatrixChoice
from tilewright._ir import Function, Op, Value
from tilewright._ir.ops import ACCESSES, merges

_Transfer = Callable[[Layout], Layout | None]


def operand_layout(op: Op, layout: Layout) -> Layout | None:
    """How a broadcast, reshape or permute needs its operand in order to give `layout` with nothing moving."""
    (source,) = op.operands
    if source.size == 1:
        return layout.collapse(range(len(layout.shape))).clip(source.shape)
    if op.kind == "broadcast":
        return layout.collapse(axis for axis, extent in enumerate(source.shape) if extent == 1)
    if op.kind == "permute":
        return layout.permute([op.attrs["axes"].index(axis) for axis in range(len(source.shape))])
    return layout.reshape(source.shape)


@dataclass
class Layouts:
    threads: int
    lanes: int
    #: Tiles made from constants, ranges and scalars alone.
    cheap: set[Value] = field(default_factory=set)
    #: Tiles whose layout a matrix unit dictates.
    from_matrix_unit: set[Value] = field(default_factory=set)
    chosen: dict[Value, Layout] = field(default_factory=dict)

    def of(self, value: Value) -> Layout:
        if value.size == 1:
            return replicated(value.shape, self.threads)
        return self.chosen.get(value) or blocked(value.shape, self.threads, self.lanes)


def infer_layouts(function: Function, choices: dict[Op, MatrixChoice], accesses: Accesses, layouts: Layouts) -> None:
    ops = list(function.body.walk())
    for op in ops:
        from_cheap = all(operand.size == 1 or operand in layouts.cheap for operand in op.operands)
        if op.kind in ("constant", "iota", "map", "broadcast", "reshape", "permute") and from_cheap:
            layouts.cheap.update(result for result in op.results if result.size > 1)
    links: dict[Value, list[tuple[Value, _Transfer]]] = defaultdict(list)
    for op in ops:
        for source, target, transfer in _links(op):
            links[source].append((target, transfer))

    def spread(anchors: Iterable[tuple[Value, Layout | None]]) -> None:
        queue = deque(anchors)
        while queue:
            value, layout = queue.popleft()
            if layout and value.size > 1 and value not in layouts.chosen and value not in layouts.cheap:
                layouts.chosen[value] = layout
                queue.extend((other, transfer(layout)) for other, transfer in links[value])

    spread((op.result, choice.acc) for op, choice in choices.items() if choice.unit)
    # An operand that is computed on the spot is best computed where the instruction wants it.
    for block in function.blocks():
        for op in (op for op in block.ops if op in choices):
            wanted = zip(op.operands, (choices[op].a, choices[op].b), strict=False)
            spread((tile, layout) for tile, layout in wanted if tile.op in block.ops and tile.made_by("map"))
    layouts.from_matrix_unit.update(layouts.chosen)
    spread((op.result, choice.acc) for op, choice in choices.items())
    for op in sorted((op for op in ops if op.kind in ACCESSES), key=lambda op: -accessed_tile(op).size):
        spread([(accessed_tile(op), accesses.best_layout(op, accessed_tile(op), layouts.threads, layouts.lanes))])
    for value in sorted((result for op in ops for result in op.results), key=lambda value: -value.size):
        if value not in layouts.chosen and value not in layouts.cheap:
            spread([(value, layouts.of(value))])


def accessed_tile(op: Op) -> Value:
    return op.result if op.results else op.operands[1 if op.kind == "store" else 2]


def _links(op: Op) -> Iterable[tuple[Value, Value, _Transfer]]:
    """Which tile's layout implies which other's, and how."""
    groups = merges(op) if op.blocks else []
    if op.kind == "map":
        groups = [(*op.operands, op.result)]
    elif op.kind in ("gather", "scatter", "atomic"):
        groups = [(*op.operands[1:], *op.results)]
    elif op.kind == "mma":
        groups = [(op.operands[2], op.result)]
    elif op.kind == "reduce":
        yield op.operands[0], op.result, lambda layout: layout.collapse([op.attrs["axis"]])
    elif op.kind in ("broadcast", "reshape", "permute"):
        yield op.result, op.operands[0], partial(operand_layout, op)
        if op.kind == "reshape":
            yield op.operands[0], op.result, lambda layout: layout.reshape(op.result.shape)
        elif op.kind == "permute":
            yield op.operands[0], op.result, lambda layout: layout.permute(op.attrs["axes"])
    for group in groups:
        yield from ((one, other, lambda layout: layout) for one in group for other in group if one is not other)
