"""Runs a host function beside its reference on a caller's arguments, and leaves those as they were."""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tilewright._backends.arrays import HOST
from tilewright._runtime.arrays import library_of
from tilewright._runtime.registry import backend, driver_for
from tilewright._runtime.targets import requested_target
from tilewright._tuning.comparison import difference, tolerance
from tilewright._tuning.memory import Memory, Values, undone
from tilewright._tuning.outlines import SERIES, is_record
from tilewright._tuning.timing import Work, race, stopwatch

#: A smaller loss than this is within what waking threads can cause.
_HOST_NOISE_US = 20
_RESULT = "result"


class Limits(NamedTuple):
    rtol: float | None
    atol: float | None
    max_slowdown: float | None


class Fault(Exception):
    """Why the fast function must not be used. Its cause is what that function raised, if it did."""


def leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """All that containers and records hold, each with the expression that reaches it."""
    if isinstance(value, (*SERIES, Mapping)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(f"{path}[{key!r}]", item)
    elif isinstance(value, SimpleNamespace):
        for name, item in vars(value).items():
            yield from leaves(f"{path}.{name}", item)
    elif is_record(value):
        for field in dataclasses.fields(value):
            yield from leaves(f"{path}.{field.name}", getattr(value, field.name, None))
    else:
        yield path, value


def memory_of(path: str, value: Any) -> Memory | None:
    """None if `value` is not an array."""
    if isinstance(value, Iterator):
        raise Fault(f"cannot be checked, because of {path}: an iterator can be read only once, so use a list")
    if not (library := library_of(value)):
        return None
    try:
        place = library.place(value)
        if place != HOST:
            driver_for(place.kind)
        getter = library.stream_getter(value) if place != HOST else None
        stream = getter(place.ordinal or 0) if getter else 0
        array = library.read(value, stream)
        if all(array.shape) and not array.address:
            raise ValueError("it has no memory of its own")
    except Exception as error:
        raise Fault(f"cannot be checked, because of {path}: {error}") from None
    return Memory(array, place, stream)


def is_captured(memories: Mapping[str, Memory]) -> bool:
    return any(memory.driver and memory.driver.is_capturing(memory.stream) for memory in memories.values())


class Check:
    def __init__(self, arguments: Mapping[str, Any], memories: Mapping[str, Memory], limits: Limits) -> None:
        """`arguments` are the call's leaves, and `memories` those of them that are arrays."""
        self._arguments, self._memories, self._limits = arguments, memories, limits
        self._before = {path: memory.read() for path, memory in memories.items() if memory.array.writable}
        self._changed: set[str] = set()
        self._gpu = next((memory for memory in memories.values() if memory.place != HOST), None)

    def run(self, fast: Work, reference: Work) -> None:
        """Raises a `Fault`, or what the reference raised."""
        with _without_gradients(), undone(self._restore_all):
            expected = self._outcome(wanted := reference())
            self._restore()
            actual = self._outcome(found := _blaming(fast))
            # A library's function returns its `out`, where a launch returns nothing.
            if found is None and any(wanted is self._arguments[path] for path in self._memories):
                expected[_RESULT] = None
            self._compare(actual, expected)
            if self._limits.max_slowdown and (not (target := requested_target()) or backend(target).is_for_speed):
                self._time(lambda: _blaming(fast), reference, self._limits.max_slowdown)

    def _outcome(self, result: Any) -> dict[str, Any]:
        """Copies of what a call returned, and of the arguments that it changed."""
        outcome = {}
        for path, value in leaves(_RESULT, result):
            if isinstance(value, (bool, int, float, np.generic)) and np.asarray(value).dtype.kind in "biuf":
                value = np.asarray(value)
            if memory := memory_of(path, value):
                self._gpu = self._gpu or (memory if memory.place != HOST else None)
            outcome[path] = memory.values(memory.read()) if memory else value
        return outcome | self._written()

    def _written(self) -> dict[str, Values]:
        written = {}
        for path, before in self._before.items():
            if (memory := self._unmoved(path)) and not np.array_equal(after := memory.read(), before):
                self._changed.add(path)
                written[path] = memory.values(after)
        return written

    def _unmoved(self, path: str) -> Memory | None:
        """PyTorch may give a tensor other memory, and the old is then no longer the caller's."""
        memory, now = self._memories[path], memory_of(path, self._arguments[path])
        return memory if now and now.array.address == memory.array.address else None

    def _restore(self) -> None:
        """Inputs are not rewritten: other threads may be reading them, or their pages may be read-only."""
        for path in self._changed:
            if memory := self._unmoved(path):
                memory.write(self._before[path])

    def _restore_all(self) -> None:
        self._written()
        self._restore()

    def _compare(self, actual: dict[str, Any], expected: dict[str, Any]) -> None:
        untouched = {path: self._memories[path].values(self._before[path]) for path in self._changed}
        actual, expected = untouched | actual, untouched | expected
        if actual.keys() != expected.keys():
            path = min(actual.keys() ^ expected.keys())
            raise Fault(f"differs from its reference: only one of them has {path}")
        dtypes = [memory.array.dtype.numpy for memory in self._memories.values()]
        rtol, atol, _ = self._limits
        for path, wanted in expected.items():
            found = actual[path]
            if isinstance(found, np.ndarray) and isinstance(wanted, np.ndarray):
                problem = difference(found, wanted, tolerance(wanted.dtype, dtypes) if rtol is None else rtol, atol)
            else:
                is_same = type(found) is type(wanted) and found == wanted
                problem = None if is_same else f"is {found!r}, and should be {wanted!r}"
            if problem:
                raise Fault(f"differs from its reference: {path} {problem}")

    def _time(self, fast: Work, reference: Work, max_slowdown: float) -> None:
        """Noise only ever adds time, so the best run of each counts. A loss must show in two races."""
        place, stream = (self._gpu.place, self._gpu.stream) if self._gpu else (HOST, 0)
        noise_us = _HOST_NOISE_US if place == HOST else driver_for(place.kind).noise_us
        with stopwatch(place, stream) as measure:
            for _ in range(2):
                fast_us, reference_us = map(min, race([fast, reference], measure, self._restore))
                if fast_us <= max(reference_us * max_slowdown, reference_us + noise_us):
                    return
        raise Fault(f"is slower than its reference: {fast_us:.1f} us against {reference_us:.1f} us")


def _blaming(fast: Callable[[], Any]) -> Any:
    try:
        return fast()
    except Exception as error:
        raise Fault(f"raised {type(error).__name__}: {error}") from error


def _without_gradients() -> AbstractContextManager[object]:
    """Autograd would record every trial of an update in place."""
    return torch.no_grad() if (torch := sys.modules.get("torch")) else nullcontext()
