"""Tells each access how to use the caches, in the attribute `caching`, which names a constant of the prelude."""

from collections import Counter

from tilewright._backends.gpu.memory.accesses import Accesses
from tilewright._ir import Function, Op, Value
from tilewright._ir.ops import LOOPS, starts_of
from tilewright._passes.blocks import block_axes

#: The most that L2 can be asked to fetch around a load.
_NEIGHBOURHOOD_BYTES = 256


def arrays_read_again(function: Function) -> set[Value]:
    """Those that more than one loop reads. The parts of a split loop count once, since they have one location."""
    loops = [op for op in function.body.walk() if op.kind == "for"]
    loads = [(op, loop) for loop in loops for op in loop.blocks[0].ops if op.kind in ("load", "gather")]
    passes = Counter(array for array, _ in {(op.operands[0], loop.location) for op, loop in loads})
    return {array for array, count in passes.items() if count > 1}


def choose_caching(function: Function, fastest_axis: int) -> None:
    ops, accesses, depends = list(function.body.walk()), Accesses(function), block_axes(function)
    needs_l1, awaits = bool(arrays_read_again(function)), any(op.kind == "await_previous" for op in ops)
    # ptxas saves registers by moving constant loads past barriers and stores, and a short block then waits twice.
    usual = "CONSTANT" if any(op.kind in LOOPS or op.kind == "mma" for op in ops) else "PLAIN"

    def is_narrow(load: Op) -> bool:
        """Whether it takes short pieces of rows, whose neighbours only much later blocks take."""
        axis = accesses.contiguous_axis(load) if load.kind == "load" else None
        if axis is None or load.result.shape[axis] * load.result.dtype.itemsize > _NEIGHBOURHOOD_BYTES:
            return False
        along = depends[starts_of(load)[load.attrs["axes"][axis]]]
        return bool(along) and fastest_axis not in along

    for op in ops:
        if op.kind in ("store", "scatter"):
            op.attrs["caching"] = "BYPASSING" if needs_l1 else "PLAIN"
        elif op.kind in ("load", "gather"):
            is_constant = op.attrs["is_constant"] = accesses.is_read_only(op) and not awaits
            op.attrs["caching"] = "PLAIN" if not is_constant else "WITH_NEIGHBOURS" if is_narrow(op) else usual
