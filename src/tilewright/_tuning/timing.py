"""Times pieces of work on the host or a GPU."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from time import perf_counter

from tilewright._backends.arrays import HOST, Place
from tilewright._backends.devices import Measure
from tilewright._runtime.registry import driver_for

Work = Callable[[], object]

#: Sampling stops at the first of these pairs of a count and a total of microseconds that it reaches.
_ENOUGH = ((50, 0), (3, 50_000), (1, 1_000_000))


def is_enough(samples_us: Sequence[float]) -> bool:
    return any(len(samples_us) >= count and sum(samples_us) >= total_us for count, total_us in _ENOUGH)


def stopwatch(place: Place | None, stream: int, flush_l2: bool = True) -> AbstractContextManager[Measure]:
    if place and place != HOST:
        return driver_for(place.kind).stopwatch(place.ordinal or 0, stream, flush_l2)
    return nullcontext(_host_time)


def race(works: Sequence[Work], measure: Measure, prepare: Work) -> list[list[float]]:
    """The samples of each. They take turns, in rotating order, so that a change of clock or load meets them all."""
    samples: list[list[float]] = [[] for _ in works]
    # What the caller waits for includes `prepare`, which may take far longer than the work.
    waits_us: list[float] = []
    while not is_enough(waits_us):
        start = perf_counter()
        for turn in range(len(works)):
            index = (turn + len(waits_us)) % len(works)
            prepare()
            samples[index].append(measure(works[index]))
        waits_us.append((perf_counter() - start) * 1e6 / len(works))
    return samples


def _host_time(work: Work) -> float:
    start = perf_counter()
    work()
    return (perf_counter() - start) * 1e6
