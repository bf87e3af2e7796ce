"""Follows the control flow of a launch's blocks, in the order in which they start.

A large launch is sampled. Blocks are taken in long stretches, so that neighbours still share their data. A loop keeps
the same counter values in every block, so that each tile which is kept keeps all of its uses. Those few values would
misjudge a branch within the loop, so a second trace, in which they differ between blocks, corrects its weight.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from tilewright._analysis.launches import Launch
from tilewright._analysis.scopes import Result, Role, Scope
from tilewright._ir import Block, Op
from tilewright._ir.numerics import Elements
from tilewright._ir.ops import ACCESSES, LOOPS

_MOST_BLOCKS, _STRETCHES, _MOST_STEPS = 8192, 4, 8192
#: The ops that move data to or from global memory.
TRANSFERS = ACCESSES | {"fill", "stash"}
_FOLLOWED = TRANSFERS | {*LOOPS, "if", "stash_wait", "stage_begin"}


@dataclass(frozen=True)
class Instances:
    """Executions of one block of code. Each vector has an entry for each."""

    scope: Scope
    #: Which of the traced blocks it is in, and how many of that block's executions it stands for.
    block: Elements
    weight: Elements
    #: When it starts and how long it lasts, counted in steps of the outermost loops.
    start: Elements
    length: Elements

    def chosen(self, scope: Scope) -> "Instances":
        return Instances(scope, *(part[scope.rows] for part in (self.block, self.weight, self.start, self.length)))


@dataclass
class Trace:
    #: How many blocks the launch has, and how many were traced.
    blocks: int
    traced: int
    is_staggered: bool
    #: For each block of code, how often each traced block runs it.
    counts: dict[Block, Elements] = field(default_factory=dict)
    #: How often an average block enters each loop.
    entries: dict[Op, float] = field(default_factory=dict)
    transfers: dict[Op, Instances] = field(default_factory=dict)
    #: For each `stash_wait`, the steps that its loads run ahead.
    depths: dict[Op, float] = field(default_factory=dict)
    #: The length of each traced block, in the units of `Instances.start`.
    lengths: dict[Role, Elements] = field(default_factory=dict)
    #: The loops and branches that depend on something unknown.
    guesses: list[Op] = field(default_factory=list)
    samples_branches: bool = False

    def mean_count(self, block: Block) -> float:
        return float(self.counts[block].mean())


def trace_launch(launch: Launch) -> Trace:
    trace = _trace(launch, is_staggered=False)
    if trace.samples_branches:
        fair = _trace(launch, is_staggered=True)
        factors = {block: fair.mean_count(block) / (trace.mean_count(block) or math.nan) for block in trace.counts}
        for op, here in trace.transfers.items():
            assert here.scope.block
            is_seen = here.scope.size > 0
            corrected = replace(here, weight=here.weight * factors[here.scope.block])
            trace.transfers[op] = corrected if is_seen and fair.transfers[op].scope.size else fair.transfers[op]
        for block, factor in factors.items():
            trace.counts[block] = trace.counts[block] * factor if factor > 0 else fair.counts[block]
        trace.lengths |= fair.lengths
    return trace


def _trace(launch: Launch, is_staggered: bool) -> Trace:
    blocks = math.prod(launch.blocks)
    numbers = np.arange(min(blocks, _MOST_BLOCKS))
    if blocks > _MOST_BLOCKS:
        stretch, within = np.divmod(numbers, _MOST_BLOCKS // _STRETCHES)
        numbers = stretch * (blocks // _STRETCHES) + within
    trace = Trace(blocks, len(numbers), is_staggered)
    indices, everyone = block_indices(launch, numbers), np.arange(len(numbers))
    for function in (launch.plan.consumer, launch.plan.loader):
        scope = Scope(Role(launch, function), function.body, None, everyone)
        scope.known |= {axis: Result(index[:, None]) for axis, index in indices.items()}
        ones = np.ones(len(numbers))
        trace.counts[function.body] = ones
        trace.lengths[scope.role] = _follow(trace, function.body, Instances(scope, everyone, ones, 0 * ones, ones)) + 1
    return trace


def block_indices(launch: Launch, numbers: Elements) -> dict[int, Elements]:
    """By axis, the indices of the blocks that start as these `numbers`. It is what `emit/blocks.py` prints."""
    grid, order = launch.blocks, launch.plan.order
    axes = order.axes if order else launch.plan.axes
    columns, low, high = (grid[axis] for axis in axes)
    band = order.band_rows(columns) if order else 1
    if order and order.backwards:
        numbers = math.prod(grid) - 1 - numbers
    top = numbers // (band * columns) * band
    column, down = np.divmod(numbers - top * columns, np.minimum(low * high - top, band))
    return dict(zip(axes, (column, (top + down) % low, (top + down) // low), strict=True))


def _follow(trace: Trace, block: Block, here: Instances, is_in_loop: bool = False) -> Elements:
    """Gives the time at which each instance ends."""
    scope, now, going = here.scope, here.start, None
    for op in block.ops:
        if op.kind not in _FOLLOWED:
            continue
        here = Instances(scope, here.block, here.weight, now, here.length)
        if op.kind == "stage_begin":
            condition, is_guess = scope.scalar(op.operands[0])
            going = np.flatnonzero(np.broadcast_to(condition[:, 0] | is_guess, scope.size))
        elif op.kind == "fill" and going is not None:
            trace.transfers[op] = here.chosen(scope.child(block, going))
        elif op.kind in TRANSFERS:
            trace.transfers[op] = here
        elif op.kind == "stash_wait":
            trace.depths[op] = float(scope.scalar(op.operands[0]).numbers.max(initial=1))
        elif op.kind in LOOPS:
            trips = _follow_loop(trace, op, here, is_in_loop)
            now = now if is_in_loop else now + trips
        else:
            now = _follow_branches(trace, op, here, is_in_loop)
    return now


def _follow_branches(trace: Trace, op: Op, here: Instances, is_in_loop: bool) -> Elements:
    condition, is_guess = here.scope.scalar(op.operands[0])
    if is_guess:
        trace.guesses.append(op)
        then, otherwise = (len(list(block.walk())) for block in op.blocks)
        condition = np.array([[then >= otherwise]])
    taken, ends = np.broadcast_to(condition[:, 0], here.scope.size), here.start.copy()
    for block, chosen in zip(op.blocks, (taken, ~taken), strict=True):
        inside = here.chosen(here.scope.child(block, np.flatnonzero(chosen)))
        trace.counts[block] = np.bincount(inside.block, inside.weight, trace.traced)
        ends[chosen] = _follow(trace, block, inside, is_in_loop)
    return ends


def _follow_loop(trace: Trace, loop: Op, here: Instances, is_in_loop: bool) -> Elements:
    scope, (body,) = here.scope, loop.blocks
    found, is_guess = scope.trips(loop)
    trace.guesses += [loop] * is_guess
    trips = np.broadcast_to(found[:, 0], scope.size)
    trace.counts[body] = np.bincount(here.block, here.weight * trips, trace.traced)
    trace.entries[loop] = float(here.weight.sum()) / trace.traced
    if not any(op.kind in _FOLLOWED for op in body.ops):
        return trips

    # An odd stride sees both sides of a branch on the counter's parity.
    stride = -(-int(trips.sum()) // _MOST_STEPS) | 1
    first = np.zeros(scope.size, np.int64)
    if loop.kind == "for" and stride > 1:
        start, step = (scope.scalar(loop.operands[index]).numbers[:, 0].astype(np.int64) for index in (0, 2))
        first += -(start // np.maximum(step, 1)) % stride
    trace.samples_branches |= stride > 1 and any(op.blocks for op in body.ops)
    first = np.where(first < trips, first, 0)
    if trace.is_staggered:
        first = np.random.default_rng(0).permutation(scope.size) % stride
    kept = np.maximum(-(-(trips - first) // stride), 0)
    rows = np.repeat(np.arange(scope.size), kept)
    numbers = first[rows] + (np.arange(len(rows)) - (np.cumsum(kept) - kept)[rows]) * stride

    outer = here.chosen(scope.steps(loop, rows, numbers))
    length = outer.length / trips[rows] if is_in_loop else outer.length
    weight = outer.weight * (stride if trace.is_staggered else trips[rows] / kept[rows])
    _follow(trace, body, Instances(outer.scope, outer.block, weight, outer.start + numbers * length, length), True)
    return trips
