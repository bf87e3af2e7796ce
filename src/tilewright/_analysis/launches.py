"""A launch as the model sees it: the compiler's plan, the grid and the arguments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from tilewright._analysis.devices import Profile
from tilewright._backends.arrays import HOST
from tilewright._backends.base import Argument, ArrayArgument, Grid
from tilewright._backends.cuda.targets import TARGETS
from tilewright._backends.devices import Rows
from tilewright._backends.gpu.compiler import plan_program
from tilewright._backends.gpu.plan import Plan
from tilewright._backends.gpu.target import Target
from tilewright._backends.interpreter.memory import host_view
from tilewright._ir import Function, Op
from tilewright._ir.numerics import Elements
from tilewright._runtime.arguments import ArrayUse, Call
from tilewright._runtime.arrays import NOWHERE
from tilewright._runtime.build import collector_paused
from tilewright._runtime.grids import GridLike, check_grid, grid_tuple
from tilewright._runtime.kernel import kernel as Kernel
from tilewright._runtime.registry import driver_for

#: For a device that has no back end, this one plans within that device's capacities.
STAND_IN = "sm_90"
_MOST_FETCHED_BYTES = 64 << 20
_ALIGNMENT_BYTES, _APART_BYTES = 256, 1 << 52


@dataclass(frozen=True, eq=False)
class KnownArray:
    use: ArrayUse
    call: Call

    @property
    def size_bytes(self) -> int:
        """Without the gaps between its elements, and with no element counted twice."""
        array, span = self.use.array, self.use.span
        return min(math.prod(array.shape) * array.dtype.itemsize, span.stop - span.start)

    @property
    def lowest_address(self) -> int:
        return self.use.array.address + self.use.span.start

    @cached_property
    def contents(self) -> Elements | None:
        """The memory from its lowest element to its highest, if that can be read."""
        dtype, size_bytes = self.use.array.dtype, self.use.span.stop - self.use.span.start
        if self.use.place == NOWHERE or not size_bytes:
            return None
        if self.use.place == HOST:
            return host_view(ArrayArgument(self.lowest_address, (size_bytes // dtype.itemsize,), (1,)), dtype)
        driver = driver_for(self.use.place.kind)
        if size_bytes > _MOST_FETCHED_BYTES or driver.is_capturing(self.call.stream):
            return None
        copy = np.empty(size_bytes // dtype.itemsize, dtype.numpy)
        to, source = Rows(copy.ctypes.data, 0, on_host=True), Rows(self.lowest_address, 0, on_host=False)
        driver.copy(to, source, size_bytes, 1, self.call.device, self.call.stream)
        driver.synchronize(self.call.device, self.call.stream)
        return copy


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    #: As the user gave them, with defaults filled in.
    grid: tuple[int, ...]
    args: tuple[Any, ...]
    function: Function
    plan: Plan
    #: For each of the function's parameters: its value, and the arrays that it holds.
    values: Sequence[Argument]
    arrays: Sequence[Sequence[KnownArray]]

    @property
    def blocks(self) -> Grid:
        """The grid as the generated code sees it."""
        x, y, z = check_grid(self.grid)
        return x * self.plan.pieces, y, z

    @property
    def is_paired(self) -> bool:
        return self.plan.pairing is not None and self.blocks[self.plan.pairing.axis] % 2 == 0

    def origin_of(self, position: int) -> int:
        """Addresses counted from here are the same wherever an array lies, so that one launch has one prediction."""
        facts = self.function.facts
        groups = [facts[value].alias_group if value in facts else None for value in self.function.body.args]
        members = [
            array
            for arrays, group in zip(self.arrays, groups, strict=True)
            if group == groups[position]
            for array in arrays
        ]
        lowest = min(array.lowest_address for array in members)
        return lowest // _ALIGNMENT_BYTES * _ALIGNMENT_BYTES - groups.index(groups[position]) * _APART_BYTES

    def copies_of(self, access: Op) -> int:
        """How many blocks get their tile from one read of L2."""
        may_share = access.kind == "fill" and self.is_paired
        return 2 if may_share and self.plan.is_shared(self.plan.memory.rings[access.attrs["stream"]]) else 1


def plan_launch(
    kernel: Kernel, grid: GridLike, args: Sequence[Any], profile: Profile, stream: int | None = None
) -> Launch:
    """Arrays on a GPU may be read later, on `stream` or the current one."""
    args = kernel._complete(args)
    extents = grid_tuple(grid, tuple(kernel._signature), args)
    blocks, call = check_grid(extents), Call(kernel._parameters, args, stream)
    if 0 in blocks:
        raise ValueError(f"the grid {extents} has no blocks, so nothing would run")
    with collector_paused():
        function = kernel._lower(call, profile.target).function
        plan = plan_program(function, target_for(profile))
    arrays = [[KnownArray(use, call) for use in call.arrays.get(i, ())] for i in range(len(call.values))]
    return Launch(kernel, blocks[: len(extents)], args, function, plan, call.values, arrays)


def target_for(profile: Profile) -> Target:
    limits = {"name": profile.name, "shared_bytes": profile.shared_bytes, "multiprocessors": profile.processors}
    return TARGETS.get(profile.target) or replace(TARGETS[STAND_IN], **cast(dict[str, Any], limits))
