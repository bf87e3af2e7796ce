"""DeltaNet, Gated DeltaNet and GLA, in the conventions of FLA."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tilewright.ops._arrays import FLOATS, Array, dtype_of, empty, sum_dtype, swapped
from tilewright.ops._checks import check, check_array
from tilewright.ops._operator import operator
from tilewright.ops._recurrent.recurrence import Recurrence, check_keys, count_sequences, number_for
from tilewright.ops._recurrent.scan import run


def delta_rule(
    q: Array,
    k: Array,
    v: Array,
    beta: Array,
    *,
    scale: float | None = None,
    initial_state: Array | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Array | None = None,
) -> tuple[Array, Array | None]:
    """DeltaNet, as FLA's `chunk_delta_rule` and `fused_recurrent_delta_rule`: `gated_delta_rule` with no decay."""
    check_array("beta", beta)
    options = scale, initial_state, output_final_state, use_qk_l2norm_in_kernel, cu_seqlens
    out, final_state = _linear_attention(q, k, v, None, beta, *options)
    return out, final_state if output_final_state else None


def gated_delta_rule(
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    beta: Array,
    *,
    scale: float | None = None,
    initial_state: Array | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Array | None = None,
) -> tuple[Array, Array | None]:
    """Gated DeltaNet, as FLA's `chunk_gated_delta_rule` and `fused_recurrent_gated_delta_rule`. It has no gradient.

    For each token, a head's state does `S *= exp(g)` and `S += beta * outer(k, v - k @ S)`, and the output is
    `scale * q @ S`. It returns the output, which is like `v`, and the final state or None. To decode, pass one token
    and the last call's state.

    `q` and `k` are (batch, length, heads, key size), with a key size up to 256. `v` is (batch, length, value heads,
    value size), where each head may serve several neighbouring value heads. `g`, which is at most 0, and `beta` are
    (batch, length, value heads), of any float dtype.

    - `scale` is `key size ** -0.5` by default.
    - States are (sequences, value heads, key size, value size). The initial one is zero by default, and is left as it
      is. The final one is `float32`, or `float64` if `q` is.
    - `use_qk_l2norm_in_kernel` first divides `q` and `k` by `sqrt(sum(x * x) + 1e-6)`. Without it, keep `beta` times a
      key's squared norm within 2, or the recurrence itself diverges.
    - `cu_seqlens` packs sequences into a batch of one: sequence `i` has the tokens from `cu_seqlens[i]` up to
      `cu_seqlens[i + 1]`. It is read on the device. The output of a token that is in no sequence is undefined.
    """
    check_array("g", g)
    check_array("beta", beta)
    options = scale, initial_state, output_final_state, use_qk_l2norm_in_kernel, cu_seqlens
    out, final_state = _linear_attention(q, k, v, g, beta, *options)
    return out, final_state if output_final_state else None


def gla(
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    *,
    scale: float | None = None,
    initial_state: Array | None = None,
    output_final_state: bool = False,
    cu_seqlens: Array | None = None,
) -> tuple[Array, Array | None]:
    """Gated linear attention, as FLA's `chunk_gla` and `fused_recurrent_gla`. It has no gradient.

    For each token, a head's state does `S = exp(g)[:, None] * S + outer(k, v)`, and the output is `scale * q @ S`. `g`
    is (batch, length, value heads, key size). All else is as in `gated_delta_rule`.
    """
    check_array("g", g)
    out, final_state = _linear_attention(q, k, v, g, None, scale, initial_state, output_final_state, False, cu_seqlens)
    return out, final_state if output_final_state else None


@operator(results=("out", "final_state"), autocast=("q", "k", "v"))
def _linear_attention(
    q: Array, k: Array, v: Array, g: Array | None, beta: Array | None, scale: float | None,
    initial_state: Array | None, output_final_state: bool, normalizes: bool, cu_seqlens: Array | None,
) -> Iterator[tuple[Array, Array]]:  # fmt: skip
    check("q", q, ("batch", "length", "heads", "key size"), FLOATS)
    check("k", k, q.shape, [dtype_of(q)])
    check("v", v, (*q.shape[:2], "value heads", "value size"), [dtype_of(q)])
    check_keys("k", k, "v", v)
    check("g", g, (*v.shape[:3], k.shape[3]) if beta is None else v.shape[:3], FLOATS)
    check("beta", beta, v.shape[:3], FLOATS)
    state_shape = count_sequences(v, cu_seqlens), v.shape[2], k.shape[3], v.shape[3]
    check("initial_state", initial_state, state_shape, FLOATS)
    if scale is not None and not -math.inf < scale < math.inf:
        raise ValueError(f"`scale` must be finite, not {scale}")
    out, final_state = empty(v), empty(v, state_shape if output_final_state else (0,), sum_dtype(dtype_of(v)))
    yield out, final_state

    factor = number_for(v, k.shape[3] ** -0.5 if scale is None else scale)
    if beta is None:
        recurrence = Recurrence(q, k, v, factor, cu_seqlens, key_gates=g)
    else:
        gates = None if g is None else g[:, :, None]
        recurrence = Recurrence(q, k, v, factor, cu_seqlens, gates, beta=beta[:, :, None], normalizes=bool(normalizes))
    initial = None if initial_state is None else swapped(initial_state, 2, 3)
    run(recurrence, initial, out, swapped(final_state, 2, 3) if output_final_state else None)
