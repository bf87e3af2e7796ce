"""Compiles candidates side by side, checks them against each other and times them, on the caller's own arrays."""

import statistics
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextvars import copy_context
from fractions import Fraction
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from tilewright._backends.arrays import HOST
from tilewright._backends.cpu.threads import allowed_cores
from tilewright._ir import Function
from tilewright._ir.arrays import array_roots
from tilewright._ir.ops import READS
from tilewright._runtime.build import artifact_for
from tilewright._runtime.timeout import children_reused, default_timeout
from tilewright._tuning.comparison import difference, tolerance
from tilewright._tuning.memory import Memory, Values, preserved
from tilewright._tuning.problem import Entry, Problem, failure
from tilewright._tuning.progress import Progress
from tilewright._tuning.space import root_of
from tilewright._tuning.timing import Work, race, stopwatch

_COMPILE_SECONDS = 20
_MAX_COMPILERS = 16
#: If a whole batch fails the next is tried, but not without end.
_MAX_BATCHES = 3


class _Camp(NamedTuple):
    """Candidates that gave one result."""

    values: Values
    entries: list[Entry]


def fastest(
    problem: Problem, entries: list[Entry], count: int, unchecked: Collection[str], progress: Progress
) -> tuple[Entry, list[str]]:
    """Measures the first `count` that are valid programs, and notes in each entry what became of it.

    Also describes each disagreement between their results.
    """
    waiting = _lowered(problem, entries)
    for _ in range(_MAX_BATCHES):
        batch = dict(islice(waiting, count))
        written = _compile(problem, batch, progress)
        compiled = {entry: batch[entry] for entry in _standing(batch)}
        doubts = _measure(problem, compiled, written, unchecked, progress) if compiled else []
        if timed := _standing(batch):
            return min(timed, key=lambda entry: entry.time_us or 0), doubts
    raise failure(problem, entries)


def _standing(entries: Collection[Entry]) -> list[Entry]:
    return [entry for entry in entries if not entry.rejection]


def _lowered(problem: Problem, entries: list[Entry]) -> Iterator[tuple[Entry, Function]]:
    for entry in _standing(entries):
        with entry.attempt():
            problem.launch_of(entry.candidate)
            function = problem.lower(entry.candidate)
        if not entry.rejection:
            yield entry, function


def _compile(problem: Problem, batch: Mapping[Entry, Function], progress: Progress) -> dict[str, Memory]:
    """Gives the arrays that any of them may write. Each thread waits for a process of its own, under a time limit."""
    from concurrent.futures import ThreadPoolExecutor, as_completed

    progress.stage("compiling", len(batch))
    pool, positions = ThreadPoolExecutor(min(len(allowed_cores()), _MAX_COMPILERS)), set[int]()
    with children_reused(), default_timeout(_COMPILE_SECONDS):
        try:
            jobs = {pool.submit(copy_context().run, artifact_for, batch[each], problem.target): each for each in batch}
            for job in as_completed(jobs):
                with jobs[job].attempt():
                    job.result()
                    positions.update(problem.load(jobs[job].candidate))
                progress.advance()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    call = problem.call
    # A launch refuses an array that is read-only.
    uses = [use for position in sorted(positions) for use in call.arrays[position] if use.array.writable]
    return {use.name: Memory(use.array, call.place or HOST, call.stream) for use in uses}


