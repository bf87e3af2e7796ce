"""Mixtures of experts."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilewright import ops
from tilewright._bench.operators.entries import Arguments, Case, Entry, Maker, Peer, Workload
from tilewright._bench.operators.peers import compiled


def _grouped_mm(mat_a: Tensor, mat_b: Tensor, offs: Tensor) -> Tensor:
    if mat_a.ndim > 2:
        return _grouped_mm(mat_b.T, mat_a.mT, offs).T
    parts = [slice(*bounds) for bounds in itertools.pairwise([0, *offs.tolist()])]
    if mat_b.ndim == 2:
        return torch.stack([mat_a[:, part] @ mat_b[part] for part in parts])
    rows = torch.cat([mat_a[part] @ matrix for part, matrix in zip(parts, mat_b, strict=True)])
    return functional.pad(rows, (0, 0, 0, len(mat_a) - len(rows)))


def _topk_routing(
    gating_output: Tensor, topk: int, renormalize: bool = False, scoring_func: str = "softmax",
    e_score_correction_bias: Tensor | None = None, num_expert_group: int = 1, topk_group: int = 1,
    routed_scaling_factor: float = 1,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    def best(keys: Tensor, count: int) -> Tensor:
        return keys.argsort(dim=-1, descending=True, stable=True)[..., :count]

    logits = gating_output.to(torch.promote_types(gating_output.dtype, torch.float32))
    scores = logits.softmax(-1) if scoring_func == "softmax" else logits.sigmoid()
    keys = scores if e_score_correction_bias is None else scores + e_score_correction_bias
    if topk_group < num_expert_group:
        groups = keys.view(len(keys), num_expert_group, -1)
        ratings = groups.amax(-1) if e_score_correction_bias is None else groups.topk(2).values.sum(-1)
        penalties = torch.full_like(ratings, -math.inf).scatter(1, best(ratings, topk_group), 0)
        keys = (groups + penalties[..., None]).flatten(1)
    weights = scores.gather(1, ids := best(keys, topk))
    return routed_scaling_factor * (weights / weights.sum(-1, keepdim=True) if renormalize else weights), ids.int()


def _fused_moe(hidden_states: Tensor, w1: Tensor, w2: Tensor, topk_weights: Tensor, topk_ids: Tensor) -> Tensor:
    out = torch.zeros_like(hidden_states)
    for expert in range(len(w1)):
        tokens, choices = torch.where(topk_ids == expert)
        gate, up = (hidden_states[tokens] @ w1[expert].T).chunk(2, -1)
        out.index_add_(0, tokens, topk_weights[tokens, choices, None] * (functional.silu(gate) * up @ w2[expert].T))
    return out


def _layer_on_grouped_mm(hidden_states: Tensor, w1: Tensor, w2: Tensor, topk_weights: Tensor, topk_ids: Tensor) -> Any:
    experts, order = topk_ids.flatten().sort()
    ends = torch.searchsorted(experts, torch.arange(len(w1), device=w1.device), right=True, out_int32=True)
    gate, up = torch._grouped_mm(hidden_states[order // topk_ids.shape[1]], w1.mT, ends).chunk(2, -1)
    results = torch._grouped_mm(functional.silu(gate) * up, w2.mT, ends)
    places = torch.empty_like(order).scatter(0, order, torch.arange(len(order), device=order.device))
    return (results[places.view_as(topk_ids)] * topk_weights[..., None]).sum(1).to(hidden_states.dtype)


def _groups(name: str, sizes: Sequence[int], n: int, k: int, spare: int = 0, **options: Any) -> Case:
    def arguments(make: Maker) -> Arguments:
        a, b = make(sum(sizes) + spare, k), make(len(sizes), n, k, scale=k**-0.5)
        return {"mat_a": a, "mat_b": b.mT, "offs": make.integers(list(itertools.accumulate(sizes)))}

    return Case(f"{name} {len(sizes)} groups, {sum(sizes) + spare}x{n}x{k}".lstrip(), arguments, **options)


def _skewed(groups: int, rows: int) -> list[int]:
    """By Zipf's law, in no order, and with every eighth group empty."""
    shares = [0 if g % 8 == 7 else 1 / (1 + g * 5 % groups) for g in range(groups)]
    ends = [round(rows * part / sum(shares)) for part in itertools.accumulate(shares, initial=0.0)]
    return [stop - start for start, stop in itertools.pairwise(ends)]


