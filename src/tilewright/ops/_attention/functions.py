"""The public functions for attention over whole and packed sequences."""

from collections.abc import Sequence
from typing import Any

from tilewright.ops._arrays import Array
from tilewright.ops._attention.operators import _attention
from tilewright.ops._checks import check_array
from tilewright.ops._operator import Function


def attention(
    q: Array,
    k: Array,
    v: Array,
    causal: bool = False,
    *,
    softmax_scale: float | None = None,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    sinks: Array | None = None,
    score_mod: Function | None = None,
    mask_mod: Function | None = None,
    aux_tensors: Sequence[Array] = (),
    deterministic: bool = False,
    return_lse: bool = False,
) -> Any:
    """`softmax(q @ k.T * softmax_scale) @ v` for each head, as flash-attn's `flash_attn_func`.

    `q` is (batch, length, heads, head size), with a head size up to 512. `k` and `v` may have another length, and fewer
    heads that divide those of `q`; `v` may have another head size. The scale is `head size ** -0.5` by default.

    - The last query lines up with the last key. With `causal` a query sees no key after its own, and with
      `window_size=(left, right)` only so many on each side, where -1 is all. One that sees no key gives zeros.
    - `softcap` turns each score into `softcap * tanh(score / softcap)`.
    - `sinks`, of the shape (heads,), has the score of one more key, whose value is zero.
    - `score_mod(score, batch, head, q_idx, kv_idx, *aux_tensors)` gives a new score, after the scale and the cap.
      `mask_mod(batch, head, q_idx, kv_idx, *aux_tensors)` says whether a query sees a key. Both are elementwise
      [functions of tiles](operators-guide.md#your-own-functions), and their indices count from the start.
    - `return_lse` also returns the log-sum-exp of each query's scores, as (batch, heads, length) in `float32` or for
      doubles `float64`. It is -inf for a query that sees no key.

    Gradients reach `q`, `k`, `v` and `sinks`. With `deterministic` they are the same in every run, bit for bit.
    """
    options = causal, softmax_scale, window_size, softcap, sinks, score_mod, mask_mod, _listed(aux_tensors)
    results = _attention(q, k, v, *options, None, None, deterministic)
    return results if return_lse else results[0]


def attention_varlen(
    q: Array,
    k: Array,
    v: Array,
    cu_seqlens_q: Array,
    cu_seqlens_k: Array,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    causal: bool = False,
    *,
    softmax_scale: float | None = None,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    sinks: Array | None = None,
    score_mod: Function | None = None,
    mask_mod: Function | None = None,
    aux_tensors: Sequence[Array] = (),
    deterministic: bool = False,
    return_lse: bool = False,
) -> Any:
    """`attention` within each of some packed sequences, as flash-attn's `flash_attn_varlen_func`.

    `q`, `k` and `v` are (tokens, heads, head size), and the log-sum-exp is (heads, tokens). Sequence `b` has the
    queries from `cu_seqlens_q[b]` up to `cu_seqlens_q[b + 1]`, and likewise its keys; it may be empty. Rows that belong
    to no sequence are left uninitialised. `max_seqlen_q` and `max_seqlen_k` are not needed, and have no effect. The
    indices of `score_mod` and `mask_mod` count within the sequence.
    """
    check_array("cu_seqlens_q", cu_seqlens_q)
    check_array("cu_seqlens_k", cu_seqlens_k)
    options = causal, softmax_scale, window_size, softcap, sinks, score_mod, mask_mod, _listed(aux_tensors)
    results = _attention(q, k, v, *options, cu_seqlens_q, cu_seqlens_k, deterministic)
    return results if return_lse else results[0]


def _listed(aux_tensors: Sequence[Array]) -> tuple[Array, ...] | None:
    if not isinstance(aux_tensors, (tuple, list)):
        raise TypeError(f"`aux_tensors` must be a tuple or a list of arrays, not {type(aux_tensors).__name__}")
    return tuple(aux_tensors) or None
