"""The user's own objects, as kernels see them."""

import dataclasses
import inspect
import sys
from types import FunctionType, ModuleType
from typing import Any

from tilewright._ir import DType

_LIBRARIES = sys.stdlib_module_names | {"jax", "ml_dtypes", "numpy", "torch"}


def is_ours(definition: object) -> bool:
    """Whether Tilewright defines this function, class or module. Its operators and benchmarks count as users' code."""
    module = _module_of(definition)
    return module.startswith("tilewright._") and not module.startswith("tilewright._bench.")


def is_users(definition: object) -> bool:
    return not is_ours(definition) and _module_of(definition).partition(".")[0] not in _LIBRARIES


def _module_of(definition: object) -> str:
    if isinstance(definition, FunctionType):  # A wrapper borrows `__module__`.
        return str(definition.__globals__.get("__name__"))
    return str(getattr(definition, "__name__" if isinstance(definition, ModuleType) else "__module__", ""))


def is_record_class(kind: object) -> bool:
    parameters = getattr(kind, "__dataclass_params__", None)
    return isinstance(kind, type) and parameters is not None and parameters.frozen and kind is not DType


def is_record(x: object) -> bool:
    """Whether `x` is an instance of a frozen dataclass, whose fields may hold run-time values."""
    return is_record_class(type(x))


def fields_of(record: Any) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(record))
    return {name: getattr(record, name) for name in names if hasattr(record, name)}


def make_record(kind: type, fields: dict[str, Any]) -> Any:
    """Runs none of the class's own code."""
    record: Any = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(record, name, value)
    return record


def written_method(kind: type, name: str) -> FunctionType | None:
    """A special method that the user wrote, as opposed to one that a library or a class decorator supplied."""
    method = getattr(kind, name, None)
    if not isinstance(method, FunctionType) or not is_users(method):
        return None
    is_generated = inspect.unwrap(method).__code__.co_qualname.startswith("__create_fn__")
    return None if is_generated else method
