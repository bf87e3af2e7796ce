"""Attention as operators: their checks, results and gradient."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import tilewright as tw
from tilewright.ops._arrays import FLOATS, Array, dtype_of, empty, sum_dtype, swapped
from tilewright.ops._attention.backward import backward
from tilewright.ops._attention.forward import forward
from tilewright.ops._attention.rules import Rules
from tilewright.ops._checks import check
from tilewright.ops._operator import Function, operator

LARGEST_HEAD = 512
#: Positions are int32, and a window is added to them.
_WIDEST_WINDOW = 2**30


@operator(results=("out", "lse"), autocast=("q", "k", "v"))
def _attention(
    q: Array, k: Array, v: Array, causal: bool = False, softmax_scale: float | None = None,
    window_size: Sequence[int] = (-1, -1), softcap: float = 0.0, sinks: Array | None = None,
    score_mod: Function | None = None, mask_mod: Function | None = None, aux_tensors: Sequence[Array] | None = None,
    cu_seqlens_q: Array | None = None, cu_seqlens_k: Array | None = None, deterministic: bool = False,
) -> Iterator[tuple[Array, Array]]:  # fmt: skip
    _check_arrays(q, k, v, sinks, packed=cu_seqlens_q is not None)
    check_options(softmax_scale, window_size, softcap)
    if cu_seqlens_q is not None:
        _check_packing(cu_seqlens_q, cu_seqlens_k)
    out = empty(q, (*q.shape[:-1], v.shape[-1]))
    lse = empty(q, (*q.shape[:-3], q.shape[-2], q.shape[-3]), sum_dtype(dtype_of(q)))
    yield out, lse
    scoring = causal, softmax_scale, window_size, softcap, score_mod, mask_mod, aux_tensors
    rules = make_rules(q, *scoring, cu_seqlens_q, cu_seqlens_k)
    q, k, v, out, lse = _batched(q, k, v, out, _by_row(lse))
    forward(q, k, v, sinks, out, lse, rules)


@operator(results=("dq", "dk", "dv", "dsinks"))
def _attention_backward(
    dout: Array, dlse: Array | None, out: Array, lse: Array, q: Array, k: Array, v: Array, causal: bool,
    scale: float | None, window: Sequence[int], softcap: float, sinks: Array | None, score_mod: Function | None,
    mask_mod: Function | None, aux_tensors: Sequence[Array] | None, cu_seqlens_q: Array | None,
    cu_seqlens_k: Array | None, deterministic: bool,
) -> Iterator[tuple[Array, ...]]:  # fmt: skip
    dq, dk, dv, dsinks = empty(q), empty(k), empty(v), empty(q, (0,)) if sinks is None else empty(sinks)
    yield dq, dk, dv, dsinks
    rules = make_rules(q, causal, scale, window, softcap, score_mod, mask_mod, aux_tensors, cu_seqlens_q, cu_seqlens_k)
    results = _batched(out, _by_row(lse), dout, _by_row(dlse))
    backward((*_batched(q, k, v), sinks), results, (*_batched(dq, dk, dv), dsinks), rules, deterministic)


@_attention.gradient
def _(grad_out: Array, grad_lse: Array, out: Array, lse: Array, arguments: Sequence[Any]) -> dict[str, Array]:
    dout = out.new_zeros(out.shape) if grad_out is None else grad_out
    if 0 in dout.stride():  # as that of a sum is, which could not be copied in tiles
        dout = dout.contiguous()
    gradients = _attention_backward(dout, grad_lse, out, lse, *arguments)
    return dict(zip(("q", "k", "v", "sinks"), gradients, strict=True))


def _check_arrays(q: Array, k: Array, v: Array, sinks: Array | None, packed: bool) -> None:
    batch = () if packed else ("batch",)
    check("q", q, (*batch, "length", "heads", "head size"), FLOATS)
    check("k", k, (*q.shape[:-3], "length", "heads", q.shape[-1]), [dtype_of(q)])
    check("v", v, (*k.shape[:-1], "head size"), [dtype_of(q)])
    check_heads(q, k, v, sinks)


def check_heads(q: Array, k: Array, v: Array, sinks: Array | None, suffix: str = "") -> None:
    """`suffix` ends the names of `k` and `v`."""
    check("sinks", sinks, (q.shape[-2],), FLOATS)
    if k.shape[-2] == 0 or q.shape[-2] % k.shape[-2]:
        raise ValueError(f"`k{suffix}` has {k.shape[-2]} heads, which must divide the {q.shape[-2]} of `q`")
    for name, array in ("q", q), (f"v{suffix}", v):
        if not 0 < array.shape[-1] <= LARGEST_HEAD:
            raise ValueError(f"`{name}` must have a head size from 1 to {LARGEST_HEAD}, but has {array.shape[-1]}")


def check_options(scale: float | None, window: Sequence[int], softcap: float) -> None:
    if scale is not None and not 0 < scale < math.inf:
        raise ValueError(f"`softmax_scale` must be positive and finite, not {scale}")
    if not 0 <= softcap < math.inf:
        raise ValueError(f"`softcap` must be positive and finite, or 0 for none, not {softcap}")
    if len(window) != 2 or window[0] < -1 or window[1] < -1:
        raise ValueError(f"`window_size` must be two counts of keys, each -1 for no limit, not {tuple(window)}")


def _check_packing(query_starts: Array, key_starts: Array) -> None:
    check("cu_seqlens_q", query_starts, ("sequences + 1",), (tw.int32, tw.int64))
    check("cu_seqlens_k", key_starts, query_starts.shape, (tw.int32, tw.int64))
    if query_starts.shape[0] == 0:
        raise ValueError("`cu_seqlens_q` must start with 0, but is empty")


def make_rules(
    q: Array, causal: bool, scale: float | None, window: Sequence[int], softcap: float,
    score_mod: Function | None = None, mask_mod: Function | None = None, aux_tensors: Sequence[Array] | None = None,
    query_starts: Array = None, key_starts: Array = None,
) -> Rules:  # fmt: skip
    number = np.float64 if dtype_of(q) == tw.float64 else float
    left, right = (int(side) if 0 <= side < _WIDEST_WINDOW else None for side in window)
    factor, cap = number(scale or q.shape[-1] ** -0.5), number(softcap) if softcap else None
    right = 0 if causal else right
    return Rules(factor, cap, left, right, score_mod, mask_mod, tuple(aux_tensors or ()), query_starts, key_starts)


def _batched(*arrays: Array) -> tuple[Array, ...]:
    """Packed sequences become a batch of one."""
    return arrays if len(arrays[0].shape) == 4 else tuple(x if x is None else x[None] for x in arrays)


def _by_row(lse: Array | None) -> Array | None:
    """In the layout of the output, with a head size of 1."""
    return None if lse is None else swapped(lse, -1, -2)[..., None]
