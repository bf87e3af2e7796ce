"""Mamba-2's state-space model, in the conventions of mamba_ssm."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from tilewright.ops._arrays import FLOATS, Array, dtype_of, empty, sum_dtype
from tilewright.ops._checks import check
from tilewright.ops._operator import operator
from tilewright.ops._recurrent.recurrence import Recurrence, TimeSteps, check_keys, count_sequences, number_for
from tilewright.ops._recurrent.scan import run


def ssd(
    x: Array,
    dt: Array,
    A: Array,
    B: Array,
    C: Array,
    *,
    D: Array | None = None,
    z: Array | None = None,
    dt_bias: Array | None = None,
    initial_states: Array | None = None,
    cu_seqlens: Array | None = None,
    dt_softplus: bool = False,
    dt_limit: Sequence[float] = (0.0, math.inf),
    return_final_states: bool = False,
) -> Any:
    """Mamba-2's scan, as mamba_ssm's `mamba_chunk_scan_combined` without `chunk_size`. It has no gradient.

    A token's `step` is `dt + dt_bias`, through a softplus if `dt_softplus`, and then clamped to `dt_limit`. A head's
    state does `h = exp(step * A) * h + step * outer(x, B)`, and the output is `(h @ C + D * x) * silu(z)`.

    `x` and `z` are (batch, length, heads, head size), and `dt` is (batch, length, heads). `B` and `C` are (batch,
    length, groups, state size), with a state size up to 256, and have the dtype of `x`. `A`, which is at most 0, and
    `dt_bias` are (heads,). `D` is (heads,) or (heads, head size).

    States are (sequences, heads, head size, state size). With `return_final_states` it returns the output and those, in
    `float32`, or `float64` if `x` is. `cu_seqlens` packs sequences as in `gated_delta_rule`, each with its own state.
    """
    options = dt_softplus, dt_limit, initial_states, cu_seqlens, return_final_states
    results = _ssd(x, dt, A, B, C, D, z, dt_bias, *options)
    return results if return_final_states else results[0]


def ssd_update(
    state: Array,
    x: Array,
    dt: Array,
    A: Array,
    B: Array,
    C: Array,
    *,
    D: Array | None = None,
    z: Array | None = None,
    dt_bias: Array | None = None,
    dt_softplus: bool = False,
    dt_limit: Sequence[float] = (0.0, math.inf),
) -> Array:
    """One token of `ssd`, which updates `state` in place, as mamba_ssm's `selective_state_update`.

    The arrays are those of `ssd` without the axis of the length. So `dt`, `A` and `dt_bias` have one number for each
    head, where mamba_ssm takes them broadcast. `state` may have any float dtype.
    """
    return _ssd_update(state, x, dt, A, B, C, D, z, dt_bias, dt_softplus, dt_limit)


@operator(results=("out", "final_states"), autocast=("x", "B", "C"))
def _ssd(
    x: Array, dt: Array, A: Array, B: Array, C: Array, D: Array | None, z: Array | None, dt_bias: Array | None,
    dt_softplus: bool, dt_limit: Sequence[float], initial_states: Array | None, cu_seqlens: Array | None,
    return_final_states: bool,
) -> Iterator[tuple[Array, Array]]:  # fmt: skip
    check("x", x, ("batch", "length", "heads", "head size"), FLOATS)
    _check(x, dt, A, B, C, D, z, dt_bias, dt_limit)
    state_shape = count_sequences(x, cu_seqlens), *x.shape[2:], B.shape[3]
    check("initial_states", initial_states, state_shape, FLOATS)
    out, final_states = empty(x), empty(x, state_shape if return_final_states else (0,), sum_dtype(dtype_of(x)))
    yield out, final_states
    recurrence = _recurrence(x, dt, A, B, C, D, z, dt_bias, dt_softplus, dt_limit, cu_seqlens)
    run(recurrence, initial_states, out, final_states if return_final_states else None)


@operator(autocast=("x", "B", "C"), mutates=("state",))
def _ssd_update(
    state: Array, x: Array, dt: Array, A: Array, B: Array, C: Array, D: Array | None, z: Array | None,
    dt_bias: Array | None, dt_softplus: bool, dt_limit: Sequence[float],
) -> Iterator[Array]:  # fmt: skip
    check("x", x, ("batch", "heads", "head size"), FLOATS)
    _check(x, dt, A, B, C, D, z, dt_bias, dt_limit)
    check("state", state, (*x.shape, B.shape[2]), FLOATS)
    yield (out := empty(x))
    x, dt, B, C, z = (None if each is None else each[:, None] for each in (x, dt, B, C, z))
    run(_recurrence(x, dt, A, B, C, D, z, dt_bias, dt_softplus, dt_limit, None), state, out[:, None], state)


def _check(
    x: Array, dt: Array, A: Array, B: Array, C: Array, D: Array, z: Array, dt_bias: Array, dt_limit: Sequence[float]
) -> None:
    check("dt", dt, x.shape[:-1], FLOATS)
    check("A", A, (x.shape[-2],), FLOATS)
    check("B", B, (*x.shape[:-2], "groups", "state size"), [dtype_of(x)])
    check("C", C, B.shape, [dtype_of(x)])
    check_keys("B", B, "x", x)
    check("D", D, x.shape[-2:] if D is not None and D.ndim > 1 else (x.shape[-2],), FLOATS)
    check("z", z, x.shape, FLOATS)
    check("dt_bias", dt_bias, (x.shape[-2],), FLOATS)
    if len(dt_limit) != 2 or not dt_limit[0] <= dt_limit[1]:
        raise ValueError(f"`dt_limit` must be the least step and the greatest, not {tuple(dt_limit)}")


def _recurrence(
    x: Array, dt: Array, A: Array, B: Array, C: Array, D: Array, z: Array, dt_bias: Array, dt_softplus: bool,
    dt_limit: Sequence[float], starts: Array,
) -> Recurrence:  # fmt: skip
    time = TimeSteps(dt[:, :, None], A, dt_bias, bool(dt_softplus), *(number_for(x, limit) for limit in dt_limit))
    return Recurrence(C, B, x, 1.0, starts, time=time, skip=D, out_gates=z)
