"""Runs statements, and removes `return`, `break` and `continue` on the way.

A path that meets one of them stops running and leaves what it hands on in the state. The statements after an `if`
move into its only running branch, if it has just one; otherwise they run under a flag.
"""

import ast
import dataclasses
import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from tilewright._errors import TileRecursionError, TileSyntaxError, TileTypeError
from tilewright._frontend import operators
from tilewright._frontend.expressions import Evaluator
from tilewright._frontend.loops import Loop, lower_loop
from tilewright._frontend.merging import UNUSED, Join, Scope, State, Unreadable
from tilewright._frontend.operators import Truth
from tilewright._ir import Block
from tilewright._language import Array, Tile
from tilewright._language.checks import describe
from tilewright._language.context import builder

MAX_CALL_DEPTH = 64
#: A name that no variable can have.
_CHOSEN = "the value"


class Frame(Evaluator):
    loop: Loop | None = None
    depth = 0

    def run_function(self) -> Any:
        body = self.source.body
        self.run([*body, ast.copy_location(ast.Return(None), body[-1])])
        return self.state.result

    def inline(self, function: FunctionType, variables: Scope) -> Any:
        if self.depth == MAX_CALL_DEPTH:
            raise TileRecursionError(
                f"calls nest more than {MAX_CALL_DEPTH} deep; they are inlined, so a constant must end a recursion"
            )
        callee = Frame(function, variables, self.host, builder().location)
        callee.depth = self.depth + 1
        result = callee.run_function()
        if isinstance(result, Unreadable):
            raise TileTypeError(f"the result of {function.__name__}() {result.reason}")
        return result

    def run(self, statements: Sequence[ast.stmt]) -> None:
        outer, pending = builder().location, list(statements)
        while pending and self.state.running is not False:
            builder().location = self.source.locate(pending[0], self.caller)
            if isinstance(self.state.running, Tile):
                self._resume(self.state.running, pending)
                break
            statement = pending.pop(0)
            if not isinstance(statement, ast.If):
                self._execute(statement)
            elif isinstance(condition := self.condition(statement.test), Tile):
                arms = [functools.partial(self.run, arm) for arm in (statement.body, statement.orelse)]
                self._branch(condition, arms, pending)
            else:
                pending[:0] = statement.body if condition else statement.orelse
        builder().location = outer

    def _resume(self, running: Tile, statements: list[ast.stmt]) -> None:
        """Runs `statements` on the paths that are still running."""
        stopped = dataclasses.replace(self.state, variables=UNUSED, running=False)
        self._branch(running, [lambda: self.run(statements), lambda: setattr(self, "state", stopped)], [])

    def _branch(self, condition: Tile, arms: Sequence[Callable[[], None]], rest: list[ast.stmt]) -> None:
        """Emits an `if`. If just one arm stops every path, the other takes over `rest`, which is emptied."""
        variables, blocks, states = self.state.variables, (Block(), Block()), []
        for block, arm in zip(blocks, arms, strict=True):
            self.state = State(Scope(variables))
            with builder().inside(block):
                arm()
            states.append(self.state)
        running = [side for side, state in enumerate(states) if state.running is not False]
        if len(running) == 1:
            (side,) = running
            self.state = states[side]
            with builder().inside(blocks[side]):
                self.run(rest)
            states[side] = self.state
            rest.clear()
        self.state = Join(condition._value, blocks).states(*states)

    def choose(self, condition: Truth, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if not isinstance(condition, Tile):
            return then() if condition else otherwise()

        def arm(compute: Callable[[], Any]) -> None:
            value = compute()
            self.state.variables[_CHOSEN] = value

        self._branch(condition, [lambda: arm(then), lambda: arm(otherwise)], [])
        chosen = self.state.variables.pop(_CHOSEN)
        if isinstance(chosen, Unreadable):
            raise TileTypeError(f"{_CHOSEN} {chosen.reason}")
        return chosen

    def _execute(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets, source):
                value = self.evaluate(source)
                for target in targets:
                    self.assign(target, value)
            case ast.Expr(source):
                self.evaluate(source)
            case ast.AugAssign(target, kind, source):
                old = self.read(self._variable(target))
                self.assign(target, operators.arithmetic(kind, old, self.evaluate(source)))
            case ast.AnnAssign(target, _, ast.expr() as source):
                self.assign(target, self.evaluate(source))
            case ast.For() | ast.While():
                lower_loop(self, statement)
            case ast.Return(returned):
                result = returned and self.evaluate(returned)
                if result is not None and self.depth == 0:
                    raise TileTypeError("a kernel cannot return a value; write it to an array with tw.store")
                self.state = State(UNUSED, running=False, returned=True, result=result, repeat=False)
            case ast.Break() | ast.Continue() if self.loop:
                self.state = self.loop.leave(self.state.variables, repeat=isinstance(statement, ast.Continue))
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                raise TileSyntaxError("this kind of statement is not supported in kernels")

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple):
            if any(isinstance(item, ast.Starred) for item in target.elts):
                raise TileSyntaxError("starred targets are not supported in kernels; slice the tuple")
            if not isinstance(value, tuple) or len(value) != len(target.elts):
                raise TileTypeError(f"expected a tuple of {len(target.elts)} to unpack, but got {describe(value)}")
            for item, part in zip(target.elts, value, strict=True):
                self.assign(item, part)
            return
        name = self._variable(target)
        if isinstance(value, Tile | Array) and not value._value.name:
            value._value.name = name
        self.state.variables[name] = value

    def _variable(self, target: ast.expr) -> str:
        if not isinstance(target, ast.Name):
            raise TileSyntaxError(
                "only variables can be assigned to: write to an array with tw.store or tw.scatter, "
                "and make a changed tile with tw.where"
            )
        return target.id
