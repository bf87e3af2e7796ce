"""The tables of AMD's GPUs. The layouts follow AMD's Matrix Instruction Calculator, for the 16x16 forms of MFMA.

MFMA gives a lane four rows of one column. `products.h` passes it B before A, which transposes the result: a lane then
has four columns of one row, as it has of A. One step is as many instructions as give each lane 16 bytes along K.
"""

from dataclasses import replace

from tilewright._backends.gpu.layouts.layout import Digit, Layout
from tilewright._backends.gpu.target import MatrixUnit, Target
from tilewright._ir import VECTOR_BYTES, dtypes

_FLOATS = (dtypes.float16, dtypes.bfloat16, dtypes.tfloat32, dtypes.float32, dtypes.float8_e4m3fn, dtypes.float8_e5m2)


def _sixteen_rows(run_elems: int) -> Layout:
    """Each quarter of the wave has one run of every row."""
    return Layout((1, 1)).repeat(1, run_elems).spread(0, 16).spread(1, 4)


def _left(itemsize: int) -> Layout:
    return _sixteen_rows(VECTOR_BYTES // itemsize)


def _right(itemsize: int) -> Layout:
    layout = _left(itemsize).permute((1, 0))
    if itemsize < 8:
        return layout
    # In float64 a lane gets every fourth column. Passing the columns in that order makes them neighbours again.
    return replace(layout, threads=(Digit(4, 1, 4), Digit(4, 1, 1), *layout.threads[1:]))


_MFMA = MatrixUnit(
    name="mfma",
    asynchronous=False,
    accumulators={**dict.fromkeys(_FLOATS, dtypes.float32), dtypes.int8: dtypes.int32, dtypes.float64: dtypes.float64},
    acc=_sixteen_rows(4),
    a=_left,
    b=_right,
    largest_n=16,
    interleaves=True,
)


def _target(name: str, multiprocessors: int, product_bytes_per_cycle: int) -> Target:
    return Target(
        name=name,
        architecture=name,
        lanes=64,
        multiprocessors=multiprocessors,
        shared_bytes=65_536,
        reserved_shared_bytes=0,
        special_functions_per_cycle=16,
        product_bytes_per_cycle=product_bytes_per_cycle,
        # One wave for each of a compute unit's four SIMDs. Arithmetic reaches 256 of a SIMD's 512 registers, so one
        # group has no more room than each of two, and holds twice as much of the loads that are on their way.
        group_threads=256,
        accumulator_registers={1: 96, 2: 128, 3: 64},
        matrix_units=(_MFMA,),
    )


#: One die of an MI250X, and an MI300X.
TARGETS = {target.name: target for target in (_target("gfx90a", 110, 1024), _target("gfx942", 304, 2048))}
