"""What the front end is told about a kernel's arguments, and what the kernel says about its parameters."""

import ast
import inspect
import re
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from tilewright._ir import ArrayFacts, ArrayType, DType
from tilewright._language import ConstantAnnotation


@dataclass(frozen=True)
class ArraySpec:
    type: ArrayType
    facts: ArrayFacts


@dataclass(frozen=True)
class ScalarSpec:
    dtype: DType


@dataclass(frozen=True)
class ConstantSpec:
    value: Any


Spec: TypeAlias = "ArraySpec | ScalarSpec | ConstantSpec | tuple[Spec, ...]"
Constness: TypeAlias = "bool | tuple[Constness, ...]"


def constant_parameters(pyfunc: Callable[..., Any]) -> tuple[Constness, ...]:
    """For each parameter, whether it is annotated `Constant`; a tuple of answers if only some of its items are."""
    namespace = getattr(inspect.unwrap(pyfunc), "__globals__", {})
    return tuple(_constness(each.annotation, namespace) for each in inspect.signature(pyfunc).parameters.values())


def _constness(annotation: Any, namespace: dict[str, Any]) -> Constness:
    if isinstance(annotation, str):
        try:
            return _constness(eval(annotation, namespace), namespace)
        except Exception:
            return _constness_by_spelling(annotation)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return any(isinstance(note, ConstantAnnotation) for note in arguments) or _constness(arguments[0], namespace)
    if origin is not tuple:
        return False
    if arguments[-1:] == (...,):
        return _constness(arguments[0], namespace) is True
    items = tuple(_constness(argument, namespace) for argument in arguments)
    return items if any(items) else False


def _constness_by_spelling(annotation: str) -> Constness:
    """A postponed annotation may use names that were local, or that are imported only for type checkers."""
    if re.match(r"tuple\[.*Constant.*\]$", annotation):
        items = getattr(getattr(ast.parse(annotation, mode="eval").body, "slice", None), "elts", ())
        spelled = tuple(_constness_by_spelling(ast.unparse(item)) for item in items)
        return spelled[0] is True if annotation.endswith("...]") else spelled
    return bool(re.match(r"(\w+\.)*Constant(\[|$)", annotation))
