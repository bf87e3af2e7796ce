"""Chooses each token's experts."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import tilewright as tw
from tilewright.ops._arrays import HALVES, Array, Bool, Int, empty, power_of_two
from tilewright.ops._checks import check, check_choice
from tilewright.ops._operator import operator
from tilewright.ops._rows.tiling import launch_next

_SCORES = (*HALVES, tw.float32)
_LOWEST = -3.4028234e38
_MOST_EXPERTS = 8192


def topk_routing(
    gating_output: Array,
    topk: int,
    *,
    renormalize: bool = False,
    scoring_func: str = "softmax",
    e_score_correction_bias: Array | None = None,
    num_expert_group: int = 1,
    topk_group: int = 1,
    routed_scaling_factor: float = 1.0,
) -> tuple[Array, Array]:
    """The `float32` weights and the `int32` ids of each token's `topk` experts, best first, as vLLM's `grouped_topk`.

    `gating_output` is (tokens, experts), and `scoring_func`, `"softmax"` or `"sigmoid"`, turns it into scores. Ties
    go to the lower id.

    - `e_score_correction_bias`, of the shape (experts,), is added to the scores for choosing, but not to the weights.
    - The experts form `num_expert_group` equal runs, of which only the best `topk_group` are open. A run is as good as
      its best score, or with a bias as the sum of its best two.
    - The weights are the chosen scores, over their sum with `renormalize`, times `routed_scaling_factor`.

    There is no gradient: to train the router, gather its scores at these ids.
    """
    return _topk_routing(  # type: ignore[no-any-return]
        gating_output, topk, renormalize, scoring_func, e_score_correction_bias, num_expert_group, topk_group,
        routed_scaling_factor,
    )  # fmt: skip


@operator(results=("weights", "ids"))
def _topk_routing(
    gating_output: Array, topk: int, renormalize: bool, scoring_func: str, e_score_correction_bias: Array | None,
    num_expert_group: int, topk_group: int, routed_scaling_factor: float,
) -> Iterator[Array]:  # fmt: skip
    check("gating_output", gating_output, ("tokens", "experts"), _SCORES)
    tokens, experts = gating_output.shape
    check("e_score_correction_bias", e_score_correction_bias, (experts,), _SCORES)
    check_choice("scoring_func", scoring_func, ("softmax", "sigmoid"))
    if experts > _MOST_EXPERTS:
        raise ValueError(f"`gating_output` has {experts} experts, and may have at most {_MOST_EXPERTS}")
    if num_expert_group < 1 or experts % num_expert_group:
        raise ValueError(f"`num_expert_group` must divide the {experts} experts, but is {num_expert_group}")
    if not 1 <= topk_group <= num_expert_group:
        raise ValueError(f"`topk_group` must be from 1 to `num_expert_group`, {num_expert_group}, but is {topk_group}")
    if not 1 <= topk <= (most := experts // num_expert_group * topk_group):
        raise ValueError(f"`topk` must be from 1 to the {most} experts that are open, but is {topk}")
    yield (
        outputs := (empty(gating_output, (tokens, topk), tw.float32), empty(gating_output, (tokens, topk), tw.int32))
    )
    rows = max(min(1024 // power_of_two(experts), 4), 1)
    launch_next(
        routing_kernel, (tw.cdiv(tokens, rows),), gating_output, e_score_correction_bias, *outputs,
        float(routed_scaling_factor), rows, experts, topk, num_expert_group, topk_group, scoring_func == "softmax",
        renormalize,
    )  # fmt: skip


@tw.kernel
def routing_kernel(
    gates: tw.Array, bias: Any, weights: tw.Array, ids: tw.Array, factor: float, ROWS: Int, EXPERTS: Int, K: Int,
    GROUPS: Int, OPEN: Int, SOFTMAX: Bool, RENORMALIZE: Bool,
) -> None:  # fmt: skip
    tw.grid_dependency_control_wait()
    tw.grid_dependency_control_launch_dependents()
    logits = tw.load(gates, (tw.bid(0), 0), (ROWS, EXPERTS)).astype(tw.float32)
    if SOFTMAX:
        scores = tw.exp(logits - tw.max(logits, 1, keepdims=True))
        scores /= tw.sum(scores, 1, keepdims=True)
    else:
        scores = tw.sigmoid(logits)
    # The logits are in the order of the scores, and have no ties that only rounding made.
    keys = logits if bias is None else scores + tw.load(bias, 0, EXPERTS).astype(tw.float32)
    if OPEN < GROUPS:
        keys = _open_only(keys.reshape((ROWS, GROUPS, -1)), OPEN, 1 if bias is None else 2).reshape(keys.shape)
    _, chosen = tw.topk(keys, K)
    shares = tw.take_along_axis(scores, chosen)
    if RENORMALIZE:
        total = tw.sum(shares, 1, keepdims=True)
        shares /= tw.where(total == 0, 1, total)
    tw.store(weights, (tw.bid(0), 0), shares * factor)
    tw.store(ids, (tw.bid(0), 0), chosen)


def _open_only(keys: tw.Tile, count: int, judges: int) -> tw.Tile:
    """Puts the keys of all but the best `count` groups below every other. A group's `judges` best keys rate it."""
    _, groups, size = keys.shape
    ratings = tw.sum(tw.topk(keys, min(judges, size))[0], 2)
    is_open = tw.max(tw.topk(ratings, count)[1][:, None, :] == tw.arange(groups, dtype=tw.int32)[:, None], 2)
    return tw.where(is_open[:, :, None] != 0, tw.where(keys < _LOWEST, _LOWEST, keys), -math.inf)
