"""Checks a workload of the table against its reference, and only then races it against its peer."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

import tilewright as tw
from tilewright._bench.contests import WrongResultError, sets_to_pass_l2
from tilewright._bench.operators import TABLE
from tilewright._bench.operators.entries import (
    COPY,
    Arguments,
    Callee,
    Case,
    Entry,
    Maker,
    Workload,
    copied,
    errors,
    in_float64,
    outcome,
    result_gradients,
    results_of,
    strided_copy,
)
from tilewright._bench.results import Bar, Row
from tilewright._bench.timing import Call, own_stream, race, race_on_cpu

#: Our error may be this many times the peer's.
_ERROR_RATIO = 2


def groups() -> dict[str, Callable[[], Iterator[tuple[str, Callable[[str], Row]]]]]:
    def rows(group: str) -> Iterator[tuple[str, Callable[[str], Row]]]:
        for entry in TABLE.values():
            for workload in (each for each in entry.workloads if each.group == group):
                yield f"{entry.name} {workload.case.name}", partial(contest, entry, workload)

    return {each.group: partial(rows, each.group) for entry in TABLE.values() for each in entry.workloads}


def contest(entry: Entry, workload: Workload, device: str) -> Row:
    # A backward pass runs on the stream of its forward pass, and the default one cannot be captured.
    with own_stream(device):
        case, make = workload.case, Maker(device, workload.case.dtype)
        arguments = case.arguments(make)
        peer = workload.peer.prepare and workload.peer.prepare(arguments)
        error, shortfall = _check(entry, case, arguments, peer)

        size = entry.bytes(arguments, results_of(entry.function(**arguments)), case.gradients)
        count = sets_to_pass_l2(size, tw.device(make(1)).l2_bytes)
        sets = [arguments, *(copied(arguments, strided_copy) for _ in range(count - 1))]
        contenders = {"ours": [_call(entry.function, each, case) for each in sets]}
        contenders |= {"peer": [_call(peer, each, case) for each in sets]} if peer else {}
        contenders |= copies(size, count, make) if workload.peer == COPY else {}
        times = race(contenders) if device == "cuda" else race_on_cpu(contenders)
    flops = None if workload.peer == COPY else entry.flops
    amount = flops(arguments, bool(case.gradients)) / 1e6 if flops else size / 1e3
    ours, best = times.pop("ours").rate(amount), min(times.values(), key=lambda time: time.median, default=None)
    theirs, unit, bar = best and best.rate(amount), "TFLOP/s" if flops else "GB/s", Bar(">=", workload.bar)
    return Row("", "", unit, ours, workload.peer.name, theirs, bar, error, shortfall)


def _check(entry: Entry, case: Case, arguments: Arguments, peer: Callee | None) -> tuple[float | None, str | None]:
    """Our largest error, and what is wrong with it beside the peer's."""
    expected = outcome(entry.reference, copied(arguments, in_float64), case)
    found = {"our": entry.function} | ({"the peer's": peer} if peer else {})
    own, *others = (errors(outcome(each, copied(arguments, strided_copy), case), expected) for each in found.values())
    # A peer that is far off does other work.
    for whose, measured, allowed in zip(found, [own, *others], (1, 10), strict=False):
        for name, error in measured.items():
            if not error <= allowed * entry.tolerance(case):
                raise WrongResultError(f"{whose} {name} has the relative error {error:.3g}")
    if entry.tolerance(case) == math.inf:  # random draws
        return None, None
    worse = [
        f"{name} has the error {error:.3g}, and the peer's {theirs[name]:.3g}"
        for theirs in others
        for name, error in own.items()
        if error > _ERROR_RATIO * theirs[name]
    ]
    return max(own.values()), "; ".join(worse) or None


def _call(callee: Callee, arguments: Arguments, case: Case) -> Call:
    if not case.gradients:
        return partial(callee, **arguments)
    leaves = {name: arguments[name].detach().requires_grad_() for name in case.gradients}
    results: Sequence[Tensor] = [x for x in results_of(callee(**arguments | leaves)) if x.requires_grad]
    gradients = result_gradients(results, case.dtype)
    return partial(torch.autograd.grad, results, list(leaves.values()), gradients, retain_graph=True)


def copies(size: int, count: int, make: Maker) -> dict[str, list[Call]]:
    """Each reads half of the bytes, and writes the other half. In a graph on an H100 the driver's copy is sometimes a
    fifth slower than usual, so a kernel races too, and the faster one counts."""
    pairs = [(x := make(math.ceil(size / 32) * 8, dtype=torch.bfloat16), torch.empty_like(x)) for _ in range(count)]
    return {
        "driver": [partial(out.copy_, source) for source, out in pairs],
        "kernel": [partial(torch.neg, source, out=out) for source, out in pairs],
    }
