"""Orders the consumers' asynchronous work: an `mma` becomes a start and a wait, and ring slots are freed.

Waits go as late, and releases as early, as the data allows. A product that only feeds its own loop variable stays
in flight across the loop's edge. That alone pipelines a GEMM, and in attention it starts one step's second product
and the next step's first back to back.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

from tilewright._backends.gpu.layouts.layout import replicated
from tilewright._backends.gpu.place.mover import MOST_REGISTERS
from tilewright._backends.gpu.placed import InRegisters, InShared, buffer_of
from tilewright._backends.gpu.target import Target
from tilewright._ir import Block, Builder, Function, Op, Value
from tilewright._ir.dtypes import bool_
from tilewright._ir.ops import LOOPS, carried
from tilewright._passes.rewrite import count_uses

_VIEWS = ("permute", "reshape")
#: What a thread needs for addresses, counters and the arithmetic between products.
_OTHER_REGISTERS = 32


@dataclass(eq=False)
class _Flight:
    """A product that has started and is not yet retired."""

    start: Op
    #: The name that its result goes by here.
    value: Value
    from_last_step: bool = False

    @property
    def home(self) -> object:
        return _chain_head(self.start).attrs["home"]

    @cached_property
    def buffers(self) -> list[Value]:
        return [buffer_of(tile) for tile in self.start.operands if isinstance(tile.type, InShared)]


@dataclass
class _Timeline:
    """One walk through a block."""

    flights: list[_Flight] = field(default_factory=list)
    #: Slots that only products in flight still read: by the `acquire`, and whether it was in the loop's last step.
    draining: list[tuple[Op, bool]] = field(default_factory=list)
    #: Whether there was a last step.
    stepped: Value | None = None
    build: Builder = field(default_factory=lambda: Builder(Block()))

    def walk(self, ops: list[Op]) -> None:
        last_reader = {buffer_of(value): op for op in ops for value in [*op.results, *op.reads()]}
        finished: dict[Op, list[Op]] = defaultdict(list)
        for acquire in (op for op in ops if op.kind == "acquire"):
            finished[last_reader[acquire.result]].append(acquire)
        last_start = next((op for op in reversed(ops) if op.kind == "mma_start"), None)
        for op in ops:
            self.build.location = op.location
            self.retire([flight for flight in self.flights if self.must_wait(op, flight)])
            self.build.block.ops.append(op)
            if op.kind == "mma_start":
                self.flights.append(_Flight(op, op.result))
            self.draining += [(acquire, False) for acquire in finished[op]]
            self.release()
            if op is last_start:
                self.retire([flight for flight in self.flights if flight.from_last_step])

    def must_wait(self, op: Op, flight: _Flight) -> bool:
        if op.blocks and any(inner.kind == "mma_start" for inner in op.walk()):
            return True
        pack = flight.start.operands[0].made_by("pack")
        if flight.from_last_step and pack and op in _writers(pack):
            return True  # the last step's product is still reading the registers that `op` would overwrite
        if op.kind == "mma_start":
            continues = op.operands[2] is flight.value
            if op.attrs["home"] == (flight.home if flight.from_last_step else "acc"):
                # Only products of one instruction, of any depth, may follow each other into the same registers.
                same_shape = replace(op.attrs["choice"], a=None) == replace(flight.start.attrs["choice"], a=None)
                return not same_shape if continues else flight.from_last_step
        return flight.value in op.reads()

    def retire(self, flights: list[_Flight]) -> None:
        """Products finish in order, so all older ones retire too."""
        if flights:
            count = self.flights.index(flights[-1]) + 1
            retired, self.flights = self.flights[:count], self.flights[count:]
            # Registers that a later product has taken over are not free to touch yet.
            taken = {flight.start.operands[2] for flight in self.flights if flight.start.attrs["home"] is not None}
            values = [flight.value for flight in retired if flight.value not in taken]
            buffers = [buffer for flight in retired if not flight.from_last_step for buffer in flight.buffers]
            self.build.op("mma_wait", list(dict.fromkeys(values + buffers)), pending=len(self.flights))
            self.release()

    def release(self) -> None:
        in_use = {(buffer, flight.from_last_step) for flight in self.flights for buffer in flight.buffers}
        for acquire, from_last_step in list(self.draining):
            if (acquire.result, from_last_step) not in in_use:
                self.draining.remove((acquire, from_last_step))
                condition = [self.stepped] if self.stepped and from_last_step else []
                self.build.op("release", condition, **acquire.attrs)


def schedule(function: Function, threads: int, target: Target) -> None:
    for op in function.body.walk():
        if op.kind == "mma" and op.attrs["choice"].is_asynchronous:
            op.kind = "mma_start"
    for op in function.body.walk():
        for tile in op.operands:
            if (acquire := buffer_of(tile).made_by("acquire")) and op.kind not in ("mma_start", *_VIEWS):
                acquire.attrs["read_by_threads"] = True
            if (written := buffer_of(tile).made_by("to_shared", "pack")) and op.kind == "mma_start":
                written.attrs["read_asynchronously"] = True
    flag = InRegisters(bool_, (), layout=replicated((), threads))
    _, registers = target.register_split.get(threads // target.group_threads, (0, MOST_REGISTERS))
    _Scheduler(count_uses(function.body), flag, registers - _OTHER_REGISTERS).block(function.body)


@dataclass
class _Scheduler:
    uses: Counter[Value]
    flag: InRegisters
    #: For the results and operands of products.
    registers: int

    def block(self, block: Block, loop: Op | None = None) -> _Timeline:
        """Schedules a block, and gives the work that it leaves in flight, which only a loop's body does."""
        ops = _sink_acquires(block.ops)
        for op in ops:
            if op.kind == "mma_start":
                earlier = op.operands[2].made_by("mma_start")
                op.attrs["home"] = "acc" if earlier in ops and self.uses[op.operands[2]] == 1 else None
        trial = _Timeline()
        trial.walk(ops)
        variables = {flight.start: self.variable(flight.start, loop, ops) if loop else None for flight in trial.flights}
        stuck = [flight for flight in trial.flights if variables[flight.start] is None]
        if loop and self.is_crowded(block, trial):
            next((op for op in ops if op.kind == "acquire"), ops[0]).attrs["is_crowded"] = True
            stuck = list(trial.flights)
        trial.retire(stuck)

        timeline, left = _Timeline(), _Timeline()
        if loop and trial.flights:
            for flight in trial.flights:
                index = variables[flight.start]
                assert index is not None
                _chain_head(flight.start).attrs["home"] = index
                _, arg, _, result = carried(loop)[index]
                timeline.flights.append(_Flight(flight.start, arg, from_last_step=True))
                left.flights.append(_Flight(flight.start, result, from_last_step=True))
            timeline.draining, left.draining = ([(op, True) for op, _ in trial.draining] for _ in range(2))
            timeline.stepped, left.stepped = Value(self.flag, name="stepped"), Value(self.flag, loop, "stepped")
        timeline.walk(ops)
        timeline.retire([flight for flight in timeline.flights if any(flight.start is f.start for f in stuck)])

        build = Builder(block)
        block.ops = []
        for op in timeline.build.block.ops:
            self.nested(op, build)
        if timeline.stepped:
            block.args.append(timeline.stepped)
            block.yields.append(build.value("constant", [], self.flag, value=True))
        return left

    def is_crowded(self, body: Block, trial: _Timeline) -> bool:
        """Whether a step's first results would not fit beside the operands of the last step's products. ptxas would
        then serialise every product of the kernel."""
        early = itertools.takewhile(lambda op: op.kind != "mma_wait", trial.build.block.ops)
        results = {op.result for op in early if op.kind == "mma_start" and op.attrs["home"] is None}
        sums = {_chain_head(start).result for new in body.yields if (start := new.made_by("mma_start"))}
        held = sum(_registers(flight.start.operands[0]) for flight in trial.flights)
        return bool(held and results - sums) and held + sum(map(_registers, results | sums)) > self.registers

    def nested(self, op: Op, build: Builder) -> None:
        """Appends `op` with its blocks scheduled, and finishes what a loop leaves in flight."""
        left = [self.block(block, op if op.kind in LOOPS else None) for block in op.blocks]
        build.location = op.location
        if left and left[0].stepped:
            op.operands.append(build.value("constant", [], self.flag, value=False))
            op.results.append(left[0].stepped)
        build.block.ops.append(op)
        for timeline in left:
            timeline.build = build
            timeline.retire(timeline.flights)

    def variable(self, start: Op, loop: Op, ops: list[Op]) -> int | None:
        """The loop variable in whose registers a product can stay in flight, if there is one."""
        written = {op for op in ops if op.kind == "to_shared"}
        successors = {op.operands[2]: op for op in ops if op.kind == "mma_start"}
        while True:
            if any(buffer_of(tile).op in written for tile in start.operands):
                return None  # the next step would overwrite the buffer
            if self.uses[start.result] != 1:
                return None
            if start.result not in successors:
                break
            start = successors[start.result]
        after = ops[ops.index(_chain_head(start)) + 1 :]
        still_read = {*loop.blocks[0].yields, *(value for op in after for value in op.reads())}
        variables = enumerate(carried(loop))
        return next((i for i, (_, arg, new, _) in variables if new is start.result and arg not in still_read), None)


