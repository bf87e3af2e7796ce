"""Shares the keys of a ragged batch evenly between workers, and merges what they find.

The steps of all sequences form one line, and each worker takes an equal run of it. What worker `w` finds for sequence
`b` goes to slot `w + b`. Lengths are read on the device, so a captured graph stays balanced when they change.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import Array, Int
from tilewright.ops._attention.rules import positions

_SEQUENCES_AT_ONCE = 256


@dataclass(frozen=True)
class Shares:
    #: Row 0 has the start of each sequence on the line, and row 1 the first sequence of each worker. Both add an end.
    marks: Array
    sequences: Any
    workers: Any

    def plan(self, worker: Any, steps_of: Callable[[tw.Tile], tw.Tile]) -> None:
        """One block runs this for each worker, and for one more."""

        def costs(i: Any) -> tuple[tw.Tile, tw.Tile]:
            batch = positions(i, _SEQUENCES_AT_ONCE)
            return batch, tw.where(batch < self.sequences, steps_of(batch) + 1, 0)  # one for its start and its end

        tiles = self.sequences // _SEQUENCES_AT_ONCE + 1
        total = start = finished = tw.zeros((), tw.int32)
        for i in range(tiles):
            total += tw.sum(costs(i)[1])
        own_start = worker * tw.cdiv(total, self.workers)
        for i in range(tiles):
            batch, cost = costs(i)
            ends = start + tw.cumsum(cost)
            tw.scatter(self.marks, (0, batch), ends - cost, mask=worker == 0)
            start, finished = start + tw.sum(cost), finished + tw.sum((ends <= own_start) & (cost > 0))
        tw.store(self.marks, (1, worker), finished)

    def start_of(self, batch: Any) -> tw.Tile:
        return tw.load(self.marks, (0, batch), ())

    def share(self) -> tw.Tile:
        return tw.cdiv(self.start_of(self.sequences), self.workers)

    def sequences_of(self, worker: Any) -> tuple[tw.Tile, tw.Tile]:
        first, last = tw.load(self.marks, (1, worker), ()), tw.load(self.marks, (1, worker + 1), ())
        return first, min(last + 1, self.sequences)

    def steps_of(self, worker: Any, batch: Any) -> tuple[tw.Tile, tw.Tile]:
        """The worker's run, counted from the sequence's first step. It may overhang at both ends."""
        first = worker * self.share() - self.start_of(batch)
        return first, first + self.share()

    def slots_of(self, batch: Any) -> tuple[tw.Tile, tw.Tile]:
        first, last = self.start_of(batch) // self.share(), (self.start_of(batch + 1) - 1) // self.share()
        return batch + first, batch + last + 1


@tw.kernel
def merge(
    parts: Array, part_lse: Array, out: Array, lse: Array, shares: Shares, SLOTS: Int, HEADS: Int, D: Int
) -> None:
    """Outputs are (batch or slot, token, head, size), and log-sum-exps (batch or slot, head, token)."""
    tw.grid_dependency_control_launch_dependents()
    tw.grid_dependency_control_wait()
    batch, token, i = tw.bid(0) // out.shape[1], tw.bid(0) % out.shape[1], tw.bid(1)
    own_parts, own_lse = parts.slice(0, *shares.slots_of(batch)), part_lse.slice(0, *shares.slots_of(batch))
    peak, total = tw.full((1, HEADS, 1), -math.inf, lse.dtype), tw.zeros((SLOTS, HEADS, 1), lse.dtype)
    acc = tw.zeros((SLOTS, HEADS, D), lse.dtype)
    for j in range(tw.cdiv(own_parts.shape[0], SLOTS)):
        part = tw.load(own_parts, (j, token, i, 0), (SLOTS, 1, HEADS, D)).reshape(acc.shape)
        exponents = tw.load(own_lse, (j, i, token), total.shape, padding_mode=tw.PaddingMode.NEG_INF)
        old, peak = peak, tw.maximum(peak, tw.max(exponents, 0, keepdims=True))
        shift = tw.where(peak == -math.inf, 0.0, peak)
        weights, decay = tw.exp(exponents - shift), tw.exp(old - shift)
        total, acc = total * decay + weights, acc * decay + part * weights
    total, acc = tw.sum(total, 0, keepdims=True), tw.sum(acc, 0, keepdims=True)
    tw.store(out, (batch, token, i, 0), (acc * tw.where(total == 0, 0.0, 1 / total)).astype(out.dtype)[None])
    tw.store(lse, (batch, i, token), peak + tw.log(total))
