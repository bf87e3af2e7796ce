"""Linear attention and state-space models."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilewright import ops
from tilewright._bench.operators.entries import COPY, Arguments, Callee, Case, Entry, Maker, Peer, Workload
from tilewright._bench.operators.peers import from_fla

#: Several products in a row each round a factor.
_TOLERANCES = {torch.bfloat16: 1.2e-2, torch.float16: 1.5e-3, torch.float32: 1e-5, torch.float64: 1e-12}


def _recur(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor | None, beta: Tensor | None, state: Tensor | None, starts: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Token by token, for all heads at once. `g` has an axis for the channels."""
    if starts is not None:
        runs = [
            _recur(
                q[:, a:b], k[:, a:b], v[:, a:b], None if g is None else g[:, a:b],
                None if beta is None else beta[:, a:b], None if state is None else state[i : i + 1], None,
            )
            for i, (a, b) in enumerate(pairwise(starts.tolist()))
        ]  # fmt: skip
        return torch.cat([out for out, _ in runs], 1), torch.cat([final for _, final in runs])
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], 2)[..., None] for x in (q, k))
    state = v.new_zeros(len(v), v.shape[2], k.shape[3], v.shape[3]) if state is None else state.clone()
    decay, out = None if g is None else g.exp()[..., None], torch.empty_like(v)
    for t in range(v.shape[1]):
        update = v[:, t, :, None]
        if decay is not None:
            state *= decay[:, t]
        if beta is not None:
            update = beta[:, t, :, None, None] * (update - (k[:, t] * state).sum(2, keepdim=True))
        state.addcmul_(k[:, t], update)
        torch.sum(q[:, t] * state, 2, out=out[:, t])
    return out, state


def _linear_attention(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor | None = None, beta: Tensor | None = None, *, scale: float | None = None,
    initial_state: Tensor | None = None, output_final_state: bool = False, use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    if use_qk_l2norm_in_kernel:
        q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    g = g[..., None] if g is not None and g.ndim == 3 else g
    out, state = _recur(q * (q.shape[3] ** -0.5 if scale is None else scale), k, v, g, beta, initial_state, cu_seqlens)
    return out, state if output_final_state else None


def _time_steps(
    dt: Tensor, dt_bias: Tensor | None = None, dt_softplus: bool = False, dt_limit: Sequence[float] = (0, math.inf)
) -> Tensor:
    dt = dt if dt_bias is None else dt + dt_bias
    return (functional.softplus(dt, threshold=50) if dt_softplus else dt).clamp(dt_limit[0], dt_limit[1])


def _ssd(
    x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, *, D: Tensor | None = None, z: Tensor | None = None,
    initial_states: Tensor | None = None, cu_seqlens: Tensor | None = None, return_final_states: bool = False,
    **options: Any,
) -> Any:  # fmt: skip
    steps, initial = _time_steps(dt, **options)[..., None], None if initial_states is None else initial_states.mT
    out, state = _recur(C, B, x * steps, steps * A[:, None], None, initial, cu_seqlens)
    out = out if D is None else out + x * (D[:, None] if D.ndim == 1 else D)
    out = out if z is None else out * functional.silu(z)
    return (out, state.mT) if return_final_states else out


def _ssd_update(state: Tensor, **arguments: Any) -> Tensor:
    arguments |= {name: arguments[name][:, None] for name in ("x", "dt", "B", "C", "z") if name in arguments}
    out, final = _ssd(**arguments, initial_states=state, return_final_states=True)
    state.copy_(final)
    return torch.squeeze(out, 1)


def _convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, initial_states: Tensor | None = None,
    return_final_states: bool = False, activation: str | None = None,
) -> Any:  # fmt: skip
    length, width = x.shape[2], weight.shape[1]
    tokens = functional.pad(x, (width - 1, 0)) if initial_states is None else torch.cat([initial_states, x], 2)
    out = torch.stack([tokens[..., tap : tap + length] * weight[:, tap, None] for tap in range(width)]).sum(0)
    out = out if bias is None else out + bias[:, None]
    out = functional.silu(out) if activation else out
    return (out, tokens[..., length:]) if return_final_states else out


