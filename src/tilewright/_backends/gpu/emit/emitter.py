"""What the printers of all ops share: names, parameters, and the text so far."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tilewright._backends.gpu.emit.code import Code
from tilewright._backends.gpu.emit.dialect import Dialect
from tilewright._backends.gpu.emit.numbers import c_type
from tilewright._backends.gpu.interface import Field, FieldKind, MatrixCall, TensorMap
from tilewright._backends.gpu.placed import layout_of
from tilewright._backends.gpu.plan import Plan
from tilewright._errors import Location
from tilewright._ir import ArrayType, Block, DType, Function, Op, Value, dtypes

Printer = Callable[["Emitter", Op], None]
PRINTERS: dict[str, Printer] = {}
_LOADER_BARRIER = 15


def prints(*kinds: str) -> Callable[[Printer], Printer]:
    def register(printer: Printer) -> Printer:
        PRINTERS.update(dict.fromkeys(kinds, printer))
        return printer

    return register


def identifier(text: str) -> str:
    """The part of a user's name that is safe in C."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:48]


@dataclass(frozen=True)
class Variable:
    """A C array with one element per register, or else an expression that serves for all registers."""

    text: str
    is_array: bool = False

    def __getitem__(self, register: str) -> str:
        return f"{self.text}[{register}]" if self.is_array else self.text

    def __str__(self) -> str:
        return self.text


