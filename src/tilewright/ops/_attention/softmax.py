"""The running softmax, which weighs values in one pass over the keys."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import tilewright as tw

LOG2_E, LN_2 = math.log2(math.e), math.log(2)


def exp2(x: tw.Tile) -> tw.Tile:
    return tw.exp2(x, flush_to_zero=x.dtype == tw.float32)


def tanh(x: tw.Tile, dtype: tw.DType) -> tw.Tile:
    """As exact as arrays of `dtype` need it."""
    return tw.tanh(x, rounding_mode=tw.RoundingMode.APPROX) if dtype in (tw.float16, tw.bfloat16) else tw.tanh(x)


def product(a: tw.Tile, b: tw.Tile) -> tw.Tile:
    return tw.mma(a, b, tw.zeros((a.shape[0], b.shape[1]), tw.float64 if a.dtype == tw.float64 else tw.float32))


@dataclass(frozen=True)
class Softmax:
    """For each query: its largest exponent, the sum of its weights, and that of its weighted values. The sums are in
    units of `2 ** peak`."""

    peak: tw.Tile
    total: tw.Tile
    acc: tw.Tile

    def absorb(self, scores: tw.Tile, scale: Any, values: tw.Tile) -> Softmax:
        """Adds keys whose weights are `2 ** (scores * scale)`. The scale is positive."""
        peak = tw.maximum(self.peak, tw.max(scores, 1, keepdims=True) * scale)
        shift = tw.where(peak == -math.inf, 0.0, peak)  # a query may have seen no key yet
        weights, decay = exp2(scores * scale - shift), exp2(self.peak - shift)
        total = self.total * decay + tw.sum(weights, 1, keepdims=True)
        return Softmax(peak, total, tw.mma(weights.astype(values.dtype), values, self.acc * decay))

    def finish(self, sink: tw.Tile | None = None) -> tuple[tw.Tile, tw.Tile]:
        """The output, and the log-sum-exp as a column. A sink is the score of one more key, whose value is zero."""
        peak, total, decay = self.peak, self.total, tw.ones((), self.total.dtype)
        if sink is not None:
            exponent = sink.astype(total.dtype) * LOG2_E
            peak = tw.maximum(peak, exponent)
            shift = tw.where(peak == -math.inf, 0.0, peak)
            decay = exp2(self.peak - shift)
            total = total * decay + exp2(exponent - shift)
        return self.acc * tw.where(total == 0, 0.0, decay / total), (peak + tw.log2(total)) * LN_2


def start_softmax(queries: int, width: int, dtype: tw.DType) -> Softmax:
    """For values of `dtype`."""
    wide = tw.float64 if dtype == tw.float64 else tw.float32
    peak = tw.full((queries, 1), -math.inf, wide)
    return Softmax(peak, tw.zeros((queries, 1), wide), tw.zeros((queries, width), wide))