def _convolution_update(x: Tensor, conv_state: Tensor, **arguments: Any) -> Tensor:
    tokens, kept = torch.cat([conv_state, x.reshape(*x.shape[:2], -1)], 2), conv_state.shape[2]
    conv_state.copy_(tokens[..., tokens.shape[2] - kept :])
    return torch.reshape(_convolution(tokens, **arguments)[..., kept:], x.shape)


def _packing(make: Maker, lengths: Sequence[int], packed: bool) -> tuple[tuple[int, int], Arguments]:
    """The batch and the length, and the argument that packs sequences."""
    if not packed:
        return (len(lengths), lengths[0]), {}
    return (1, sum(lengths)), {"cu_seqlens": make.integers([0, *accumulate(lengths)], torch.int64)}


def _title(lengths: Sequence[int], heads: tuple[int, int], sizes: tuple[int, int], packed: bool) -> str:
    tokens = f"packed {'+'.join(map(str, lengths))}" if packed else f"{len(lengths)}x{lengths[0]}"
    return f"{tokens}, {heads[0]}/{heads[1]}x{sizes[0]}/{sizes[1]}"


def linear_case(
    kind: str, lengths: Sequence[int], heads: tuple[int, int], sizes: tuple[int, int], *, packed: bool = False,
    initial: bool = False, dtype: torch.dtype = torch.bfloat16, **options: Any,
) -> Case:  # fmt: skip
    """`kind` is an operator's name. `heads` and `sizes` are those of the keys and the values."""

    def arguments(make: Maker) -> Arguments:
        tokens, found = _packing(make, lengths, packed)
        q, k, v = (
            make(*tokens, heads[0], sizes[0]),
            make(*tokens, heads[0], sizes[0]),
            make(*tokens, heads[1], sizes[1]),
        )
        if kind != "gla":
            k = k if options.get("use_qk_l2norm_in_kernel") else functional.normalize(k, dim=-1)
            found["beta"] = make(*tokens, heads[1]).sigmoid()
        if kind != "delta_rule":
            channels = sizes[:1] if kind == "gla" else ()
            found["g"] = functional.logsigmoid(make(*tokens, heads[1], *channels, dtype=torch.float32)) / 64
        if initial:
            found["initial_state"] = make(len(lengths), heads[1], *sizes, dtype=torch.float32)
        return {"q": q, "k": k, "v": v, "output_final_state": True} | found | options

    return Case(_title(lengths, heads, sizes, packed), arguments, dtype)


def ssd_case(
    lengths: Sequence[int], heads: tuple[int, int], sizes: tuple[int, int], extras: Sequence[str] = (), *,
    packed: bool = False, dtype: torch.dtype = torch.bfloat16, **options: Any,
) -> Case:  # fmt: skip
    """`heads` and `sizes` are those of `B` and `x`. `extras` names optional arrays, or "state" for `ssd_update`."""

    def arguments(make: Maker) -> Arguments:
        tokens, found = ((len(lengths),), {}) if "state" in extras else _packing(make, lengths, packed)
        state = len(lengths), heads[1], sizes[1], sizes[0]
        wide = {"D": heads[1:], "dt_bias": heads[1:], "initial_states": state, "state": state}
        found |= {name: make(*shape, dtype=torch.float32) for name, shape in wide.items() if name in extras}
        found |= {name: make(*tokens, heads[1], sizes[1]) for name in ("x", "z") if name in ("x", *extras)}
        found |= {name: make(*tokens, heads[0], sizes[0]) for name in "BC"}
        found |= {"dt": make(*tokens, heads[1]) - 4, "A": -make(heads[1], dtype=torch.float32).exp()}
        return found | {"dt_softplus": True} | ({} if "state" in extras else {"return_final_states": True}) | options

    return Case(_title(lengths, heads, sizes, packed), arguments, dtype)


def convolution_case(
    shape: Sequence[int], width: int, kept: int | None = None, *, channels_last: bool = False, initial: bool = False,
    dtype: torch.dtype = torch.bfloat16, **options: Any,
) -> Case:  # fmt: skip
    """With `kept` tokens it is for `causal_conv1d_update`."""

    def arguments(make: Maker) -> Arguments:
        x = make(shape[0], shape[2], shape[1]).mT if channels_last else make(*shape)
        found = {"x": x, "weight": make(shape[1], width), "bias": make(shape[1]), "activation": "silu"}
        found |= {"initial_states": make(*shape[:2], width - 1)} if initial else {}
        return found | ({} if kept is None else {"conv_state": make(*shape[:2], kept)}) | options

    return Case(f"{'x'.join(map(str, shape))}, width {width}" + ", channels last" * channels_last, arguments, dtype)


