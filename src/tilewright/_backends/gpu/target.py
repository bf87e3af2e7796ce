"""What the GPU compiler knows of a target. The passes read this table and never ask for a vendor's name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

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
    #: Whether its instructions take rows and columns in turns. A lane must have one row of A and one column of B.
    interleaves: bool = False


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
    #: Threads that issue an asynchronous product together, and that can trade registers as one. Elsewhere it is only
    #: the unit of the hint `num_warp_groups`.
    group_threads: int
    #: For each count of groups, the largest accumulators that leave a thread room to work.
    accumulator_registers: Mapping[int, int]
    #: In order of preference.
    matrix_units: tuple[MatrixUnit, ...] = ()
    #: Whether a warp can read 8x8 matrices from shared memory, and whether it can also write them.
    matrix_moves: bool = False
    matrix_stores: bool = False
    #: Whether a thread can copy from global to shared memory with no register in between, and wait for that later.
    copies_asynchronously: bool = False
    #: Whether the lanes of a warp can trade registers, and meet without the rest of the block. If not, `lanes` only
    #: guides the choice of layouts.
    shuffles: bool = True
    #: The most threads that may compute in one block: a power of two.
    most_threads: int = 1024

    # ---- Only for targets with roles

    copy_engine: CopyEngine | None = None
    #: As `accumulator_registers`, for one asynchronous instruction. It must fit before the groups trade any registers.
    instruction_registers: Mapping[int, int] = field(default_factory=dict)
    #: For each count of consumer groups that needs it, the registers per thread of the loader and of a consumer.
    register_split: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    #: The same if the loader is a whole group that works on tiles.
    wide_register_split: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    #: For consumers whose products take all the registers that they can get. The loader may then spill.
    crowded_register_split: Mapping[int, tuple[int, int]] = field(default_factory=dict)

    @property
    def has_roles(self) -> bool:
        """Whether a loader runs ahead of the other threads. If not, each thread starts its own loads early."""
        return self.copy_engine is not None
