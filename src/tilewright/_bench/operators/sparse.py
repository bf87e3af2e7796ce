"""Attention over selected blocks."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright import ops
from tilewright._bench.operators.entries import Arguments, Callee, Case, Entry, Maker, Peer, Workload
from tilewright._bench.operators.peers import compiled, from_fla


def _reference(
    q: Tensor, k: Tensor, v: Tensor, block_indices: Tensor, block_counts: Tensor | int | None = None,
    block_size: int = 64, scale: float | None = None, cu_seqlens: Any = None,
) -> Tensor:  # fmt: skip
    """Dense, with each key weighted by how often its block is selected."""
    if block_counts is not None:
        slots = torch.arange(block_indices.shape[3], device=q.device)
        block_indices = block_indices.where(slots < torch.as_tensor(block_counts, device=q.device)[..., None], -1)
    if cu_seqlens is not None:
        pair = cu_seqlens if isinstance(cu_seqlens, tuple) else (cu_seqlens, cu_seqlens)
        spans = zip(*(itertools.starmap(slice, itertools.pairwise(each.tolist())) for each in pair), strict=True)
        parts = ((q[:, own], k[:, keys], v[:, keys], block_indices[:, own]) for own, keys in spans)
        return torch.cat([_reference(*part, None, block_size, scale) for part in parts], 1)
    keys, blocks = (torch.arange(n, device=q.device) for n in (k.shape[1], math.ceil(k.shape[1] / block_size)))
    is_past = keys <= torch.arange(k.shape[1] - q.shape[1], k.shape[1], device=q.device)[:, None]
    counts = (block_indices[..., None] == blocks).sum(3).transpose(1, 2)[:, :, None, :, keys // block_size] * is_past
    wide = torch.promote_types(q.dtype, torch.float32)
    products = torch.einsum("bqhgd,bkhd->bhgqk", torch.unflatten(q, 2, (k.shape[2], -1)), k).to(wide)
    weights = (products * (scale or q.shape[3] ** -0.5) + counts.to(wide).log()).softmax(4).where(counts > 0, 0)
    return torch.einsum("bhgqk,bkhd->bqhgd", weights.to(v.dtype), v).flatten(2, 3)


def _flops(arguments: Arguments, backward: bool) -> int:
    q, k, v, indices, size = (arguments[name] for name in ("q", "k", "v", "block_indices", "block_size"))
    ends = torch.arange(k.shape[1] - q.shape[1], k.shape[1], device=q.device)[:, None, None] + 1
    pairs = int(((ends - indices * size).clamp(0, size) * (indices >= 0)).sum())
    return int(2 * pairs * q.shape[2] // k.shape[2] * (q.shape[3] + v.shape[3]))


def _selection(length: int, heads: int, slots: int, block_size: int) -> Tensor:
    """The first block, the token's own and the one before, as in NSA. Tokens choose the others independently, and so
    share fewer than real ones do."""
    blocks, own = torch.arange(max(length // block_size + 1, slots)), torch.arange(length)[:, None, None] // block_size
    merits = torch.rand(length, heads, len(blocks)) + ((blocks == 0) | (blocks >= own - 1)) - 4 * (blocks > own)
    chosen = merits.topk(slots).indices
    return chosen.where(chosen <= own, -1)


def sparse_case(
    name: str, lengths: Sequence[int], heads: tuple[int, int], size: int, slots: int, block_size: int,
    queries: int | None = None, value_size: int | None = None, dtype: torch.dtype = torch.bfloat16,
    counts: bool = False, **options: Any,
) -> Case:  # fmt: skip
    """Sequences of different lengths are packed. `queries` is for the others, and by default their length."""
    is_packed = len(set(lengths)) > 1
    outer = (1, sum(lengths)) if is_packed else (len(lengths), lengths[0])

    def arguments(make: Maker) -> Arguments:
        indices = torch.cat([_selection(length, heads[1], slots, block_size) for length in lengths])
        indices = torch.unflatten(indices, 0, outer)[:, outer[1] - (queries or outer[1]) :]
        found = {"q": make(*indices.shape[:2], heads[0], size), "k": make(*outer, heads[1], size)}
        found |= {"v": make(*outer, heads[1], value_size or size), "block_indices": make.integers(indices, torch.int64)}
        found |= {"block_counts": make.integers(torch.randint(slots + 1, indices.shape[:3]))} if counts else {}
        found |= {"cu_seqlens": make.integers([0, *itertools.accumulate(lengths)])} if is_packed else {}
        return found | {"block_size": block_size} | options

    shape = f"{len(lengths)}x{max(lengths)}, {heads[0]}/{heads[1]}x{size}, {slots} blocks of {block_size}"
    return Case(f"{name} {shape}".strip(), arguments, dtype)


def _fla(arguments: Arguments) -> Callee:
    """Without the pooling for the other branches, which `parallel_nsa` always does."""
    run: Any = from_fla("nsa.parallel", "ParallelNSAFunction")
    slots, scale = arguments["block_indices"].shape[3], arguments["q"].shape[3] ** -0.5
    return lambda q, k, v, block_indices, block_size: run.apply(q, k, v, block_indices, slots, block_size, scale, None)


def _workloads() -> Iterator[Workload]:
    for case in [
        sparse_case("", [1024] * 8, (32, 2), 128, 16, 32),
        sparse_case("", [4096] * 2, (16, 1), 64, 4, 32),
        sparse_case("", [8192], (16, 1), 128, 16, 64),
    ]:
        yield Workload("sparse", case, compiled(_reference), 1)
        yield Workload("sparse_fla", case, Peer("FLA", _fla))


ENTRIES = [
    Entry(
        ops.block_sparse_attention,
        _reference,
        [sparse_case("packed", [37, 0, 3], (12, 2), 32, 3, 12, dtype=torch.float16, counts=True)],
        list(_workloads()),
        flops=_flops,
        work="2 * the pairs of a query and a key that it sees * (key size + value size)",
    )
]
