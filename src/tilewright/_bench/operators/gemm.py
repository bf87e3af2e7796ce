"""Products of matrices and vectors."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilewright import ops
from tilewright._bench.operators.entries import Arguments, Callee, Case, Entry, Maker, Peer, Workload
from tilewright._bench.operators.peers import compiled

_ACTIVATIONS: dict[Any, Callee] = {
    None: lambda x: x,
    "relu": functional.relu,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}
#: The outputs and inputs of the QKV, up and down projections of Llama-3-8B, and then of Llama-3-70B.
_LAYERS = (6144, 4096), (14336, 4096), (4096, 14336), (10240, 8192), (28672, 8192), (8192, 28672)
_RAGGED = (1000, 1000, 1000), (3000, 3000, 3000), (200, 5000, 7000), (4100, 4360, 2008), (777, 3333, 1111)
_E4M3, _E5M2, _GROUP = torch.float8_e4m3fn, torch.float8_e5m2, 128


def softsign(x: Any) -> Any:
    """It serves a kernel and PyTorch."""
    return x / (1 + abs(x))


def _times(a: Tensor, b: Tensor) -> Tensor:
    """PyTorch multiplies no integers on a GPU. Doubles hold their sums exactly."""
    return a @ b if a.is_floating_point() else (a.double() @ b.double()).int()


def _gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, alpha: float = 1, beta: float = 1, trans_a: bool = False,
    trans_b: bool = False, **_: Any,
) -> Tensor:  # fmt: skip
    product = alpha * _times(a.T if trans_a else a, b.T if trans_b else b)
    return product if c is None or beta == 0 else product + beta * c


def _gemv(a: Tensor, x: Tensor, y: Tensor | None = None, trans: bool = False, **scalars: Any) -> Tensor:
    return _gemm(a, x, y, trans_a=trans, **scalars)


def _linear(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, activation: Any = None, up_weight: Tensor | None = None,
    residual: Tensor | None = None, **_: Any,
) -> Tensor:  # fmt: skip
    out: Tensor = _ACTIVATIONS.get(activation, activation)(functional.linear(input, weight, bias))
    out = out if up_weight is None else out * functional.linear(input, up_weight)
    return out if residual is None else out + residual


def _scaled_mm(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Tensor | None = None, **_: Any) -> Tensor:
    def scaled(factor: Tensor, scale: Tensor) -> Tensor:
        for axis, (count, extent) in enumerate(zip(scale.shape, factor.shape, strict=False)):
            if count not in (1, extent):
                scale = scale.repeat_interleave(_GROUP, axis).narrow(axis, 0, extent)
        return factor * scale

    return scaled(a, scale_a) @ scaled(b, scale_b) + (0 if bias is None else bias)


def _random(make: Maker, *shape: int, scale: float = 1) -> Tensor:
    return make(*shape, scale=scale) if make.dtype.is_floating_point else make(*shape, scale=30)


def _case(name: str, dtype: torch.dtype = torch.bfloat16, gradients: Sequence[str] = (), **given: Any) -> Case:
    """An argument that is a tuple stands for an array of that shape, and a lambda is a function of the maker."""

    def argument(make: Maker, key: str, value: Any) -> Any:
        if isinstance(value, tuple):
            return _random(make, *value, scale=max(value[-1], 1) ** -0.5 if "weight" in key else 1)
        return value(make) if getattr(value, "__name__", "") == "<lambda>" else value

    tolerance = 1e-3 if given.get("tf32") else None if dtype.is_floating_point else 0
    return Case(name, lambda make: {k: argument(make, k, x) for k, x in given.items()}, dtype, gradients, tolerance)


def _layer(m: int, n: int, k: int, name: str = "", **more: Any) -> Case:
    return _case(f"{name} {m}x{n}x{k}".lstrip(), input=(m, k), weight=(n, k), **more)


def _scaled(
    kind: str,
    m: int,
    n: int,
    k: int,
    dtypes: Sequence[torch.dtype] = (_E4M3, _E4M3),
    bias: bool = False,
    **options: Any,
) -> Case:
    """Scales lie in memory as `torch._scaled_mm` wants them."""
    groups, spread = math.ceil(k / _GROUP), 30 if dtypes[0] == torch.int8 else 1
    shapes: dict[str, Any] = {
        "tensor": ((), ()),
        "row": ((m, 1), (1, n)),
        "block": ((m, groups), (groups, math.ceil(n / _GROUP))),
        "group": ((m, groups), (groups, n)),
    }

    def scale(make: Maker, shape: Sequence[int]) -> Tensor:
        values: Tensor = make(*shape[::-1], scale=0.3, dtype=torch.float32).exp() / (spread * k**0.25)
        return values.reshape(shape) if kind in ("tensor", "row") else values.T

    def arguments(make: Maker) -> Arguments:
        found = {"a": make(m, k, scale=spread, dtype=dtypes[0]), "b": make(n, k, scale=spread, dtype=dtypes[1]).T}
        found |= {name: scale(make, shape) for name, shape in zip(("scale_a", "scale_b"), shapes[kind], strict=True)}
        return found | ({"bias": make(n)} if bias else {}) | options

    notes = ", fast" * options.get("use_fast_accum", False) + ", int8" * (dtypes[0] == torch.int8)
    return Case(f"by {kind}{notes} {m}x{n}x{k}", arguments)


def _peer(name: str, function: Callee) -> Peer:
    return Peer(name, lambda arguments: function)


def _vendor_product(a: Tensor, b: Tensor) -> Tensor:
    return a @ b if a.is_floating_point() else torch._int_mm(a, b)


def _vendor_scaled(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, use_fast_accum: bool = False) -> Tensor:
    return torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=torch.bfloat16, use_fast_accum=use_fast_accum)


def _linear_workloads() -> Iterator[Workload]:
    squares = [(size,) * 3 for size in (512, 1024, 2048, 4096, 8192)]
    layers = [(m, *layer) for m in (1, 16, 128, 1024, 8192) for layer in _LAYERS]
    cublas = _peer("cuBLAS", functional.linear)
    for shape in [*squares, *layers, *_RAGGED]:
        yield Workload("linear", _layer(*shape), cublas, 0.85 if math.prod(shape) < 2048**3 else 0.9)
    for m, n, k in (4096, 14336, 4096), (1024, 28672, 8192), (8192, 5632, 2048), (16, 14336, 4096):
        yield Workload("epilogues", _layer(m, n, k, "SwiGLU", activation="silu", up_weight=(n, k)), compiled(_linear))
    for m, n, k in (4096, 4096, 4096), (8192, 3072, 768), (2048, 8192, 8192), (128, 4096, 4096):
        case = _layer(m, n, k, "bias, GELU, residual", bias=(n,), activation="gelu", residual=(m, n))
        yield Workload("epilogues", case, compiled(_linear))
    yield Workload("blas", _layer(8192, 4096, 4096, "backward", gradients=("input", "weight")), cublas)


def _scaled_workloads() -> Iterator[Workload]:
    shapes = (8192, 8192, 8192), (4096, 14336, 4096), (1024, 4096, 14336), (128, 10240, 8192), (16, 14336, 4096)
    modes = ("tensor", False), ("tensor", True), ("row", False), ("row", True), ("block", False)
    for (kind, fast), shape in itertools.product(modes, shapes):
        yield Workload("fp8", _scaled(kind, *shape, use_fast_accum=fast), _peer("torch._scaled_mm", _vendor_scaled))


def _unbarred(function: Callee, *cases: Case) -> list[Workload]:
    return [Workload("blas", case, _peer("PyTorch", function)) for case in cases]


def _flops(count: Callable[..., int]) -> Callable[[Arguments, bool], int]:
    """From the count of multiply-adds."""
    return lambda arguments, backward: (4 if backward else 2) * count(**arguments)


def _matmul_count(a: Tensor, b: Tensor, **_: Any) -> int:
    return max(a.numel() * b.shape[-1], b.numel() * a.shape[-2])


def _linear_count(input: Tensor, weight: Tensor, up_weight: Tensor | None = None, **_: Any) -> int:
    return input.numel() * len(weight) * (1 if up_weight is None else 2)


_AB, _LAYER, _WORK = ("a", "b"), ("input", "weight", "bias"), "2 M N K, and twice that backward"
_F16, _F32, _F64, _I8 = torch.float16, torch.float32, torch.float64, torch.int8
ENTRIES = [
    Entry(
        ops.matmul,
        lambda a, b, tf32=False: _times(a, b),
        [
            _case("broadcast batches", _F16, _AB, a=(2, 1, 72, 64), b=(3, 64, 80)),
            _case("vector and batch", _F32, _AB, a=(50,), b=(2, 50, 7)),
            _case("batch and vector", _F64, _AB, a=(2, 9, 30), b=(30,)),
            _case("rows of odd length", a=(150, 203), b=(203, 141)),
            _case("int8", _I8, a=(300, 176), b=(176, 96)),
            _case("tf32", _F32, a=(70, 100), b=lambda make: make(60, 100).T, tf32=True),
        ],
        _unbarred(
            _vendor_product,
            _case("batch of 16 2048x2048x2048", a=(16, 2048, 2048), b=(16, 2048, 2048)),
            _case("batch of 256 512x512x64", a=(256, 512, 64), b=(256, 64, 512)),
            _case("float32 4096x4096x4096", _F32, a=(4096, 4096), b=(4096, 4096)),
            _case("float64 2048x2048x2048", _F64, a=(2048, 2048), b=(2048, 2048)),
            _case("int8 4096x4096x4096", _I8, a=(4096, 4096), b=lambda make: _random(make, 4096, 4096).T),
        ),
        _flops(_matmul_count),
        work=_WORK,
    ),
    Entry(
        ops.gemm,
        _gemm,
        [
            _case(
                "transposed a",
                _F16,
                (*_AB, "c"),
                a=(72, 136),
                b=(72, 80),
                c=(136, 80),
                alpha=0.5,
                beta=-2.0,
                trans_a=True,
            ),
            _case("transposed b", _F64, _AB, a=(5, 33), b=(7, 33), alpha=1 / 3, trans_b=True),
            _case("long, into float32", a=(70, 4104), b=(4104, 72), c=lambda make: make(70, 72, dtype=_F32)),
            _case(
                "int8",
                _I8,
                a=(20, 64),
                b=(48, 64),
                c=lambda make: make(20, 48, scale=1e6, dtype=torch.int32),
                alpha=-3,
                beta=2,
                trans_b=True,
            ),
        ],
        flops=_flops(lambda a, b, trans_b=False, **_: a.numel() * b.shape[not trans_b]),
        work=_WORK,
    ),
    Entry(
        ops.linear,
        _linear,
        [
            _case(
                "bias, GELU, residual",
                torch.bfloat16,
                (*_LAYER, "residual"),
                input=(2, 68, 72),
                weight=(80, 72),
                bias=(80,),
                activation="gelu",
                residual=(2, 68, 80),
            ),
            _layer(
                3,
                136,
                2056,
                "SwiGLU",
                dtype=_F16,
                gradients=("input", "weight", "up_weight"),
                activation="silu",
                up_weight=(136, 2056),
            ),
            _layer(9, 5, 20, "own activation", dtype=_F32, gradients=_LAYER, bias=(5,), activation=softsign),
            _case("one row", _F64, _LAYER, input=(40,), weight=(6, 40), bias=(6,)),
            _layer(40, 72, 64, "ReLU", activation="relu"),
        ],
        list(_linear_workloads()),
        _flops(_linear_count),
        work=_WORK,
    ),
    Entry(
        ops.scaled_mm,
        _scaled_mm,
        [
            # First, since `opcheck` cannot compare arrays of 8-bit floats.
            _scaled("row", 12, 80, 144, (_I8, _I8), bias=True, out_dtype=_F16),
            _scaled("block", 140, 272, 400, bias=True),
            _scaled("group", 5, 80, 2048),
            _scaled("row", 70, 80, 272, (_E5M2, _E4M3), out_dtype=_F32),
            _scaled("tensor", 70, 80, 272, use_fast_accum=True),
        ],
        list(_scaled_workloads()),
        _flops(_matmul_count),
        work="2 M N K",
    ),
    Entry(
        ops.gemv,
        _gemv,
        [
            _case("plain", _F32, ("a", "x", "y"), a=(37, 300), x=(300,), y=(37,), alpha=2.0, beta=0.5),
            _case("transposed", gradients=("a", "x"), a=(1104, 72), x=(1104,), trans=True),
        ],
        _unbarred(
            lambda a, x, trans: torch.mv(a.T if trans else a, x),
            *(
                _case(f"float32{', transposed' * each} 8192x8192", _F32, a=(8192, 8192), x=(8192,), trans=each)
                for each in (False, True)
            ),
        ),
    ),
    Entry(
        ops.dot,
        lambda x, y: _times(x, y),
        [
            _case("long", _F32, ("x", "y"), x=lambda make: make(70001) + 1, y=lambda make: make(70001) + 1),
            _case("int8", _I8, x=(99,), y=(99,)),
        ],
        _unbarred(
            lambda x, y: x @ y,
            _case("float32 2**26", _F32, x=lambda make: make(2**26) + 1, y=lambda make: make(2**26) + 1),
        ),
    ),
    Entry(
        ops.axpy,
        lambda x, y, alpha: alpha * x + y,
        [
            _case("matrix", gradients=("x", "y"), x=(30, 201), y=(30, 201), alpha=-1.5),
            _case("doubles", _F64, x=lambda make: make(20)[::2], y=(10,), alpha=1 / 3),
        ],
        _unbarred(
            lambda x, y, alpha: y.add(x, alpha=alpha), _case("float32 2**26", _F32, x=(2**26,), y=(2**26,), alpha=2.0)
        ),
    ),
]
