"""Shares the keys of a ragged batch evenly between workers, and merges what they find.

The steps of all sequences form one line, and each worker takes an equal run of it. What worker `w` finds for a part
of sequence `b` goes to slot `w + b`. Lengths are read on the device, so a captured graph stays balanced when they
change.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import Array, Int
from tilewright.ops._attention.rules import positions

_SEQUENCES_AT_ONCE = 128
#: What the start and the end of a sequence cost, in steps.
OVERHEAD = 1


@dataclass(frozen=True)
class Shares:
    sequences: Any
    workers: Any
    #: For `merge`. Row 0 has the end of each sequence on the line, row 1 each worker's first sequence, and row 2 the
    #: length of a run.
    marks: Array
    #: Outputs as (slot, token, head, size), and log-sum-exps as (slot, head, token).
    parts: Array
    part_lse: Array

    def plan(self, worker: Any, steps_of: Callable[[Any], Any], records: Any) -> tuple[Any, Any, Any]:
        """The worker's first sequence, how far into that its run starts, and the run's length.

        Every block works this out, which is quicker than a kernel of its own. One for each worker `records` it."""

        def costs(i: int) -> tuple[tw.Tile, tw.Tile]:
            batch = positions(i, _SEQUENCES_AT_ONCE)
            return batch, tw.where(batch < self.sequences, steps_of(batch) + OVERHEAD, 0)

        tiles = tw.cdiv(self.sequences, _SEQUENCES_AT_ONCE)
        total = start = finished = passed = tw.zeros((), tw.int32)
        for i in range(tiles):
            total += tw.sum(costs(i)[1])
        share = tw.cdiv(total, self.workers)
        for i in range(tiles):
            batch, cost = costs(i)
            ends = start + tw.cumsum(cost)
            behind = tw.where(ends <= worker * share, cost, 0)
            start, finished, passed = start + tw.sum(cost), finished + tw.sum(behind > 0), passed + tw.sum(behind)
            tw.scatter(self.marks, (0, batch), ends, mask=records & (worker == 0))
        if records:
            tw.store(self.marks, (1, worker), finished)
            tw.store(self.marks, (2, worker), share)
        return finished, worker * share - passed, share

    def mark(self, row: int, index: Any) -> tw.Tile:
        """Zero before the first."""
        return tw.load(self.marks, (row, index), ())


@tw.kernel(num_stages=1)
def merge(shares: Shares, out: Array, lse: Array, SLOTS: Int, HEADS: Int, D: Int) -> None:
    """Axis 1 of the grid has the sequences or, if those are more, the workers: each can finish only one for others."""
    tw.grid_dependency_control_launch_dependents()
    tw.grid_dependency_control_wait()
    (token, i), by_worker = divmod(tw.bid(0), tw.cdiv(out.shape[2], HEADS)), shares.workers < shares.sequences
    batch = shares.mark(1, tw.bid(1)) if by_worker else tw.bid(1)  # a branch, since each read delays the next
    first, last = shares.mark(0, batch - 1) // shares.mark(2, 0), (shares.mark(0, batch) - 1) // shares.mark(2, 0)
    if batch >= shares.sequences or first == last or (by_worker and last != tw.bid(1)):
        return
    slots = batch + first, batch + last + 1
    parts, part_lse = shares.parts.slice(0, *slots), shares.part_lse.slice(0, *slots)
    peak, total = tw.full((1, HEADS, 1), -math.inf, lse.dtype), tw.zeros((SLOTS, HEADS, 1), lse.dtype)
    acc = tw.zeros((SLOTS, HEADS, D), lse.dtype)
    for j in range(tw.cdiv(parts.shape[0], SLOTS)):
        part = tw.load(parts, (j, token, i, 0), (SLOTS, 1, HEADS, D)).reshape((SLOTS, HEADS, D))
        exponents = tw.load(part_lse, (j, i, token), (SLOTS, HEADS, 1), padding_mode=tw.PaddingMode.NEG_INF)
        old, peak = peak, tw.maximum(peak, tw.max(exponents, 0, keepdims=True))
        shift = tw.where(peak == -math.inf, 0.0, peak)
        weights, decay = tw.exp(exponents - shift), tw.exp(old - shift)
        total, acc = total * decay + weights, acc * decay + part * weights
    total, acc = tw.sum(total, 0, keepdims=True), tw.sum(acc, 0, keepdims=True)
    tw.store(out, (batch, token, i, 0), (acc * tw.where(total == 0, 0.0, 1 / total)).astype(out.dtype)[None])
    tw.store(lse, (batch, i, token), peak + tw.log(total))
