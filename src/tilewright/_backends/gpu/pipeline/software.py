"""Rewrites loops as software pipelines: every thread copies tiles for a later stage, and then works on this one.

    pipeline_open; the first `slots - 1` stages are filled
    for each step and stage:
        stage_wait; the slot that has just come free is filled; the stage's own work
    pipeline_close

A fill is a copy of the load with the attribute `fill`. Where threads cannot copy asynchronously it is a plain load,
whose tile waits in registers while the stage works, and a `deposit`.
"""

from collections.abc import Callable, Sequence
from functools import partial

from tilewright._backends.gpu.memory.accesses import Accesses
from tilewright._backends.gpu.memory.copies import SHORTEST_COPY_BYTES, Stream, plan_runs
from tilewright._backends.gpu.memory.prefetch import FIRST_STEPS
from tilewright._backends.gpu.pipeline.foresight import foresee, reads_in
from tilewright._backends.gpu.pipeline.lookahead import Lookahead, Step
from tilewright._backends.gpu.pipeline.roles import join_parts, operand_loads
from tilewright._backends.gpu.pipeline.sequels import find_sequels
from tilewright._backends.gpu.pipeline.stages import Pipeline, plan_stages, sink_loads
from tilewright._backends.gpu.placed import swizzled
from tilewright._backends.gpu.products.matrix import MatrixChoice
from tilewright._backends.gpu.remarks import Remarks
from tilewright._backends.gpu.target import Target
from tilewright._ir import Block, Function, Op, Value
from tilewright._ir.dtypes import int32
from tilewright._ir.ops import LOOPS
from tilewright._passes.rewrite import Rewriter

_FEWEST_BYTES = 64
#: The registers in which a thread may keep the next stage's tiles.
_MOST_HELD_WORDS = 64


def pipeline_loops(
    function: Function,
    choices: dict[Op, MatrixChoice],
    streamed: str,
    room_bytes: int,
    threads: int,
    target: Target,
    remarks: Remarks,
) -> Function:
    """Streams "all" loads, the "operands" or "none" in each innermost loop with products. It marks `function`."""
    accesses, operands, loops = Accesses(function), operand_loads(choices), list[Op]()
    for loop in reversed([op for op in function.body.walk() if op.kind in LOOPS]):
        inside = set(loop.walk())
        if inside.isdisjoint(loops) and any(choices[op].is_heavy for op in inside & choices.keys()):
            loops += [loop] * _mark_streams(loop, operands, streamed, accesses, remarks)
    join_parts(function, remarks)
    for loop in loops:
        sink_loads(loop)
    pipelines = {loop: plan_stages(loop, index, room_bytes, accesses, target) for index, loop in enumerate(loops[::-1])}
    sequels = find_sequels(function, pipelines)
    for first, second in sequels.items():
        pipelines[second].index = pipelines[first].index
    hinted = function.hints.get("num_stages", 0) if target.copies_asynchronously else 0
    for loop, pipeline in pipelines.items():
        if pipeline.slots < (wanted := hinted * len(pipeline.stages)):
            needs = f"num_stages={hinted} needs {wanted * pipeline.slot_bytes} bytes of shared memory"
            remarks.declined(loop, f"{needs}, and {target.name} has {target.shared_bytes} for everything")
        for load in (load for stage in pipeline.stages for load in stage):
            load.attrs["pipeline"] = pipeline
            if pipeline.slots > 1:
                remarks.taken(load, f"{load.kind} runs ahead in a software pipeline of {pipeline.slots} slots")
            else:
                remarks.declined(load, f"{load.kind} cannot run ahead: shared memory has room for only one slot")
    return _Pipeliner(pipelines, sequels, accesses, threads, target).run(function) if pipelines else function


def _mark_streams(loop: Op, operands: set[Op], streamed: str, accesses: Accesses, remarks: Remarks) -> bool:
    loads = [op for op in reads_in(loop.blocks[0]) if op.result.size * op.result.dtype.itemsize >= _FEWEST_BYTES]
    foreseen = {op: found for op in loads if (found := foresee(loop, [op], accesses))}
    indices = {inner for found in foreseen.values() for op in found.ops for inner in op.walk()}
    for op in (op for op in loads if op not in indices):
        stream, reason = plan_runs(op, accesses), ""
        if not accesses.is_read_only(op):
            reason = "the kernel may also write this memory"
        elif op not in foreseen:
            reason = "its position, or whether it runs, depends on floats, a matrix or memory that is written"
        elif streamed == "none" or (streamed == "operands" and op not in operands):
            reason = "num_stages is 1" if accesses.function.hints.get("num_stages") == 1 else "shared memory is short"
        elif op not in operands and not (stream and not stream.is_loose):
            reason = f"its runs are shorter than {SHORTEST_COPY_BYTES} bytes"
        if reason:
            remarks.declined(op, f"{op.kind} cannot run ahead: {reason}")
        else:
            axis, tile = accesses.contiguous_axis(op), op.result
            op.attrs["stream"] = Stream(swizzled(tile.dtype, tile.shape, len(tile.shape) - 1 if axis is None else axis))
    return any("stream" in op.attrs for op in loads)


