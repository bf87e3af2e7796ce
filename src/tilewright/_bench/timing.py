"""Timing that stays fair on a card whose clock follows its power draw: contenders take turns, in rotating order."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial

import torch

from tilewright._bench.results import Figure

Call = Callable[[], object]
#: For each name, calls that do the same work on different inputs.
Contenders = Mapping[str, Sequence[Call]]

# A replay lasts about this long, so that starting it is a small part of what is timed.
_REPLAY_US = 4000
_FEWEST_CALLS, _MOST_CALLS = 4, 48
# Each contender starts from a card that has rested for as long.
_REST_SECONDS = 0.02
# The threads of OpenBLAS and OpenMP spin for up to a tenth of a second after their work, and would slow the next down.
_CPU_REST_SECONDS = 0.15
_CPU_SAMPLE_SECONDS = 0.1
#: A call that takes longer is timed once. So is PyTorch's bfloat16 GEMM, on a processor with no such instruction.
_SLOW_SECONDS = 3


def interleave(samplers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, Figure]:
    """Takes one sample from each in every round. Each round starts with the next."""
    names = list(samplers)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(samplers[name]())
    return {name: Figure(tuple(samples[name])) for name in names}


def race(contenders: Contenders, rounds: int = 10) -> dict[str, Figure]:
    """Microseconds of device time for one call, from replays of a CUDA graph that cycles through each one's calls."""
    for calls in contenders.values():
        _run_all(calls)
    slowest_us = max(_elapsed_us(partial(_run_all, calls)) / len(calls) for calls in contenders.values())
    count = min(max(math.ceil(_REPLAY_US / slowest_us), _FEWEST_CALLS), _MOST_CALLS)
    return interleave({name: _replayer(_cycle(calls, count)) for name, calls in contenders.items()}, rounds)


@contextmanager
def own_stream(device: str) -> Iterator[None]:
    """One that can be captured."""
    with torch.cuda.stream(_side_stream()) if device == "cuda" else nullcontext():
        yield


@cache
def _side_stream() -> torch.cuda.Stream:
    """Always the same, since PyTorch keeps freed memory for each stream."""
    return torch.cuda.Stream()  # type: ignore[no-untyped-call]


def race_on_host(contenders: Contenders, rounds: int = 20, count: int = 200) -> dict[str, Figure]:
    """Microseconds of host time for one call. `count` launches must fit the driver's queue, so that none waits."""

    def sample(calls: Sequence[Call]) -> float:
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            torch.cuda.synchronize()
        start = time.perf_counter()
        _run_all(calls)
        return (time.perf_counter() - start) * 1e6 / len(calls)

    samplers = {name: partial(sample, _cycle(calls, count)) for name, calls in contenders.items()}
    interleave(samplers, 1)
    return interleave(samplers, rounds)


def race_on_cpu(contenders: Contenders, rounds: int = 15) -> dict[str, Figure]:
    """Microseconds for one call that does its work before it returns."""

    def sample(calls: Iterator[Call]) -> float:
        time.sleep(_CPU_REST_SECONDS)
        next(calls)()  # wakes its threads
        start, count = time.perf_counter(), 0
        while not count or time.perf_counter() - start < _CPU_SAMPLE_SECONDS:
            next(calls)()
            count += 1
        return (time.perf_counter() - start) * 1e6 / count

    first = {name: _seconds(calls[0]) for name, calls in contenders.items()}
    slow = {name: Figure((seconds * 1e6,)) for name, seconds in first.items() if seconds > _SLOW_SECONDS}
    samplers = {name: partial(sample, itertools.cycle(calls)) for name, calls in contenders.items() if name not in slow}
    return slow | (interleave(samplers, rounds) if samplers else {})


def race_to_the_end(contenders: Mapping[str, tuple[Call, Call]], device: str, rounds: int = 10) -> dict[str, Figure]:
    """Microseconds by the host's clock, for work of many milliseconds. The first call of each pair, which is not timed,
    makes ready for the second."""

    def finish(call: Call) -> None:
        call()
        if device == "cuda":
            torch.cuda.synchronize()

    def sample(prepare: Call, work: Call) -> float:
        time.sleep(_REST_SECONDS)
        finish(prepare)
        return _seconds(partial(finish, work)) * 1e6

    samplers = {name: partial(sample, *calls) for name, calls in contenders.items()}
    interleave(samplers, 1)
    return interleave(samplers, rounds)


def _seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _cycle(calls: Sequence[Call], count: int) -> list[Call]:
    """Whole cycles, so that no input comes round early where one replay follows another."""
    return list(calls) * math.ceil(count / len(calls))


def _run_all(calls: Sequence[Call]) -> None:
    for call in calls:
        call()


def _elapsed_us(work: Call) -> float:
    """An untimed run goes first. It wakes the card, and keeps it busy while the host queues the timed one."""
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    work()
    start.record()
    work()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) * 1e3


def _replayer(calls: Sequence[Call]) -> Callable[[], float]:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    with torch.cuda.graph(graph, stream=None if stream == torch.cuda.default_stream() else stream):
        _run_all(calls)

    def sample() -> float:
        time.sleep(_REST_SECONDS)
        return _elapsed_us(graph.replay) / len(calls)

    return sample
