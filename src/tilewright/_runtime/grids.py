"""The forms that a launch's grid and stream may take."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from inspect import CO_VARKEYWORDS, signature
from types import CodeType, FunctionType
from typing import Any, SupportsIndex, cast

from tilewright._backends.base import Grid
from tilewright._runtime.facts import INT32_MAX

Extents = SupportsIndex | Sequence[SupportsIndex]
GridLike = Extents | Callable[..., Extents]
#: Calls a grid function with those of a kernel's arguments that it takes.
_Caller = Callable[[Any, tuple[Any, ...]], Any]


def grid_tuple(grid: Any, names: tuple[str, ...], args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Evaluates a grid that is a function. The extents are not checked yet."""
    # `inspect.signature` would take longer than the launch.
    if type(grid) is FunctionType and not grid.__dict__:
        grid = _caller_of_code(grid.__code__, names)(grid, args)
    elif callable(grid):
        parameters = signature(grid).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        grid = _caller(tuple(parameters), takes_all, names)(grid, args)
    return tuple(grid) if isinstance(grid, (tuple, list)) else (grid,)


def check_grid(grid: tuple[Any, ...]) -> Grid:
    if not 1 <= len(grid) <= 3:
        raise ValueError(f"a grid has one to three extents, and {grid} has {len(grid)}")
    try:
        x, y, z = (*map(operator.index, grid), 1, 1)[:3]
    except TypeError:
        raise TypeError(f"a grid's extents must be integers, not {grid}: `tw.cdiv` divides and rounds up") from None
    if min(x, y, z) < 0 or max(x, y, z) > INT32_MAX:
        raise ValueError(f"a grid's extents must be from 0 to {INT32_MAX}, not {grid}")
    return x, y, z


def stream_handle(stream: Any) -> int:
    """Takes a stream of PyTorch, CuPy or Numba, any other with `__cuda_stream__`, a pyopencl queue, or a handle."""
    handle = stream if type(stream) is int else getattr(stream, "cuda_stream", None)
    if handle is None:
        if hasattr(stream, "__cuda_stream__"):
            _, handle = stream.__cuda_stream__()
        elif hasattr(stream, "ptr"):
            handle = stream.ptr
        elif hasattr(stream, "int_ptr"):
            handle = stream.int_ptr
        elif hasattr(stream, "handle"):
            handle = int(getattr(stream.handle, "value", stream.handle) or 0)
    if type(handle) is not int:
        raise TypeError(f"the stream must be a CUDA stream, an integer handle or None, not {type(stream).__name__}")
    if not 0 <= handle < 1 << 64:
        raise ValueError(f"{handle} is not a stream handle")
    return handle


@lru_cache(1024)
def _caller_of_code(code: CodeType, names: tuple[str, ...]) -> _Caller:
    wanted = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return _caller(wanted, bool(code.co_flags & CO_VARKEYWORDS), names)


@lru_cache(1024)
def _caller(wanted: tuple[str, ...], takes_all: bool, names: tuple[str, ...]) -> _Caller:
    """`wanted` are a grid function's parameters, and `names` the kernel's."""
    chosen = [f"{name}=args[{i}]" for i, name in enumerate(names) if takes_all or name in wanted]
    # A function that names none of the kernel's parameters gets them all, in one dict.
    if wanted and not chosen and not takes_all:
        chosen = ["{" + ", ".join(f"{name!r}: args[{i}]" for i, name in enumerate(names)) + "}"]
    return cast(_Caller, eval(f"lambda grid, args: grid({', '.join(chosen)})", {}))
