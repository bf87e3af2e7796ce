"""The forms that a launch's grid and stream may take."""

import operator
from collections.abc import Callable, Sequence
from inspect import CO_VARKEYWORDS, signature
from types import FunctionType
from typing import Any, SupportsIndex

from tilewright._backends.base import Grid
from tilewright._runtime.facts import INT32_MAX

Extents = SupportsIndex | Sequence[SupportsIndex]
GridLike = Extents | Callable[..., Extents]


def grid_tuple(grid: Any, names: tuple[str, ...], args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Evaluates a grid that is a function. The extents are not checked yet."""
    if callable(grid):
        by_name = dict(zip(names, args, strict=True))
        wanted, takes_all = _parameters(grid)
        chosen = by_name if takes_all else {name: by_name[name] for name in wanted if name in by_name}
        # A function that names none of the kernel's parameters gets them all, in one dict.
        grid = grid(**chosen) if chosen or takes_all or not wanted else grid(by_name)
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
    """Takes a stream of PyTorch, CuPy or Numba, any other with `__cuda_stream__`, or a raw handle."""
    handle = stream if type(stream) is int else getattr(stream, "cuda_stream", None)
    if handle is None:
        if hasattr(stream, "__cuda_stream__"):
            _, handle = stream.__cuda_stream__()
        elif hasattr(stream, "ptr"):
            handle = stream.ptr
        elif hasattr(stream, "handle"):
            handle = int(getattr(stream.handle, "value", stream.handle) or 0)
    if type(handle) is not int:
        raise TypeError(f"the stream must be a CUDA stream, an integer handle or None, not {type(stream).__name__}")
    if not 0 <= handle < 1 << 64:
        raise ValueError(f"{handle} is not a stream handle")
    return handle


def _parameters(function: Callable[..., Any]) -> tuple[tuple[str, ...], bool]:
    """The names of a function's parameters, and whether it takes any other keyword too."""
    # `inspect.signature` would take longer than the launch.
    if type(function) is FunctionType and not function.__dict__:
        code = function.__code__
        return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], bool(code.co_flags & CO_VARKEYWORDS)
    parameters = signature(function).parameters
    return tuple(parameters), any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
