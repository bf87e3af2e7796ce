"""Kernels, and the calls that launch and compile them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial, update_wrapper
from typing import Any, NamedTuple, cast

from tilewright._backends.base import BindingLauncher, Launcher, passed
from tilewright._errors import Location, TileSyntaxError
from tilewright._frontend import Guard, Lowered, lower, remember_source
from tilewright._ir.arrays import written_positions
from tilewright._runtime.annotations import parameter_notes
from tilewright._runtime.arguments import Call, Parameter
from tilewright._runtime.build import artifact_for, collector_paused, launcher_for
from tilewright._runtime.compiled import CompiledKernel, compiled_kernel
from tilewright._runtime.descriptions import current_rehearsal
from tilewright._runtime.dispatch import Dispatcher, Plan, can_repeat, make_plan
from tilewright._runtime.grids import GridLike, check_grid, grid_tuple, stream_handle
from tilewright._runtime.hints import Hint, check_hints, resolve_hints
from tilewright._runtime.targets import launch_target, native_target, requested_target

_MAX_SPECIALISATIONS = 4096
_MISSING = inspect.Parameter.empty


class _Specialisation(NamedTuple):
    guards: tuple[Guard, ...]
    #: Positions of the arrays that the kernel may write.
    written: tuple[int, ...]
    launcher: Launcher


class kernel:
    """Makes a function a kernel, which `k[grid](*args)` or `tw.launch` runs once for each block of a grid.

    Use it bare, or with hints: `@tw.kernel(occupancy=2)`. Any hint may be a `ByTarget`.

    `num_ctas`, `occupancy`, `opt_level` and `num_worker_warps` are checked, but the compiler may overrule them, so
    that a hint meant for another GPU costs nothing. `num_stages` (1 to 8) sets how far loads run ahead of their use,
    and `num_warp_groups` (1 to 3) how many groups of 128 threads compute. Where loads run ahead of matrix products,
    `block_band` sets how many rows of the grid are run down together, `persistent=False` has the hardware start
    each block, and `cluster=2` has pairs of blocks share the loads that they have in common. With
    `tensor_cores=False`, a GPU does matrix products with plain multiply-adds.

    Not in cuTile: `num_stages`, `num_warp_groups`, `block_band`, `persistent`, `cluster` and `tensor_cores`.
    """

    def __new__(cls, function: Callable[..., Any] | None = None, /, **hints: Hint) -> Any:
        check_hints(hints)
        return partial(cls, **hints) if function is None else super().__new__(cls)

    def __init__(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        num_ctas: Hint = None,
        occupancy: Hint = None,
        opt_level: Hint = 3,
        num_worker_warps: Hint = None,
        num_stages: Hint = None,
        num_warp_groups: Hint = None,
        block_band: Hint = None,
        persistent: Hint = None,
        cluster: Hint = None,
        tensor_cores: Hint = None,
    ) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"`tw.kernel` decorates a Python function, not {function!r}; hints go by keyword")
        update_wrapper(self, function, updated=())
        remember_source(function)
        self._pyfunc, self._name = function, function.__name__
        self._hints = {
            "num_ctas": num_ctas,
            "occupancy": occupancy,
            "opt_level": opt_level,
            "num_worker_warps": num_worker_warps,
            "num_stages": num_stages,
            "num_warp_groups": num_warp_groups,
            "block_band": block_band,
            "persistent": persistent,
            "cluster": cluster,
            "tensor_cores": tensor_cores,
        }
        self._signature = inspect.signature(function, follow_wrapped=False).parameters
        self._specialisations: dict[Hashable, _Specialisation] = {}
        self._dispatcher = self._new_dispatcher(early=False)
        self._dispatch = self._dispatcher.function

    @cached_property
    def _early_dispatcher(self) -> Dispatcher:
        """For programmatic dependent launches, so that the others need not ask which kind they are."""
        return self._new_dispatcher(early=True)

    def _new_dispatcher(self, early: bool) -> Dispatcher:
        defaults = tuple(parameter.default for parameter in self._signature.values())
        return Dispatcher(self._name, tuple(self._signature), defaults, self._complete, partial(self._launch, early))

    def replace_hints(self, **hints: Hint) -> kernel:
        """A new kernel from the same function, with these hints changed."""
        return kernel(self._pyfunc, **self._hints | hints)

    def __getitem__(self, grid: GridLike) -> Callable[..., None]:
        """A function that launches the kernel over `grid`, on its arrays' device and the current stream.

        Not in cuTile.
        """
        return partial(self._dispatch, None, grid)

    # Otherwise Python would iterate by indexing, without end.
    __iter__ = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"a kernel is launched, not called: write `{self._name}[grid](...)` or use `tw.launch`")

    def __reduce__(self) -> str:
        """Like a function, a kernel is pickled by its name, and is its own copy."""
        return self._pyfunc.__qualname__

    def __repr__(self) -> str:
        return f"<tilewright.kernel {self._name}>"

    @cached_property
    def _parameters(self) -> list[Parameter]:
        """Found at first use, since an annotation may name something that is defined after the kernel."""
        for parameter in self._signature.values():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                location = Location(self._pyfunc.__code__.co_filename, self._pyfunc.__code__.co_firstlineno)
                raise TileSyntaxError(
                    f"a kernel cannot have the variadic parameter `{parameter}`: pass a tuple", location
                )
        return [Parameter(*entry) for entry in zip(self._signature, parameter_notes(self._pyfunc), strict=True)]

    def _complete(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """One argument for each parameter, with defaults filled in."""
        parameters = self._parameters
        if len(args) > len(parameters):
            names = ", ".join(self._signature)
            raise TypeError(f"{self._name}({names}) takes {len(parameters)} arguments, but {len(args)} were given")
        args = (*args, *(self._dispatch.__defaults__ or ())[len(args) :])
        if missing := [f"`{name}`" for name, arg in zip(self._signature, args, strict=True) if arg is _MISSING]:
            raise TypeError(f"{self._name} is missing an argument for {', '.join(missing)}")
        return args

    def _lower(self, call: Call, target: str) -> Lowered:
        return lower(self._pyfunc, call.specs(), resolve_hints(self._hints, target))

    def _specialise(self, call: Call, target: str) -> _Specialisation:
        key = (target, call.device, call.key())
        known = self._specialisations.get(key)
        if known and all(guard.holds() for guard in known.guards):
            return known
        with collector_paused():
            lowered = self._lower(call, target)
            function = lowered.function
            launcher = launcher_for(function, target, call.device)
        fresh = _Specialisation(lowered.guards, written_positions(function), launcher)
        if len(self._specialisations) >= _MAX_SPECIALISATIONS:
            self._specialisations.clear()
        self._specialisations[key] = fresh
        return fresh

    def _launch(self, early: bool, stream: int | None, grid: tuple[Any, ...], args: tuple[Any, ...]) -> None:
        """The general path, which takes whatever the dispatcher has no plan for."""
        args = self._complete(args)
        call = Call(self._parameters, args, stream)
        if plan := self._run(early, grid, args, call):
            (self._early_dispatcher if early else self._dispatcher).learn(grid, args, call, plan)

    def _run(self, early: bool, grid: tuple[Any, ...], args: tuple[Any, ...], call: Call) -> Plan | None:
        """Launches, and gives a plan for doing so again if there can be one."""
        blocks = check_grid(grid)
        if call.described:
            current_rehearsal(f"argument `{call.described[0]}`").launches.append((self, blocks[: len(grid)], args))
            return None
        target = launch_target(call.place)
        if 0 in blocks:
            return None
        guards, written, launcher = self._specialise(call, target)
        call.check_writable(written, self._name)
        if not hasattr(launcher, "bind"):
            launcher(blocks, call.values, call.stream)
            return None
        bound = cast(BindingLauncher, launcher).bind(blocks, call.values, early)
        bound(call.stream, *map(passed, call.values))
        return make_plan(call, guards, written, bound) if can_repeat(call) else None


class KernelFamily:
    """What `launch` and `compile` take besides a kernel: something that picks one, and some of its arguments."""

    _dispatch: Callable[..., None]
    _early_dispatcher: Dispatcher

    def _member(self, grid: GridLike | None, args: Sequence[Any], target: str | None) -> tuple[kernel, Sequence[Any]]:
        """The kernel to compile for these arguments, and all of its own."""
        raise NotImplementedError


LAUNCHABLE = (kernel, KernelFamily)


def launch(
    stream: Any,
    grid: GridLike,
    kernel: kernel | KernelFamily,
    kernel_args: Sequence[Any],
    /,
    *,
    programmatic_dependent_launch: bool = False,
) -> None:
    """Runs `kernel` once for each block of `grid`, compiling it if need be. On a GPU it returns without waiting.

    `stream` is a CUDA stream, a raw handle, or None for the current one. `grid` is one to three extents, or a function
    that computes them from the kernel's arguments, by name. A `TunedKernel` takes only the arguments that it does not
    choose.

    With `programmatic_dependent_launch`, the kernel may start before the previous one on the stream has finished, and
    must call `grid_dependency_control_wait` before it touches that one's arrays. On the CPU nothing overlaps.
    """
    if not isinstance(kernel, LAUNCHABLE) or type(kernel_args) is not tuple:
        _check_call(kernel, kernel_args, LAUNCHABLE)
    dispatch = kernel._early_dispatcher.function if programmatic_dependent_launch else kernel._dispatch
    dispatch(None if stream is None else stream_handle(stream), grid, *kernel_args)


def compile(
    kernel: kernel | KernelFamily, args: Sequence[Any], *, grid: GridLike | None = None, target: str | None = None
) -> CompiledKernel:
    """Compiles `kernel` for arguments like `args`, and fills the cache. Host arrays may stand in for a GPU's.

    So may `ArrayDescription`s. It gives a `CompiledKernel`. The code is the same for every grid, so `grid` is only
    checked. But a `TunedKernel` needs one, to choose by: it takes a measured choice if one is stored, and otherwise the
    model's. Nothing is launched.

    Not in cuTile.
    """
    _check_call(kernel, args, LAUNCHABLE)
    if isinstance(kernel, KernelFamily):
        kernel, args = kernel._member(grid, args, target)
    args = kernel._complete(args)
    if grid is not None:
        check_grid(grid_tuple(grid, tuple(kernel._signature), args))
    call = Call(kernel._parameters, args, None)
    name = requested_target(target) or native_target(call.place)
    with collector_paused():
        function = kernel._lower(call, name).function
        return compiled_kernel(name, function, artifact_for(function, name), call, list(kernel._signature))


def _check_call(candidate: object, args: object, kinds: tuple[type, ...] = (kernel,)) -> None:
    if not isinstance(candidate, kinds):
        if isinstance(candidate, KernelFamily):
            raise TypeError(f"this takes a plain kernel, not {candidate!r}: its `choose` gives one, and its constants")
        raise TypeError(f"{candidate!r} is not a kernel: decorate its function with `@tw.kernel`")
    if not isinstance(args, (tuple, list)):
        raise TypeError(f"a kernel's arguments go in a tuple, not a {type(args).__name__}")
