"""Each piece of work: its inputs, the example that does it, its definition in float32, and how much work it is."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from tilewright._bench.examples import example

DTYPE = torch.bfloat16
RMS_EPSILON = 1e-6
#: Scores of normal inputs have a deviation of 1. A cap as large as models use would change too little to be checked.
SOFT_CAP = 2.0

#: Gives a tensor of a shape, with normal random elements.
Random = Callable[..., Tensor]


@dataclass(frozen=True)
class Workload:
    name: str
    inputs: Callable[[Random], tuple[Tensor, ...]]
    #: Takes the inputs and `out`, and returns the result.
    run: Callable[..., Any]
    #: Takes the inputs in float32.
    reference: Callable[..., Tensor]
    output_shape: tuple[int, ...]
    #: Floating-point operations for TFLOP/s and GFLOP/s, and bytes for GB/s.
    amount: int
    unit: str = "TFLOP/s"
    #: Whether `run` is timed with an `out`. If one side of a race cannot take one, the other gets none either.
    preallocates: bool = True
    dtype: torch.dtype = DTYPE


def _weight(random: Random, *shape: int) -> Tensor:
    """Scaled so that products stay near 1, where an activation function is not linear."""
    return random(*shape) / math.sqrt(shape[-2])


def matmul(m: int, n: int, k: int, transposed: bool = False) -> Workload:
    def inputs(random: Random) -> tuple[Tensor, ...]:
        return random(m, k), random(n, k).T if transposed else random(k, n)

    return Workload(f"matmul {m}x{n}x{k}", inputs, example("matmul"), torch.mm, (m, n), 2 * m * n * k)


def cublas(work: Workload) -> Workload:
    return replace(work, name="cuBLAS", run=torch.mm)


def linear_gelu_residual(m: int, n: int, k: int) -> Workload:
    return replace(
        matmul(m, n, k),
        inputs=lambda random: (random(m, k), _weight(random, k, n), random(n), random(m, n)),
        run=example("matmul_variations", "linear_gelu_residual"),
        reference=lambda x, w, bias, residual: functional.gelu(x @ w + bias, approximate="tanh") + residual,
    )


def swiglu(m: int, n: int, k: int) -> Workload:
    return replace(
        matmul(m, n, k),
        inputs=lambda random: (random(m, k), _weight(random, k, n), _weight(random, k, n)),
        run=example("matmul_variations", "swiglu"),
        reference=lambda x, w_gate, w_up: functional.silu(x @ w_gate) * (x @ w_up),
        amount=4 * m * n * k,
    )


def batched_matmul(batch: int, m: int, n: int, k: int) -> Workload:
    def inputs(random: Random) -> tuple[Tensor, ...]:
        return random(batch, m, k), random(batch, k, n)

    run = example("matmul_variations", "batched_matmul")
    return Workload("batched matmul", inputs, run, torch.bmm, (batch, m, n), 2 * batch * m * n * k)


def _attend(q: Tensor, k: Tensor, v: Tensor, window: int | None = None, cap: float | None = None) -> Tensor:
    """With a window, row i sees the keys i - window < j <= i. One head at a time, to bound the memory."""
    length, size = q.shape[-2:]
    everything = torch.ones(length, length, dtype=torch.bool, device=q.device)
    hidden = ~(everything if window is None else everything.tril().triu(1 - window))
    heads = []
    for head_q, head_k, head_v in zip(q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), strict=True):
        scores = head_q @ head_k.T / math.sqrt(size)
        scores = scores if cap is None else cap * torch.tanh(scores / cap)
        heads.append(scores.masked_fill_(hidden, -math.inf).softmax(-1) @ head_v)
    return torch.stack(heads).view_as(q)


def visible_pairs(length: int, window: int | None) -> int:
    return length**2 if window is None else sum(min(row + 1, window) for row in range(length))


def _attention(shape: tuple[int, ...], name: str, run: Callable[..., Any], window: int | None) -> Workload:
    batch, heads, length, size = shape
    return Workload(
        name,
        lambda random: (random(*shape), random(*shape), random(*shape)),
        run,
        partial(_attend, window=window),
        shape,
        4 * batch * heads * size * visible_pairs(length, window),
        preallocates=False,
    )


def attention(shape: tuple[int, ...], causal: bool) -> Workload:
    name = "causal attention" if causal else "attention"
    return _attention(shape, name, partial(example("attention"), causal=causal), shape[2] if causal else None)


def cudnn(work: Workload, causal: bool) -> Workload:
    return library_attention(work, causal, "cuDNN", SDPBackend.CUDNN_ATTENTION)


def library_attention(work: Workload, causal: bool, name: str, backend: SDPBackend) -> Workload:
    def run(q: Tensor, k: Tensor, v: Tensor, out: Tensor | None) -> Tensor:
        with sdpa_kernel(backend if q.is_cuda else SDPBackend.MATH):
            result = functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
        return result if out is None else out.copy_(result)

    return replace(work, name=name, run=run)


def soft_cap_attention(shape: tuple[int, ...], cap: float = SOFT_CAP) -> Workload:
    run = partial(example("attention_variations", "soft_cap_attention"), cap=cap)
    return replace(_attention(shape, "soft cap", run, None), reference=partial(_attend, cap=cap))


def window_attention(shape: tuple[int, ...], window: int) -> Workload:
    run = partial(example("attention_variations", "window_attention"), window=window)
    return _attention(shape, "window", run, window)


def copy(rows: int, columns: int) -> Workload:
    return Workload(
        "device copy",
        lambda random: (random(rows, columns),),
        lambda x, out: out.copy_(x),
        lambda x: x,
        (rows, columns),
        2 * rows * columns * DTYPE.itemsize,
        "GB/s",
    )


def softmax(rows: int, columns: int) -> Workload:
    return replace(copy(rows, columns), name="softmax", run=example("softmax"), reference=lambda x: x.softmax(-1))


def rms_norm(rows: int, columns: int) -> Workload:
    return replace(
        copy(rows, columns),
        name="RMSNorm",
        inputs=lambda random: (random(rows, columns), random(columns)),
        run=partial(example("rms_norm"), eps=RMS_EPSILON),
        reference=lambda x, weight: x * torch.rsqrt(x.square().mean(-1, keepdim=True) + RMS_EPSILON) * weight,
    )


def gather_softmax(rows: int, columns: int) -> Workload:
    run = partial(example("softmax"), kernel=example("softmax", "gather_softmax_kernel"))
    return replace(softmax(rows, columns), run=run)


def vector_add(rows: int, columns: int) -> Workload:
    add = example("vector_add")
    return replace(
        copy(rows, columns),
        name="vector add",
        inputs=lambda random: (random(rows, columns), random(rows, columns)),
        run=lambda a, b, out: add(a.view(-1), b.view(-1), out.view(-1)),
        reference=torch.add,
        amount=3 * rows * columns * DTYPE.itemsize,
    )


def silu_mul(rows: int, columns: int) -> Workload:
    work = replace(vector_add(rows, columns), name="SiLU-multiply", run=example("silu_mul"))
    return replace(work, reference=lambda gate, up: gate * gate.sigmoid() * up)


def transpose(rows: int, columns: int) -> Workload:
    work = copy(rows, columns)
    return replace(work, name="transpose", run=example("transpose"), reference=torch.t, output_shape=(columns, rows))


def layer_norm(rows: int, columns: int) -> Workload:
    return replace(
        copy(rows, columns),
        name="layer norm",
        inputs=lambda random: (random(rows, columns), random(columns), random(columns)),
        run=example("layer_norm"),
        reference=lambda x, weight, bias: functional.layer_norm(x, [columns], weight, bias),
    )


def layer_norm_backward(rows: int, columns: int) -> Workload:
    """Both kernels are timed, but only the bytes of `dy`, `x` and `dx` count."""

    def inputs(random: Random) -> tuple[Tensor, ...]:
        x = random(rows, columns)
        variances, means = torch.var_mean(x.float(), 1, correction=0)
        return random(rows, columns), x, random(columns), means, (variances + 1e-5).rsqrt()

    def reference(dy: Tensor, x: Tensor, weight: Tensor, *statistics: Tensor) -> Tensor:
        return torch.autograd.grad(functional.layer_norm(x.requires_grad_(), [columns], weight), x, dy)[0]

    run = example("layer_norm", "layer_norm_backward")
    return replace(vector_add(rows, columns), name="layer norm backward", inputs=inputs, run=run, reference=reference)