class Emitter:
    def __init__(self, plan: Plan, spell: Dialect) -> None:
        self.plan, self.spell = plan, spell
        self.code = Code(depth=1)
        self.variables: dict[Value, Variable] = {}
        #: The variables of the loops that are being printed, innermost last.
        self.loop_variables: list[list[Variable]] = []
        self.fields: dict[Field, tuple[str, str]] = {}
        self.tensor_maps: dict[TensorMap, str] = {}
        self.matrix_calls: dict[MatrixCall, None] = {}
        self.lines: dict[tuple[str, int], int] = {}
        self.in_loader = False
        #: For each item of a list, its index after clamping.
        self.item_indices: dict[Value, str] = {}
        self._numbers = itertools.count()
        self._line: tuple[str, int] | None = None

    def __getitem__(self, value: Value) -> Variable:
        if value not in self.variables and isinstance(value.type, ArrayType):
            return Variable(self._view_of_parameter(value))
        return self.variables[value]

    def block(self, block: Block) -> None:
        self._line = None
        for op in block.ops:
            if op.location and op.kind != "constant":
                self._mark(op.location)
            self.spell.printers.get(op.kind, PRINTERS[op.kind])(self, op)
        self._line = None

    def _mark(self, location: Location) -> None:
        if (line := (location.file, location.line)) != self._line:
            self._line = line
            text = re.sub(r"[^ -~]|\\|\?\?", " ", location.text).strip()  # a backslash would swallow the next line
            self.code.ahead(f"TW_AT({self.lines.setdefault(line, len(self.lines))});  // {text[:100]}")

    # ---- Variables

    def name(self, hint: str = "") -> str:
        return f"v{next(self._numbers)}_{identifier(hint)}".rstrip("_")

    def declare(self, type_: str, count: int, hint: str = "") -> Variable:
        variable = Variable(self.name(hint), count > 1)
        self.code.ahead(f"{type_} {variable}[{count}];" if count > 1 else f"{type_} {variable};")
        return variable

    def fresh(self, value: Value) -> Variable:
        """A new variable that could hold `value`."""
        if isinstance(value.type, ArrayType):
            return self.declare(self.view_type(value.type), 1, value.name)
        return self.declare(c_type(value.dtype), layout_of(value).count, value.name)

    def define(self, value: Value) -> Variable:
        self.variables[value] = self.fresh(value)
        return self.variables[value]

    def assign(self, target: Variable, like: Value, element: str) -> None:
        """Sets each register `r` of a variable that has the type of `like`."""
        count = 1 if isinstance(like.type, ArrayType) else layout_of(like).count
        if target["r"] != element:
            self.code.each(count, f"{target['r']} = {element};")

    def compute(self, value: Value, element: str) -> None:
        """Defines `value` from an expression for its register `r`. Nothing may change it afterwards."""
        if isinstance(value.type, ArrayType) or layout_of(value).count > 1:
            self.assign(self.define(value), value, element)
        else:
            self.variables[value] = Variable(self.name(value.name))
            self.code.ahead(f"const {c_type(value.dtype)} {self[value]} = {element};")

    def constant(self, type_: str, expression: str, hint: str = "") -> str:
        name = self.name(hint)
        self.code.line(f"const {type_} {name} = {expression};")
        return name

    def addressable(self, tile: Value) -> Variable:
        """A variable for `tile` whose registers lie side by side."""
        if self[tile].is_array:
            return self[tile]
        variable = self.fresh(tile)
        self.assign(variable, tile, self[tile].text)
        return variable

    def sync(self) -> None:
        """A barrier for the threads of the role that is being printed."""
        barrier = _LOADER_BARRIER if self.in_loader else 1
        threads = self.plan.target.group_threads if self.in_loader else self.plan.consumer_threads
        self.code.line("sync_warp();" if threads == self.plan.target.lanes else f"sync_threads({barrier}, {threads});")

    # ---- Parameters

    def parameter(self, kind: FieldKind, dtype: DType, argument: int = 0, axis: int = 0) -> str:
        """Only the fields that the code asks for are passed."""
        if kind in ("address", "table_address"):
            field, type_ = Field(kind, "Q", argument), self.spell.pointer(c_type(dtype))
        else:
            character = {"int64": "q", "uint64": "Q"}.get(dtype.name, dtype.numpy.char)
            field, type_ = Field(kind, character, argument, axis), c_type(dtype)
        name = self.fields.setdefault(field, (type_, f"{kind}_{argument}_{axis}"))[1]
        return f"params.{name}"

    def table(self, argument: int, words: int) -> str:
        name = f"table_{argument}"
        self.fields[Field("table", "q", argument, count=words)] = "i64", f"{name}[{words}]"
        return f"params.{name}"

    def tensor_map(self, tensor_map: TensorMap, array: Value | None = None) -> str:
        """`array` says which of a list's maps is meant; by default, the first."""
        extent = f"[{tensor_map.capacity}]" if tensor_map.capacity else ""
        name = self.tensor_maps.setdefault(tensor_map, f"map_{len(self.tensor_maps)}{extent}").removesuffix(extent)
        return f"params.{name}[{self.item_indices[array] if array else 0}]" if extent else f"params.{name}"

    def address(self, array: Value) -> str:
        if array in self.variables:
            return f"(({self.spell.pointer(c_type(array.dtype))}){self[array]}.address)"
        return self.parameter("address", array.dtype, self.argument(array))

    def extent(self, array: Value, axis: int) -> str:
        assert isinstance(array.type, ArrayType)
        if (extent := dict(array.type.static_extents).get(axis)) is not None:
            return str(extent)
        if array in self.variables:
            return f"{self[array]}.extent[{axis}]"
        return self.parameter("extent", array.type.index_dtype, self.argument(array), axis)

    def stride(self, array: Value, axis: int) -> str:
        assert isinstance(array.type, ArrayType)
        if (stride := dict(array.type.static_strides).get(axis)) is not None:
            return f"({stride})"
        if array in self.variables:
            return f"{self[array]}.stride[{axis}]"
        facts = self._role(array).facts[array]
        if axis == facts.unit_axis:
            return "1"
        return self.parameter("stride", dtypes.int64 if facts.wide else dtypes.int32, self.argument(array), axis)

    def argument(self, array: Value) -> int:
        """The position of an array or list among the kernel's parameters."""
        return self._role(array).body.args.index(array)

    def _role(self, parameter: Value) -> Function:
        return self.plan.consumer if parameter in self.plan.consumer.facts else self.plan.loader

    def _view_of_parameter(self, array: Value) -> str:
        assert isinstance(array.type, ArrayType)
        axes = range(array.type.ndim)
        extents, strides = ([part(array, axis) for axis in axes] for part in (self.extent, self.stride))
        return self.view(array.type, f"u64({self.address(array)})", extents, strides)

    # ---- Arrays that are chosen or sliced at run time

    def view_type(self, type_: ArrayType) -> str:
        return self.spell.generic("View", c_type(type_.dtype), c_type(type_.index_dtype), type_.ndim)

    def view(self, type_: ArrayType, address: str, extents: Iterable[str], strides: Iterable[str]) -> str:
        lists = (f"{{{', '.join(each) or 0}}}" for each in (extents, strides))
        return self.spell.struct(self.view_type(type_), [address, *lists])