def _registers(tile: Value) -> int:
    return tile.type.layout.count * tile.dtype.itemsize // 4 if isinstance(tile.type, InRegisters) else 0


def _writers(pack: Op) -> set[Op]:
    """The ops that may write the registers of a packed operand. ptxas drops a copy even if a product in
    flight still reads its target, so this goes back through all that may be copies."""
    writers, queue = set(), [pack]
    while queue:
        if (op := queue.pop()) not in writers and op.kind != "mma_start" and not op.blocks:
            writers.add(op)
            tiles = [tile for tile in op.operands if isinstance(tile.type, InRegisters) and tile.size > 1]
            converts = op.attrs.get("fn") == "cast" and op.result.dtype.is_float
            queue += [tile.op for tile in tiles if tile.op and not converts]
    return writers


def _chain_head(start: Op) -> Op:
    """The first of the products that accumulate in the same registers."""
    while start.attrs["home"] == "acc":
        assert start.operands[2].op
        start = start.operands[2].op
    return start


def _sink_acquires(ops: list[Op]) -> list[Op]:
    """Waits for a slot just before its first use, and not where the source happens to load it.

    Slots are still taken in the order in which the loader fills them.
    """
    waiting: list[Op] = []
    ordered = []
    for op in ops:
        if op.kind == "acquire" or (op.kind in _VIEWS and buffer_of(op.result).op in waiting):
            waiting.append(op)
            continue
        needed = set(op.reads())
        due = max((i + 1 for i, other in enumerate(waiting) if op.blocks or other.result in needed), default=0)
        ordered += [*waiting[:due], op]
        del waiting[:due]
    return ordered + waiting
