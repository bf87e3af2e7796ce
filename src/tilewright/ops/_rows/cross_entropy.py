"""Cross entropy of logits against class indices. Neither pass stores the probabilities."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arrays import FLOATS, Array, Bool, dtype_of, empty, sum_dtype
from tilewright.ops._checks import check, check_choice
from tilewright.ops._operator import operator
from tilewright.ops._rows.passes import Passes, Summary, blocks_for, launch_passes, own_rows, rows_of
from tilewright.ops._rows.softmax import exponentials, merge_exponentials, no_exponentials
from tilewright.ops._rows.tiling import Shape, Tile, columns, exp_for, launch_next, rows_along, tiling_of

_INDICES = (tw.int64, tw.int32, tw.int16, tw.uint8)
#: Neither pass needs a whole row at once, so their tiles are modest.
_FORWARD_ELEMS, _BACKWARD_ELEMS = 8192, 2048
_SUMMED_ELEMS = 4096


def cross_entropy(
    logits: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """The loss of `torch.nn.functional.cross_entropy` for class indices, in float32, or in float64 for such `logits`.

    `logits` is [C], [N, C] or [N, C, ...], and `target` has its shape without the C. `weight` is [C]. `reduction` is
    "mean", "sum" or "none". Logits may be -inf. A target that is neither a class nor `ignore_index` fails an
    assertion in the kernel, as in PyTorch.
    """
    return _cross_entropy(logits, target, weight, ignore_index, reduction, label_smoothing)[0]


@operator(results=("loss", "saved", "divisor"))
def _cross_entropy(
    logits: Array, target: Array, weight: Array | None, ignore_index: int, reduction: str, label_smoothing: float
) -> Iterator[Array]:
    """`saved` has each row's largest logit, and what its exponentials are multiplied by in the gradient."""
    check("logits", logits, None, FLOATS)
    if not logits.ndim:
        raise ValueError("`logits` must have an axis of classes, but has the shape ()")
    axis, wide = min(logits.ndim - 1, 1), sum_dtype(dtype_of(logits))
    check("target", target, None, _INDICES)
    check("target", target, (*logits.shape[:axis], *logits.shape[axis + 1 :]), _INDICES)
    check("weight", weight, (logits.shape[axis],), FLOATS)
    check_choice("reduction", reduction, ("mean", "sum", "none"))
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"`label_smoothing` must be from 0 to 1, not {label_smoothing}")
    loss = empty(logits, target.shape if reduction == "none" else (), wide)
    saved, divisor = empty(logits, (2, *target.shape), wide), empty(logits, (), wide)
    yield loss, saved, divisor

    x, target, saved = _as_rows(logits, target, saved)
    # Rows that are not aligned take a register for each element that is on its way.
    tiling = tiling_of(x, _FORWARD_ELEMS, _FORWARD_ELEMS // (2 if x.shape[2] % 8 else 1))
    tiling = tiling if tiling.is_whole else tiling._replace(warp_groups=1)
    sums = empty(x, (2, blocks_for(x, tiling)), wide)
    losses = loss.reshape(target.shape) if reduction == "none" else None
    options = np.int64(ignore_index), np.float64(label_smoothing) if label_smoothing else None
    launch_passes(cross_entropy_kernel, tiling, x, target, weight, *options, saved, losses, sums, writes_rows=False)
    launch_next(total_kernel, (1,), sums, None if reduction == "none" else loss, divisor, reduction == "mean")


def _as_rows(logits: Array, target: Array, saved: Array) -> tuple[Array, Array, Array]:
    x = rows_along(logits, min(logits.ndim - 1, 1))
    return x, target.reshape(x.shape[:2]), saved.reshape(2, *x.shape[:2])


def _targets(x: Array, target: Array, weight: Array, ignored: Tile, rows: Any, tile: Any, dtype: Any) -> Any:
    """Each row's class, whether the row counts, and the weight of its class."""
    classes = tw.load(target, rows, tile[:2])[:, :, None].astype(tw.int64)
    counts = (classes != ignored) & (columns(rows[1], tile[1])[:, None] < x.shape[1])
    return classes, counts, tw.where(counts, 1 if weight is None else tw.gather(weight, classes), 0).astype(dtype)


@tw.kernel
def cross_entropy_kernel(
    x: Array, target: Array, weight: Array, ignored: Tile, smoothing: Tile, saved: Array, losses: Array, sums: Array,
    parts: Array, TILE: Shape, PASSES: Passes,
) -> None:  # fmt: skip
    own, wide = rows_of(x, parts, TILE, PASSES), saved.dtype
    rows, piece = own.index, own.reader(x, tw.PaddingMode.NEG_INF)
    classes, counts, own_weight = _targets(x, target, weight, ignored, rows, TILE, wide)

    def summary(j: Tile) -> Summary:
        logits = piece(j)
        if smoothing is None:
            return exponentials(logits, x.dtype)
        weights = tw.ones((), wide) if weight is None else tw.load(weight, j, TILE[2]).astype(wide)
        weighted = tw.sum(tw.where(columns(j, TILE[2]) < x.shape[2], logits * weights, 0), 2, keepdims=True)
        return *exponentials(logits, x.dtype), weighted, tw.full(weighted.shape, tw.sum(weights), wide)

    identity = no_exponentials(x.dtype) + (() if smoothing is None else (0, 0))
    found = own.summarise(summary, partial(merge_exponentials, x.dtype), identity, wide)
    if not own.is_leader():
        return
    peak, total = found[:2]
    own_logit = tw.gather(x, (rows[0], columns(rows[1], TILE[1])[:, None], classes)).astype(wide)
    loss, mass = own_weight * (peak - own_logit + tw.log(total)), own_weight
    if smoothing is not None:
        weighted, all_weights = found[2], x.shape[2] if weight is None else found[3]
        kept, spread = (1 - smoothing).astype(wide), smoothing.astype(wide) / x.shape[2]
        loss = kept * loss + spread * (all_weights * peak - weighted + all_weights * tw.log(total))
        mass = kept * mass + spread * all_weights
    loss = tw.where(counts, loss, 0)
    tw.store(saved, (0, *rows), peak.reshape((1, 1, -1)))
    tw.store(saved, (1, *rows), (mass / total).reshape((1, 1, -1)))
    if losses is not None:
        tw.store(losses, rows, loss.reshape((1, -1)))
    tw.store(sums, (0, tw.bid(0)), tw.sum(loss))
    tw.store(sums, (1, tw.bid(0)), tw.sum(own_weight))
    is_class = (classes >= 0) & (classes < x.shape[2])
    tw.assert_(is_class | ~counts, "`target` has an index that is neither a class of `logits` nor `ignore_index`")


@tw.kernel
def total_kernel(parts: Array, loss: Array, divisor: Array, AVERAGES: Bool) -> None:
    tw.grid_dependency_control_wait()
    total = weights = tw.zeros((), parts.dtype)
    for j in range(tw.cdiv(parts.shape[1], _SUMMED_ELEMS) if loss is not None else 0):
        some, their_weights = tuple(tw.load(parts, (k, j), (1, _SUMMED_ELEMS)) for k in range(2))
        total, weights = total + tw.sum(some), weights + tw.sum(their_weights)
    by = weights if AVERAGES else tw.ones((), parts.dtype)
    tw.store(divisor, (), by)
    if loss is not None:
        tw.store(loss, (), total / by)


@_cross_entropy.gradient
def _cross_entropy_gradient(
    grad_loss: Array,
    logits: Array,
    target: Array,
    weight: Array,
    saved: Array,
    divisor: Array,
    ignore_index: int,
    label_smoothing: float,
) -> Any:
    arrays = logits, grad_loss, target, weight, saved, divisor
    return {"logits": _cross_entropy_backward(*arrays, ignore_index, label_smoothing)}


@operator()
def _cross_entropy_backward(
    logits: Array,
    grad: Array,
    target: Array,
    weight: Array | None,
    saved: Array,
    divisor: Array,
    ignore_index: int,
    label_smoothing: float,
) -> Iterator[Array]:
    yield (out := empty(logits))
    x, target, saved = _as_rows(logits, target, saved)
    tiling, dx = tiling_of(x, _BACKWARD_ELEMS, _BACKWARD_ELEMS), rows_along(out, min(logits.ndim - 1, 1))
    grid = blocks_for(x, tiling), tw.cdiv(x.shape[2], tiling.width)
    options = np.int64(ignore_index), np.float64(label_smoothing) if label_smoothing else None
    grad = grad.reshape(target.shape) if grad.ndim else grad
    cross_entropy_backward_kernel[grid](x, target, weight, *options, saved, divisor, grad, dx, (1, *tiling[:2]))


@tw.kernel
def cross_entropy_backward_kernel(
    x: Array, target: Array, weight: Array, ignored: Tile, smoothing: Tile, saved: Array, divisor: Array, grad: Array,
    dx: Array, TILE: Shape,
) -> None:  # fmt: skip
    rows, j, wide = own_rows(x, TILE), tw.bid(1), saved.dtype
    logits = tw.load(x, (*rows, j), TILE).astype(wide)
    classes, counts, own_weight = _targets(x, target, weight, ignored, rows, TILE, wide)
    peak, factor = tuple(tw.load(saved, (k, *rows), (1, *TILE[:2])).reshape((1, -1, 1)) for k in range(2))
    dloss = tw.load(grad, rows, TILE[:2])[:, :, None] if grad.ndim else tw.load(grad, (), ())
    by = tw.where(counts, dloss / tw.load(divisor, (), ()), 0)
    own, others = own_weight * by, 0
    if smoothing is not None:
        weights = 1 if weight is None else tw.load(weight, j, TILE[2]).astype(wide)
        others = smoothing.astype(wide) / x.shape[2] * by * weights
        own = (1 - smoothing).astype(wide) * own + others
    is_own = tw.arange(TILE[2], dtype=tw.int32) == classes.astype(tw.int32) - j * TILE[2]
    result = exp_for(x.dtype, logits - peak) * tw.where(counts, factor * by, 0) - tw.where(is_own, own, others)
    tw.store(dx, (*rows, j), result.astype(dx.dtype))
