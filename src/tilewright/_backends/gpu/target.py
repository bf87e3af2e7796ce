"""What the GPU compiler knows of a target. The passes read this table and never ask for a vendor's name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tilewright._backends.gpu.layouts.layout import Layout
from tilewright._ir import DType


@dataclass(frozen=True)
class MatrixUnit:
    """A family of matrix instructions. The layouts are those of its smallest member."""

    name: str
    #: An asynchronous unit reads B, and may read A, from shared memory. Any other takes both from registers.
    asynchronous: bool
    #: The accumulator's dtype for each dtype of operand.
    accumulators: Mapping[DType, DType]
    acc: Layout
    #: By the operand's element size in bytes.
    a: Callable[[int], Layout]
    b: Callable[[int], Layout] | None
    largest_n: int
    #: Element sizes for which an operand in shared memory may be contiguous along M or N, and not only K.
    transposable_itemsizes: tuple[int, ...] = ()
    #: The descriptor of an operand at address zero, from its swizzle width and the size of a panel, both in bytes.
    #: The address, in units of 16 bytes, is added to it.
    descriptor: Callable[[int, int], int] | None = None


@dataclass(frozen=True)
class CopyEngine:
    """Limits on asynchronous copies of whole boxes between global and shared memory."""

    largest_rank: int
    largest_box_extent: int
    #: Whether one copy can fill the shared memory of both blocks of a cluster.
    multicasts: bool


@dataclass(frozen=True)
class Target:
    name: str
    #: The target's name in its own compiler.
    architecture: str
    lanes: int
    #: A typical count, which guides the order of blocks. The launch uses the real one.
    multiprocessors: int
    shared_bytes: int
    #: What each block takes of a multiprocessor's shared memory, besides its own bytes.
    reserved_shared_bytes: int
    #: Peak rates of a multiprocessor. The second is multiply-adds times the size of an operand's element.
    special_functions_per_cycle: int
    product_bytes_per_cycle: int
    #: For each count of consumer groups, the largest asynchronous accumulator that leaves a thread room to work.
    accumulator_registers: Mapping[int, int]
    #: The same for one instruction, which must fit the registers that a thread has before the groups trade any.
    instruction_registers: Mapping[int, int]
    #: In order of preference.
    matrix_units: tuple[MatrixUnit, ...]
    copy_engine: CopyEngine | None
    #: Whether a warp can move 8x8 matrices between registers and shared memory.
    matrix_moves: bool
    #: Threads that issue an asynchronous product together, and that can trade registers as one.
    group_threads: int
    #: For each count of consumer groups that needs it, the registers per thread of the loader and of a consumer.
    register_split: Mapping[int, tuple[int, int]]
    #: The same if the loader is a whole group that works on tiles.
    wide_register_split: Mapping[int, tuple[int, int]]
    #: For consumers whose products take all the registers that they can get. The loader may then spill.
    crowded_register_split: Mapping[int, tuple[int, int]]
