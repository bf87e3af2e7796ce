"""Decides what a call means: an op, one of Python's own functions, a constructor, or a function to inline."""

import contextlib
import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from enum import EnumMeta
from types import FunctionType, MethodType
from typing import Any

from tilewright._errors import TileError, TileSyntaxError, TileTypeError, TileUnsupportedFeatureError
from tilewright._frontend import members
from tilewright._frontend.closures import Closure, host_closure
from tilewright._frontend.guards import host
from tilewright._frontend.library import LIBRARY, Partial, make_scalar, on_constants
from tilewright._frontend.statements import Context, inline
from tilewright._frontend.trees import Keywords, Scope
from tilewright._ir.dtypes import find_dtype
from tilewright._language.checks import describe
from tilewright._language.context import OPS, builder
from tilewright._language.declarations import DECLARED
from tilewright._language.records import is_ours, is_record_class

#: All functions that `contextmanager` makes share their code.
_CONTEXT_MANAGER = contextlib.contextmanager(lambda: iter(())).__code__


def call(callee: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The result may be `Unreadable`."""
    if isinstance(callee, MethodType):
        return call(callee.__func__, (callee.__self__, *arguments), keywords)
    if isinstance(callee, Closure):
        return inline(callee, _variables(callee, arguments, keywords))
    if not callable(callee) and not find_dtype(callee):
        raise TileTypeError(f"{describe(callee)} is not a function")
    if definition := _definition(callee):
        return _run(getattr(callee, "__name__", None) or describe(callee), definition, arguments, keywords)
    if isinstance(callee, FunctionType) and callee in DECLARED:
        if DECLARED[callee] is None:
            raise TileTypeError(f"{callee.__name__}() is declared with tile=False, so kernels cannot call it")
        return call(DECLARED[callee], arguments, keywords)
    if isinstance(callee, FunctionType) and callee.__code__ is _CONTEXT_MANAGER:
        function = host_closure(_undeclared(vars(callee)["__wrapped__"]), builder().location)
        return Context(function, _variables(function, arguments, keywords))
    if isinstance(callee, FunctionType) and not is_ours(callee):
        closures = host().closures
        if callee not in closures:
            closures[callee] = host_closure(callee, builder().location)
        return call(closures[callee], arguments, keywords)
    if isinstance(callee, functools.partial | Partial):
        fixed = dict(host().items(callee.keywords))
        return call(callee.func, (*host().frozen(callee.args), *arguments), fixed | keywords)
    if method := members.special_method(callee, "__call__"):
        return call(method, arguments, keywords)
    if dataclasses.is_dataclass(callee):
        raise TileTypeError(f"kernels make only frozen dataclasses; declare {describe(callee)} with frozen=True")
    raise TileUnsupportedFeatureError(
        f"{describe(callee)} cannot be called in a kernel; kernels call Tilewright's ops and plain Python functions. "
        "If its arguments are constants, put the call in tw.static_eval(...)"
    )


def _undeclared(function: Any) -> FunctionType:
    function = DECLARED.get(function) or function
    if not isinstance(function, FunctionType):
        raise TileSyntaxError(f"a context manager must be a generator function, not {describe(function)}")
    return function


def _definition(callee: Any) -> Callable[..., Any] | None:
    """The function that the front end runs for `callee`, if the language defines it."""
    if inspect.isroutine(callee):
        return callee if callee in OPS else LIBRARY.get(callee)
    if dtype := find_dtype(callee):
        return functools.partial(make_scalar, dtype)
    if not isinstance(callee, type):
        return None
    if isinstance(callee, EnumMeta):
        return on_constants(callee, "pass the member as a tw.Constant parameter")
    if is_record_class(callee):
        return functools.partial(members.construct, callee)
    return callee if issubclass(callee, tuple) and "_fields" in vars(callee) else LIBRARY.get(callee)


def _run(name: str, definition: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    try:
        return definition(*arguments, **keywords)
    except TileError as error:
        if error.location is None:  # Otherwise it is from a function of the user's that the op called.
            error.message, error.location = f"{name}(): {error.message}", builder().location
        raise
    except TypeError:
        _bind(name, inspect.signature(definition), arguments, keywords)
        raise


def _variables(function: Closure, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Scope:
    signature = function.source.signature
    if not keywords and len(arguments) == function.source.positional_count == len(signature.parameters):
        return Scope(zip(signature.parameters, arguments, strict=True))
    variables = Scope(_bind(function.source.name, signature, arguments, keywords))
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            variables[name] = Keywords(variables.get(name, ()))
        elif name not in variables:
            variables[name] = host().frozen(function.defaults.get(name, ()))
    return variables


def _bind(
    name: str, signature: inspect.Signature, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> dict[str, Any]:
    try:
        return signature.bind(*arguments, **keywords).arguments
    except TypeError as error:
        plain = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
        shown = re.sub(r"<(\w+\.\w+): '\w+'>", r"\1", str(inspect.Signature(plain))).replace("=Ellipsis", "=...")
        raise TileTypeError(f"{name}(): {error}; its signature is {name}{shown}") from None
