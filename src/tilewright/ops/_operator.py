"""Turns host code into an operator, which takes any library's arrays, and tensors by way of PyTorch."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from typing import Any

from tilewright.ops._arrays import Array
from tilewright.ops._checks import check_arrays, check_option
from tilewright.ops._tile_functions import Function as Function

Steps = Callable[..., Iterator[Any]]
Gradient = Callable[..., dict[str, Array | None]]

try:
    _HAS_TORCH = bool(find_spec("torch"))
except (ImportError, ValueError):
    _HAS_TORCH = False
if _HAS_TORCH:
    from tilewright.ops._pytorch import Registration


def operator(
    results: Sequence[str] = ("out",), autocast: Sequence[str] = (), mutates: Sequence[str] = ()
) -> Callable[[Steps], "Operator"]:
    """For a generator that checks its arguments, yields its `results`, and then fills them.

    Up to the `yield` it also runs on PyTorch's fake tensors, whose sizes may be symbolic. Its annotations give the
    schema, so its module needs `from __future__ import annotations`. A result is a new array, and never None.
    Autocast converts the arguments named in `autocast`, and those in `mutates` are written in place.
    """
    return lambda steps: Operator(steps, results, autocast, mutates)


class Operator:
    """Called with arguments by position. The first is an array."""

    def __init__(self, steps: Steps, results: Sequence[str], autocast: Sequence[str], mutates: Sequence[str]) -> None:
        self.steps, self.results, self.autocast, self.mutates = steps, results, autocast, mutates
        self.name = steps.__name__.lstrip("_")
        self.parameters = inspect.signature(steps).parameters
        self.arrays = [(i, p.name, p.annotation) for i, p in enumerate(self.parameters.values()) if _has_arrays(p)]
        self.options = [(i, p.name, p.annotation) for i, p in enumerate(self.parameters.values()) if not _has_arrays(p)]
        self.torch = Registration(self) if _HAS_TORCH else None

    def __call__(self, *args: Any) -> Any:
        check_arrays(self.named_arrays(args))
        for i, name, annotation in self.options:
            if i < len(args) and type(args[i]).__name__ != annotation:
                check_option(name, args[i], annotation)
        return self.run(*args) if self.torch is None else self.torch.call(args)

    def run(self, *args: Any) -> Any:
        (outputs,) = self.steps(*args)
        return outputs

    def named_arrays(self, args: Sequence[Any]) -> list[tuple[str, Array]]:
        found = []
        for i, name, annotation in self.arrays:
            if i >= len(args) or (args[i] is None and annotation != "Array"):
                continue
            found += [(name, array) for array in args[i]] if "Sequence" in annotation else [(name, args[i])]
        return found

    def gradient(self, backward: Gradient) -> Gradient:
        """For the function that gives the gradients of the arguments, by name.

        Its parameters may name arguments and results, which are then saved for it; `arguments`, which is all of them;
        `grad_` and a result's name; and `wanted`, the names of the arguments that need a gradient.
        """
        if self.torch:
            self.torch.differentiate(backward)
        return backward


def _has_arrays(parameter: inspect.Parameter) -> bool:
    return "Array" in parameter.annotation
