"""The operators that memory bounds. Each workload races `torch.compile`, and each large one a device copy too."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, float16, float32, float64
from torch.nn import functional

from tilewright import ops
from tilewright._bench.operators.entries import (
    COPY,
    TOLERANCES,
    Arguments,
    Callee,
    Case,
    Entry,
    Maker,
    Workload,
    moved_bytes,
)
from tilewright._bench.operators.peers import compiled

#: Work on an array of at least this many elements is large. In bfloat16 it fills L2 twice.
_LARGE_ELEMS = 50 << 20

Shape = Sequence[int]
#: A case for the forward pass, given no gradients, and otherwise for the backward pass.
Cases = Callable[..., Case]


def shaped_case(
    name: str, shape: Shape, arrays: Callable[[Maker], Arguments], wanted: Sequence[str], **options: Any
) -> Case:
    """`options` are arguments, but for `dtype`, and `backward`, which asks for the `wanted` gradients."""
    dtype, gradients = options.pop("dtype", torch.bfloat16), wanted if options.pop("backward", True) else ()
    words = [name, "x".join(map(str, shape)), *(f"{key}={value}" for key, value in options.items())]
    return Case(" ".join(filter(None, words)), lambda make: arrays(make) | options, dtype, gradients)


def _workloads(cases: Cases, peer: Callee | None, *rows: tuple[str, Shape, Arguments]) -> Iterator[Workload]:
    """A row has the passes to time, "f" and "b", and the arguments of `cases`."""
    for passes, shape, options in rows:
        for letter in passes:
            case = cases(shape, backward=letter == "b", **options)
            case = Case(case.name + ", backward" * (letter == "b"), case.arguments, case.dtype, case.gradients)
            if peer:
                yield Workload("rows", case, compiled(peer))
            if math.prod(shape) >= _LARGE_ELEMS:
                yield Workload("bandwidth", case, COPY)


def wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, float32))


def _once_each_way(arguments: Arguments, results: Sequence[Tensor], gradients: Sequence[str]) -> int:
    """For a backward pass that reads and writes as much as the forward pass."""
    return moved_bytes(arguments, results, ())


# ---- Norms


def _normalised(
    centres: bool, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, residual: Tensor | None
) -> Any:
    total = wide(x) if residual is None else wide(x) + residual
    shape = x.shape[-1:] if weight is None else weight.shape
    weight, bias = (None if each is None else each.to(total.dtype) for each in (weight, bias))
    out = (
        functional.layer_norm(total, shape, weight, bias, eps)
        if centres
        else functional.rms_norm(total, shape, weight, eps)
    )
    return out.to(x.dtype) if residual is None else (out.to(x.dtype), total.to(residual.dtype))


def _rms_norm(x: Tensor, weight: Tensor | None = None, eps: float = 1e-6, residual: Tensor | None = None) -> Any:
    return _normalised(False, x, weight, None, eps, residual)


def _layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    residual: Tensor | None = None,
) -> Any:
    return _normalised(True, x, weight, bias, eps, residual)


def _norm_cases(*parameters: str) -> Cases:
    def case(shape: Shape, adds: bool = False, axes: int = 1, weights: Any = None, **options: Any) -> Case:
        def arrays(make: Maker) -> Arguments:
            found = {"x": make(*shape) + 1} | {name: make(*shape[-axes:], dtype=weights) for name in parameters if axes}
            return found | ({"residual": make(*shape)} if adds else {})

        wanted = "x", *parameters * bool(axes), *["residual"] * adds
        return shaped_case("with residual" * adds, shape, arrays, wanted, **options)

    return case


def _norm_bytes(arguments: Arguments, results: Sequence[Tensor], gradients: Sequence[str]) -> int:
    return (_once_each_way if "residual" in arguments else moved_bytes)(arguments, results, gradients)


_rms, _layer = _norm_cases("weight"), _norm_cases("weight", "bias")
_NORM_WORK = "each array once; with a residual, backward as much as forward"
_NORMS = [
    Entry(
        ops.rms_norm,
        _rms_norm,
        [_rms((3, 5, 600), adds=True, weights=float32), _rms((70, 7), axes=0, dtype=float64, eps=0.5)],
        list(_workloads(
            _rms, _rms_norm,
            ("fb", (32768, 4096), {}),
            ("fb", (4096, 5120), {}),
            ("fb", (524288, 128), {}),
            ("fb", (16384, 7168), {"adds": True}),
            ("f", (16, 4096), {}),
            ("f", (64, 7168), {"adds": True}),
        )),
        bytes=_norm_bytes,
        work=_NORM_WORK,
    ),
    Entry(
        ops.layer_norm,
        _layer_norm,
        [_layer((21, 100), dtype=float16), _layer((2, 3, 11001), adds=True, axes=2, dtype=float32)],
        list(_workloads(
            _layer, _layer_norm,
            ("fb", (32768, 4096), {}),
            ("fb", (12608, 768), {}),
            ("fb", (8192, 12288), {}),
            ("fb", (8192, 3001), {}),
            ("f", (1024, 65536), {}),
            ("f", (128, 1024), {}),
        )),
        bytes=_norm_bytes,
        work=_NORM_WORK,
    ),
]  # fmt: skip


# ---- Softmax and cross entropy


def _softmax(x: Tensor, dim: int = -1) -> Tensor:
    return x.softmax(dim)


def _plain(shape: Shape, **options: Any) -> Case:
    return shaped_case("", shape, lambda make: {"x": make(*shape, scale=2)}, ["x"], **options)


def _cross_entropy(logits: Tensor, target: Tensor, weight: Tensor | None = None, **options: Any) -> Tensor:
    return functional.cross_entropy(wide(logits), target, weight, **options)


def _classified(shape: Shape, weighted: bool = False, **options: Any) -> Case:
    def arrays(make: Maker) -> Arguments:
        target = torch.randint(shape[1], (shape[0], *shape[2:]), device=make.device)
        target[1::16] = options.get("ignore_index", -100)
        weight = {"weight": make(shape[1], dtype=float32).abs()} if weighted else {}
        return {"logits": make(*shape, scale=2), "target": target} | weight

    return shaped_case("weighted" * weighted, shape, arrays, ["logits"], **options)


_PROBABILITIES = [
    Entry(
        ops.softmax,
        _softmax,
        [_plain((3, 9, 197)), _plain((2, 700, 40), dim=1, dtype=float32)],
        list(_workloads(
            _plain, _softmax,
            ("fb", (32768, 4096), {}),
            ("fb", (2048, 32000), {}),
            ("f", (196608, 197), {}),
            ("f", (4096, 8192), {"dim": 0}),
            ("f", (8, 128256), {}),
        )),
    ),
    Entry(
        ops.cross_entropy,
        _cross_entropy,
        [
            _classified((3, 9001)),
            _classified((3, 21, 5, 9), True, dtype=float32, label_smoothing=0.1, ignore_index=2, reduction="none"),
        ],
        list(_workloads(
            _classified, _cross_entropy,
            ("fb", (8192, 32000), {}),
            ("fb", (4096, 50257), {}),
            ("fb", (2048, 128256), {"label_smoothing": 0.1}),
            ("f", (1024, 262144), {}),
            ("fb", (256, 1000), {}),
        )),
    ),
]  # fmt: skip


# ---- Activations and dropout


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return functional.gelu(x, approximate=approximate)


def _silu_mul(gate: Tensor, up: Tensor | None = None) -> Tensor:
    gate, up = gate.chunk(2, -1) if up is None else (gate, up)
    return functional.silu(gate) * up


def _gated(shape: Shape, joined: bool = False, **options: Any) -> Case:
    names = ["gate"] if joined else ["gate", "up"]
    return shaped_case(
        "joined" * joined, shape, lambda make: {x: make(*shape, scale=2) for x in names}, names, **options
    )


def _philox(seed: int, first: Tensor, second: Tensor) -> list[Tensor]:
    """Philox 4x32-10 in int64, whose products may wrap."""
    words, keys, low = [first, second, 0 * first, 0 * first], (seed, seed >> 32), 2**32 - 1
    for _ in range(10):
        a, c = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = [each & low for each in (c >> 32 ^ words[1] ^ keys[0] & low, c, a >> 32 ^ words[3] ^ keys[1] & low, a)]
        keys = keys[0] + 0x9E3779B9, keys[1] + 0xBB67AE85
    return words


def _dropout(x: Tensor, p: float, seed: int) -> Tensor:
    groups = torch.arange(-(-x.numel() // 8), device=x.device)
    halves = [half for word in _philox(seed, groups % 256, groups // 256) for half in (word % 2**16, word >> 16)]
    kept = torch.stack([half >= round(p * 2**16) for half in halves], 1)
    return x * kept.flatten()[: x.numel()].view(x.shape) / (1 - p)


_ELEMENTWISE = [
    Entry(
        ops.gelu,
        _gelu,
        [_plain((3, 1001), dtype=float16), _plain((7, 50), approximate="tanh", dtype=float32)],
        list(_workloads(_plain, _gelu, ("fb", (16384, 8192), {}), ("fb", (12608, 3072), {"approximate": "tanh"}))),
    ),
    Entry(
        ops.silu_mul,
        _silu_mul,
        [_gated((3, 1001)), _gated((2, 5, 300), joined=True, dtype=float32)],
        list(_workloads(
            _gated, _silu_mul,
            ("fb", (8192, 14336), {}),
            ("fb", (4096, 22016), {"joined": True}),
            ("f", (16, 14336), {}),
        )),
    ),
    Entry(
        ops.dropout,
        _dropout,
        [_plain((3, 1001), p=0.3, seed=2**40 + 5)],
        list(_workloads(_plain, None, ("fb", (16384, 8192), {"p": 0.1, "seed": 1}))),
        bytes=_once_each_way,
        work="one read and one write",
    ),
]  # fmt: skip


# ---- RoPE


def _rope(
    x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None, offset: Any = 0, interleaved: bool = False
) -> Tensor:
    where = torch.arange(x.shape[-3], device=x.device) if positions is None else positions
    where = where + (offset[:, None] if isinstance(offset, Tensor) else offset)
    cos, sin, width = cos[where].unsqueeze(-2), sin[where].unsqueeze(-2), 2 * cos.shape[1]
    first, second = (x[..., 0:width:2], x[..., 1:width:2]) if interleaved else x[..., :width].chunk(2, -1)
    turned = [each.to(x.dtype) for each in (first * cos - second * sin, second * cos + first * sin)]
    parts = [torch.stack(turned, -1).flatten(-2)] if interleaved else turned
    return torch.cat([*parts, x[..., width:]] if width < x.shape[-1] else parts, -1)


def _rope_tables(length: int, dim: int, like: Tensor, theta: float = 10000) -> tuple[Tensor, Tensor]:
    steps = torch.arange(length, dtype=float64, device=like.device)
    angles = steps[:, None] / theta ** (torch.arange(0, dim, 2, dtype=float64, device=like.device) / dim)
    return angles.cos(), angles.sin()


def _rotated(shape: Shape, width: int | None = None, by: str = "", **options: Any) -> Case:
    """`by` names the argument that is an array: "positions" or "offset"."""
    length = shape[-3] + (4096 if by == "offset" else options.get("offset", 0))

    def arrays(make: Maker) -> Arguments:
        cos, sin = (table.float() for table in _rope_tables(length, width or shape[-1], make(1)))
        found = {"x": make(*shape), "cos": cos, "sin": sin}
        if by == "positions":
            found[by] = torch.randint(shape[-3], tuple(shape[:-2]), device=make.device)
        return found | ({by: torch.randint(4096, (shape[0],), device=make.device)} if by == "offset" else {})

    return shaped_case(
        ", ".join([f"{width} rotated"] * bool(width) + [f"by {by}"] * bool(by)), shape, arrays, ["x"], **options
    )


_ROTATIONS = [
    Entry(
        ops.rope,
        _rope,
        [
            _rotated((2, 9, 6, 64), by="offset"),
            _rotated((19, 3, 81), 20, "positions", offset=3, interleaved=True, dtype=float32),
        ],
        list(_workloads(
            _rotated, _rope,
            ("fb", (4, 4096, 32, 128), {}),
            ("f", (16384, 40, 96), {"by": "positions"}),
            ("f", (8, 2048, 16, 256), {"width": 64, "interleaved": True}),
            ("f", (1, 4096, 8, 128), {"interleaved": True}),
            ("f", (64, 1, 32, 128), {"by": "offset"}),
        )),
        bytes=_once_each_way,
        work="each array once; backward as much as forward",
    ),
    Entry(
        ops.rope_tables,
        _rope_tables,
        [Case("100x20", lambda make: {"length": 100, "dim": 20, "like": make(1), "theta": 5e5}, float32)],
    ),
]  # fmt: skip


# ---- Quantisation


def _scaled(x: Tensor, granularity: str = "tensor") -> tuple[Tensor, Tensor]:
    """Not yet rounded to 8 bits."""
    x = wide(x)
    if granularity in ("tensor", "row"):
        scale = (x.abs().amax(-1, keepdim=True) if granularity == "row" else x.abs().amax()) / 448
        return x / scale, scale
    (rows, columns), height = x.shape, 128 if granularity == "block" else 1
    padded = functional.pad(x, (0, -columns % 128, 0, -rows % height))
    blocks = padded.view(-1, height, padded.shape[1] // 128, 128)
    scale = blocks.abs().amax((1, 3), keepdim=True) / 448
    return (blocks / scale).flatten(2).flatten(0, 1)[:rows, :columns], scale[:, 0, :, 0]


def _quantised(x: Tensor, granularity: str = "tensor") -> tuple[Tensor, Tensor]:
    values, scale = _scaled(x, granularity)
    return values.to(torch.float8_e4m3fn), scale


def _quantisation_bytes(arguments: Arguments, results: Sequence[Tensor], gradients: Sequence[str]) -> int:
    again: int = arguments["x"].nbytes * (arguments["granularity"] == "tensor")
    return moved_bytes(arguments, results, gradients) + again


_GRANULARITIES = "group", "tensor", "row", "block"
_QUANTISATION = Entry(
    ops.quantize_fp8,
    _scaled,
    [_plain((130, 300), backward=False, granularity=each) for each in _GRANULARITIES],
    list(_workloads(
        _plain, _quantised,
        *(("f", (16384, 7168), {"granularity": each}) for each in _GRANULARITIES),
        ("f", (128, 7168), {"granularity": "group"}),
    )),
    bytes=_quantisation_bytes,
    work="each array once, but `x` twice for one scale",
    tolerances=dict.fromkeys(TOLERANCES, 0.03),
)  # fmt: skip

ENTRIES = [*_NORMS, *_PROBABILITIES, *_ELEMENTWISE, *_ROTATIONS, _QUANTISATION]
