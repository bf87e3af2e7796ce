"""A compiled kernel as files for a C program. All targets share the header and the checks of arguments."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import jinja2

from tilewright._errors import TileUnsupportedFeatureError
from tilewright._ir import VECTOR_BYTES, ArrayFacts, ArrayType, DType, Function, ListType, TileType, dtypes
from tilewright._ir.arrays import written_positions

_C_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_FLOATS = {dtypes.float32: "float", dtypes.float64: "double"}


class Parameter(NamedTuple):
    position: int
    #: As in the kernel, such as `x` or `epilogue.bias`.
    name: str
    type: TileType | ArrayType
    #: None for a scalar.
    facts: ArrayFacts | None
    is_written: bool

    @property
    def c_type(self) -> str:
        return f"tw_array{self.type.ndim}" if isinstance(self.type, ArrayType) else scalar_type(self.type.dtype)

    def requirements(self) -> list[str]:
        """In words, what `checks.c.jinja` tests."""
        if not (isinstance(self.type, ArrayType) and self.facts):
            return []
        type_, facts, count = self.type, self.facts, VECTOR_BYTES // self.type.dtype.itemsize
        conditions = {
            f"strides[{facts.unit_axis}] is 1": facts.unit_axis is not None,
            f"shape[{facts.unit_axis}] is a multiple of {count}": facts.whole_vectors,
            f"not empty; its address and its other strides are multiples of {VECTOR_BYTES} bytes": facts.aligned,
            "no stride is negative": not type_.signed_strides,
            "no two elements have one address": facts.distinct,
            "offsets are below 2^31": not facts.wide,
            "extents and strides are below 2^31": type_.index_dtype is dtypes.int32,
        }
        static = [f"shape[{axis}] is {n}" for axis, n in type_.static_extents]
        static += [f"strides[{axis}] is {n}" for axis, n in type_.static_strides]
        return [text for text, holds in conditions.items() if holds] + static


@dataclass(frozen=True)
class Export:
    #: Of the files, and the prefix of the functions.
    name: str
    target: str
    function: Function
    #: Of the function's parameters.
    names: Sequence[str]
    #: The integer constants that were compiled in, by name.
    constants: Mapping[str, int]

    def __post_init__(self) -> None:
        if not _C_NAME.fullmatch(self.name):
            raise ValueError(f"{self.name!r} cannot name C functions: pass a `name` of ASCII letters, digits and `_`")
        for _, name, type_, *_ in self.parameters():
            if isinstance(type_, ListType):
                raise TileUnsupportedFeatureError(f"`{name}` is a list, which cannot be exported: pass a tuple")
            if isinstance(type_, TileType) and not scalar_type(type_.dtype):
                raise TileUnsupportedFeatureError(
                    f"`{name}` is a {type_.dtype}, which C lacks: pass a wider number, and convert it in the kernel"
                )

    def parameters(self) -> list[Parameter]:
        written, pairs = written_positions(self.function), zip(self.names, self.function.body.args, strict=True)
        return [
            Parameter(position, name, value.type, self.function.facts.get(value), position in written)
            for position, (name, value) in enumerate(pairs)
        ]

    def launcher(self, folder: str, **values: Any) -> dict[str, bytes]:
        """The header and the C file, from the templates in a back end's folder."""
        parameters = self.parameters()
        arrays = [parameter for parameter in parameters if parameter.facts]
        values |= {"name": self.name, "target": self.target, "parameters": parameters, "arrays": arrays}
        values["constants"] = {k: n for k, n in self.constants.items() if _C_NAME.fullmatch(k) and abs(n) < 2**63}
        values["vector_bytes"] = VECTOR_BYTES
        templates = {suffix: _environment().get_template(f"{folder}/export.{suffix}.jinja") for suffix in "hc"}
        return {f"{self.name}.{suffix}": template.render(values).encode() for suffix, template in templates.items()}


def scalar_type(dtype: DType) -> str:
    """Empty if C has none."""
    return f"{dtype.name}_t" if dtype.is_integer else "bool" if dtype is dtypes.bool_ else _FLOATS.get(dtype, "")


def _c_string(text: str) -> str:
    """A `?` is escaped because of trigraphs."""
    characters = (
        chr(n) if 32 <= n < 127 and chr(n) not in '"\\?' else f"\\{n:03o}" for n in text.encode(errors="replace")
    )
    return f'"{"".join(characters)}"'


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tilewright._backends", ""),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["c_string"] = _c_string
    return environment
