"""Decides the register layout of each tile.

Layouts start at the ops that care, matrix products before global accesses, and spread in both directions through
everything else. The first layout to reach a tile stays. One that starts at an access is only tried at first, and is
amended to suit the ops that it reaches. Cheap tiles get none: they are rebuilt wherever they are used.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from tilewright._backends.gpu.layouts.layout import Layout, blocked, replicated, split_digits
from tilewright._backends.gpu.memory.accesses import Accesses
from tilewright._backends.gpu.products.matrix import MatrixChoice
from tilewright._ir import VECTOR_BYTES, Function, Op, Shape, Value
from tilewright._ir.ops import ACCESSES, LOOPS, accessed_tile, merges
from tilewright._passes.axes import ELEMENTWISE

_Transfer = Callable[[Layout], Layout | None]
_Anchor = tuple[Value, Layout | None]
#: A broadcast by up to this factor unpacks its elements, which had best stay in their threads.
_WIDEST_UNPACKING = 16
#: So many vectors make a line of the cache, and also one from each bank of shared memory.
_LINE_VECTORS = 8
_MOST_AMENDMENTS = 3
#: An access in a loop has the say of one outside it that is this much larger.
_LOOP_WEIGHT = 4
#: A thread may repeat others' work on up to this many elements.
_FEW_ELEMS = 4
#: A thread that holds more of a row than this has no registers left for what the rows share, such as weights.
_LONGEST_ROW_PART = 32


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

    def is_open(self, value: Value) -> bool:
        return value.size > 1 and value not in self.chosen and value not in self.cheap


def infer_layouts(function: Function, choices: dict[Op, MatrixChoice], accesses: Accesses, layouts: Layouts) -> None:
    ops = list(function.body.walk())
    for op in ops:
        from_cheap = all(operand.size == 1 or operand in layouts.cheap for operand in op.operands)
        if op.kind in ELEMENTWISE and from_cheap:
            layouts.cheap.update(result for result in op.results if result.size > 1)
    graph = _Graph(layouts, _MOST_AMENDMENTS * len(ops))
    depths = Counter(inner for op in ops if op.kind in LOOPS for inner in op.walk())
    for op in ops:
        graph.add(op, accesses, depths[op])

    layouts.chosen |= graph.spread((op.result, _in_runs(choice.acc)) for op, choice in choices.items() if choice.unit)
    # An operand that is computed on the spot is best computed where the instruction wants it.
    for block in function.blocks():
        local = {op for op in block.ops if op.kind == "map"}
        for op in (op for op in block.ops if op in choices):
            wanted = list(zip(op.operands, (choices[op].a, choices[op].b), strict=False))
            layouts.chosen |= graph.spread((tile, layout) for tile, layout in wanted if tile.op in local)
            # So is one that stays in registers, if it can be loaded that way and needs no shared memory at all.
            layouts.chosen |= graph.spread(wanted[side] for side in choices[op].kept if _is_in_vectors(*wanted[side]))
    layouts.from_matrix_unit.update(layouts.chosen)
    layouts.chosen |= graph.spread((op.result, choice.acc) for op, choice in choices.items())

    for op in ops:
        if op.kind == "broadcast" and op.result.size <= _WIDEST_UNPACKING * op.operands[0].size:
            graph.links[op.operands[0]].append((op.result, partial(_unpacked, op.result.shape)))
    weights = {op: accessed_tile(op).size * _LOOP_WEIGHT ** depths[op] for op in ops if op.kind in ACCESSES}
    for op in _by_precedence(weights):
        if layouts.is_open(tile := accessed_tile(op)):
            graph.settle(tile, accesses.best_layout(op, tile, layouts.threads, layouts.lanes))
    for value in sorted((result for op in ops for result in op.results), key=lambda value: -value.size):
        if layouts.is_open(value):
            graph.settle(value, layouts.of(value))


def _is_in_vectors(tile: Value, layout: Layout | None) -> bool:
    return layout is not None and layout.run(layout.inner) * tile.dtype.itemsize >= VECTOR_BYTES


def _in_runs(acc: Layout) -> Layout:
    """An interleaved accumulator has its neighbours in different instructions. All other ops want them side by side."""
    return acc if acc.run(1) > 1 else acc.leading(1)


def _by_precedence(weights: dict[Op, int]) -> list[Op]:
    """Among equals, a store of wider elements than were loaded is first: in their runs it would write half sectors."""
    sizes = {op: accessed_tile(op).dtype.itemsize for op in weights}
    narrowest = {weights[op]: sizes[op] for op in sorted(weights, key=lambda op: -sizes[op]) if op.kind == "load"}
    widening = {op for op in weights if op.kind == "store" and sizes[op] > narrowest.get(weights[op], sizes[op])}
    return sorted(weights, key=lambda op: (weights[op], sizes[op] * (op in widening)), reverse=True)


class _Graph:
    def __init__(self, layouts: Layouts, retries: int) -> None:
        self.layouts = layouts
        #: How many more tiles may be given a layout in vain. The bound keeps the time linear.
        self.retries = retries
        #: Which tile's layout implies which other's, and how.
        self.links: dict[Value, list[tuple[Value, _Transfer]]] = defaultdict(list)
        #: For each use of a tile that may object to its layout, what it would have instead.
        self.wishes: dict[Value, list[_Transfer]] = defaultdict(list)
        #: By the shape of the tile, and the number of loops around the reduction.
        self.reduced_axes: dict[tuple[Shape, int], set[int]] = defaultdict(set)

    def spread(self, anchors: Iterable[_Anchor]) -> dict[Value, Layout]:
        queue, reached = deque(anchors), {}
        while queue:
            value, layout = queue.popleft()
            if layout and value not in reached and self.layouts.is_open(value):
                reached[value] = layout
                queue.extend((other, transfer(layout)) for other, transfer in self.links[value] if other not in reached)
        return reached

    def settle(self, tile: Value, layout: Layout) -> None:
        reached, heard = self.spread([(tile, layout)]), set()
        for _ in range(_MOST_AMENDMENTS):
            wishes = ((wish, value) for value in reached for wish in self.wishes[value] if wish not in heard)
            wish, value = next(((w, v) for w, v in wishes if w(reached[v]) not in (None, reached[v])), (None, tile))
            if not wish or self.retries < 0:
                break
            heard.add(wish)
            if tile in (amended := self.spread([(value, wish(reached[value]))])):
                reached, amended = amended, reached
            self.retries -= len(amended)
        self.layouts.chosen |= reached

    def add(self, op: Op, accesses: Accesses, depth: int) -> None:
        for source, target, transfer in self._links(op):
            self.links[source].append((target, transfer))
        if op.kind in ("extract", "cat"):
            whole, part = (op.operands[0], op.result)[:: 1 if op.kind == "extract" else -1]
            self.wishes[whole].append(partial(self._parts_in_registers, part.shape))
        elif op.kind == "reduce":
            self.reduced_axes[op.operands[0].shape, depth].add(op.attrs["axis"])
            self.wishes[op.operands[0]].append(partial(self._rows_apart, op.attrs["axis"], depth))
        elif op.kind == "scan":
            self.wishes[op.result].append(partial(_scanned_in_registers, op.attrs["axis"]))
        elif op.kind in ACCESSES and (axis := accesses.contiguous_axis(op)) is not None:
            self.wishes[accessed_tile(op)].append(partial(self._transposable, axis))

    def _links(self, op: Op) -> Iterator[tuple[Value, Value, _Transfer]]:
        groups = merges(op) if op.blocks else []
        if op.kind in ("map", "scan", "take"):
            groups = [(*(tile for tile in op.operands if tile.shape == op.result.shape), op.result)]
        elif op.kind in ("gather", "scatter", "atomic"):
            groups = [(*op.operands[1:], *op.results)]
        elif op.kind == "mma":
            groups = [(op.operands[2], op.result)]
        elif op.kind == "reduce":
            yield op.operands[0], op.result, lambda layout: layout.collapse([op.attrs["axis"]])
        elif op.kind in ("broadcast", "reshape", "permute"):
            yield op.result, op.operands[0], partial(operand_layout, op)
            if op.kind == "reshape":
                yield op.operands[0], op.result, partial(_reshaped, op.result.shape)
            elif op.kind == "permute":
                yield op.operands[0], op.result, lambda layout: layout.permute(op.attrs["axes"])
        elif op.kind in ("extract", "cat"):
            for tile in op.operands if op.kind == "cat" else op.operands[:1]:
                yield tile, op.result, partial(self._resized, op.result.shape)
                yield op.result, tile, partial(self._resized, tile.shape)
        for group in groups:
            yield from ((one, other, _same) for one in group for other in group if one is not other)

    def _resized(self, shape: Shape, layout: Layout) -> Layout | None:
        """None if elements would change warps anyway, or if more of the threads' work would be copies or padding."""
        resized, lanes = layout.resize(shape), self.layouts.lanes
        if not resized or resized.count > max(_FEW_ELEMS, layout.count * math.prod(shape) / math.prod(layout.shape)):
            return None
        warps = [parts and parts[1] for each in (layout, resized) for parts in [split_digits(each.threads, lanes)]]
        return resized if warps[0] == warps[1] or math.prod(shape) > math.prod(layout.shape) else None

    def _parts_in_registers(self, shape: Shape, layout: Layout) -> Layout | None:
        """Each thread holds the same elements of every part."""
        cut = layout.resize(shape)
        if not cut or cut.threads == layout.threads or any(map(int.__mod__, layout.shape, shape)):
            return None
        if cut.threads[0].axis is None:  # no two lanes would be left to share a sector of memory
            return None
        part = blocked(shape, self.layouts.threads, self.layouts.lanes, layout.inner, layout.run(layout.inner))
        return None if part.is_replicated or part.is_padded else part.resize(layout.shape)

    def _rows_apart(self, axis: int, depth: int, layout: Layout) -> Layout | None:
        """As few warps as possible share a row, since each thread shuffles once for every row that it has a part in."""
        threads, lanes, rows = self.layouts.threads, self.layouts.lanes, layout.collapse([axis])
        axes = {
            a for (shape, d), some in self.reduced_axes.items() if shape == layout.shape and d >= depth for a in some
        }
        is_along = layout.inner == axis or layout.threads[0][1:] == (axis, 1)
        if not is_along or rows.count == 1 or len(axes) > 1:
            return None
        share = max(threads // math.prod(rows.shape), lanes)
        apart = blocked(layout.shape, threads, lanes, axis, layout.run(axis), row=share)
        held = apart.collapse([axis]).count
        return apart if apart.count <= min(layout.count, held * _LONGEST_ROW_PART) and held < rows.count else None

    def _transposable(self, axis: int, layout: Layout) -> Layout | None:
        """For an access that is contiguous along another axis than `layout`: each thread holds a patch with runs along
        both, so that it can transpose them in its registers and use wide accesses on both sides of shared memory."""
        if layout.inner == axis or layout.is_coalesced(axis) or layout.is_padded:
            return None
        patched = layout.adjacent(axis)
        line = split_digits(patched.threads[:1], _LINE_VECTORS)
        if not line or not patched.threads[1:]:
            return patched
        threads = (*line[0], *patched.threads[1:], *line[1])
        return (
            Layout(layout.shape, patched.registers, threads) if split_digits(threads, self.layouts.lanes) else patched
        )


def _same(layout: Layout) -> Layout:
    return layout


def _reshaped(shape: Shape, layout: Layout) -> Layout | None:
    """Padding along an axis of extent 1, such as that of a matrix unit with one row, goes with the axis."""
    units = [axis for axis, extent in enumerate(layout.shape) if extent == 1]
    return layout.reshape(shape) or layout.collapse(units).reshape(shape)


def _unpacked(shape: Shape, layout: Layout) -> Layout | None:
    return None if layout.is_replicated else layout.resize(shape)


def _scanned_in_registers(axis: int, layout: Layout) -> Layout | None:
    return None if layout.inner == axis else layout.adjacent(axis)
