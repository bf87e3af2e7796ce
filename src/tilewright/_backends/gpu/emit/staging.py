"""Prints the stores that go through a buffer of each warp's own."""

from tilewright._backends.gpu.emit.boxes import box_corner, map_of
from tilewright._backends.gpu.emit.buffers import claim, write_buffer
from tilewright._backends.gpu.emit.emitter import Emitter, prints
from tilewright._backends.gpu.emit.indexing import (
    all_of,
    coordinates,
    is_first_copy,
    shared_offset,
)
from tilewright._backends.gpu.emit.numbers import c_type
from tilewright._backends.gpu.memory.copies import STAGING_BYTES, Staging
from tilewright._backends.gpu.placed import layout_of
from tilewright._ir import Op
from tilewright._ir.ops import WRITES


@prints("restage")
def restage(out: Emitter, op: Op) -> None:
    staging: Staging = op.attrs["staging"]
    (tile, *reserved), memory, code, count = op.operands, out.plan.memory, out.code, staging.layout.count
    part = staging.in_runs(layout_of(tile), out.plan.target.lanes)[0]
    registers, result, run = out.addressable(tile), out.define(op.result), part.run(staging.buffer.inner)
    first, each_bytes = f"shared + {memory.staging}", memory.staging_buffers * STAGING_BYTES
    if reserved:
        first, each_bytes = claim(out, reserved[0]).text, staging.buffer.size_bytes
    buffer = out.constant("u32", f"{first} + warp * {each_bytes}", "buffer")
    if any(other.kind in WRITES and "staging" in other.attrs for other in out.plan.consumer.body.walk()):
        code.line("tensor_store_wait_read<0>();")
    with code.loop("box", layout_of(tile).count // count):
        code.line("sync_warp();")
        write_buffer(out, lambda r: registers[f"box * {count} + {r}"], staging.layout, staging.buffer, buffer)
        code.line("sync_warp();")
        with code.loop("r", count, run):
            address = f"{buffer} + {shared_offset(staging.buffer, coordinates(part))}"
            loaded = f"load_shared<Run<{run}, {c_type(tile.dtype)}>>({address})"
            code.line(f"unpack<{run}>(&{result[f'box * {count} + r']}, {loaded});")
    code.line("sync_warp();")


def staged_store(out: Emitter, op: Op) -> None:
    staging: Staging = op.attrs["staging"]
    tile, copy = (op.operands[1], "tensor_store") if op.kind == "store" else (op.operands[2], "tensor_add")
    memory, code, layout = out.plan.memory, out.code, layout_of(tile)
    assert staging.tensor_map
    registers, buffers, count = out.addressable(tile), memory.staging_buffers, staging.layout.count
    within = coordinates(layout, ("warp", out.plan.target.lanes), ("box", count))
    with code.loop("box", layout.count // count):
        address = f"shared + {memory.staging} + (warp * {buffers} + box % {buffers}) * {STAGING_BYTES}"
        buffer = out.constant("u32", address, "buffer")
        code.line(f"if (box == 0) tensor_store_wait{'' if 'overwrites' in op.attrs else '_read'}<0>();")
        code.line(f"if (box >= {buffers}) tensor_store_wait_read<{buffers - 1}>();")
        code.line("sync_warp();")
        write_buffer(out, lambda r: registers[f"box * {count} + {r}"], staging.layout, staging.buffer, buffer)
        code.line("fence_async_shared(), sync_warp();")
        corner = box_corner(out, op, staging.tensor_map, within)
        wanted = all_of([*is_first_copy(layout), f"({' | '.join(corner)}) >= 0", "is_elected()"])
        code.line(f"if ({wanted}) {copy}({map_of(out, op, staging.tensor_map)}, {buffer}, {', '.join(corner)});")
        code.line("tensor_store_commit();")
