"""The warm path: code, generated for each kernel, that repeats an earlier launch without redoing its analysis.

A kernel's dispatcher has a branch for each combination of argument types that it has met. A branch looks up all that a
launch depends on, except addresses and run-time scalars, in a memo of plans. A plan checks the rest (guards, alignment
and overlap) and calls a launcher that is bound to those shapes. Any miss goes to the general path, which adds a plan.
"""

import ctypes
import os
from collections.abc import Callable, Hashable, Sequence
from enum import Enum
from functools import lru_cache
from textwrap import indent
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from tilewright._backends.arrays import HOST
from tilewright._backends.base import BoundLauncher
from tilewright._frontend import ConstantSpec, Guard
from tilewright._ir import VECTOR_BYTES, DType
from tilewright._runtime.arguments import Call
from tilewright._runtime.constants import constant_key
from tilewright._runtime.facts import alias_groups
from tilewright._runtime.grids import grid_tuple
from tilewright._runtime.targets import TARGET_VARIABLE, override

MAX_BRANCHES = 16
MAX_MEMO_ENTRIES = 512
_MAX_PLANS_PER_ENTRY = 8

#: By `environment_key`. `os.environ.get` raises and catches an exception for a variable that is not set, which is slow.
ENVIRONMENT = getattr(os.environ, "_data", os.environ)
environment_key: Callable[[str], Any] = getattr(os.environ, "encodekey", str)

#: Takes a stream or None, then the addresses and scalars. Says whether it launched.
Plan = Callable[..., bool]

_DISPATCH = """
def dispatch(stream, grid, /, {parameters}*extra):
    if extra:
        return general(stream, grid, ({parameters}*extra,))
    if type(grid) is not tuple:
        grid = (grid,) if type(grid) is int else grid_tuple(grid, names, complete(({parameters})))
{branches}
    general(stream, grid, ({parameters}))
"""
TRY_PLANS = """\
try:
    for plan in plans:
        if plan(stream, {values}):
            return
except OverflowError:
    pass
"""
# Whatever raises while the key is read, or overflows while scalars are packed, is the general path's to explain.
_BRANCH = """
    if {conditions}:
        try:
            plans = $memo.get((grid, override(), environment.get(variable), {key}), ())
        except Exception:
            plans = ()
""" + indent(TRY_PLANS, 8 * " ")
_PLAN = """
def make(launch, current_stream, device, {constants}):
    def plan(stream, {values}):
        if {conditions}:
            launch(current_stream(device) if stream is None else stream, {values})
            return True
        return False
    return plan
"""


class Dispatcher:
    _template = _DISPATCH

    def __init__(
        self,
        name: str,
        names: tuple[str, ...],
        defaults: tuple[Any, ...],
        complete: Callable[[tuple[Any, ...]], tuple[Any, ...]],
        general: Callable[..., None],
    ) -> None:
        """`complete` checks that no argument is missing; `general` launches with no help from the dispatcher."""
        self._name, self._names = name, names
        self._memos: dict[str, dict[Hashable, Any]] = {}
        self._scope: dict[str, Any] = {
            "names": names,
            "complete": complete,
            "general": general,
            "grid_tuple": grid_tuple,
            "constant_key": constant_key,
            "pointer_at": ctypes.c_size_t.from_address,
            "override": override.get,
            "environment": ENVIRONMENT,
            "variable": environment_key(TARGET_VARIABLE),
        }
        #: Takes a stream handle or None, a grid, and the kernel's arguments.
        self.function = FunctionType(self._generate([]), self._scope, name, defaults)

    def learn(self, grid: tuple[Any, ...], args: tuple[Any, ...], call: Call, plan: Plan) -> None:
        """Makes later launches like this one use `plan`."""
        if not is_plain_grid(grid):
            return
        conditions, key, values = self._sources(args, call)
        memo = self._memo_for(_BRANCH.format(conditions=conditions, key=key, values=values))
        entry = (grid, *self._key(key, args))
        memo[entry] = with_plan(memo.get(entry, ()), plan)

    def _sources(self, args: tuple[Any, ...], call: Call) -> tuple[str, str, str]:
        """Code that tests for arguments of these types, that reads their key, and that reads what a plan takes."""
        conditions, key, values = [], [], []
        for path, value, node in call.walk(args):
            item = f"a{path}"
            conditions.append(f"type({item}) is {self._name_of(type(value))}")
            if type(value) is tuple:
                conditions.append(f"len({item}) == {len(value)}")
            elif isinstance(node, ConstantSpec):
                exact = value is None or type(value) in (int, bool, str, DType) or isinstance(value, Enum)
                key.append(item if exact else f"{item}.hex()" if type(value) is float else f"constant_key({item})")
            elif type(node) is int and (uses := call.arrays.get(node)):
                layout, address = uses[0].library.layout_source, uses[0].library.address_source
                if isinstance(value, list):
                    key.append(f"tuple([(type(x), {layout.format('x')}) for x in {item}])")
                    values.append(f"[{address.format('x')} for x in {item}]")
                else:
                    key.append(layout.format(item))
                    values.append(address.format(item))
            elif type(node) is int:
                if isinstance(value, int | np.integer) and (dtype := call.dtype(node)).kind == "int":
                    limit = 2 ** (dtype.bitwidth - 1)
                    conditions.append(f"{-limit} <= {item} <= {limit - 1}")
                values.append(f"{item}.item()" if isinstance(value, np.generic) else item)
        return " and ".join(conditions) or "True", "".join(f"{part}, " for part in key), ", ".join(values)

    def _memo_for(self, branch: str) -> dict[Hashable, Any]:
        """With room for another entry. If there are too many branches, it is one that no code reads."""
        if (memo := self._memos.get(branch)) is None:
            if len(self._memos) >= MAX_BRANCHES:
                return {}
            memo = self._memos.setdefault(branch, {})
        if self._name_of(memo) not in self.function.__code__.co_names:
            # The code changes in place, so that a `kernel[grid]` which someone kept speeds up too.
            self.function.__code__ = self._generate(list(self._memos.items()))
        if len(memo) >= MAX_MEMO_ENTRIES:
            memo.clear()
        return memo

    def _key(self, source: str, args: tuple[Any, ...]) -> tuple[Hashable, ...]:
        """What a branch reads now: the choice of target, and then `source`."""
        scope = self._scope
        read = eval(_compiled(f"lambda {_numbered('a', len(args))}: ({source})"), scope)
        return override.get(), scope["environment"].get(scope["variable"]), *read(*args)

    def _name_of(self, thing: object) -> str:
        """The name by which generated code reaches a type or a memo."""
        name = f"at_{id(thing):x}"
        self._scope[name] = thing
        return name

    def _generate(self, branches: list[tuple[str, Any]]) -> CodeType:
        source = self._template.format(
            parameters=_numbered("a", len(self._names)),
            branches="".join(branch.replace("$memo", self._name_of(memo)) for branch, memo in branches),
        )
        code = _define(source, "dispatch").__code__
        # The parameters get the user's names only now, so that none can clash with a name in the source.
        renamed = (*code.co_varnames[:2], *self._names, *code.co_varnames[2 + len(self._names) :])
        return code.replace(co_varnames=renamed, co_name=self._name, co_qualname=self._name)


