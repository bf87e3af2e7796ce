"""Starts the loads of a loop some steps early, in kernels that have no loader.

A loop that waits for each of its loads in turn has too few bytes on their way to keep memory busy. Where it can, each
thread copies its own part of later tiles into a stash in shared memory, which takes no barrier. Otherwise it asks L2
for them. Either is a copy of the load with the attribute `ahead`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

from tilewright._backends.gpu.memory.accesses import Accesses
from tilewright._backends.gpu.memory.caching import arrays_read_again
from tilewright._backends.gpu.memory.copies import SHORTEST_COPY_BYTES
from tilewright._ir import Block, Function, Op, TileType, Value
from tilewright._ir.dtypes import float32, int32, int64
from tilewright._ir.ops import PURE
from tilewright._passes.blocks import block_axes
from tilewright._passes.rewrite import Rewriter, has_ops

#: The counter of the loop that starts the loads of the first steps.
FIRST_STEPS = "ahead"
#: What a block keeps on its way. A multiprocessor needs no more than the first.
_ENOUGH_BYTES, _STASHED_BYTES_PER_THREAD, _PREFETCHED_BYTES_PER_THREAD = 32 << 10, 256, 48
_FEWEST_BYTES, _MOST_STEPS = 256, 7
#: Blocks to a multiprocessor. They share what it keeps on its way, since memory slows down if asked for much more.
_CROWDS = (1, 2, 4)


@dataclass(eq=False)
class Stash:
    """The slots of one loop. Each holds a tile for each of the `loads`."""

    slots: int
    loads: dict[object, Op] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"{self.slots} slots"


def prefetch_loads(function: Function, threads: int, processors: int, has_room: bool) -> Function:
    return _Prefetcher(function, threads, processors, has_room).run(function) if has_ops(function, "for") else function


def _bytes(load: Op) -> int:
    return load.result.size * load.result.dtype.itemsize


class _Prefetcher(Rewriter):
    def __init__(self, function: Function, threads: int, processors: int, has_room: bool) -> None:
        super().__init__()
        self.processors = processors
        self.threads, self.has_room, self.stages = threads, has_room, function.hints.get("num_stages")
        self.accesses, self.block_axes = Accesses(function), block_axes(function)
        self.read_again = arrays_read_again(function)
        self.arrays_seen: set[Value] = set()
        self.stashes: dict[Op, Stash] = {}

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.kind == "for" and operands[0].dtype == int32 and not any("pipeline" in x.attrs for x in op.walk()):
            loads = self.uncached_loads(op)
            if sum(map(_bytes, loads)) >= _FEWEST_BYTES and self.stages != 1:
                return self.loop(op, operands, loads)
        results = super().rewrite(op, operands)
        if stash := self.stashes.get(op):
            stash.loads[op] = self.builder.block.ops[-1]
            stash.loads[op].attrs.update(stash=stash, key=op)
        return results

    def uncached_loads(self, loop: Op) -> list[Op]:
        """What all blocks share, or have read before, is in a cache already."""
        (body,), is_own = loop.blocks, any(self.block_axes[bound] for bound in loop.operands[:3])
        loads = _foreseeable_loads(body)
        loads = [
            op for op in loads if (is_own or self.block_axes[op.result]) and op.operands[0] not in self.arrays_seen
        ]
        self.arrays_seen.update(load.operands[0] for load in loads)
        return loads

    def can_stash(self, load: Op) -> bool:
        """A stash takes its room from L1, where a second pass over the same data would find it."""
        is_copyable = self.accesses.vector_elems(load) * load.result.dtype.itemsize >= SHORTEST_COPY_BYTES
        is_wanted = self.has_room and load.operands[0] not in self.read_again
        return is_copyable and is_wanted and self.accesses.is_read_only(load)

    def loop(self, loop: Op, operands: list[Value], loads: list[Op]) -> Sequence[Value]:
        build, (old,), stashed = self.builder, loop.blocks, list(filter(self.can_stash, loads))
        per_thread = _STASHED_BYTES_PER_THREAD if stashed else _PREFETCHED_BYTES_PER_THREAD
        wanted_bytes = min(per_thread * self.threads, _ENOUGH_BYTES)
        steps = min(max(round(wanted_bytes / sum(map(_bytes, loads))), 1), _MOST_STEPS)
        steps = self.stages - 1 if self.stages else steps
        stash = Stash(steps + 1) if stashed else None
        self.stashes.update((load, stash) for load in stashed if stash)

        zero, one, ahead = (build.constant(number, int32) for number in (0, 1, steps))
        depths = {blocks: steps if self.stages else -(-steps // blocks) for blocks in _CROWDS}
        if stash:
            ahead = self.depth_for_grid(depths)
            build.op("stash_reset", stash=stash)
        with build.inside(Block([Value(zero.type, name=FIRST_STEPS)])) as first_steps:
            self.look_ahead(loop, loads, stash, operands[0], first_steps.args[0])
        build.op("for", [zero if stash else one, ahead, one], [], [first_steps])
        with build.inside(Block([Value(arg.type, name=arg.name) for arg in old.args])) as body:
            self.look_ahead(loop, loads, stash, body.args[0], ahead)
            if stash:
                build.op("stash_wait", [ahead], stash=stash, depths=sorted(set(depths.values())))
            self.renamed.update(zip(old.args, body.args, strict=True))
            body.yields = self.inline(old)
        build.location = loop.location
        return build.op("for", operands, [result.type for result in loop.results], [body]).results

    def depth_for_grid(self, depths: dict[int, int]) -> Value:
        build = self.builder
        grid = [build.cast(build.value("num_blocks", [], TileType(int32), axis=axis), float32) for axis in range(3)]
        blocks, depth = reduce(partial(build.map, "mul"), grid), build.constant(depths[1], int32)
        for crowd in _CROWDS[1:]:
            is_crowded = build.map("gt", blocks, build.constant(0.75 * crowd * self.processors, float32))
            depth = build.map("select", is_crowded, build.constant(depths[crowd], int32), depth)
        return depth

    def look_ahead(self, loop: Op, loads: list[Op], stash: Stash | None, counter: Value, steps: Value) -> None:
        build, (stop, step) = self.builder, self.read(loop.operands[1:3])
        counter, steps, step, stop = (build.cast(value, int64) for value in (counter, steps, step, stop))
        later = build.map("add", counter, build.map("mul", steps, step))
        with build.inside(Block()) as branch:
            self.renamed[loop.blocks[0].args[0]] = build.cast(later, int32)
            for op in _leading_to(loads, loop.blocks[0]):
                attrs = op.attrs | ({"ahead": True} if op in loads else {})
                attrs |= {"stash": stash, "key": op} if op in self.stashes else {}
                build.location = op.location
                self.renamed[op.result] = build.value(op.kind, self.read(op.operands), op.result.type, **attrs)
        build.op("if", [build.map("lt", later, stop)], [], [branch, Block()])
        if stash:
            build.op("stash_commit", stash=stash)


def _foreseeable_loads(body: Block) -> list[Op]:
    """Those whose positions follow from the loop's counter."""
    moving, unknown, loads = {body.args[0]}, set(body.args[1:]), []
    for op in body.ops:
        if op.kind in ("load", "gather") and unknown.isdisjoint(op.operands) and moving.intersection(op.operands):
            loads += [op] * ("order" not in op.attrs)
        if op.kind not in PURE or op.kind == "mma" or unknown.intersection(op.operands):
            unknown.update(op.results)
        elif moving.intersection(op.operands):
            moving.update(op.results)
    return loads


def _leading_to(loads: list[Op], block: Block) -> list[Op]:
    needed = set(loads)
    for op in reversed(block.ops):
        if op in needed:
            needed.update(operand.op for operand in op.operands if operand.op)
    return [op for op in block.ops if op in needed]
