"""Divides a kernel between the loader, which runs ahead, and the consumers, which do all the rest.

The loader repeats the code and the control flow that its loads depend on. That is only sound for code that gives the
same answer twice, and only quick for code that works on indices. One thread is enough for scalars and the copy engine;
for anything more the loader is a whole group.
"""

from tilewright._backends.gpu.memory.accesses import Accesses
from tilewright._backends.gpu.memory.copies import Stream, join_streams, plan_boxes, plan_runs, read_once
from tilewright._backends.gpu.pipeline.joins import joined_loads
from tilewright._backends.gpu.products.matrix import MatrixChoice
from tilewright._backends.gpu.remarks import Remarks
from tilewright._backends.gpu.target import Target
from tilewright._ir import Function, Op, Value
from tilewright._ir.dtypes import tfloat32
from tilewright._ir.ops import LOOPS, PURE, has_effect, starts_of
from tilewright._passes.blocks import block_axes
from tilewright._passes.prune import dependents, prune, prune_in_place

#: The loader has few registers, so it computes no larger tiles of floats.
_LARGEST_REPEATED = 1024
#: A smaller tile is only worth the loader's threads if it is an operand.
_FEWEST_COPIED_BYTES = 4096
_FEW_ROWS = 16


def mark_streams(
    function: Function, choices: dict[Op, MatrixChoice], streamed: str, target: Target, remarks: Remarks
) -> bool:
    """Gives the attribute `stream` to the loads that the loader will do, of "all", "operands" or "none", and says
    whether there are any."""
    if not any(choice.is_heavy for choice in choices.values()):
        return False
    operands = operand_loads(choices)
    reason = "num_stages is 1" if function.hints.get("num_stages") == 1 else "shared memory has no room for its ring"
    loads = []
    for op in _matrix_loads(function):
        if streamed == "all" or (streamed == "operands" and op in operands):
            loads.append(op)
        else:
            remarks.declined(op, f"{op.kind} cannot run ahead on the copy engine: {reason}")
    streams = _choose_streams(loads, operands, Accesses(function), target, remarks)
    streams |= {op: read_once(op, streams[op]) for op in _loads_read_once(function, choices) if op in streams}
    for op, stream in streams.items():
        op.attrs["stream"] = stream
    join_parts(function, remarks)
    return bool(streams)


def join_parts(function: Function, remarks: Remarks) -> None:
    """Gives streamed loads that are only joined one stream, and each its number as `part`."""
    for cat, parts in joined_loads(function).items():
        streams = [part.attrs["stream"] for part in parts if "stream" in part.attrs]
        if len(streams) == len(parts) and (joined := join_streams(cat, streams)):
            for number, part in enumerate(parts):
                part.attrs |= {"stream": joined, "part": number}
            remarks.taken(cat, "cat moves nothing: its operands are copied into one slot")


def loads_only_operands(function: Function, choices: dict[Op, MatrixChoice]) -> bool:
    """Whether it is the same to stream "all" and "operands"."""
    return operand_loads(choices).issuperset(_matrix_loads(function))


def _matrix_loads(function: Function) -> list[Op]:
    reads = (op for op in function.body.walk() if op.kind in ("load", "gather"))
    return [op for op in reads if sum(extent > 1 for extent in op.result.shape) > 1]


def operand_loads(choices: dict[Op, MatrixChoice]) -> set[Op]:
    """The loads that go straight into a matrix unit."""
    operands = (tile for op, choice in choices.items() if choice.is_heavy for tile in op.operands[:2])
    return {load for tile in operands for load in _loads_behind(tile)}


def _loads_read_once(function: Function, choices: dict[Op, MatrixChoice]) -> list[Op]:
    """The large operands of products with a few rows or columns, if each block has its own."""
    few = [op for op in choices if min(op.result.shape) <= _FEW_ROWS < max(op.result.shape)]
    loads = [load for op in few for load in _loads_behind(max(op.operands[:2], key=lambda tile: tile.size))]
    if not loads:
        return []
    depends, axes = block_axes(function), {op.attrs["axis"] for op in function.body.walk() if op.kind == "bid"}
    return [op for op in loads if axes <= {axis for start in starts_of(op) for axis in depends[start]}]


