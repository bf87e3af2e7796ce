"""Spares the writes to shared memory as many of their two barriers as possible."""

from tilewright._backends.gpu.placed import InShared, buffer_of
from tilewright._ir import Block, Function, Op, Value
from tilewright._ir.ops import LOOPS, PURE

_MOVABLE = PURE - {"mma"} | {"from_shared", "renumber", "pick", "prefix", "pad"}
#: Only writes this small, and this few ops apart, share a barrier, since their readers' inputs stay in registers.
_SMALL_BYTES, _NEAR_OPS = 4096, 64


def share_barriers(role: Function) -> None:
    """Puts off the readers of a buffer until after the next write, if that does not need them. One barrier then serves
    both, as it does for two sums over one row."""
    for block in role.blocks():
        unfenced: set[Value] = set()
        for index in range(len(block.ops)):
            if not _is_small_write(write := block.ops[index]):
                continue
            unfenced.add(write.result)
            if ops := _delayed(block.ops[index + 1 : index + _NEAR_OPS], unfenced):
                block.ops[index + 1 : index + 1 + len(ops)] = ops
                write.attrs["shares_barrier"] = True
            else:
                unfenced = set()


def _is_small_write(op: Op) -> bool:
    return op.kind == "to_shared" and bool(op.operands) and op.result.size * op.result.dtype.itemsize <= _SMALL_BYTES


def _delayed(ops: list[Op], buffers: set[Value]) -> list[Op] | None:
    """The ops up to the next write, with those that depend on `buffers` after it."""
    late = set(buffers)
    early: list[Op] = []
    delayed: list[Op] = []
    for op in ops:
        depends = not late.isdisjoint(op.operands)
        if _is_small_write(op) and not depends:
            return [*early, op, *delayed]
        if op.kind not in _MOVABLE and (depends or op.kind not in ("load", "gather") or "order" in op.attrs):
            return None
        (delayed if depends else early).append(op)
        late.update(op.results if depends else ())
    return None


def drop_barriers(role: Function, offsets: dict[Value, int], repeats: bool) -> None:
    """Marks each `to_shared` whose bytes nobody has read since the last barrier. A persistent role `repeats`."""

    def span(buffer: Value) -> range:
        assert isinstance(buffer.type, InShared)
        return range(offsets[buffer], offsets[buffer] + buffer.type.size_bytes)

    def spans_read(op: Op) -> set[range]:
        return {span(buffer) for buffer in map(buffer_of, op.reads()) if buffer in offsets}

    # A product in flight goes on reading across barriers.
    written = [op for op in role.body.walk() if op.kind == "to_shared"]
    unfenced = {span(op.result) for op in written if "read_asynchronously" in op.attrs}

    def visit(block: Block, pending: set[range], is_loop: bool) -> set[range]:
        pending = set(pending)
        if is_loop:
            pending.update(*map(spans_read, since_last_barrier(block)))
        for op in block.ops:
            if op.kind == "to_shared":
                own = span(op.result)
                op.attrs["has_no_readers"] = all(x.stop <= own.start or own.stop <= x.start for x in pending | unfenced)
            if op.blocks:
                pending.update(*[visit(inner, pending, op.kind in LOOPS) for inner in op.blocks])
            else:
                pending = set() if is_barrier(op) else pending | spans_read(op)
        return pending

    visit(role.body, set(), repeats)


def is_barrier(op: Op) -> bool:
    is_write = op.kind == "to_shared" and bool(op.operands) and "shares_barrier" not in op.attrs
    return is_write or op.kind in ("sync", "stage_wait")


def since_last_barrier(block: Block) -> list[Op]:
    """The ops of a loop's body that may still be under way when its next step starts."""
    return block.ops[max((index for index, op in enumerate(block.ops) if is_barrier(op)), default=0) :]
