"""Evaluates expressions: to Python objects where they are constant, and to tiles and arrays, with IR, where not."""

import ast
import builtins
import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from enum import EnumMeta
from types import FunctionType, MethodType
from typing import Any

from tilewright._errors import Location, TileError, TileSyntaxError, TileTypeError, TileUnsupportedFeatureError
from tilewright._frontend import operators
from tilewright._frontend.guards import HostReads
from tilewright._frontend.merging import Scope, State, Unreadable
from tilewright._frontend.operators import Truth, truth
from tilewright._frontend.source import source_of
from tilewright._language import Array, Slice, Tile
from tilewright._language.checks import constant, describe, find_dtype
from tilewright._language.context import OPS, builder
from tilewright._language.declarations import DECLARED
from tilewright._language.promotion import fold


class Evaluator(ABC):
    """One call of one function. While a node is evaluated it is the builder's location, which an error leaves there."""

    def __init__(self, function: FunctionType, variables: Scope, host: HostReads, caller: Location | None) -> None:
        self.function, self.host, self.caller = function, host, caller
        self.source = source_of(function, caller)
        self.state = State(variables)

    @abstractmethod
    def choose(self, condition: Truth, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """The value of one of two computations, of which only the chosen one has an effect."""

    @abstractmethod
    def inline(self, function: FunctionType, variables: Scope) -> Any:
        """The result of a call whose parameters are `variables`."""

    def evaluate(self, node: ast.expr) -> Any:
        target = builder()
        outer, target.location = target.location, self.source.locate(node, self.caller)
        value = self._evaluate(node)
        target.location = outer
        return value

    def condition(self, node: ast.expr) -> Truth:
        outer, builder().location = builder().location, self.source.locate(node, self.caller)
        value = truth(self._evaluate(node))
        builder().location = outer
        return value

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self.read(name)
            case ast.Constant(value):
                return value
            case ast.Attribute(owner, name):
                return operators.attribute(self.evaluate(owner), name, self.host)
            case ast.Call(function, arguments, keywords):
                return self._call(self.evaluate(function), self._items(arguments), self._keywords(keywords))
            case ast.Tuple(items):
                return self._items(items)
            case ast.BinOp(left, kind, right):
                return operators.arithmetic(kind, self.evaluate(left), self.evaluate(right))
            case ast.UnaryOp(ast.Not(), operand):
                return operators.negation(self.evaluate(operand))
            case ast.UnaryOp(kind, operand):
                return operators.arithmetic(kind, self.evaluate(operand))
            case ast.Subscript(container, key):
                return operators.subscript(self.evaluate(container), self.evaluate(key), self.host)
            case ast.Slice(lower, upper, step):
                return slice(*(bound and self.evaluate(bound) for bound in (lower, upper, step)))
            case ast.Compare(left, kinds, rights):
                return self._compare(self.evaluate(left), kinds, rights)
            case ast.BoolOp(kind, operands):
                return self._short_circuit(kind, operands)
            case ast.IfExp(test, then, otherwise):
                return self.choose(self.condition(test), lambda: self.evaluate(then), lambda: self.evaluate(otherwise))
            case ast.JoinedStr(parts):
                return "".join(map(self.evaluate, parts))
            case ast.FormattedValue(operand, conversion, specification):
                shown = constant(self.evaluate(operand))
                shown = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(conversion, lambda x: x)(shown)
                return fold(format, shown, self.evaluate(specification) if specification else "")
        raise TileSyntaxError("this kind of expression is not supported in kernels")

    def read(self, name: str) -> Any:
        code, variables, module = self.function.__code__, self.state.variables, self.function.__globals__
        if name in variables:
            if isinstance(variables[name], Unreadable):
                raise TileTypeError(f"'{name}' {variables[name].reason}")
            return variables[name]
        if name in code.co_varnames:
            raise TileSyntaxError(f"'{name}' is read before it is assigned")
        if name in code.co_freevars and self.function.__closure__:
            try:
                return self.host.cell(self.function.__closure__[code.co_freevars.index(name)], name)
            except ValueError:
                raise TileSyntaxError(f"'{name}' is not assigned yet in the enclosing function") from None
        if name in module:
            return self.host.entry(module, name)
        if hasattr(builtins, name):
            return getattr(builtins, name)
        raise TileSyntaxError(f"'{name}' is not defined{operators.suggestion(name, [*variables, *module])}")

    def _items(self, nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
        items: list[Any] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                items.append(self.evaluate(node))
            elif isinstance(unpacked := self.evaluate(node.value), tuple):
                items += unpacked
            else:
                raise TileTypeError(f"* unpacks a tuple, not {describe(unpacked)}")
        return tuple(items)

    def _keywords(self, nodes: Sequence[ast.keyword]) -> dict[str, Any]:
        keywords: dict[str, Any] = {}
        for node in nodes:
            value = self.evaluate(node.value)
            if not node.arg and not isinstance(value, dict):
                raise TileTypeError(f"** unpacks a dict, not {describe(value)}")
            for name, item in [(node.arg, value)] if node.arg else self.host.items(value):
                if name in keywords:
                    raise TileTypeError(f"the argument '{name}' is given twice")
                keywords[name] = item
        return keywords

    def _compare(self, left: Any, kinds: Sequence[ast.cmpop], rights: Sequence[ast.expr]) -> Any:
        right = self.evaluate(rights[0])
        holds = operators.compare(kinds[0], left, right, self.host)
        if len(kinds) == 1:
            return holds
        return self.choose(truth(holds), lambda: truth(self._compare(right, kinds[1:], rights[1:])), lambda: False)

    def _short_circuit(self, kind: ast.boolop, operands: Sequence[ast.expr]) -> Any:
        first = self.condition(operands[0])
        if len(operands) == 1:
            return first
        rest = functools.partial(self._short_circuit, kind, operands[1:])
        if isinstance(kind, ast.And):
            return self.choose(first, rest, lambda: False)
        return self.choose(first, lambda: True, rest)

    def _call(self, callee: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if isinstance(callee, MethodType):
            callee, arguments = callee.__func__, (callee.__self__, *arguments)
        name = getattr(callee, "__name__", None) or describe(callee)
        if definition := _definition(callee):
            try:
                return definition(*arguments, **keywords)
            except TileError as error:
                error.message = f"{name}(): {error.message}"
                raise
            except TypeError:
                _bind(name, inspect.signature(definition), arguments, keywords)
                raise
        if isinstance(callee, FunctionType) and callee in DECLARED:
            if DECLARED[callee] is None:
                raise TileTypeError(f"{name}() is declared with tile=False, so kernels cannot call it")
            return self._call(DECLARED[callee], arguments, keywords)
        if isinstance(callee, Tile | Array | tuple | int | float) or not callable(callee):
            raise TileTypeError(f"{describe(callee)} is not a function")
        if not isinstance(callee, FunctionType) or str(callee.__globals__.get("__name__")).startswith("tilewright._"):
            raise TileUnsupportedFeatureError(
                f"{describe(callee)} cannot be called in a kernel; kernels call Tilewright's ops and plain Python "
                "functions. Compute the value on the host and pass it in"
            )
        variables = _bind(name, inspect.signature(callee, follow_wrapped=False), arguments, keywords)
        return self.inline(callee, Scope({key: self.host.frozen(value) for key, value in variables.items()}))


def _definition(callee: object) -> Callable[..., Any] | None:
    """The function that the front end runs for `callee`, if the language defines it."""
    if not isinstance(callee, Hashable) or isinstance(callee, tuple):
        return None
    if callee in OPS or callee is Slice:
        return callee
    if dtype := find_dtype(callee):
        return functools.partial(operators.make_scalar, dtype)
    if isinstance(callee, EnumMeta):
        return operators.on_constants(callee, "pass the member as a tw.Constant parameter")
    return operators.BUILTINS.get(callee)


def _bind(
    name: str, signature: inspect.Signature, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> dict[str, Any]:
    try:
        bound = signature.bind(*arguments, **keywords)
    except TypeError as error:
        plain = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
        raise TileTypeError(f"{name}(): {error}; its signature is {name}{inspect.Signature(plain)}") from None
    bound.apply_defaults()
    return bound.arguments
