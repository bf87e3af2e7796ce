"""A layer of experts: sorts the tokens by expert, multiplies twice, and adds up each token's results."""

from __future__ import annotations

from collections.abc import Iterator

import tilewright as tw
from tilewright.ops._arrays import FLOATS, Array, Int, dtype_of, empty, sum_dtype, swapped
from tilewright.ops._checks import check, check_choice
from tilewright.ops._experts.grouped import choose_tiles, multiply_groups, plan_tiles
from tilewright.ops._gemm.epilogue import ACTIVATIONS
from tilewright.ops._operator import operator
from tilewright.ops._rows.tiling import launch_next

_COLUMNS = 1024


def fused_moe(
    hidden_states: Array, w1: Array, w2: Array, topk_weights: Array, topk_ids: Array, *, activation: str = "silu"
) -> Array:
    """For each token, the weighted sum of its experts' gated MLPs, as vLLM's `fused_experts`.

    Expert `e` computes `w2[e] @ (activation(w1[e, :F] @ x) * (w1[e, F:] @ x))`. `hidden_states` is (tokens, H), `w1` is
    (experts, 2 F, H) and `w2` is (experts, H, F). `topk_weights` and `topk_ids` are (tokens, k), as
    `topk_routing` gives them. `activation` is `"silu"`, `"relu"`, `"gelu"` or `"gelu_tanh"`.

    An expert may get any number of tokens, and none is dropped. An id that is no expert's, such as -1 for one on
    another device, adds nothing. Results repeat bit for bit. There is no gradient: train with `grouped_mm`.
    """
    return _fused_moe(hidden_states, w1, w2, topk_weights, topk_ids, activation)


@operator(autocast=("hidden_states", "w1", "w2"))
def _fused_moe(
    hidden_states: Array, w1: Array, w2: Array, topk_weights: Array, topk_ids: Array, activation: str
) -> Iterator[Array]:
    check("hidden_states", hidden_states, ("tokens", "hidden"), FLOATS)
    (tokens, hidden), dtypes = hidden_states.shape, (dtype_of(hidden_states),)
    check("w2", w2, ("experts", hidden, "inner"), dtypes)
    experts, _, inner = w2.shape
    check("w1", w1, (experts, 2 * inner, hidden), dtypes)
    check("topk_ids", topk_ids, (tokens, "k"), (tw.int32, tw.int64))
    check("topk_weights", topk_weights, topk_ids.shape, FLOATS)
    check_choice("activation", activation, tuple(ACTIVATIONS))
    yield (out := empty(hidden_states))

    k = topk_ids.shape[1]
    pairs = tokens * k
    ends, sources, places = (empty(out, (size,), tw.int32) for size in (experts, pairs, pairs))
    gated, results = empty(out, (pairs, inner)), empty(out, (pairs, hidden))
    if pairs and experts:
        launch_next(
            sort_kernel, (experts,), topk_ids.reshape(-1), ends, sources, places, k, 256 if pairs <= 512 else 4096
        )
        up, down = (choose_tiles(out, pairs, experts, columns) for columns in (2 * inner, hidden))
        plan, both = plan_tiles(ends, pairs, up.rows, with_rest=False), w1.reshape(experts, 2, inner, hidden)
        multiply_groups(hidden_states, sources, swapped(both, 2, 3), plan, up, gated, activation)
        multiply_groups(gated, None, swapped(w2, 1, 2)[:, None], plan, down, results)
    grid = tokens, tw.cdiv(hidden, _COLUMNS)
    launch_next(mix_kernel, grid, results, places.reshape(tokens, k), topk_weights, topk_ids, out, experts, k)


@tw.kernel
def sort_kernel(ids: tw.Array, ends: tw.Array, sources: tw.Array, places: tw.Array, k: int, TILE: Int) -> None:
    """Each block finds the pairs of a token and one expert. They follow those of all lower experts."""

    def chosen(step: int) -> tuple[tw.Tile, tw.Tile]:
        pairs = step * TILE + tw.arange(TILE, dtype=tw.int32)
        return pairs, tw.gather(ids, pairs, padding_value=-1)

    tw.grid_dependency_control_wait()
    tw.grid_dependency_control_launch_dependents()
    expert, steps = tw.bid(0), tw.cdiv(ids.shape[0], TILE)
    lower = tw.zeros(TILE, tw.int32)
    for step in range(steps):
        _, own = chosen(step)
        lower += (own >= 0) & (own < expert)
    end = tw.sum(lower)
    for step in range(steps):
        pairs, own = chosen(step)
        is_mine = own == expert
        place = end + tw.cumsum(is_mine.astype(tw.int32)) - 1
        tw.scatter(sources, place, pairs // k, mask=is_mine)
        tw.scatter(places, pairs, place, mask=is_mine)
        end += tw.sum(is_mine)
    tw.store(ends, expert, end)


@tw.kernel
def mix_kernel(
    results: tw.Array, places: tw.Array, weights: tw.Array, ids: tw.Array, out: tw.Array, experts: int, K: Int
) -> None:
    tw.grid_dependency_control_wait()
    tw.grid_dependency_control_launch_dependents()
    token, j, dtype = tw.bid(0), tw.bid(1), sum_dtype(out.dtype)
    total = tw.zeros((1, _COLUMNS), dtype)
    for choice in tw.static_iter(range(K)):
        expert, place, weight = tuple(tw.load(array, (token, choice), ()) for array in (ids, places, weights))
        exists = (expert >= 0) & (expert < experts)
        row = tw.load(results, (tw.where(exists, place, results.shape[0]), j), total.shape)
        total += tw.where(exists, weight.astype(dtype), 0) * row.astype(dtype)
    tw.store(out, (token, j), total.astype(out.dtype))
