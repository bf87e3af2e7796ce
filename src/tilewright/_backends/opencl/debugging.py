"""Prints `print` and assertions as writes to the report, which the host reads after the launch.

OpenCL's own printf may mix the text of several blocks, and nothing in OpenCL can stop a kernel with an error.
"""

from contextlib import ExitStack
from functools import partial
from typing import Any

from tilewright._backends.gpu.emit.emitter import Emitter, Printer
from tilewright._backends.gpu.emit.indexing import shared_offset
from tilewright._backends.gpu.emit.numbers import c_type
from tilewright._backends.gpu.placed import InShared
from tilewright._backends.opencl.signature import BLOCK, FAILED, FIRST_RECORD, LOST, RECORD_WORDS, USED
from tilewright._ir import Op, Value

Messages = list[dict[str, Any]]


def report_printers(messages: Messages) -> dict[str, Printer]:
    """Each adds to `messages` what the host needs to know of its op."""
    return {"print": partial(_print, messages), "assert": partial(_assert, messages)}


def _print(messages: Messages, out: Emitter, op: Op) -> None:
    code, words = out.code, 1 + sum(tile.size * tile.dtype.itemsize // 4 for tile in op.operands)
    # Once a record has found no room, the count stops, or it could wrap.
    with code.block(f"if (thread == 0 && !atomic_or(report + {LOST}, 0))"):
        code.line(f"const u32 start = atomic_add(report + {USED}, {words});")
        code.line(f"global u32* next = report + {FIRST_RECORD} + start;")
        code.line(f"if (start + {words} > {RECORD_WORDS}) atomic_max(report + {LOST}, ~start);")
        with code.block("else"):
            code.line(f"*next++ = {len(messages)};")
            for tile in op.operands:
                _record(out, tile)
    messages.append({"parts": op.attrs["parts"], "tiles": [(x.dtype.numpy.name, x.shape) for x in op.operands]})


def _record(out: Emitter, tile: Value) -> None:
    element, type_, position = str(out[tile]), c_type(tile.dtype), [out.name("index") for _ in tile.shape]
    if isinstance(tile.type, InShared):
        element = f"{out.spell.generic('load_shared', type_)}({element} + {shared_offset(tile.type, position)})"
    with ExitStack() as loops:
        for counter, extent in zip(position, tile.shape, strict=True):
            loops.enter_context(out.code.loop(counter, extent, rolled=True))
        out.code.line(f"next = {out.spell.generic('record', type_)}(next, {element});")


def _assert(messages: Messages, out: Emitter, op: Op) -> None:
    condition, *index = (out[operand] for operand in op.operands)
    messages.append({"text": op.attrs["message"], "location": op.location and (op.location.file, op.location.line)})
    with out.code.block(f"if (!{condition})"):
        with out.code.block(f"if (thread == 0 && !atomic_cmpxchg(report + {FAILED}, 0, {len(messages)}))"):
            out.code.line(" ".join(f"report[{BLOCK + axis}] = {bid};" for axis, bid in enumerate(index)))
        out.code.line("return;  // as do all of the block's threads")
