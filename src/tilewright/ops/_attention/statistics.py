"""What the gradients of attention need of each query: the logarithm of its weights' sum, and their mean gradient."""

import math
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import Array, Int, dtype_of, empty, sum_dtype
from tilewright.ops._attention.rules import Sequence, own_tile, positions, sequence_of
from tilewright.ops._attention.softmax import LOG2_E

#: Each sequence's part starts at a multiple of this, and so of every tile of queries.
_ALIGNMENT = 128


def new_statistics(q: Array, sequences: int) -> Array:
    places = (q.shape[0] * q.shape[1] // _ALIGNMENT + sequences) * _ALIGNMENT
    return empty(q, (q.shape[2], 2, places), sum_dtype(dtype_of(q)))


def place_of(queries: Sequence, index: Any, rows: int) -> Any:
    """The number of a tile among those of all sequences."""
    return queries.first_tile(_ALIGNMENT) * (_ALIGNMENT // rows) + index


def keep_statistics(
    statistics: Array, own: Sequence, head: Any, i: Any, grads: tw.Tile, out: Array, lse: Array, dlse: Array
) -> tuple[tw.Tile, tw.Tile]:
    """The logarithm is to the base 2, and is infinite where that makes the weights zero. The mean is negated."""
    rows, size = grads.shape
    log_sums = own.load(lse, head, i, rows, 1) * LOG2_E
    is_blind = (log_sums == -math.inf) | (positions(i, rows)[:, None] >= own.length)
    log_sums = tw.where(is_blind, math.inf, log_sums)
    offsets = -tw.sum(grads.astype(lse.dtype) * own.load(out, head, i, rows, size), 1, keepdims=True)
    if dlse is not None:
        offsets += own.load(dlse, head, i, rows, 1)
    for which, column in enumerate((log_sums, offsets)):
        tw.store(statistics, (head, which, place_of(own, i, rows)), column.reshape((1, 1, rows)))
    return log_sums, offsets


def load_statistics(statistics: Array, queries: Sequence, head: Any, i: Any, rows: int) -> tw.Tile:
    return tw.load(statistics, (head, 0, place_of(queries, i, rows)), (1, 2, rows)).reshape((2, rows))


def statistic(both: tw.Tile, which: int) -> tw.Tile:
    return tw.extract(both, (which, 0), (1, both.shape[1]))


@tw.kernel
def attention_statistics(
    out: Array, lse: Array, dout: Array, dlse: Array, starts: Array, statistics: Array, dq_sums: Array,
    BM: Int, D: Int, DV: Int,
) -> None:  # fmt: skip
    """It also clears the sums of the queries' gradient."""
    (own, i), head = own_tile(out, starts, BM), tw.bid(1)
    if not own.ends_before(i * BM):
        keep_statistics(statistics, own, head, i, own.load(dout, head, i, BM, DV), out, lse, dlse)
        tw.store(dq_sums, (head, place_of(own, i, BM), 0), tw.zeros((1, BM, D), dq_sums.dtype))


@tw.kernel
def sink_gradient(q: Array, starts: Array, sinks: Array, statistics: Array, dsinks: Array, sequences: int) -> None:
    head, total = tw.bid(0), tw.zeros((1, _ALIGNMENT), statistics.dtype)
    sink = tw.load(sinks, head, ()).astype(statistics.dtype) * LOG2_E
    for batch in range(sequences):
        queries = sequence_of(q, starts, batch)
        for i in range(tw.cdiv(queries.length, _ALIGNMENT)):
            both = load_statistics(statistics, queries, head, i, _ALIGNMENT)
            terms = tw.exp2(sink - statistic(both, 0)) * statistic(both, 1)
            total += tw.where(positions(i, _ALIGNMENT) < queries.length, terms, 0)
    tw.store(dsinks, head, tw.sum(total).astype(dsinks.dtype))