def _measure(
    problem: Problem,
    batch: Mapping[Entry, Function],
    written: Mapping[str, Memory],
    unchecked: Collection[str],
    progress: Progress,
) -> list[str]:
    runs: dict[Entry, Work] = {}
    camps: dict[str, list[_Camp]] = {name: [] for name in written if root_of(name) not in unchecked}
    dtypes = {use.array.dtype.numpy for use in problem.call.uses}

    def differs(actual: Values, expected: Values) -> str | None:
        return difference(actual, expected, tolerance(expected.dtype, dtypes))

    with preserved(written.values()) as restore:
        progress.stage("checking", len(batch))
        outputs = [written[name] for name in _never_read(problem, batch.values()) if name in camps]
        stale = [memory for memory in outputs if not _is_filled(memory)]
        for entry in batch:
            restore()
            # An output may hold the right result from an earlier call, which would hide what a candidate leaves out.
            for memory in stale:
                memory.write(np.full(memory.size_bytes, 0xFF, np.uint8))
            with entry.attempt():
                kernel, grid, args = problem.launch_of(entry.candidate)
                runs[entry] = partial(kernel._dispatch, problem.call.stream, grid, *args)
                runs[entry]()
            for name, known in () if entry.rejection else camps.items():
                values = written[name].values(written[name].read())
                if not (camp := next((camp for camp in known if not differs(values, camp.values)), None)):
                    known.append(camp := _Camp(values, []))
                camp.entries.append(entry)
            progress.advance()
        doubts = [doubt for name, known in camps.items() for doubt in _vote(problem, name, known, differs)]
        progress.stage("timing")
        if entries := _standing(batch):
            with stopwatch(problem.call.place, problem.call.stream) as measure:
                samples = race([runs[entry] for entry in entries], measure, restore)
            for entry, times_us in zip(entries, samples, strict=True):
                entry.time_us = statistics.median(times_us)
    return doubts


def _never_read(problem: Problem, functions: Iterable[Function]) -> list[str]:
    """The arrays whose memory none of them reads, under any name."""
    unread = set(problem.call.arrays)
    for function in functions:
        roots, facts = array_roots(function), function.facts
        reads = [op for op in function.body.walk() if op.kind in READS]
        groups = {facts[root].alias_group for op in reads for root in roots[op.operands[0]]}
        unread = {position for position in unread if facts[function.body.args[position]].alias_group not in groups}
    return [use.name for position in unread for use in problem.call.arrays[position]]


def _is_filled(memory: Memory) -> bool:
    """With one value, such as zero, which a kernel may count on where it writes nothing."""
    bits = memory.read().view(f"u{memory.array.dtype.itemsize}")
    return bool((bits == bits[:1]).all())


def _vote(
    problem: Problem, name: str, camps: list[_Camp], differs: Callable[[Values, Values], str | None]
) -> Iterator[str]:
    """Rejects those who disagree with a majority. Candidates with the same constants share one vote.

    With no majority, the user's earliest configuration counts as right. Speed must not decide: skipping work is fast.
    """
    camps = [_Camp(camp.values, standing) for camp in camps if (standing := _standing(camp.entries))]
    if len(camps) < 2:
        return
    sharing = Counter(entry.candidate.constants_key for camp in camps for entry in camp.entries)
    order = [candidate.constants_key for candidate in problem.candidates]

    def votes(camp: _Camp) -> Fraction:
        return sum((Fraction(1, sharing[entry.candidate.constants_key]) for entry in camp.entries), Fraction())

    def place(entry: Entry) -> tuple[int, int]:
        return order.index(entry.candidate.constants_key), len(entry.candidate.added_hints)

    right, witness = max(camps, key=votes), "the majority"
    if 2 * votes(right) <= len(sharing):
        first = min((entry for camp in camps for entry in camp.entries), key=place)
        right, witness = next(camp for camp in camps if first in camp.entries), f"{first.candidate}, with no majority"
    dropped = []
    for camp in (camp for camp in camps if camp is not right):
        rejection = f"going by {witness}, `{name}` {differs(camp.values, right.values) or 'differs'}"
        for entry in camp.entries:
            entry.rejection = rejection
        dropped += camp.entries
    others = f" So {'is 1' if len(dropped) == 2 else f'are {len(dropped) - 1}'} more." if dropped[1:] else ""
    yield (
        f"{dropped[0].candidate} is dropped: {dropped[0].rejection}.{others} Does the grid follow the configuration? "
        f"If the values of `{name}` may depend on it, pass `unchecked=[{root_of(name)!r}]`"
    )
