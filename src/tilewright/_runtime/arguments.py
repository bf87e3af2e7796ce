"""Sorts a call's arguments into what the code is specialised on and what is passed at run time."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright._backends.base import Argument
from tilewright._frontend import ArraySpec, ConstantSpec, ScalarSpec
from tilewright._ir import DType
from tilewright._ir.dtypes import bool_, float32, int32
from tilewright._runtime.arrays import HOST, Array, Library, Place, library_of, to_dtype
from tilewright._runtime.facts import INT32_MAX, Span, alias_groups, span_of, specialise


class Parameter(NamedTuple):
    name: str
    #: Whether it is annotated `Constant`; a tuple of such answers if its items are annotated one by one.
    constant: Any


class ArrayUse(NamedTuple):
    name: str
    library: Library
    array: Array
    span: Span
    alias_group: int


class Call:
    """The arguments of one launch. A position counts the run-time arguments, with tuples flattened."""

    def __init__(self, parameters: Sequence[Parameter], args: Sequence[Any], stream: int | None) -> None:
        self.values: list[Argument] = []
        self.arrays: dict[int, ArrayUse] = {}
        self._specs: list[ArraySpec | ScalarSpec] = []
        leaves: list[tuple[str, Any]] = []
        self._tree = tuple(_flatten(*parameter, arg, leaves) for parameter, arg in zip(parameters, args, strict=True))
        found = {i: (name, value, library) for i, (name, value) in enumerate(leaves) if (library := library_of(value))}

        #: None if there are no arrays.
        self.place = _common_place([(name, library.place(value)) for name, value, library in found.values()])
        self.device = (self.place or HOST).ordinal or 0
        self.current_stream: Callable[[int], int] = _default_stream
        if self.place and self.place.kind == "cuda":
            getters = (library.stream_getter(value) for _, value, library in found.values())
            self.current_stream = next(filter(None, getters), _default_stream)
        self.stream = self.current_stream(self.device) if stream is None else stream

        name = ""
        try:
            arrays = []
            for name, value, library in found.values():  # noqa: B007 (the handler reads `name`)
                arrays.append(library.read(value, self.stream))
            spans = [span_of(array) for array in arrays]
            described = zip(arrays, spans, alias_groups([array.address for array in arrays], spans), strict=True)
            for position, (name, value) in enumerate(leaves):
                if position in found:
                    use = self.arrays[position] = ArrayUse(name, found[position][2], *next(described))
                    type_, facts, argument = specialise(use.array, use.span, use.alias_group)
                    self._specs.append(ArraySpec(type_, facts))
                    self.values.append(argument)
                else:
                    dtype, number = _scalar(value)
                    self._specs.append(ScalarSpec(dtype))
                    self.values.append(number)
        except (TypeError, ValueError, OverflowError) as error:
            kind = next(kind for kind in (TypeError, ValueError, OverflowError) if isinstance(error, kind))
            raise kind(f"argument `{name}`: {error}") from None

    def specs(self) -> tuple[Any, ...]:
        """What the front end takes: a spec, or a tuple of them, for each parameter."""

        def fill(node: Any) -> Any:
            return tuple(map(fill, node)) if type(node) is tuple else self._specs[node] if type(node) is int else node

        return tuple(map(fill, self._tree))

    def key(self) -> Hashable:
        """Equal for two calls exactly when their specs are the same."""

        def exact(node: Any) -> Hashable:
            if type(node) is tuple:
                return tuple(map(exact, node))
            return node if type(node) is int else constant_key(node.value)

        return exact(self._tree), *self._specs

    def leaves(self, args: Sequence[Any]) -> Iterator[tuple[tuple[int, ...], Any, int | None]]:
        """Every argument and tuple item, outermost first: its path, its value, and its position if it has one."""

        def walk(path: tuple[int, ...], value: Any, node: Any) -> Iterator[tuple[tuple[int, ...], Any, int | None]]:
            yield path, value, node if type(node) is int else None
            for i, item in enumerate(value if type(value) is tuple else ()):
                yield from walk((*path, i), item, node[i] if type(node) is tuple else node)

        for i, (value, node) in enumerate(zip(args, self._tree, strict=True)):
            yield from walk((i,), value, node)


def constant_key(value: Any) -> tuple[Any, ...]:
    """Unlike `==`, tells 1 from 1.0 from True and 0.0 from -0.0, and takes NaN for itself."""
    if isinstance(value, np.generic):
        return type(value), value.tobytes()
    if isinstance(value, float):
        return type(value), value.hex()
    if isinstance(value, tuple):
        return type(value), *map(constant_key, value)
    if dataclasses.is_dataclass(value) and not isinstance(value, (type, DType)):
        return type(value), value, *(constant_key(getattr(value, field.name)) for field in dataclasses.fields(value))
    return type(value), value


def _flatten(name: str, constant: Any, value: Any, leaves: list[tuple[str, Any]]) -> Any:
    """Gives a `ConstantSpec`, the position at which the value joined `leaves`, or a tuple of those."""
    if constant is True:
        _check_constant(name, value)
        return ConstantSpec(value)
    if constant is not False and (type(value) is not tuple or len(value) != len(constant)):
        raise TypeError(f"argument `{name}`: its annotation asks for a tuple of {len(constant)} items")
    if type(value) is tuple:
        return tuple(_flatten(f"{name}[{i}]", constant and constant[i], item, leaves) for i, item in enumerate(value))
    leaves.append((name, value))
    return len(leaves) - 1


def _check_constant(name: str, value: Any) -> None:
    if type(value) is int:
        return
    if isinstance(value, tuple):
        for i, item in enumerate(value):
            _check_constant(f"{name}[{i}]", item)
    elif library_of(value):
        raise TypeError(f"argument `{name}`: it is an array, which a `Constant` parameter cannot take")
    else:
        try:
            hash(value)
        except TypeError:
            kind = type(value).__name__
            raise TypeError(f"argument `{name}`: a constant must be immutable, and a {kind} is not") from None


def _scalar(value: Any) -> tuple[DType, bool | int | float]:
    if isinstance(value, np.generic):
        return to_dtype(value.dtype), value.item()
    if isinstance(value, bool):
        return bool_, value
    if isinstance(value, int):
        if not -INT32_MAX - 1 <= value <= INT32_MAX:
            raise OverflowError(f"{value} does not fit an int32: pass it as `numpy.int64({value})`")
        return int32, int(value)
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            return float32, float(np.float32(value))
    if isinstance(value, (list, tuple)):
        raise TypeError(f"kernels do not take a {type(value).__name__}: pass a plain tuple")
    raise TypeError(
        f"a {type(value).__name__} is not an array, a number or a tuple: to compile it into the kernel, annotate the "
        "parameter with `tw.Constant`"
    )


def _common_place(places: list[tuple[str, Place]]) -> Place | None:
    if not places:
        return None
    first_name, first = next((entry for entry in places if entry[1].ordinal is not None), places[0])
    for name, place in places:
        if place.kind not in ("cpu", "cuda"):
            raise ValueError(f"argument `{name}` is on {place}, and kernels run only on the CPU and on CUDA devices")
        if place.kind != first.kind or place.ordinal not in (first.ordinal, None):
            raise ValueError(f"argument `{name}` is on {place}, but `{first_name}` is on {first}: use one device")
    return first


def _default_stream(device: int) -> int:
    return 0
