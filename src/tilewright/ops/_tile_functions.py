"""Users' tile functions on their way through PyTorch. A schema has no type for them, so each travels as a key."""

import itertools
from collections.abc import Callable, Collection, Iterator
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

Function = Callable[..., Any]

_DEEPEST = 6

_keys: WeakKeyDictionary[Function, str] = WeakKeyDictionary()
_functions: WeakValueDictionary[str, Function] = WeakValueDictionary()
_in_graphs: list[Function] = []
_numbers = itertools.count()


def untraced(function: Function) -> Function:
    """As `torch.compiler.assume_constant_result`, without the seconds that it takes to import Dynamo."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def key_of(function: Function, in_graph: bool) -> str:
    # Dynamo guards only a function's code, and would take one closure for another. Reading its id guards that too.
    return str(_register(function, id(function), in_graph))


@untraced
def _register(function: Function, identity: int, in_graph: bool) -> str:
    key = _keys.setdefault(function, f"{getattr(function, '__qualname__', 'function')}#{next(_numbers)}")
    _functions[key] = function
    if in_graph:
        _in_graphs.append(function)
    return key


def function_of(key: str) -> Function:
    if (function := _functions.get(key)) is None:
        raise ValueError(f"this graph calls the tile function {key}, which this process lacks: trace it again")
    return function


def captured(value: Any, names: Collection[str] = (), depth: int = _DEEPEST) -> Iterator[object]:
    """The values that a function reads besides its arguments, as far as variables and attributes show them."""
    if isinstance(value, FunctionType):
        names, cells = value.__code__.co_names, value.__closure__ or ()
        held = [*(cell.cell_contents for cell in cells), *map(value.__globals__.get, names), value.__defaults__]
    elif isinstance(value, MethodType):
        names, held = getattr(getattr(value, "__code__", None), "co_names", ()), [value.__func__, value.__self__]
    elif isinstance(value, partial):
        held = [value.func, value.args, value.keywords]
    elif isinstance(value, tuple | list | dict):
        held = list(value.values() if isinstance(value, dict) else value)
    else:
        yield repr(value) if isinstance(value, int | float | str) else id(value)
        attributes = {} if isinstance(value, ModuleType) else getattr(value, "__dict__", {})
        held = [attributes[name] for name in names if name in attributes]
    for each in held if depth else ():
        yield from captured(each, names, depth - 1)