class _Pipeliner(Rewriter):
    def __init__(
        self, pipelines: dict[Op, Pipeline], sequels: dict[Op, Op], accesses: Accesses, threads: int, target: Target
    ) -> None:
        super().__init__()
        self.pipelines, self.sequels = pipelines, sequels
        self.accesses, self.threads, self.target = accesses, threads, target
        #: What fills each ring that is open, by its index.
        self.aheads: dict[int, list[Lookahead]] = {}
        #: Printed when the stage's work is done.
        self.deposits: list[Callable[[], object]] = []

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if not (pipeline := self.pipelines.get(op)):
            return super().rewrite(op, operands)
        build, (old,) = self.builder, op.blocks
        aheads = self.aheads.get(pipeline.index) or self.open(op, pipeline, operands[:3])
        operands = operands + _states(aheads)
        with build.inside(Block([Value(x.type, name=x.name) for x in [*old.args, *_states(aheads)]])) as body:
            _restore(aheads, body.args[len(old.args) :])
            self.renamed.update(zip(old.args, body.args, strict=False))
            body.yields = self.step(op, pipeline, aheads, body.args[0] if op.kind == "for" else None) + _states(aheads)
        build.location = op.location
        results = build.op(op.kind, operands, [x.type for x in [*op.results, *_states(aheads)]], [body]).results
        _restore(aheads, results[len(op.results) :])
        if op not in self.sequels:
            build.op("pipeline_close", pipeline=pipeline)
        return results[: len(op.results)]

    def open(self, loop: Op, pipeline: Pipeline, bounds: list[Value]) -> list[Lookahead]:
        build = self.builder
        if sequel := self.sequels.get(loop):  # either loop may have no steps
            (start, middle, step), stop = bounds, self.renamed[sequel.operands[1]]
            bounds = [build.map("min", start, middle), build.map("max", middle, stop), step]
        build.op("pipeline_open", pipeline=pipeline)
        self.aheads[pipeline.index] = [Lookahead(self, loop, stage, bounds, self.accesses) for stage in pipeline.stages]
        self.first_stages(pipeline, self.aheads[pipeline.index])
        return self.aheads[pipeline.index]

    def first_stages(self, pipeline: Pipeline, aheads: list[Lookahead]) -> None:
        build, (steps, rest) = self.builder, divmod(pipeline.slots - 1, len(aheads))

        def fill(some: list[Lookahead], number: Value) -> None:
            for ahead in some:
                self.fill(pipeline, ahead, Step(None, number), may_hold=False)

        if steps == 1:
            fill(aheads, build.constant(0, int32))
        elif steps:
            operands = [*(build.constant(bound, int32) for bound in (0, steps, 1)), *_states(aheads)]
            counter = Value(operands[0].type, name=FIRST_STEPS)
            with build.inside(Block([counter, *(Value(x.type) for x in operands[3:])])) as body:
                _restore(aheads, body.args[1:])
                fill(aheads, counter)
                body.yields = _states(aheads)
            _restore(aheads, build.op("for", operands, [x.type for x in body.yields], [body]).results)
        fill(aheads[:rest], build.constant(steps, int32))

    def step(self, loop: Op, pipeline: Pipeline, aheads: list[Lookahead], counter: Value | None) -> list[Value]:
        build, (old,) = self.builder, loop.blocks
        starts = [next(i for i, op in enumerate(old.ops) if stage[0] in op.walk()) for stage in pipeline.stages]
        self.inline(Block(ops=old.ops[: starts[0]]))
        for number, (start, stop) in enumerate(zip(starts, [*starts[1:], len(old.ops)], strict=True)):
            later, build.location = (number + pipeline.slots - 1) % len(aheads), old.ops[start].location
            build.op("stage_wait" if pipeline.slots > 1 else "sync", pipeline=pipeline)
            step = Step(counter, build.constant(pipeline.lead(later), int32))
            self.fill(pipeline, aheads[later], step, may_hold=pipeline.slots > 1)
            if pipeline.slots == 1:
                build.op("stage_wait", pipeline=pipeline)
            self.inline(Block(ops=old.ops[start:stop]))
            while self.deposits:
                self.deposits.pop(0)()
        return self.read(old.yields)

    def fill(self, pipeline: Pipeline, ahead: Lookahead, step: Step, may_hold: bool) -> None:
        build = self.builder
        words = sum(map(self.held_words, ahead.loads))
        holds = may_hold and ahead.is_straight and 0 < words <= _MOST_HELD_WORDS
        later: Callable[[Callable[[], object]], object] = self.deposits.append if holds else lambda emit: emit()

        def copy(load: Op, operands: list[Value]) -> None:
            if not self.held_words(load):
                build.value(load.kind, operands, load.result.type, **load.attrs, fill=True)
                return
            own = {name: load.attrs[name] for name in ("stream", "pipeline", "part") if name in load.attrs}
            attrs = {name: value for name, value in load.attrs.items() if name not in own}
            later(partial(build.op, "deposit", [build.value(load.kind, operands, load.result.type, **attrs)], **own))

        ahead.run(step, lambda going: build.op("stage_begin", [going], pipeline=pipeline), copy)
        later(partial(build.op, "stage_commit", pipeline=pipeline))

    def held_words(self, load: Op) -> int:
        """The registers that a thread needs for its part of a tile; none if it can copy that asynchronously."""
        itemsize, run = load.result.dtype.itemsize, self.accesses.vector_elems(load)
        if self.target.copies_asynchronously and run * itemsize >= SHORTEST_COPY_BYTES:
            return 0
        return -(-load.result.size // run // self.threads) * -(-run * itemsize // 4) or 1


def _states(aheads: list[Lookahead]) -> list[Value]:
    return [value for ahead in aheads for value in ahead.state]


def _restore(aheads: list[Lookahead], values: Sequence[Value]) -> None:
    rest = iter(values)
    for ahead in aheads:
        ahead.state = [next(rest) for _ in ahead.state]
