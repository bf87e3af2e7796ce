"""The ways in which users may describe an array, and the device that they mean if they name none."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tilewright._analysis.devices import Profile
from tilewright._analysis.profiles import local_profile, named_profile
from tilewright._backends.cuda import driver
from tilewright._errors import TileError
from tilewright._ir.dtypes import find_dtype
from tilewright._language.records import fields_of, is_record, make_record
from tilewright._runtime.arrays import library_of
from tilewright._runtime.descriptions import ArrayDescription

DEFAULT_DEVICE = "h100"


def map_leaves(value: Any, function: Callable[[Any], Any]) -> Any:
    """Through tuples, lists and records, until `function` gives something new."""
    if (changed := function(value)) is not value:
        return changed
    if type(value) in (tuple, list):
        return type(value)(map_leaves(item, function) for item in value)
    if is_record(value) and not library_of(value):
        fields = {name: map_leaves(item, function) for name, item in fields_of(value).items()}
        if any(item is not getattr(value, name) for name, item in fields.items()):
            return make_record(type(value), fields)
    return value


def as_description(value: Any) -> Any:
    """An `ArrayDescription` if `value` is another way to write one, and otherwise `value`."""
    if type(value) is tuple and len(value) == 2 and (isinstance(value[1], str) or find_dtype(value[1])):
        return ArrayDescription(*value) if isinstance(value[0], (int, tuple, list)) else value
    if library := library_of(value):
        is_meta = library.place(value).kind == "meta"
        return ArrayDescription(value.shape, value.dtype, value.stride()) if is_meta else value
    has_extents = isinstance(getattr(value, "shape", None), Sequence) and len(value.shape) > 0
    return ArrayDescription(value.shape, value.dtype) if has_extents and hasattr(value, "dtype") else value


def choose_profile(device: str | os.PathLike[str] | None, args: Sequence[Any]) -> Profile:
    if device is not None:
        return named_profile(device)
    try:
        ordinals = [*_ordinals(args), *range(driver.device_count())]
    except TileError:
        ordinals = []
    return local_profile(ordinals[0]) if ordinals else named_profile(DEFAULT_DEVICE)


def _ordinals(values: Sequence[Any]) -> Iterator[int]:
    for value in values:
        if library := library_of(value):
            place = library.place(value)
            yield from [place.ordinal or 0] * (place.kind == "cuda")
        elif isinstance(value, (tuple, list)):
            yield from _ordinals(value)
