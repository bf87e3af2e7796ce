"""Linear layers with 4-bit weights."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from tilewright import ops
from tilewright._bench.operators.entries import COPY, Arguments, Callee, Case, Entry, Maker, Peer, Workload

_Packed = dict[str, Tensor]
_LONG = 8192, 81920


def _decoded(weight: _Packed) -> tuple[Tensor, Tensor, Tensor]:
    """The values in their stored order, and the (groups, outputs) scales and zero points, as docs/int4.md has them."""
    words, groups = weight["words_v1"], weight["groups_v1"]
    k = torch.arange(words.shape[1] * 8, device=words.device)
    values = words[:, k // 32 * 4 + k % 8 // 2] >> (k % 32 // 8 * 4 + k % 2 * 16).int() & 15
    return values, (groups & -16).view(torch.float32), groups & 15


def _reference(input: Tensor, weight: _Packed, bias: Tensor | None = None) -> Tensor:
    values, scales, zeros = _decoded(weight)
    matrix = (values.view(len(values), len(scales), -1) - zeros.T[..., None]) * scales.T[..., None].to(input.dtype)
    return functional.linear(input[..., weight.get("order_v1", slice(None))], matrix.flatten(1), bias)


def _case(
    name: str, rows: Sequence[int], n: int, k: int, group: int, dtype: torch.dtype = torch.bfloat16, full: bool = False
) -> Case:
    """A `full` case has act-order, a bias and gradients."""

    def arguments(make: Maker) -> Arguments:
        def integers(low: int, high: int, *shape: int) -> Tensor:
            return torch.randint(low, high, shape, dtype=torch.int32, device=make.device)

        scales = (make(k // group, n, scale=0.3).exp() / (5 * k**0.5)).float()
        groups = scales.view(torch.int32) & -16 | integers(5, 11, k // group, n)
        weight = {"words_v1": integers(-(2**31), 2**31 - 1, n, k // 8), "groups_v1": groups}
        if full:
            weight["order_v1"] = make.integers(torch.randperm(k))
        return {"input": make(*rows, k), "weight": weight} | ({"bias": make(n)} if full else {})

    shape = f"{math.prod(rows)}x{n}x{k}, groups of {group}"
    return Case(f"{name} {shape}".lstrip(), arguments, dtype, ("input", "bias") if full else ())


def _prepare_pytorch(arguments: Arguments) -> Callee:
    """Its weight is `(value - 8) * scale + offset`. Each copy of ours gets a copy of its own, so that L2 stays cold."""
    values, scales, zeros = _decoded(arguments["weight"])
    size, dtype = values.shape[1] // len(scales), arguments["input"].dtype
    affine = torch.stack([scales, (8 - zeros) * scales], -1).to(dtype)
    if values.is_cuda:
        packed = torch._convert_weight_to_int4pack((values[:, ::2] << 4 | values[:, 1::2]).to(torch.uint8), 8)
    else:
        packed = torch._convert_weight_to_int4pack_for_cpu(values, 8)
    multiply = torch._weight_int4pack_mm if values.is_cuda else torch._weight_int4pack_mm_for_cpu
    copies: dict[int, tuple[Tensor, Tensor]] = {}

    def run(input: Tensor, weight: _Packed) -> Tensor:
        if (key := weight["words_v1"].data_ptr()) not in copies:
            copies[key] = packed.clone(), affine.clone()
        return multiply(input, copies[key][0], size, copies[key][1])

    return run


def _bytes(arguments: Arguments, results: Sequence[Tensor], gradients: Sequence[str]) -> int:
    return sum(x.nbytes for x in [arguments["input"], *arguments["weight"].values(), *results])


def _workloads() -> Iterator[Workload]:
    pytorch = Peer("PyTorch int4", _prepare_pytorch)
    for m in 1, 16:
        for n, k in _LONG, (8192, 8192), (6144, 4096), (14336, 4096), (4096, 14336):
            yield Workload("int4", _case("", [m], n, k, 128), pytorch, 1.0)
        yield Workload("int4", _case("", [m], 8192, 8192, 32), pytorch, 1.0)
        yield Workload("int4", _case("bandwidth", [m], *_LONG, 128), COPY, 0.8)
    yield Workload("int4", _case("", [128], 4096, 14336, 128), pytorch)


ENTRIES = [
    Entry(
        ops.linear_int4,
        _reference,
        [_case("", [3], 136, 2176, 128), _case("act-order", [2, 35], 72, 96, 32, torch.float16, full=True)],
        list(_workloads()),
        bytes=_bytes,
        work="the packed weight, `input` and the result",
    )
]
