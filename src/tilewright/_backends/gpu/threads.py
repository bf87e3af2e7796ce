"""Chooses the shape of the hardware's blocks for a kernel that has no matrix products."""

from tilewright._backends.gpu.target import Target
from tilewright._ir import Function, Op
from tilewright._ir.ops import LOOPS, READS

_ELEMS_PER_THREAD, _MOST_WARPS = 32, 16
#: A block that loops may be one of few, and then only its own warps hide each other's waits.
_ELEMS_IN_LOOPS = 16
#: A block that waits for its reductions leaves memory idle, so several must share a multiprocessor. They have no more
#: warps than this, unless a thread would then hold more elements than that.
_ELEMS_IN_LONG_ROWS, _WARPS_IN_LONG_ROWS, _MOST_ELEMS = 16, 8, 64
#: Where threads have nothing to exchange, each makes only a few loads. ptxas would not start more at once.
_BYTES_PER_THREAD, _FEWEST_ELEMS = 32, 8
_MIXING = {"reduce", "scan", "take", "permute"}


def plain_threads(function: Function, target: Target) -> int:
    if "num_warp_groups" in function.hints:
        return function.hints["num_warp_groups"] * target.group_threads
    ops = list(function.body.walk())
    threads = _largest(ops) // _ELEMS_PER_THREAD
    loops = [list(op.walk()) for op in ops if op.kind in LOOPS]
    if not loops and not any(op.kind in _MIXING and op.operands[0].size > target.lanes for op in ops):
        threads = max(threads, min(_bytes_read(ops) // _BYTES_PER_THREAD, _largest(ops) // _FEWEST_ELEMS))
    elif not loops and _longest_fold(ops) > _ELEMS_PER_THREAD * target.lanes:  # its warps must meet anyway
        threads, usual = _largest(ops) // _ELEMS_IN_LONG_ROWS, _WARPS_IN_LONG_ROWS * target.lanes
        threads = min(threads, usual) if _largest(ops) <= _MOST_ELEMS * usual else threads
    if loop := next((inner for inner in loops if any(op.kind in READS for op in inner)), None):
        threads = max(threads, _largest(loop) // _ELEMS_IN_LOOPS)
        if not any(op.kind == "reduce" for op in loop):  # which costs each thread the same, however little it has
            threads = max(
                threads, min(_bytes_read(loop) // _BYTES_PER_THREAD, _largest(loop) // 4, target.group_threads)
            )
    return target.lanes << (min(max(threads // target.lanes, 1), _MOST_WARPS).bit_length() - 1)


def _bytes_read(ops: list[Op]) -> int:
    return sum(op.result.size * op.result.dtype.itemsize for op in ops if op.kind in READS)


def _longest_fold(ops: list[Op]) -> int:
    return max((op.operands[0].shape[op.attrs["axis"]] for op in ops if op.kind == "reduce"), default=0)


def _largest(ops: list[Op]) -> int:
    return max((result.size for op in ops for result in op.results), default=1)


def blocks_to_keep_room_for(consumer: Function, threads: int, target: Target) -> int:
    """A few registers too many would leave the largest blocks alone, and memory idle while they compute."""
    ops = list(consumer.body.walk())
    if threads == _MOST_WARPS * target.lanes and _largest(ops) <= _ELEMS_PER_THREAD * threads:
        return 2
    return int(any(op.kind == "assert" for op in ops))  # left to itself, ptxas spills in a kernel that has a call


def blocks_to_pack(consumer: Function, threads: int, target: Target) -> int:
    """For a role that uses no shared memory. The hardware starts a block in each cycle, too few if they are tiny."""
    kinds = {op.kind for op in consumer.body.walk()}
    meets = (threads > target.lanes or not target.shuffles) and "sync" in kinds
    return 1 if meets or kinds & LOOPS else max(target.group_threads // threads, 1)