def _grouped_workloads() -> Iterator[Workload]:
    peer = Peer("torch._grouped_mm", lambda _: lambda mat_a, mat_b, offs: torch._grouped_mm(mat_a, mat_b, offs))
    for groups, m, n, k in (
        (16, 4096, 4096, 4096),
        (8, 16384, 14336, 4096),
        (128, 32768, 1536, 2048),
        (16, 257, 1536, 2048),
    ):
        even = [(m + g) // groups for g in range(groups)]
        for name, sizes in ("even", even), ("skewed", _skewed(groups, m)):
            yield Workload("grouped", _groups(name, sizes, n, k), peer, 1.0)


def _routing(tokens: int, experts: int, topk: int, biased: bool = False, **options: Any) -> Case:
    def arguments(make: Maker) -> Arguments:
        bias = {"e_score_correction_bias": make(experts, scale=0.1, dtype=torch.float32)} if biased else {}
        return {"gating_output": make(tokens, experts), "topk": topk, **bias, **options}

    return Case(f"{'biased groups ' * biased}{tokens}x{experts}, top {topk}", arguments, tolerance=1e-5)


def _deepseek_routing(tokens: int, experts: int, topk: int) -> Case:
    options = {"num_expert_group": 8, "topk_group": 4, "routed_scaling_factor": 2.5}
    return _routing(tokens, experts, topk, True, scoring_func="sigmoid", renormalize=True, **options)


def _layer(tokens: int, experts: int, k: int, hidden: int, inner: int, skew: float = 0) -> Case:
    """With a `skew`, the first experts get most of the tokens, and the last none."""

    def arguments(make: Maker) -> Arguments:
        logits = make(tokens, experts, dtype=torch.float32) - torch.linspace(0, skew, experts, device=make.device)
        weights, ids = logits.topk(k)
        w1, w2 = make(experts, 2 * inner, hidden, scale=hidden**-0.5), make(experts, hidden, inner, scale=inner**-0.5)
        routes = {"topk_weights": weights.softmax(-1), "topk_ids": ids.int()}
        return {"hidden_states": make(tokens, hidden), "w1": w1, "w2": w2, **routes}

    return Case(f"{'skewed ' * bool(skew)}{tokens}x{hidden}x{inner}, {k} of {experts}", arguments)


def _layer_workloads() -> Iterator[Workload]:
    """Qwen3-30B-A3B, Mixtral, and an eighth of DeepSeek-V3: all of it would not fit a GPU beside its reference."""
    for shape in (
        (4096, 128, 8, 2048, 768),
        (16, 128, 8, 2048, 768),
        (4096, 8, 2, 4096, 14336),
        (512, 32, 8, 7168, 2048),
    ):
        for skew in 0, 4:
            yield Workload("moe", _layer(*shape, skew), compiled(_layer_on_grouped_mm), 1.1)


def _grouped_flops(arguments: Arguments, backward: bool) -> int:
    return int((4 if backward else 2) * arguments["mat_a"].numel() * arguments["mat_b"].shape[-1])


ENTRIES = [
    Entry(
        ops.grouped_mm,
        _grouped_mm,
        [_groups("", [131, 0, 1, 70], 72, 80, spare=9, gradients=("mat_a", "mat_b"))],
        list(_grouped_workloads()),
        _grouped_flops,
        work="2 M N K, and twice that backward",
    ),
    Entry(
        ops.topk_routing,
        _topk_routing,
        [_routing(9, 60, 4), _deepseek_routing(5, 32, 3)],
        [
            Workload("moe", case, compiled(_topk_routing), 1.0)
            for case in (_routing(4096, 128, 8, renormalize=True), _routing(1, 384, 8), _deepseek_routing(512, 256, 8))
        ],
    ),
    Entry(
        ops.fused_moe,
        _fused_moe,
        [_layer(75, 6, 2, 72, 80, skew=20)],
        list(_layer_workloads()),
        lambda arguments, backward: 6 * arguments["topk_ids"].numel() * math.prod(arguments["w2"].shape[1:]),
        work="6 H F for each token and choice",
    ),
]
