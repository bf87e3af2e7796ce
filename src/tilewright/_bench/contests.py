"""Checks a piece of work against its definition, and only then races it against a peer."""

import inspect
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

import tilewright as tw
from tilewright._bench.results import Bar, Row
from tilewright._bench.timing import Call, race, race_on_cpu
from tilewright._bench.workloads import Workload

#: Rounding to bfloat16 alone gives about 0.002.
TOLERANCES = {torch.bfloat16: 0.02, torch.float32: 1e-5}
#: Inputs come round again only after this many times the size of L2 has been read.
_L2_MULTIPLE = 3
_MOST_SETS = 64
_PER_MICROSECOND = {"TFLOP/s": 1e6, "GFLOP/s": 1e3, "GB/s": 1e3}


class WrongResultError(Exception):
    pass


def random_inputs(work: Workload, device: str) -> tuple[Tensor, ...]:
    return work.inputs(lambda *shape: torch.randn(shape, dtype=work.dtype, device=device))


def poisoned_output(work: Workload, device: str) -> Tensor:
    return torch.full(work.output_shape, math.nan, dtype=work.dtype, device=device)


def check_output(work: Workload, inputs: Sequence[Tensor], out: Tensor) -> float:
    """The largest relative error of any row. One norm over a large result would hide a few wrong rows."""
    expected = work.reference(*(tensor.float() for tensor in inputs))
    error = float(((out.float() - expected).square().sum(-1) / expected.square().sum(-1)).max().sqrt())
    if not error <= (allowed := TOLERANCES[work.dtype]):
        raise WrongResultError(f"{work.name} gives a row with relative error {error:.3g}; {allowed} is allowed")
    return error


def check(work: Workload, device: str) -> float:
    inputs, out = random_inputs(work, device), poisoned_output(work, device)
    work.run(*inputs, out=out)
    return check_output(work, inputs, out)


def contest(ours: Workload, peer: Workload, bar: Bar, device: str) -> Row:
    error = check(ours, device)
    check(peer, device)
    own_sets = _argument_sets(ours, device)
    peer_sets = own_sets if peer.inputs is ours.inputs else _argument_sets(peer, device)
    contenders = {"ours": _calls(ours, own_sets), "peer": _calls(peer, peer_sets)}
    times = race(contenders) if device == "cuda" else race_on_cpu(contenders)
    own_rate = times["ours"].rate(ours.amount / _PER_MICROSECOND[ours.unit])
    peer_rate = times["peer"].rate(peer.amount / _PER_MICROSECOND[peer.unit])
    return Row(unit=ours.unit, ours=own_rate, peer_name=peer.name, peer=peer_rate, bar=bar, error=error)


def variation_contest(ours: Workload, plain: Workload, bar: Bar, device: str) -> Row:
    """A variation must also keep the fast paths, which show in its source."""
    row = contest(ours, plain, bar, device)
    compiled = tw.compile(*_launch_made_by(ours, device), target=None if device == "cuda" else "sm_90")
    body = compiled.source.rpartition("TW_KERNEL(")[2]
    lost = [path for path, call in {"wgmma": "mma_async_", "the TMA ring": "tensor_load("}.items() if call not in body]
    declined = tuple(str(remark) for remark in compiled.remarks if remark.declined)
    return replace(row, shortfall=f"does not use {' or '.join(lost)}" if lost else None, notes=declined)


def _launch_made_by(work: Workload, device: str) -> tuple[tw.kernel, tuple[Any, ...]]:
    """The kernel and the arguments that an example's host function chooses."""
    launches = []

    def record(kernel: tw.kernel, *args: Any, **kwargs: Any) -> None:
        bound = inspect.signature(inspect.unwrap(kernel)).bind(*args, **kwargs)
        bound.apply_defaults()
        launches.append((kernel, tuple(bound.arguments.values())))

    with patch.object(tw.kernel, "__getitem__", lambda kernel, grid: partial(record, kernel)):
        work.run(*random_inputs(work, device), out=None)
    (launch,) = launches
    return launch


def sets_to_pass_l2(size_bytes: int, l2_bytes: int) -> int:
    return min(max(math.ceil(_L2_MULTIPLE * l2_bytes / size_bytes), 2), _MOST_SETS)


def _argument_sets(work: Workload, device: str) -> list[tuple[tuple[Tensor, ...], Tensor | None]]:
    inputs = [random_inputs(work, device)]
    count = sets_to_pass_l2(sum(tensor.nbytes for tensor in inputs[0]), tw.device(inputs[0][0]).l2_bytes)
    inputs += [random_inputs(work, device) for _ in range(count - 1)]
    return [(tensors, poisoned_output(work, device) if work.preallocates else None) for tensors in inputs]


def _calls(work: Workload, sets: Sequence[tuple[tuple[Tensor, ...], Tensor | None]]) -> list[Call]:
    return [partial(work.run, *inputs, out=out) for inputs, out in sets]
