"""Places the ops of a software pipeline that touch its ring."""

from collections.abc import Sequence

from tilewright._backends.gpu.layouts.banks import access_order
from tilewright._backends.gpu.place.placer import Placer, places
from tilewright._backends.gpu.placed import layout_of
from tilewright._ir import Op, Value


@places("pipeline_open", "pipeline_close")
def open_or_close(placer: Placer, op: Op) -> Sequence[Value]:
    """The ring is a buffer like any other, which lives from one to the other."""
    pipeline = op.attrs["pipeline"]
    if op.kind == "pipeline_open":
        ring = placer.reserve(pipeline.size_bytes)
    else:
        ring = next(other.operands[0] for other in reversed(placer.build.block.ops) if other.kind == "pipeline_open")
    return placer.build.op(op.kind, [ring], pipeline=pipeline).results


@places("deposit")
def deposit(placer: Placer, op: Op) -> Sequence[Value]:
    tile = placer.home(op.operands[0])
    ordered = placer.recast("renumber", tile, access_order(layout_of(tile), op.attrs["stream"].buffer, placer.target))
    return placer.build.op("deposit", [ordered], **op.attrs).results