def is_plain_grid(grid: tuple[Any, ...]) -> bool:
    """Whether it can be a key of a memo."""
    return all(isinstance(extent, (int, np.integer)) for extent in grid)


def with_plan(plans: tuple[Plan, ...], plan: Plan) -> tuple[Plan, ...]:
    return (plan, *plans)[:_MAX_PLANS_PER_ENTRY]


def can_repeat(call: Call) -> bool:
    """Whether generated code can read the call's arrays."""
    return all(
        use.library.layout_source and use.library is uses[0].library for uses in call.arrays.values() for use in uses
    )


def make_plan(call: Call, guards: Sequence[Guard], written: Sequence[int], launch: BoundLauncher) -> Plan:
    """A plan for calls that differ from `call` only in scalars, and in addresses that leave its code valid."""
    constants: list[Any] = [part for guard in guards for part in (guard.namespace, guard.name, guard.value)]
    conditions = [f"c{n}.get(c{n + 1}) is c{n + 2}" for n in range(0, len(constants), 3)]
    if any(isinstance(value, list) for value in call.values):
        constants.append(_placed_alike(call))
        conditions.append(f"c{len(constants) - 1}({', '.join(f'v{position}' for position in call.arrays)})")
    else:
        conditions += _placement_conditions(call, written, constants)
    make = _plan_maker(len(constants), len(call.values), " and ".join(conditions) or "True")
    return make(launch, call.current_stream, call.device, *constants)


def _placed_alike(call: Call) -> Callable[..., bool]:
    """For calls with lists, whose arrays may be too many to compare in pairs."""
    spans = [use.span for use in call.uses]

    def placement(*values: Any) -> object:
        addresses = [address for value in values for address in (value if type(value) is list else [value])]
        return [address % VECTOR_BYTES if address else None for address in addresses], alias_groups(addresses, spans)

    known = placement([use.array.address for use in call.uses])
    return lambda *values: placement(*values) == known


def _placement_conditions(call: Call, written: Sequence[int], constants: list[Any]) -> list[str]:
    """That the arrays are aligned and overlap as in `call`. Appends to `constants`."""
    arrays = {position: use for position, (use,) in call.arrays.items() if use.span.stop}
    conditions = []

    if call.place == HOST:  # a tensor on the meta device looks like one on the CPU, but for its address
        conditions += [f"v{position}" for position in arrays]
    mask = VECTOR_BYTES - 1
    if aligned := [f"v{position}" for position, use in arrays.items() if not use.array.address & mask]:
        conditions.append(f"not ({' | '.join(aligned)}) & {mask}")
    for position, use in arrays.items():
        if use.array.address & mask:
            conditions.append(f"v{position} & {mask} and not v{position} & {use.array.dtype.itemsize - 1}")

    # Whether two arrays overlap matters only if one of them is written.
    for i in filter(arrays.__contains__, written):
        for j, other in arrays.items():
            if j > i or j not in written:
                low, high = arrays[i].span.start - other.span.stop, arrays[i].span.stop - other.span.start
                overlaps = low < other.array.address - arrays[i].array.address < high
                n = len(constants)
                conditions.append(f"{'' if overlaps else 'not '}c{n} < v{j} - v{i} < c{n + 1}")
                constants += [low, high]
    return conditions


@lru_cache(1024)
def _plan_maker(constants: int, values: int, conditions: str) -> Callable[..., Plan]:
    source = _PLAN.format(constants=_numbered("c", constants), values=_numbered("v", values), conditions=conditions)
    return _define(source, "make")


@lru_cache(1024)
def _compiled(expression: str) -> CodeType:
    return compile(expression, "<tilewright dispatch>", "eval")


def _numbered(prefix: str, count: int) -> str:
    return "".join(f"{prefix}{i}, " for i in range(count))


def _define(source: str, name: str) -> FunctionType:
    scope: dict[str, Any] = {}
    exec(compile(source, "<tilewright dispatch>", "exec"), scope)
    function: FunctionType = scope[name]
    return function
