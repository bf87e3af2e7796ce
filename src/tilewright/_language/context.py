"""Ops are Python functions that append to the IR of whichever kernel the front end is lowering in this thread."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from tilewright._errors import TileError
from tilewright._ir import Builder

P = ParamSpec("P")
R = TypeVar("R")

_BUILDER: ContextVar[Builder] = ContextVar("builder")
#: The functions that the front end calls, where it would inline any other.
OPS: set[Callable[..., Any]] = set()


def builder() -> Builder:
    return _BUILDER.get()


def in_kernel() -> bool:
    return _BUILDER.get(None) is not None


@contextmanager
def building(target: Builder) -> Iterator[None]:
    token = _BUILDER.set(target)
    try:
        yield
    finally:
        _BUILDER.reset(token)


def op(definition: Callable[P, R]) -> Callable[P, R]:
    """Declares an op that only kernels may call. The front end adds the location to its errors."""

    @functools.wraps(definition)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        if not in_kernel():
            raise TileError(
                f"{definition.__name__}() can only be called inside a kernel; "
                "put the call in a function decorated with @tw.kernel, and launch that"
            )
        return definition(*args, **kwargs)

    return host_and_kernel_op(checked)


def host_and_kernel_op(definition: Callable[P, R]) -> Callable[P, R]:
    OPS.add(definition)
    return definition
