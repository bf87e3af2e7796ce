"""What the table says of an operator, and how a call of one is made and checked."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

Arguments = dict[str, Any]
#: Takes an operator's arguments by name.
Callee = Callable[..., Any]

#: Of a result as a whole, by the narrowest float among the arguments and results. Rounding alone gives about a quarter.
TOLERANCES = {torch.bfloat16: 8e-3, torch.float16: 1e-3, torch.float32: 1e-5, torch.float64: 1e-12}


@dataclass(frozen=True)
class Maker:
    """Makes the arguments of a case."""

    device: str
    dtype: torch.dtype

    def __call__(self, *shape: int, scale: float = 1, dtype: torch.dtype | None = None) -> Tensor:
        """Normal random numbers."""
        return torch.randn(shape, device=self.device).mul_(scale).to(dtype or self.dtype)

    def integers(self, values: Any, dtype: torch.dtype = torch.int32) -> Tensor:
        return torch.as_tensor(values).to(self.device, dtype)


@dataclass(frozen=True)
class Case:
    name: str
    arguments: Callable[[Maker], Arguments]
    dtype: torch.dtype = torch.bfloat16
    #: The arguments whose gradients are part of the work.
    gradients: Sequence[str] = ()
    #: In place of the operator's.
    tolerance: float | None = None


@dataclass(frozen=True)
class Peer:
    name: str
    #: From a workload's arguments, the function to time, with the same results. A copy of as many bytes has none.
    prepare: Callable[[Arguments], Callee] | None


COPY = Peer("device copy", None)
#: For a row whose bar is a rate of FLOPs.
NO_PEER = Peer("no peer", None)


@dataclass(frozen=True)
class Workload:
    """A row of the benchmark. If its case has gradients, only the backward pass is timed."""

    group: str
    case: Case
    peer: Peer
    #: For this row's ratio of speeds. Those for the mean of a group are in `results.MEAN_BARS`.
    bar: float = 0


def moved_bytes(arguments: Arguments, results: Sequence[Tensor], gradients: Sequence[str]) -> int:
    """Each array once. A backward pass reads the results' gradients in their place, and writes the arguments'."""
    arrays = [x for x in arguments.values() if isinstance(x, Tensor)]
    return sum(x.nbytes for x in [*arrays, *results, *(arguments[name] for name in gradients)])


@dataclass(frozen=True)
class Entry:
    function: Callee
    #: Plain PyTorch, which gets the floats in float64. It writes the same arguments in place.
    reference: Callee
    #: Small, for the tests. The first is also tried with NumPy, `opcheck`, `torch.compile` and wrong arguments.
    cases: Sequence[Case]
    workloads: Sequence[Workload] = ()
    #: From the arguments, and whether it is the backward pass. With none, speed is given in bytes.
    flops: Callable[[Arguments, bool], int] | None = None
    bytes: Callable[[Arguments, Sequence[Tensor], Sequence[str]], int] = moved_bytes
    #: Those two in words, for the manual.
    work: str = "each array once"
    tolerances: Mapping[torch.dtype, float] = field(default_factory=lambda: TOLERANCES)

    @property
    def name(self) -> str:
        return self.function.__name__

    def tolerance(self, case: Case) -> float:
        return self.tolerances[case.dtype] if case.tolerance is None else case.tolerance


def results_of(returned: Any) -> list[Tensor]:
    return list(returned) if isinstance(returned, tuple | list) else [returned]


def copied(arguments: Arguments, convert: Callable[[Tensor], Any]) -> Arguments:
    def each(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return type(value)(map(each, value))
        if isinstance(value, dict):
            return copied(value, convert)
        return convert(value) if isinstance(value, Tensor) else value

    return {name: each(value) for name, value in arguments.items()}


def in_float64(x: Tensor) -> Tensor:
    return x.to(torch.float64 if x.is_floating_point() else x.dtype, copy=True)


def strided_copy(x: Tensor) -> Tensor:
    """With the same strides and alignment."""
    whole = x.detach().as_strided((x.untyped_storage().nbytes() // x.itemsize,), (1,), 0)
    return whole.clone().as_strided(x.shape, x.stride(), x.storage_offset())


def result_gradients(results: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """The same random numbers for results of any precision."""
    generator = torch.Generator(results[0].device).manual_seed(1)
    draws = (torch.randn(x.shape, device=x.device, generator=generator) for x in results)
    return [draw.to(dtype).to(x.dtype) for draw, x in zip(draws, results, strict=True)]


def outcome(callee: Callee, arguments: Arguments, case: Case) -> dict[str, Tensor]:
    """The results of a call, the gradients that the case asks for, and the arguments that it wrote."""
    before = {name: x._version for name, x in arguments.items() if isinstance(x, Tensor)}
    leaves = {name: arguments[name].detach().requires_grad_() for name in case.gradients}
    results = results_of(callee(**arguments | leaves))
    found = {f"result {i}": x.detach() for i, x in enumerate(results)}
    if leaves:
        results = [x for x in results if x.requires_grad]
        gradients = torch.autograd.grad(results, list(leaves.values()), result_gradients(results, case.dtype))
        found |= {f"gradient of {name}": x for name, x in zip(leaves, gradients, strict=True)}
    return found | {name: arguments[name] for name, version in before.items() if arguments[name]._version != version}


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """In the Euclidean norm, or an eighth of the worst row's if that is more: a norm hides a few wrong rows."""
    if actual.shape != expected.shape:
        return math.inf
    actual, expected = (x.detach().double().reshape(x.shape or (1,)) for x in (actual, expected))
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    if same.all():
        return 0.0
    errors = (actual - expected).masked_fill_(same, 0).square_().sum(-1)
    sizes = expected.nan_to_num(0, 0, 0).square_().sum(-1)
    worst = (errors / sizes.clamp(min=sizes.mean())).max()
    return float(torch.maximum(errors.sum() / sizes.sum(), worst / 64).sqrt().nan_to_num(math.inf, math.inf))


def errors(actual: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> dict[str, float]:
    return {name: relative_error(actual[name], x) if name in actual else math.inf for name, x in expected.items()}
