"""Top-k, sampling, mHC, Engram and the FFT."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, bfloat16, float16, float32
from torch.nn import functional

from tilewright import ops
from tilewright._bench.operators.entries import Arguments, Callee, Case, Entry, Maker, Peer, Workload
from tilewright._bench.operators.peers import compiled
from tilewright._bench.operators.rows import shaped_case, wide

Shape = Sequence[int]


def _against_compiled(function: Callee, *cases: Case) -> list[Workload]:
    return [Workload("assorted", case, compiled(function), 1.0) for case in cases]


def _topk(x: Tensor, k: int, starts: Tensor | None = None, ends: Tensor | None = None, largest: bool = True) -> Any:
    if starts is None or ends is None:
        return tuple(x.topk(k, largest=largest))
    where, worst = torch.arange(x.shape[-1], device=x.device), -math.inf if largest else math.inf
    values, indices = x.masked_fill((where < starts[:, None]) | (where >= ends[:, None]), worst).topk(k, -1, largest)
    return values, indices.masked_fill(values == worst, x.shape[-1])


def _scores(shape: Shape, k: int, ranged: bool = False, **options: Any) -> Case:
    """No two are equal, since PyTorch breaks ties in no set order."""

    def arrays(make: Maker) -> Arguments:
        found = {"x": make(*shape, dtype=float32).argsort(-1).to(make.dtype)}
        ends = torch.linspace(k // 2, shape[-1], shape[0]).int()
        return found | ({"starts": make.integers(ends // 8), "ends": make.integers(ends)} if ranged else {})

    return shaped_case("in ranges" * ranged, shape, arrays, (), k=k, dtype=float32, **options)


@torch.library.custom_op("tilewright_bench::running_sums", mutates_args=())
def _running_sums(x: Tensor) -> Tensor:
    """PyTorch's own kernel, for rows so long that the Inductor of 2.11 would split them, and then fail."""
    return x.cumsum(-1)


_running_sums.register_fake(torch.empty_like)


def _sample(logits: Tensor, seed: int, temperature: float = 1, top_k: int | None = None, top_p: float = 1) -> Tensor:
    """Its random numbers are PyTorch's."""
    if not temperature:
        return logits.argmax(-1)
    best, tokens = logits.topk(top_k) if top_k else logits.sort(descending=True) if top_p < 1 else (logits, None)
    shares = (wide(best) / temperature).softmax(-1)
    if top_p < 1:
        shares = shares * ((shares.cumsum(-1) if top_k else _running_sums(shares)) - shares < top_p)
    drawn = (shares / -torch.rand_like(shares).log()).argmax(-1, keepdim=True)
    return (drawn if tokens is None else tokens.gather(-1, drawn))[..., 0]


def _logits(shape: Shape, **options: Any) -> Case:
    """Only a greedy choice can be compared with the reference's."""
    case = shaped_case("", shape, lambda make: {"logits": make(*shape, scale=3), "seed": 1}, (), **options)
    return case if options.get("temperature") == 0 else Case(case.name, case.arguments, tolerance=math.inf)


def _mhc_pre(residual: Tensor, weight: Tensor, scale: Tensor, bias: Tensor, sinkhorn_iters: int = 20) -> Any:
    n, streams, eps = residual.shape[-2], wide(residual), 1e-6
    flat, sizes = streams.flatten(-2), [n, n, n * n]
    parts = torch.split(functional.rms_norm(flat, flat.shape[-1:], eps=1e-6) @ weight.T, sizes, -1)
    shifts = torch.split(bias, sizes)
    pre, post, comb = (part * by + shift for part, by, shift in zip(parts, scale, shifts, strict=True))
    comb = comb.unflatten(-1, (n, n)).softmax(-1) + eps
    for axis in [-2, -1] * (sinkhorn_iters - 1) + [-2]:
        comb = comb / (comb.sum(axis, keepdim=True) + eps)
    return 2 * post.sigmoid(), comb, ((pre.sigmoid() + eps)[..., None] * streams).sum(-2).to(residual.dtype)


def _before_layer(shape: Shape, **options: Any) -> Case:
    n, width = shape[-2:]

    def arrays(make: Maker) -> Arguments:
        weight = make(2 * n + n * n, n * width, scale=(n * width) ** -0.5, dtype=float32)
        others = {"scale": make(3, dtype=float32), "bias": make(len(weight), dtype=float32)}
        return {"residual": make(*shape), "weight": weight} | others

    return shaped_case("", shape, arrays, (), **options)


