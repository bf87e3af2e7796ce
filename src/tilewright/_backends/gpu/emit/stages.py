"""Prints software pipelines. Two cursors go round each ring: one at the slot being filled, one at the slot in use."""

from tilewright._backends.gpu.emit.buffers import claim, write_buffer
from tilewright._backends.gpu.emit.emitter import Emitter, Variable, prints
from tilewright._backends.gpu.pipeline.stages import Pipeline
from tilewright._backends.gpu.placed import layout_of
from tilewright._ir import Op


def tile_address(op: Op, cursor: str) -> str:
    """Where the tile of `op` is, in the slot that is "filling" or "reading"."""
    pipeline: Pipeline = op.attrs["pipeline"]
    return f"ring{pipeline.index} + {cursor}{pipeline.index} + {pipeline.offsets[op.attrs['stream']]}"


def is_going(op: Op) -> str:
    """Whether the loop gets as far as the step that is being filled."""
    return f"going{op.attrs['pipeline'].index}"


def _advance(out: Emitter, pipeline: Pipeline, cursor: str) -> None:
    name, last = f"{cursor}{pipeline.index}", pipeline.size_bytes - pipeline.slot_bytes
    out.code.line(f"{name} = {name} == {last} ? 0 : {name} + {pipeline.slot_bytes};")


@prints("pipeline_open")
def open_(out: Emitter, op: Op) -> None:
    pipeline: Pipeline = op.attrs["pipeline"]
    index, last = pipeline.index, pipeline.size_bytes - pipeline.slot_bytes
    out.code.line(f"const u32 ring{index} = {claim(out, op.operands[0])};")
    out.code.line(f"u32 filling{index} = 0, reading{index} = {last}; bool {is_going(op)};")


@prints("pipeline_close")
def close(out: Emitter, op: Op) -> None:
    if out.plan.target.copies_asynchronously:
        out.code.line("copy_wait<0>();  // the slots past the loop's end are filled with zeros")


@prints("stage_begin")
def begin(out: Emitter, op: Op) -> None:
    out.code.line(f"{is_going(op)} = {out[op.operands[0]]};")


@prints("stage_commit")
def commit(out: Emitter, op: Op) -> None:
    if out.plan.target.copies_asynchronously:
        out.code.line("copy_commit();")
    _advance(out, op.attrs["pipeline"], "filling")


@prints("stage_wait")
def wait(out: Emitter, op: Op) -> None:
    pipeline: Pipeline = op.attrs["pipeline"]
    if out.plan.target.copies_asynchronously:
        out.code.line(f"copy_wait<{max(pipeline.slots - 2, 0)}>();")
    out.sync()
    _advance(out, pipeline, "reading")


@prints("slab")
def slab(out: Emitter, op: Op) -> None:
    words = layout_of(op.result).count * op.result.dtype.itemsize // 4
    out.variables[op.result] = Variable(f"({out[op.operands[0]]} + {op.attrs['number'] * words})", is_array=True)


@prints("deposit")
def deposit(out: Emitter, op: Op) -> None:
    (tile,), stream = op.operands, op.attrs["stream"]
    registers, address = out.addressable(tile), out.constant("u32", tile_address(op, "filling"), "slot")
    corner = tuple(stream.corner_of(op.attrs["part"])) if "part" in op.attrs else ()
    write_buffer(out, registers.__getitem__, layout_of(tile), stream.buffer, address, corner)