def _fla(kind: str, mode: str) -> Peer:
    def prepare(arguments: Arguments) -> Callee:
        run = from_fla(kind, f"{mode}_{kind}")
        return (lambda g, **others: run(gk=g, **others)) if (kind, mode) == ("gla", "fused_recurrent") else run

    return Peer("FLA", prepare)


def _simple_gla(arguments: Arguments) -> Callee:
    """FLA's form of SSD. Its arguments are made beforehand, in time that is not counted."""
    run, x = from_fla("simple_gla", "chunk_simple_gla"), arguments["x"]
    steps = _time_steps(arguments["dt"].float(), dt_softplus=True)
    q, k = (arguments[name].repeat_interleave(x.shape[2] // arguments[name].shape[2], 2) for name in "CB")
    v, g = (x * steps[..., None]).to(x.dtype), steps * arguments["A"]

    def call(**unused: Any) -> tuple[Tensor, Tensor]:
        out, state = run(q, k, v, g, scale=1.0, output_final_state=True)
        return out, state.mT

    return call


def _linear_workloads(kind: str) -> Iterator[Workload]:
    group, bar = ("deltanet", 0) if kind == "delta_rule" else ("recurrent", 1)
    for batch, length, heads, size in (2, 2048, 4, 64), (2, 8192, 4, 64), (2, 16384, 4, 64), (1, 4096, 16, 128):
        yield Workload(
            group, linear_case(kind, [length] * batch, (heads, heads), (size, size)), _fla(kind, "chunk"), bar
        )
    for batch in 1, 8:
        case = linear_case(kind, [1] * batch, (64, 64), (128, 128), initial=True)
        yield Workload("recurrent_decode", case, _fla(kind, "fused_recurrent"), bar)


def _linear_entry(function: Callable[..., Any], *cases: Case) -> Entry:
    return Entry(function, _linear_attention, cases, list(_linear_workloads(function.__name__)), tolerances=_TOLERANCES)


ENTRIES = [
    _linear_entry(ops.delta_rule, linear_case("delta_rule", [1, 1], (2, 2), (64, 64), initial=True)),
    _linear_entry(
        ops.gated_delta_rule,
        linear_case(
            "gated_delta_rule", [70, 0, 700], (1, 1), (64, 64), packed=True, initial=True, use_qk_l2norm_in_kernel=True
        ),
    ),
    _linear_entry(ops.gla, linear_case("gla", [100, 100], (1, 2), (64, 64), initial=True)),
    Entry(
        ops.ssd,
        _ssd,
        [ssd_case([150], (1, 2), (128, 64), ("D", "z", "dt_bias", "initial_states"))],
        [
            Workload("recurrent", ssd_case([length] * batch, (1, heads), (128, 64)), Peer("FLA", _simple_gla), 1)
            for batch, length, heads in [(1, 2048, 80), (1, 8192, 64), (4, 2048, 80)]
        ],
        tolerances=_TOLERANCES,
    ),
    Entry(
        ops.ssd_update,
        _ssd_update,
        [ssd_case([1, 1], (2, 4), (128, 64), ("state", "D", "z", "dt_bias"))],
        [Workload("recurrent_decode", ssd_case([1] * 32, (1, 80), (128, 64), ("state", "D", "dt_bias")), COPY)],
        bytes=lambda arguments, results, gradients: 2 * arguments["state"].nbytes,
        work="the state twice",
    ),
    Entry(
        ops.causal_conv1d,
        _convolution,
        [convolution_case((2, 136, 37), 4, channels_last=True, initial=True, return_final_states=True)],
        [
            Workload("convolution", convolution_case((4, 5376, 2048), 4, channels_last=last), COPY)
            for last in (True, False)
        ],
    ),
    Entry(ops.causal_conv1d_update, _convolution_update, [convolution_case((2, 136), 4, 4)]),
]  # fmt: skip
