"""Chooses the instruction that an `mma` uses, and how its result is divided among the threads."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tilewright._backends.gpu.layouts.layout import Layout, blocked, radix_size
from tilewright._backends.gpu.remarks import Remarks
from tilewright._backends.gpu.target import MatrixUnit, Target
from tilewright._ir import VECTOR_BYTES, Function, Op, Shape, Value

_FEWEST_HEAVY = 1024


@dataclass(frozen=True)
class MatrixChoice:
    """With no unit, the product is plain multiply-adds on operands in shared memory."""

    unit: MatrixUnit | None
    acc: Layout
    #: The layouts that the operands need if they come from registers.
    a: Layout | None = None
    b: Layout | None = None
    #: The extents of one instruction.
    m: int = 0
    n: int = 0
    k: int = 0
    #: The instruction's rows are renumbered so that each thread's two are neighbours. A must be in registers.
    pairs_rows: bool = False
    #: The operands of a synchronous unit, by number, whose fragments stay in registers through the loop.
    kept: tuple[int, ...] = ()

    def __repr__(self) -> str:
        return f"{self.unit.name}.m{self.m}n{self.n}k{self.k}" if self.unit else "fma"

    @property
    def is_heavy(self) -> bool:
        """Whether it is worth a loader that runs ahead."""
        return self.unit is not None or math.prod(self.acc.shape) >= _FEWEST_HEAVY

    @property
    def is_asynchronous(self) -> bool:
        return self.unit is not None and self.unit.asynchronous


def products_of(function: Function) -> list[Op]:
    return [op for op in function.body.walk() if op.kind == "mma"]


def unit_for(op: Op, target: Target) -> MatrixUnit | None:
    """The best unit that takes the dtypes of `op`."""
    return next((unit for unit in target.matrix_units if _takes_dtypes(unit, op)), None)


def is_asynchronous_shape(op: Op, target: Target, shape: Shape | None = None) -> bool:
    """Whether an asynchronous unit could run `op`, or one like it with a result of `shape`, given the registers."""
    unit, shape = unit_for(op, target), shape or op.result.shape
    if not unit or not unit.asynchronous or len(shape) != 2 or op.operands[0].shape[-1] % depth_step(op, target):
        return False
    return shape[0] % unit.acc.shape[0] == 0 and shape[1] % _column_step(unit, op) == 0


def depth_step(op: Op, target: Target) -> int:
    """What K must be a multiple of, if `op` is to run on a matrix unit."""
    unit = unit_for(op, target)
    return unit.a(op.operands[0].dtype.itemsize).shape[1] if unit and len(op.result.shape) == 2 else 1


def operand_bytes(tiles: Iterable[Value]) -> int:
    return sum(tile.size * tile.dtype.itemsize for tile in tiles)


def _takes_dtypes(unit: MatrixUnit, op: Op) -> bool:
    return all(unit.accumulators.get(operand.dtype) == op.result.dtype for operand in op.operands[:2])


def _column_step(unit: MatrixUnit, op: Op) -> int:
    """The integer forms of the asynchronous instruction come in coarser steps of N."""
    return unit.acc.shape[1] * (2 if unit.asynchronous and op.result.dtype.is_integer else 1)


def choose_instruction(op: Op, threads: int, target: Target, remarks: Remarks, by_rows: bool) -> MatrixChoice:
    for unit in target.matrix_units:
        choice = on_unit(op, unit, threads, target, by_rows)
        if isinstance(choice, MatrixChoice):
            remarks.taken(op, f"mma runs on {choice}")
            return choice
        remarks.declined(op, f"mma cannot use {unit.name}: {choice}")
    return MatrixChoice(None, _patches(op, threads, target.lanes))


def _patches(op: Op, threads: int, lanes: int) -> Layout:
    """The layout for multiply-adds, in which each thread has a patch of the result that is about square."""
    shape, b = op.result.shape, op.operands[1]
    # If B lies along K, as a transposed one mostly does, then only neighbouring columns lie in different banks.
    axes = b.op.attrs.get("axes", ()) if b.op else ()
    vector = VECTOR_BYTES // max(b.dtype.itemsize, 4) if list(axes) == sorted(axes) else 1
    # Shared memory serves twice as many lanes at once if pairs of them, 1 or 2 apart, read the same address.
    warp = Layout((1, 1)).repeat(1, vector).spread(1, 2).spread(0, 2).spread(1, 4).spread(0, lanes // 16)
    warps = threads // lanes
    teams = [warp.spread(0, down).spread(1, warps // down) for down in range(warps, 0, -1) if warps % down == 0]
    patches = [
        team.repeat(1, shape[1] // team.shape[1]).repeat(0, shape[0] // team.shape[0])
        for team in teams
        if len(shape) == 2 and not any(map(int.__mod__, shape, team.shape))
    ]
    generic = blocked(shape, threads, lanes, vector=4, row=16)
    return min(patches, key=lambda each: each.collapse([0]).count + each.collapse([1]).count, default=generic)


def on_unit(op: Op, unit: MatrixUnit, threads: int, target: Target, by_rows: bool) -> MatrixChoice | str:
    """The way to run `op` on `unit`, or the reason that there is none. `by_rows` keeps each row on few warps."""
    a, b, acc = op.operands
    if not _takes_dtypes(unit, op):
        return f"it does not multiply {a.dtype} into {acc.dtype}"
    if len(acc.shape) != 2:
        return "it has no batch axis"
    (rows, depth), columns = a.shape, b.shape[1]
    a_atom = unit.a(a.dtype.itemsize)
    (m, n), k = unit.acc.shape, a_atom.shape[1]
    if depth % k:
        return f"K is {depth}, not a multiple of {k}"
    n_step = _column_step(unit, op)
    if unit.asynchronous and (rows % m or columns % n_step):
        return f"the result is {rows}x{columns}, not a multiple of {m}x{n_step}"
    teams, spare = divmod(threads, radix_size(unit.acc.threads))
    if spare:
        return f"it needs {radix_size(unit.acc.threads)} threads"

    m_steps, n_steps = -(-rows // m), -(-columns // n)
    grids = [
        (d, math.gcd(teams // d, -(-columns // n_step))) for d in range(teams, 0, -1) if teams % d == m_steps % d == 0
    ]
    # Otherwise each warp has a patch that is about square, for which it reads the fewest fragments.
    squarest = min(grids, key=lambda grid: (-math.prod(grid), m * m_steps // grid[0] + n * n_steps // grid[1]))
    down, across = grids[0] if by_rows else squarest
    copies, m_steps, n_steps = teams // down // across, m_steps // down, n_steps // across
    # Bytes that lie along M, as those of a transposed load do, can only be transposed in pairs.
    turned = a.made_by("permute")
    pairs = (
        unit.asynchronous and a.dtype.itemsize == 1 and bool(turned and turned.operands[0].made_by("load", "gather"))
    )
    acc_atom, a_atom = (_pair_rows(atom) if pairs else atom for atom in (unit.acc, a_atom))
    acc_layout = acc_atom.repeat(1, n_steps).repeat(0, m_steps).spread(0, down).spread(1, across).replicate(copies)
    a_layout = a_atom.repeat(1, depth // k).repeat(0, m_steps).spread(0, down).replicate(across * copies)
    if unit.b:
        b_layout = unit.b(b.dtype.itemsize).repeat(0, depth // k).repeat(1, n_steps)
        b_layout = b_layout.replicate(down).spread(1, across).replicate(copies).clip(b.shape)
        return MatrixChoice(unit, acc_layout.clip(acc.shape), a_layout.clip(a.shape), b_layout, m, n, k)
    too_wide = n * n_steps > unit.largest_n or acc_layout.count > m_steps * target.instruction_registers.get(teams, 0)
    if too_wide or acc_layout.count > target.accumulator_registers[teams]:
        return f"a {rows}x{columns} accumulator does not fit the registers; use a smaller tile"
    return MatrixChoice(unit, acc_layout, a_layout, None, m, n * n_steps, k, pairs)


def _pair_rows(atom: Layout) -> Layout:
    """Makes the register's row the lowest digit of the row's number."""
    (own,) = (digit for digit in atom.registers if digit.axis == 0)
    registers = tuple(digit._replace(stride=1) if digit == own else digit for digit in atom.registers)
    threads = (
        d._replace(stride=d.stride * own.size) if d.axis == 0 and d.stride < own.stride else d for d in atom.threads
    )
    return Layout(atom.shape, registers, tuple(threads))
