"""The tables of NVIDIA's GPUs. Fragment layouts follow the PTX ISA's sections on `mma` and `wgmma`."""

from tilewright._backends.cuda.generations import GENERATIONS
from tilewright._backends.gpu.layouts.layout import Layout
from tilewright._backends.gpu.target import CopyEngine, MatrixUnit, Target
from tilewright._ir import dtypes

_ACCUMULATORS = {
    **dict.fromkeys([dtypes.float16, dtypes.bfloat16, dtypes.tfloat32], dtypes.float32),
    **dict.fromkeys([dtypes.float8_e4m3fn, dtypes.float8_e5m2], dtypes.float32),
    **dict.fromkeys([dtypes.int8, dtypes.uint8], dtypes.int32),
}


def _eight_rows(run_elems: int) -> Layout:
    """Four lanes to a row, each with one run of elements."""
    return Layout((1, 1)).repeat(1, run_elems).spread(1, 4).spread(0, 8)


def _fragment(itemsize: int, rows: int = 2) -> Layout:
    """Each of a thread's rows has two words along K, or one double."""
    first = _eight_rows(max(4 // itemsize, 1)).repeat(0, rows)
    return first.repeat(1, 2 if itemsize <= 4 else 1)


def _descriptor(swizzle_bytes: int, panel_bytes: int) -> int:
    """The leading offset steps between panels (only a transposed operand uses it), the stride between 8 rows."""
    mode = {128: 1, 64: 2, 32: 3}[swizzle_bytes]
    return mode << 62 | (8 * swizzle_bytes >> 4) << 32 | (panel_bytes >> 4) << 16


_MMA_SYNC = MatrixUnit(
    name="mma.sync",
    asynchronous=False,
    accumulators={**_ACCUMULATORS, dtypes.float64: dtypes.float64},
    acc=_eight_rows(2).repeat(0, 2),
    a=_fragment,
    b=lambda itemsize: _fragment(itemsize, rows=1).permute((1, 0)),
    largest_n=8,
)
_WGMMA = MatrixUnit(
    name="wgmma",
    asynchronous=True,
    accumulators=_ACCUMULATORS,
    acc=_MMA_SYNC.acc.spread(0, 4),
    a=lambda itemsize: _fragment(itemsize).spread(0, 4),
    b=None,
    largest_n=256,
    transposable_itemsizes=(2,),
    descriptor=_descriptor,
)


def _without_roles(name: str, multiprocessors: int, product_bytes_per_cycle: int) -> Target:
    """The rate is that of the fastest card of its kind, with `mma.sync`."""
    generation = GENERATIONS[name]
    return Target(
        name=name,
        architecture=name,
        lanes=32,
        multiprocessors=multiprocessors,
        shared_bytes=generation.shared_bytes,
        reserved_shared_bytes=1024,
        special_functions_per_cycle=16,
        product_bytes_per_cycle=product_bytes_per_cycle,
        group_threads=128,
        accumulator_registers={1: 192, 2: 192, 3: 96},
        matrix_units=(_MMA_SYNC,),
        matrix_moves=True,
        matrix_stores=generation.instructions >= 90,
        copies_asynchronously=True,
    )


TARGETS = {
    "sm_80": _without_roles("sm_80", multiprocessors=108, product_bytes_per_cycle=2048),
    "sm_86": _without_roles("sm_86", multiprocessors=84, product_bytes_per_cycle=1024),
    "sm_89": _without_roles("sm_89", multiprocessors=128, product_bytes_per_cycle=1024),
    "sm_90": Target(
        name="sm_90",
        architecture="sm_90a",
        lanes=32,
        multiprocessors=132,
        shared_bytes=GENERATIONS["sm_90"].shared_bytes,
        reserved_shared_bytes=1024,
        special_functions_per_cycle=16,
        product_bytes_per_cycle=4096,
        accumulator_registers={1: 208, 2: 208, 3: 128},
        instruction_registers={1: 128, 2: 128, 3: 96},
        matrix_units=(_WGMMA, _MMA_SYNC),
        copy_engine=CopyEngine(largest_rank=5, largest_box_extent=256, multicasts=True),
        matrix_moves=True,
        matrix_stores=True,
        copies_asynchronously=True,
        group_threads=128,
        register_split={2: (40, 232), 3: (32, 160)},
        crowded_register_split={2: (24, 240)},
        wide_register_split={2: (72, 216), 3: (56, 152)},
    ),
    "sm_100": _without_roles("sm_100", multiprocessors=148, product_bytes_per_cycle=2048),
    "sm_120": _without_roles("sm_120", multiprocessors=170, product_bytes_per_cycle=1024),
}