def load_behind(tile: Value) -> Op | None:
    """The load of which a tile is a view, or whose rounding to tfloat32 the copy engine may do. Of loads that are
    joined, the first."""
    return next(iter(_loads_behind(tile)), None)


def _loads_behind(tile: Value) -> list[Op]:
    while tile.op and (
        tile.made_by("permute", "reshape") or (tile.op.attrs.get("fn"), tile.dtype) == ("cast", tfloat32)
    ):
        tile = tile.op.operands[0]
    parts = cat.operands if (cat := tile.made_by("cat")) else [tile]
    loads = [load for part in parts if (load := part.made_by("load", "gather"))]
    return loads if len(loads) == len(parts) else []


def _choose_streams(
    loads: list[Op], operands: set[Op], accesses: Accesses, target: Target, remarks: Remarks
) -> dict[Op, Stream]:
    """Those of `loads` that the loader can do."""
    out_of_reach = _consumers_only(loads, accesses)
    in_loops = {inner for op in accesses.function.body.walk() if op.kind in LOOPS for inner in op.walk()}
    streams = {}
    for op in loads:
        stream = plan_boxes(op, accesses, target)
        is_large = op in operands or op.result.size * op.result.dtype.itemsize >= _FEWEST_COPIED_BYTES
        if isinstance(stream, str) and op in in_loops and is_large:
            if (by_threads := plan_runs(op, accesses)) and by_threads.is_loose and target.copy_engine:
                remarks.declined(op, f"{op.kind} cannot run ahead on the copy engine: {stream}")
            stream = by_threads or stream
        if not accesses.is_read_only(op):
            stream = "the kernel may also write this memory"
        elif op in out_of_reach:
            stream = "its position, or whether it runs, depends on a float sum, a matrix or memory that is written"
        if isinstance(stream, Stream):
            streams[op] = stream
        else:
            remarks.declined(op, f"{op.kind} cannot run ahead on the copy engine: {stream}")
    return streams


def _consumers_only(loads: list[Op], accesses: Accesses) -> set[Op | Value]:
    body = accesses.function.body
    queue: list[Op | Value] = [op.result for op in loads]
    for op in body.walk():
        repeatable = op.kind in ("load", "gather") and accesses.is_read_only(op)
        repeatable |= bool(op.blocks) or (op.kind in PURE and op.kind != "mma")
        for result in op.results:
            # The roles may order a sum differently, or fuse it with a product in one and not the other.
            may_differ = op.attrs.get("fn") in ("add", "sub") or (op.attrs.get("fn") == "mul" and op.kind != "map")
            is_heavy = result.size > _LARGEST_REPEATED and op.kind not in ("constant", "broadcast", "reshape")
            if not repeatable or (result.dtype.is_float and (may_differ or is_heavy)):
                queue.append(result)
    return dependents(body, queue)


def loader_program(function: Function) -> Function:
    """In Tile IR, from a function whose streamed loads have the attribute `stream`."""
    loader = prune(function, lambda op: "stream" in op.attrs)
    for op in loader.body.walk():
        if "stream" in op.attrs:
            op.attrs["fill"] = True
    return loader


def needs_group(loader: Function) -> bool:
    """Whether a loader in placed IR has work for more than one thread."""
    ops = list(loader.body.walk())
    copies = any(op.kind == "fill" and not op.attrs["stream"].tensor_map for op in ops)
    return copies or any(op.kind == "to_shared" or result.size > 1 for op in ops for result in op.results)


def consumer_program(placed: Function) -> Function:
    """Drops what only the loader needs. Even an unused slot must be taken and freed, since the loader fills it."""
    kinds, marks = ("acquire", "prefetch"), {"stash", "pipeline"}
    return prune_in_place(placed, lambda op: has_effect(op) or op.kind in kinds or not marks.isdisjoint(op.attrs))
