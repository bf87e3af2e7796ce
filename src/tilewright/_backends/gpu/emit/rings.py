"""Prints the work of the copy engine: filling rings, taking and freeing their slots, and staged stores."""

import itertools
from collections.abc import Sequence

from tilewright._backends.gpu.accesses import starts_of
from tilewright._backends.gpu.copies import STAGING_BYTES, Staging, Stream
from tilewright._backends.gpu.emit.buffers import write_buffer
from tilewright._backends.gpu.emit.emitter import Emitter, Variable, prints
from tilewright._backends.gpu.emit.indexing import all_of, coordinates, is_first_copy, shared_offset
from tilewright._backends.gpu.interface import TensorMap
from tilewright._backends.gpu.placed import layout_of
from tilewright._ir import Op


def _box_corner(out: Emitter, op: Op, tensor_map: TensorMap, axes: Sequence[int], within: Sequence[str]) -> list[str]:
    offsets, starts = dict(zip(axes, within, strict=True)), [out[start].text for start in starts_of(op)]
    return [
        f"int_add<i32>({starts[a]}, {offsets[a]})" if offsets.get(a, "0") != "0" else starts[a] for a in tensor_map.axes
    ]


@prints("fill")
def fill(out: Emitter, op: Op) -> None:
    stream: Stream = op.attrs["stream"]
    ring, buffer = out.plan.memory.rings[stream], stream.buffer
    slot = out.constant("u32", f"ring{ring.index}.reserve()", "slot")
    full, base = f"ring{ring.index}.full({slot})", f"shared + {ring.offset} + {slot} * {ring.slot_bytes}"
    out.code.line(f"barrier_arrive_expecting({full}, {buffer.size_bytes});")
    for box in itertools.product(*map(range, (0, 0), buffer.shape, stream.box)):
        within = [str(offset) for offset in box]
        corner = ", ".join(_box_corner(out, op, stream.tensor_map, stream.axes, within))
        to = f"{base} + {shared_offset(buffer, within)}"
        out.code.line(f"tensor_load({to}, {out.tensor_map(stream.tensor_map)}, {full}, {corner});")


@prints("acquire")
def acquire(out: Emitter, op: Op) -> None:
    ring = out.plan.memory.rings[op.attrs["stream"]]
    address = f"shared + {ring.offset} + ring{ring.index}.acquire() * {ring.slot_bytes}"
    # Where ptxas cannot see that the lanes agree, it moves each descriptor to uniform registers between two products.
    out.variables[op.result] = Variable(out.constant("u32", f"shuffle_word({address}, 0)", op.result.name))


@prints("release")
def release(out: Emitter, op: Op) -> None:
    if op.attrs.get("read_by_threads"):
        out.code.line("fence_async_shared(), sync_warp();  // every lane's reads come before the refill")
    arguments = ", ".join(["lane", *(out[held].text for held in op.operands)])
    out.code.line(f"ring{out.plan.memory.rings[op.attrs['stream']].index}.release({arguments});")


def staged_store(out: Emitter, op: Op) -> None:
    staging: Staging = op.attrs["staging"]
    memory, code, layout = out.plan.memory, out.code, layout_of(op.operands[1])
    registers, buffers, count = out.addressable(op.operands[1]), memory.staging_buffers, staging.layout.count
    within = coordinates(layout, ("warp", out.plan.target.lanes), ("box", count))
    corner = _box_corner(out, op, staging.tensor_map, op.attrs["axes"], within)
    with code.loop("box", layout.count // count):
        address = f"shared + {memory.staging} + (warp * {buffers} + box % {buffers}) * {STAGING_BYTES}"
        buffer = out.constant("u32", address, "buffer")
        code.line("if (lane == 0 && box == 0) tensor_store_wait_read<0>();")
        code.line(f"if (lane == 0 && box >= {buffers}) tensor_store_wait_read<{buffers - 1}>();")
        code.line("sync_warp();")
        write_buffer(out, lambda r: registers[f"box * {count} + {r}"], staging.layout, staging.buffer, buffer)
        code.line("fence_async_shared(), sync_warp();")
        with code.block("if (lane == 0)"):
            wanted = all_of([*is_first_copy(layout), f"({' | '.join(corner)}) >= 0"])
            code.line(
                f"if ({wanted}) tensor_store({out.tensor_map(staging.tensor_map)}, {buffer}, {', '.join(corner)});"
            )
            code.line("tensor_store_commit();")