def _mhc_post(x: Tensor, residual: Tensor, post: Tensor, comb: Tensor) -> Tensor:
    mixed = (comb[..., None] * residual[..., None, :]).sum(-3)
    return (post[..., None] * x[..., None, :] + mixed).to(residual.dtype)


def _after_layer(shape: Shape) -> Case:
    *tokens, n, width = shape

    def arrays(make: Maker) -> Arguments:
        shares = {"post": make(*tokens, n, dtype=float32), "comb": make(*tokens, n, n, dtype=float32)}
        return {"x": make(*tokens, width), "residual": make(*shape)} | shares

    return shaped_case("", shape, arrays, ())


def _engram(
    h: Tensor, k: Tensor, v: Tensor, h_weight: Tensor, k_weight: Tensor, conv_weight: Tensor, taps: Tensor,
    dilation: int = 1,
) -> Tensor:  # fmt: skip
    def normed(x: Tensor, weight: Tensor) -> Tensor:
        return functional.rms_norm(wide(x), weight.shape, wide(weight), 1e-6)

    length, width = h.shape[1:]
    u = ((normed(h, h_weight) * normed(k, k_weight)).sum(-1, keepdim=True) / math.sqrt(width)).sigmoid() * v
    padded = functional.pad(normed(u, conv_weight), (0, 0, (len(taps) - 1) * dilation, 0))
    mixed: Any = sum(padded[:, i * dilation :][:, :length] * tap for i, tap in enumerate(taps))
    return (u + functional.silu(mixed)).to(v.dtype)


def _memories(shape: Shape, **options: Any) -> Case:
    def arrays(make: Maker) -> Arguments:
        weights = {f"{name}_weight": make(shape[2]) for name in ("h", "k", "conv")}
        return {name: make(*shape) for name in "hkv"} | weights | {"taps": make(4, shape[2])}

    return shaped_case("", shape, arrays, (), **options)


def _fft(x: Tensor, inverse: bool = False) -> Tensor:
    return torch.view_as_real((torch.fft.ifft if inverse else torch.fft.fft)(torch.view_as_complex(x)))


def _signals(shape: Shape, **options: Any) -> Case:
    return shaped_case("", shape, lambda make: {"x": make(*shape, 2)}, ["x"], dtype=float32, **options)


_CUFFT = Peer("cuFFT", lambda arguments: _fft)
_STREAMS = (4096, 4, 4096), (128, 4, 7168), (1, 4, 1280), (4, 4, 2560)
ENTRIES = [
    Entry(
        ops.topk,
        _topk,
        [_scores((2, 5, 12), 3, largest=False), _scores((3, 5000), 4, ranged=True)],
        _against_compiled(
            _topk,
            _scores((65536, 256), 8),
            _scores((4096, 65536), 2048, ranged=True),
            _scores((4096, 65536), 1024),
            _scores((64, 128256), 50),
            _scores((1, 128256), 50),
        ),
    ),
    Entry(
        ops.sample,
        _sample,
        [_logits((3, 9000), temperature=0.0, top_p=0.5, dtype=float32)],
        _against_compiled(
            _sample,
            *(_logits((rows, 128256), top_p=0.9) for rows in (1, 256)),
            *(_logits((rows, 128256), top_k=50, top_p=0.9, temperature=0.7) for rows in (1, 256)),
            _logits((64, 32000)),
        ),
    ),
    Entry(
        ops.mhc_pre,
        _mhc_pre,
        [_before_layer((2, 35, 4, 72), dtype=bfloat16, sinkhorn_iters=3)],
        _against_compiled(_mhc_pre, *map(_before_layer, _STREAMS)),
    ),
    Entry(
        ops.mhc_post,
        _mhc_post,
        [_after_layer((5, 3, 1100))],
        _against_compiled(_mhc_post, *map(_after_layer, _STREAMS)),
    ),
    Entry(
        ops.engram,
        _engram,
        [_memories((2, 21, 300), dtype=float16, dilation=3)],
        _against_compiled(_engram, *map(_memories, [(4, 2048, 4096), (1, 32, 256), (2, 64, 512)])),
    ),
    Entry(
        ops.fft,
        _fft,
        [_signals((3, 16), inverse=True)],
        [
            Workload("fft", _signals(shape, backward=False), _CUFFT)
            for shape in [(4096, 4096), (1, 4096), (64, 4096), (65536, 64), (4, 2**20)]
        ],
    ),
]
