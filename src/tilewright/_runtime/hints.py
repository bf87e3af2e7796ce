"""Hints to the compiler, which may differ by target."""

import re
from collections.abc import Mapping
from numbers import Integral
from types import GenericAlias

from tilewright._runtime.registry import EMULATE, target_names

_TARGET_NAME = re.compile(r"sm_\d+|gfx[0-9a-f]+|interpreter|cpu|opencl")
_ALLOWED = {
    "num_ctas": ((1, 2, 4, 8, 16), "a power of two from 1 to 16"),
    "occupancy": (range(1, 33), "an integer from 1 to 32"),
    "opt_level": (range(4), "an integer from 0 to 3"),
    "num_worker_warps": ((1, 2, 4, 8, 16, 32), "a power of two from 1 to 32"),
    "num_stages": (range(1, 9), "an integer from 1 to 8"),
    "num_warp_groups": (range(1, 4), "an integer from 1 to 3"),
    "block_band": (range(1, 65), "an integer from 1 to 64"),
    "persistent": ((0, 1), "True or False"),
    "cluster": ((1, 2), "1 or 2"),
    "tensor_cores": ((0, 1), "True or False"),
}
#: Values that ask for what happens anyway, and so need no variant of their own.
_DEFAULTS = {"num_ctas": 1, "opt_level": 3, "persistent": 1, "cluster": 1, "tensor_cores": 1}


class ByTarget:
    """A hint whose value depends on the target, as in `ByTarget(sm_90=2, default=1)`. None leaves the hint unset."""

    def __init__(self, *, default: int | None = None, **value_by_target: int | None) -> None:
        for name in value_by_target:
            if not _TARGET_NAME.fullmatch(name) and all(each.partition(":")[0] != name for each in target_names()):
                raise ValueError(f"ByTarget takes `default` and names of targets such as `sm_90`, not `{name}`")
        self._values = {**value_by_target, "default": default}

    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByTarget) and self._values == other._values

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __repr__(self) -> str:
        return f"ByTarget({', '.join(f'{name}={value!r}' for name, value in self._values.items())})"


Hint = int | ByTarget | None


def check_hints(hints: Mapping[str, Hint]) -> None:
    for name, hint in hints.items():
        if name not in _ALLOWED:
            raise TypeError(f"unknown hint `{name}`: the hints are {', '.join(_ALLOWED)}")
        allowed, words = _ALLOWED[name]
        for value in hint._values.values() if isinstance(hint, ByTarget) else [hint]:
            is_integer = isinstance(value, Integral) and (allowed == (0, 1) or not isinstance(value, bool))
            if value is not None and not (is_integer and value in allowed):
                raise (ValueError if is_integer else TypeError)(f"{name} must be {words}, not {value!r}")


def resolve_hints(hints: Mapping[str, Hint], target: str) -> dict[str, int]:
    """An emulated target gets the hints of the one that it stands for, and each level of the CPU those of `cpu`."""
    resolved = {}
    for name, hint in hints.items():
        if isinstance(hint, ByTarget):
            hint = hint._values.get(target.removeprefix(EMULATE).partition(":")[0], hint._values["default"])
        if hint is not None and hint != _DEFAULTS.get(name):
            resolved[name] = int(hint)
    return resolved
