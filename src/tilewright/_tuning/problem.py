"""One call that needs a configuration, and what is learnt about each candidate for it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from tilewright._backends.arrays import HOST
from tilewright._backends.base import ArrayArgument
from tilewright._ir import Function
from tilewright._runtime.arguments import Call
from tilewright._runtime.build import artifact_for, collector_paused
from tilewright._runtime.descriptions import rehearsal
from tilewright._runtime.grids import GridLike, check_grid, grid_tuple
from tilewright._runtime.hints import Hint
from tilewright._runtime.kernel import kernel
from tilewright._runtime.registry import driver_for
from tilewright._runtime.targets import launch_target, native_target, requested_target
from tilewright._tuning.outlines import bucket
from tilewright._tuning.space import Candidate, root_of

if TYPE_CHECKING:
    from tilewright._analysis.devices import Profile


class Launch(NamedTuple):
    kernel: kernel
    grid: tuple[int, ...]
    args: tuple[Any, ...]


@dataclass(eq=False)
class Entry:
    candidate: Candidate
    predicted_us: float | None = None
    time_us: float | None = None
    #: Why it is out of the running, and the exception if there was one.
    rejection: str | None = None
    error: Exception | None = None

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """An exception in the `with` block rejects the candidate, and goes no further."""
        try:
            yield
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        self.rejection, self.error = f"{type(error).__name__}: {''.join(str(error).splitlines()[:1])}", error


class Problem:
    def __init__(
        self,
        variant: Callable[[Mapping[str, Hint]], kernel],
        grid: GridLike,
        arguments: Mapping[str, Any],
        stream: int | None,
        candidates: list[Candidate],
        target: str | None,
        will_run: bool,
    ) -> None:
        """`variant` gives the kernel with some hints changed. For what will not run, any arrays may stand in."""
        self.kernel, self.candidates, self.will_run = variant({}), candidates, will_run
        self._variant, self._grid, self._arguments = variant, grid, arguments
        self.call = call = Call(self.kernel._parameters, self.args_with(candidates[0].constants), stream)
        self.place = call.place or HOST
        self._rehearsal = rehearsal.get() if call.described else None
        if self._rehearsal:
            self.target: str = self._rehearsal.profile.target
        elif will_run and not call.described:
            self.target = launch_target(call.place)
        else:
            self.target = requested_target(target) or native_target(call.place)

    @cached_property
    def profile(self) -> "Profile | None":
        """What the model prices with. None if it does not cover the target."""
        if self._rehearsal:
            return cast("Profile", self._rehearsal.profile)
        from tilewright._analysis.profiles import profile_for

        return profile_for(self.target, self.place)

    def is_empty(self) -> bool:
        return all(0 in self._extents(self.args_with(candidate.constants)) for candidate in self.candidates)

    def is_captured(self) -> bool:
        return self.place != HOST and driver_for(self.place.kind).is_capturing(self.call.stream)

    def kernel_of(self, candidate: Candidate) -> kernel:
        return self._variant({**candidate.hints, **candidate.added_hints})

    def launch_of(self, candidate: Candidate) -> Launch:
        if 0 in (grid := self._extents(args := self.args_with(candidate.constants))):
            raise ValueError(f"its grid {grid} has no blocks")
        return Launch(self.kernel_of(candidate), grid, args)

    def call_of(self, candidate: Candidate) -> Call:
        return Call(self.kernel._parameters, self.args_with(candidate.constants), self.call.stream)

    def lower(self, candidate: Candidate) -> Function:
        with collector_paused():
            return self.kernel_of(candidate)._lower(self.call_of(candidate), self.target).function

    def build(self, candidate: Candidate) -> None:
        """Fills the cache, and needs no device."""
        with collector_paused():
            artifact_for(self.lower(candidate), self.target)

    def load(self, candidate: Candidate) -> tuple[int, ...]:
        """Makes it ready to launch, and gives the positions of the arrays that it may write."""
        return self.kernel_of(candidate)._specialise(self.call_of(candidate), self.target).written

    def sizes(self, counted: Collection[str]) -> dict[str, Any]:
        """The buckets of the arrays and run-time integers in these parameters. A list's length comes first."""
        names, sizes = list(self.kernel._signature), dict[str, Any]()
        for path, _, node in self.call.walk(self.args_with(self.candidates[0].constants)):
            if type(node) is not int or names[int(root_of(path))] not in counted:
                continue
            if isinstance(value := self.call.values[node], list):
                largest = map(max, zip(*(item.shape for item in value), strict=True))
                sizes[path] = tuple(map(bucket, (len(value), *largest)))
            elif isinstance(value, ArrayArgument):
                sizes[path] = tuple(map(bucket, value.shape))
            elif not isinstance(value, float):
                sizes[path] = bucket(int(value))
        return sizes

    def args_with(self, config: Mapping[str, Any]) -> tuple[Any, ...]:
        """All of the kernel's arguments."""
        values = {**config, **self._arguments}
        return tuple(values[name] for name in self.kernel._signature)

    def _extents(self, args: tuple[Any, ...]) -> tuple[int, ...]:
        grid = grid_tuple(self._grid, tuple(self.kernel._signature), args)
        return check_grid(grid)[: len(grid)]


def failure(problem: Problem, entries: list[Entry]) -> Exception:
    """The first candidate's own error, since a fault in the kernel or its arguments is the same for all."""
    rejected = [entry for entry in entries if entry.rejection]
    error = next(entry.error for entry in rejected if entry.error)
    lines = [f"  {entry.candidate}: {entry.rejection}" for entry in rejected[:10]]
    error.add_note("\n".join([f"No configuration of {problem.kernel._name} worked, of {len(rejected)} tried:", *lines]))
    return error
