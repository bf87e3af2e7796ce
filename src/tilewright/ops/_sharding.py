"""Tells DTensor how each operator can be divided among devices. Any other placement is first redistributed."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._op_schema import RuntimeSchemaInfo
from torch.distributed.tensor.experimental import register_sharding

from tilewright.ops._attention.operators import _attention, _attention_backward
from tilewright.ops._gemm.blas import _matmul
from tilewright.ops._gemm.linear import _linear, _linear_backward, _linear_keeping
from tilewright.ops._operator import Operator
from tilewright.ops._rows.activations import _gelu, _gelu_backward, _silu_mul, _silu_mul_backward
from tilewright.ops._rows.norms import _add_norm, _norm, _norm_backward
from tilewright.ops._rows.rope import _rope

#: Each device has a term of the array.
SUM = None
#: The axis along which each argument or result is divided. Those that are not named are whole on each device.
Split = dict[str, int | None]
#: Takes the arguments by name, with descriptions of the arrays.
Rule = Callable[[Any], Iterator[Split]]


def _linear_splits(call: Any) -> Iterator[Split]:
    last = call.input.ndim - 1
    for axis in range(last):
        yield {"input": axis, "residual": axis, "out": axis}
    yield from _column_splits(call)
    if call.activation is None and call.function is None and call.up_weight is None:
        yield {"input": last, "weight": 1, "bias": SUM, "residual": SUM, "out": SUM}


def _column_splits(call: Any) -> Iterator[Split]:
    last = call.input.ndim - 1
    yield {"weight": 0, "up_weight": 0, "bias": 0, "residual": last, "out": last, "kept": 2}


def _keeping_splits(call: Any) -> Iterator[Split]:
    yield from _column_splits(call)
    if call.input.ndim > 1 and _divides_evenly(0, call.input):  # what it keeps has the leading axes joined
        yield {"input": 0, "residual": 0, "out": 0, "kept": 1}


def _linear_backward_splits(call: Any) -> Iterator[Split]:
    return ({"kept": axis + 1, "grad": axis, "out": axis + 1} for axis in range(2))


def _matmul_splits(call: Any) -> Iterator[Split]:
    if call.a.ndim == call.b.ndim == 2:
        yield {"a": 0, "out": 0}
        yield {"b": 1, "out": 1}
        yield {"a": 1, "b": 0, "out": SUM}


def _attention_splits(call: Any) -> Iterator[Split]:
    if call.score_mod or call.mask_mod:  # they would count heads and sequences from the start of each part
        return
    rows, heads = ("q", "k", "v", "out", "dout", "dq", "dk", "dv"), call.q.ndim - 2
    has_sinks = call.sinks is not None
    if call.cu_seqlens_q is None:
        yield {**dict.fromkeys((*rows, "lse", "dlse"), 0), **({"dsinks": SUM} if has_sinks else {})}
    if _divides_evenly(heads, call.k, call.q):
        by_head: Split = dict.fromkeys(rows, heads) | {"lse": heads - 1, "dlse": heads - 1}
        yield by_head | ({"sinks": 0, "dsinks": 0} if has_sinks else {})


def _norm_splits(call: Any) -> Iterator[Split]:
    vectors = {name: x for name in ("weight", "bias") if (x := getattr(call, name)) is not None}
    sums: Split = {f"d{name}": SUM for name in vectors}
    for axis in range(call.x.ndim - max((x.ndim for x in vectors.values()), default=1)):
        yield dict.fromkeys(("x", "residual", "out", "total", "moments", "grad", "grad_total", "dx"), axis) | sums


def _gelu_splits(call: Any) -> Iterator[Split]:
    return (dict.fromkeys(("x", "grad", "out"), axis) for axis in range(call.x.ndim))


def _silu_mul_splits(call: Any) -> Iterator[Split]:
    names = ("gate", "grad", "out", "dgate") + ("up", "dup") * (call.up is not None)
    return (dict.fromkeys(names, axis) for axis in range(call.gate.ndim - (call.up is None)))


def _rope_splits(call: Any) -> Iterator[Split]:
    yield dict.fromkeys(("x", "out"), call.x.ndim - 2)
    if call.x.ndim == 4 and call.positions is None and call.offset is None:
        yield {"x": 0, "out": 0}


def _divides_evenly(axis: int, array: Any, *others: Any) -> bool:
    """Over the devices along which any of the arrays is divided on that axis."""
    mesh = array.mesh
    used = [dim for dim in range(mesh.ndim) if any(x.placements[dim].is_shard(axis) for x in (array, *others))]
    return bool(used) and array.shape[axis] % math.prod(mesh.size(dim) for dim in used) == 0


def _placements(operator: Operator, rule: Rule, *args: Any) -> list[tuple[list[Placement], list[Placement]]]:
    defaults = {name: parameter.default for name, parameter in operator.parameters.items()}
    call = SimpleNamespace(**defaults | dict(zip(defaults, args, strict=False)))

    def placed(split: Split, names: Any) -> list[Placement]:
        axes = (split.get(name, -1) for name in names)
        return [Partial() if axis is SUM else Shard(axis) if axis >= 0 else Replicate() for axis in axes]

    arrays = [name for name, _ in operator.named_arrays(args)]
    return [(placed(split, operator.results), placed(split, arrays)) for split in [{}, *rule(call)]]


def _register(rule: Rule, *operators: Operator) -> None:
    for operator in operators:
        overload = getattr(torch.ops.tilewright, operator.name).default
        register_sharding(overload)(partial(_placements, operator, rule))
        # Otherwise DTensor would reuse a decision whatever the options, such as an activation.
        DTensor._op_dispatcher.sharding_propagator.op_to_schema_info[overload] = RuntimeSchemaInfo(1, needs_pytree=True)


_register(_linear_splits, _linear)
_register(_keeping_splits, _linear_keeping)
_register(_linear_backward_splits, _linear_backward)
_register(_matmul_splits, _matmul)
_register(_attention_splits, _attention, _attention_backward)
_register(_norm_splits, _norm, _add_norm, _norm_backward)
_register(_gelu_splits, _gelu, _gelu_backward)
_register(_silu_mul_splits, _silu_mul, _silu_mul_backward)
_register(_rope_splits, _rope)
