"""The definitions that a kernel needs. C has no templates, so each instance has a text and a name of its own."""

from functools import cache
from importlib.resources import files
from typing import Any

import jinja2

from tilewright._backends.gpu.emit.dialect import helper

_RUNS = {1: "u8", 2: "u16", 4: "u32", 8: "uint2", 16: "uint4"}
_PRECISIONS = {"f32": 24, "f64": 53}


class Instances:
    def __init__(self) -> None:
        #: By name. Each needs only those before it.
        self._definitions: dict[str, str] = {}
        self._integers: dict[str, None] = {}

    def name(self, generic: str, parameters: list[Any]) -> str:
        name, (family, _, fn) = "_".join(map(str, [generic, *parameters])), generic.partition("_")
        if name in self._definitions:
            return name
        if family == "int" or generic == "trip_count":
            self._integers[type_ := stored(parameters[0])] = None
            return f"{generic}_{type_}"
        if family in ("atomic", "reduce"):
            self._definitions[name] = getattr(_macros(), family)(name, fn, parameters[-1])
        elif hasattr(_macros(), generic):  # and all others come with their float type
            self._definitions[name] = getattr(_macros(), generic)(name, *parameters)
        return name

    def text(self, has_doubles: bool) -> str:
        floats = "".join([_own("floats.cl"), helper("common/floats.h"), _own("directed.cl")])
        parts = [_own("prelude.cl"), *["typedef double f64;\n"] * has_doubles]
        for type_ in ["f32", *["f64"] * has_doubles]:
            parts.append(_with_macros(floats, T=type_, PRECISION=_PRECISIONS[type_]))
        for type_ in self._integers:
            wrapping = "u64" if _size_bytes(type_) == 8 else "u32"
            parts.append(_with_macros(helper("common/integers.h"), T=type_, BITS=_bits(type_), WRAPPING=wrapping))
        parts += [_own("numbers.cl"), helper("common/formats.h"), helper("common/blocks.h")]
        parts += filter(None, self._definitions.values())
        return "\n".join(parts) + "\n"


def stored(type_: str) -> str:
    """As it lies in memory."""
    return "u8" if type_ == "bool" else type_


def _size_bytes(type_: str) -> int:
    return int(stored(type_)[1:]) // 8


def _bits(type_: str) -> str:
    return f"u{8 * _size_bytes(type_)}"


def _run(length: int, type_: str) -> str:
    return _RUNS[length * _size_bytes(type_)]


def _with_macros(text: str, **macros: object) -> str:
    definitions = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    return definitions + text + "".join(f"#undef {name}\n" for name in macros)


def _own(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


@cache
def _macros() -> Any:
    functions = {"stored": stored, "bits": _bits, "run": _run}
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined)
    return environment.from_string(_own("instances.cl.jinja"), functions).module
