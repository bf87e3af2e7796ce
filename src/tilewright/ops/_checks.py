"""Checks of operators' arguments, whose errors name the argument."""

from collections.abc import Collection, Sequence

import numpy as np

import tilewright as tw
from tilewright.ops._arrays import Array, dtype_of

_OPTIONS = {
    "bool": "True or False",
    "int": "an integer",
    "float": "a number",
    "str": "a string",
    "Sequence[int]": "a tuple of integers",
    "Sequence[float]": "a tuple of numbers",
    "Function": "a function of tiles",
}


def check_arrays(arrays: Sequence[tuple[str, Array]]) -> None:
    """They must be of one library, and on one device."""
    first_name, place = arrays[0][0], getattr(arrays[0][1], "device", None)
    for name, array in arrays:
        check_array(name, array)
        if (own := getattr(array, "device", None)) != place:
            raise ValueError(f"`{name}` is {_placed(array, own)}, but `{first_name}` is {_placed(arrays[0][1], place)}")


def check_array(name: str, array: Array) -> None:
    if not hasattr(array, "reshape") or hasattr(array, "at") or isinstance(array, np.generic):  # JAX's have `at`
        raise TypeError(f"`{name}` must be a NumPy, PyTorch, CuPy or pyopencl array, not {type(array).__name__}")


def _placed(array: Array, device: object) -> str:
    return f"a {type(array).__module__.partition('.')[0]} array on {device}"


def check(name: str, array: Array | None, shape: Sequence[int | str] | None, dtypes: Collection[tw.DType]) -> None:
    """A name in `shape` stands for any extent. An array that is None passes."""
    if array is None:
        return
    if shape is not None and not _fits(array.shape, shape):
        raise ValueError(f"`{name}` must have the shape ({', '.join(map(str, shape))}), but has {tuple(array.shape)}")
    try:
        fits = dtype_of(array) in dtypes
    except TypeError:
        fits = False
    if not fits:
        found = str(array.dtype).removeprefix("torch.")
        raise TypeError(f"`{name}` must have the dtype {' or '.join(map(str, dtypes))}, but has {found}")


def _fits(shape: Sequence[int], pattern: Sequence[int | str]) -> bool:
    if len(shape) != len(pattern):
        return False
    return all(type(wanted) is str or extent == wanted for extent, wanted in zip(shape, pattern, strict=True))


def check_option(name: str, value: object, annotation: str) -> None:
    """PyTorch would turn a tensor into a number, and lose its gradient."""
    kind = annotation.removesuffix(" | None")
    if not (_is_of_kind(value, kind) or (value is None and kind != annotation)):
        shown = type(value).__name__ if hasattr(value, "shape") else repr(value)
        raise TypeError(f"`{name}` must be {_OPTIONS[kind]}, not {shown}")


def _is_of_kind(value: object, kind: str) -> bool:
    if kind.startswith("Sequence"):
        return isinstance(value, (tuple, list)) and all(_is_of_kind(item, kind[9:-1]) for item in value)
    if kind in ("Function", "str"):
        return isinstance(value, str) if kind == "str" else callable(value)
    is_integer = isinstance(value, (int, np.integer, np.bool_)) or type(value).__name__ in ("SymInt", "SymBool")
    return is_integer or (
        kind == "float" and (isinstance(value, (float, np.floating)) or type(value).__name__ == "SymFloat")
    )


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}")
