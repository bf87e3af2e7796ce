"""Sorts a call's arguments into what the code is specialised on and what is passed at run time."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright._backends.arrays import HOST, Array, Library, Place, to_dtype
from tilewright._backends.base import Argument
from tilewright._frontend import ArraySpec, ConstantSpec, RecordSpec, ScalarSpec
from tilewright._ir import DType
from tilewright._ir.dtypes import bool_, float32, float64, int32
from tilewright._language import ArrayAnnotation, ConstantAnnotation, ListAnnotation
from tilewright._language.parameters import ScalarAnnotation
from tilewright._language.records import fields_of, is_record
from tilewright._runtime.annotations import Items, Note, field_notes
from tilewright._runtime.arrays import NOWHERE, library_of
from tilewright._runtime.constants import as_constant, constant_key
from tilewright._runtime.facts import Span, alias_groups, joint_groups, list_type, span_of, specialise
from tilewright._runtime.registry import driver_for

_PLAIN_ARRAY = ArrayAnnotation()
_REFUSALS = (TypeError, ValueError, OverflowError)


class Parameter(NamedTuple):
    name: str
    note: Note = None


class ArrayUse(NamedTuple):
    name: str
    library: Library
    place: Place
    array: Array
    span: Span


class _Leaf(NamedTuple):
    """An argument, item or field that is passed at run time."""

    name: str
    note: Note
    value: Any
    #: The array that it is, or those that it lists, each with its name and library.
    arrays: list[tuple[str, Library, Any]]


class Call:
    """The arguments of one launch. A position counts the run-time arguments, with tuples and records flattened."""

    def __init__(self, parameters: Sequence[Parameter], args: Sequence[Any], stream: int | None) -> None:
        leaves: list[_Leaf] = []
        self._tree = tuple(_flatten(*parameter, arg, leaves) for parameter, arg in zip(parameters, args, strict=True))
        #: At each position, as in `x`, `pair[0]` or `record.field`.
        self.names = [leaf.name for leaf in leaves]
        found = [entry for leaf in leaves for entry in leaf.arrays]

        places = {name: library.place(value) for name, library, value in found}
        #: The arguments that are only descriptions of arrays.
        self.described = [name for name, place in places.items() if place == NOWHERE]
        #: None if there are no other arrays.
        self.place = _common_place([(name, place) for name, place in places.items() if place != NOWHERE])
        self.device = (self.place or HOST).ordinal or 0
        self.current_stream: Callable[[int], int] = _default_stream
        if self.place not in (None, HOST):
            getters = (library.stream_getter(value) for name, library, value in found if name not in self.described)
            self.current_stream = next(filter(None, getters), _default_stream)
        self.stream = self.current_stream(self.device) if stream is None else stream

        #: At each position that has any: its array, or those of its list.
        self.arrays = {
            i: [self._read(*entry, places[entry[0]]) for entry in leaf.arrays]
            for i, leaf in enumerate(leaves)
            if leaf.arrays
        }
        self.uses = [use for uses in self.arrays.values() for use in uses]
        groups = alias_groups([use.array.address for use in self.uses], [use.span for use in self.uses])
        if len(self.uses) > len(self.arrays):
            groups = joint_groups(groups, [len(uses) for uses in self.arrays.values()])
        group_at = dict(zip(self.arrays, groups, strict=True))
        signed_strides = any(use.span.start for use in self.uses)

        has_doubles = any(use.array.dtype is float64 for use in self.uses)
        self.values: list[Argument] = []
        self._specs: list[ArraySpec | ScalarSpec] = []
        spec: ArraySpec | ScalarSpec
        for position, (name, note, value, arrays) in enumerate(leaves):
            try:
                if arrays:
                    spec, argument = _array(value, note, self.arrays[position], group_at[position], signed_strides)
                else:
                    spec, argument = _scalar(value, note, has_doubles)
            except _REFUSALS as error:
                raise _blame(name, error) from None
            self._specs.append(spec)
            self.values.append(argument)

    def _read(self, name: str, library: Library, value: Any, place: Place) -> ArrayUse:
        try:
            array = library.read(value, self.stream)
        except _REFUSALS as error:
            raise _blame(name, error) from None
        return ArrayUse(name, library, place, array, span_of(array))

    def check_writable(self, positions: Sequence[int], kernel_name: str) -> None:
        for use in (use for position in positions for use in self.arrays[position]):
            if not use.array.writable:
                raise ValueError(f"argument `{use.name}` is read-only, and {kernel_name} stores to it: pass a copy")

    def dtype(self, position: int) -> DType:
        spec = self._specs[position]
        return spec.dtype if isinstance(spec, ScalarSpec) else spec.type.dtype

    def specs(self) -> tuple[Any, ...]:
        """What the front end takes: a spec, or a tuple of them, for each parameter."""

        def fill(node: Any) -> Any:
            if type(node) is RecordSpec:
                return RecordSpec(node.kind, {name: fill(item) for name, item in node.fields.items()})
            return tuple(map(fill, node)) if type(node) is tuple else self._specs[node] if type(node) is int else node

        return tuple(map(fill, self._tree))

    def key(self) -> Hashable:
        """Equal for two calls exactly when their specs are the same."""

        def exact(node: Any) -> Hashable:
            if type(node) is tuple:
                return tuple(map(exact, node))
            if type(node) is RecordSpec:
                return node.kind, *map(exact, node.fields.values())
            return node if type(node) is int else constant_key(node.value)

        return exact(self._tree), *self._specs

    def walk(self, args: Sequence[Any]) -> Iterator[tuple[str, Any, Any]]:
        """Every argument, item and field, outermost first: its path as in `0[1].x`, its value, and its node.

        A node is a position, a `ConstantSpec`, or a tuple or `RecordSpec` of nodes.
        """

        def visit(path: str, value: Any, node: Any) -> Iterator[tuple[str, Any, Any]]:
            yield path, value, node
            for i, item in enumerate(value if type(value) is tuple else ()):
                yield from visit(f"{path}[{i}]", item, node[i] if type(node) is tuple else node)
            for name, inner in node.fields.items() if type(node) is RecordSpec else ():
                yield from visit(f"{path}.{name}", getattr(value, name), inner)

        for i, (value, node) in enumerate(zip(args, self._tree, strict=True)):
            yield from visit(str(i), value, node)


def _blame(name: str, error: Exception) -> Exception:
    return next(kind for kind in _REFUSALS if isinstance(error, kind))(f"argument `{name}`: {error}")


def _flatten(name: str, note: Note, value: Any, leaves: list[_Leaf]) -> Any:
    """Gives a `ConstantSpec`, the position at which the value joined `leaves`, or a tuple or record of those."""
    if isinstance(note, Items) and note.repeated:
        note = Items(note.notes * len(value)) if type(value) is tuple else note.notes[0]
    if isinstance(note, ConstantAnnotation) or value is None:
        return ConstantSpec(as_constant(name, value))
    if isinstance(note, Items) and (type(value) is not tuple or len(value) != len(note.notes)):
        raise TypeError(f"argument `{name}`: its annotation asks for a tuple of {len(note.notes)} items")
    if type(value) is tuple:
        notes = note.notes if isinstance(note, Items) else [note] * len(value)
        return tuple(_flatten(f"{name}[{i}]", notes[i], item, leaves) for i, item in enumerate(value))
    library = library_of(value)
    if not library and is_record(value):
        declared, fields = field_notes(value.__class__), fields_of(value).items()
        return RecordSpec(type(value), {k: _flatten(f"{name}.{k}", declared[k] or note, x, leaves) for k, x in fields})
    arrays = [(name, library, value)] if library else _listed(name, value) if isinstance(value, list) else []
    leaves.append(_Leaf(name, note, value, arrays))
    return len(leaves) - 1


def _listed(name: str, items: list[Any]) -> list[tuple[str, Library, Any]]:
    if not items:
        raise TypeError(f"argument `{name}`: an empty list has no dtype or rank: put an array without elements in it")
    arrays = []
    for index, item in enumerate(items):
        if not (library := library_of(item)):
            kind = type(item).__name__
            raise TypeError(f"argument `{name}[{index}]`: a list holds only arrays, not {kind}s: pass a plain tuple")
        arrays.append((f"{name}[{index}]", library, item))
    return arrays


def _array(
    value: Any, note: Note, uses: list[ArrayUse], group: int, signed_strides: bool
) -> tuple[ArraySpec, Argument]:
    is_list = isinstance(value, list)
    note = note.element if is_list and isinstance(note, ListAnnotation) else note or _PLAIN_ARRAY
    if not isinstance(note, ArrayAnnotation):
        raise TypeError(f"it is {'a list' if is_list else 'an array'}, but has a {type(note).__name__}")
    type_, facts, arguments = specialise([use.array for use in uses], group, note, signed_strides)
    if is_list:
        return ArraySpec(list_type(type_, len(uses)), facts), arguments
    return ArraySpec(type_, facts), arguments[0]


def _scalar(value: Any, note: Note, has_doubles: bool) -> tuple[ScalarSpec, Argument]:
    is_integer = isinstance(value, (int, np.integer)) and not isinstance(value, bool)
    if note and not (is_integer and isinstance(note, ScalarAnnotation)):
        wanted = {ScalarAnnotation: "an integer", ArrayAnnotation: "an array"}.get(type(note), "a list of arrays")
        raise TypeError(f"its annotation asks for {wanted}, not a {type(value).__name__}")
    # `1 / np.sqrt(d)` is a Python float too, and cuTile's kernels expect a float32. Only arrays of doubles need more.
    if isinstance(value, np.generic) and not note and (has_doubles or not isinstance(value, float)):
        return ScalarSpec(to_dtype(value.dtype)), value.item()
    if isinstance(value, bool):
        return ScalarSpec(bool_), value
    if is_integer:
        dtype = note.dtype if isinstance(note, ScalarAnnotation) else int32
        if not -(limit := 2 ** (dtype.bitwidth - 1)) <= int(value) < limit:
            remedy = ": annotate the parameter with `tw.ScalarInt64`, or pass a `numpy.int64`" * (dtype is int32)
            raise OverflowError(f"{value} does not fit an {dtype}{remedy}")
        return ScalarSpec(dtype), int(value)
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            return ScalarSpec(float32), float(np.float32(value))
    if isinstance(value, tuple):
        raise TypeError(f"kernels do not take a {type(value).__name__}: pass a plain tuple")
    raise TypeError(
        f"a {type(value).__name__} is not an array, a number, a list, a tuple or a frozen dataclass: to compile it "
        "into the kernel, annotate the parameter with `tw.Constant`"
    )


def _common_place(places: list[tuple[str, Place]]) -> Place | None:
    if not places:
        return None
    first_name, first = next((entry for entry in places if entry[1].ordinal is not None), places[0])
    for name, place in places:
        try:
            if place != HOST:
                driver_for(place.kind)
        except ValueError as error:
            raise ValueError(f"argument `{name}` is on {place}, and {error}") from None
        if place.kind != first.kind or place.ordinal not in (first.ordinal, None):
            raise ValueError(f"argument `{name}` is on {place}, but `{first_name}` is on {first}: use one device")
    return first


def _default_stream(device: int) -> int:
    return 0
