"""Turns the arguments of ops into what the ops need, or says what is wrong with them."""

from enum import Enum
from typing import Any, TypeVar

import numpy as np

from tilewright._errors import TileTypeError
from tilewright._ir import DType, Shape, dtypes, numerics
from tilewright._language.records import is_ours, is_record
from tilewright._language.values import Array, ArrayList, Tile

E = TypeVar("E", bound=Enum)

_LONGEST_DESCRIBED = 16


def describe(x: object) -> str:
    if isinstance(x, Tile | Array | ArrayList):
        return f"{'an' if repr(x).startswith('i') else 'a'} {x!r}"
    if isinstance(x, int) and x.bit_length() > 128:
        return f"an integer of {x.bit_length()} bits"
    if isinstance(x, tuple):
        if len(x) > _LONGEST_DESCRIBED:
            return f"a tuple of {len(x)} items"
        return f"({', '.join(map(describe, x))}{',' if len(x) == 1 else ''})"
    if x is None or isinstance(x, int | float | str | DType | np.generic):
        return repr(x)
    if isinstance(x, Enum):
        return f"{type(x).__name__}.{x.name}"
    name = getattr(x, "__name__", None)
    if isinstance(name, str):
        return f"'{name}'"
    if is_record(x) and is_ours(type(x)) and not hasattr(x, "_described"):
        return f"a {x!r}"
    return getattr(type(x), "_described", f"an object of type {type(x).__name__}")


def as_tuple(x: Any) -> tuple[Any, ...]:
    return x if isinstance(x, tuple) else (x,)


def constant(x: Any) -> Any:
    """The Python number that a typed constant scalar holds; anything else as it is."""
    if isinstance(x, Tile) and not x.shape and x._value.constant is not None:
        return x._value.constant
    return numerics.to_number(np.asarray(x)) if isinstance(x, np.generic) and dtypes.find_dtype(x.dtype) else x


def constant_int(x: object, what: str) -> int:
    number = constant(x)
    if isinstance(number, int) and not isinstance(number, bool):
        return int(number)
    hint = "; use a literal, a global or a parameter annotated tw.Constant[int]" if isinstance(number, Tile) else ""
    raise TileTypeError(f"{what} must be a constant integer, but is {describe(x)}{hint}")


def flag(x: object, what: str) -> bool:
    number = constant(x)
    if isinstance(number, int) and number in (0, 1):
        return bool(number)
    raise TileTypeError(f"{what} must be a constant True or False, but is {describe(x)}")


def member(x: object, enum: type[E], what: str) -> E:
    if not isinstance(x, enum):
        choices = ", ".join(enum.__members__)
        raise TileTypeError(f"{what} must be a member of tw.{enum.__name__} ({choices}), but is {describe(x)}")
    return x


def as_shape(x: object) -> Shape:
    shape = tuple(constant_int(extent, "each extent of a shape") for extent in as_tuple(x))
    if any(extent < 1 for extent in shape):
        raise TileTypeError(f"the extents of a tile must be positive, but the shape is {shape}")
    return shape


def as_axis(x: object, rank: int) -> int:
    axis = constant_int(x, "an axis")
    if not -rank <= axis < rank:
        raise TileTypeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def as_permutation(x: object, rank: int) -> tuple[int, ...]:
    axes = tuple(as_axis(axis, rank) for axis in as_tuple(x))
    if sorted(axes) != list(range(rank)):
        raise TileTypeError(f"{describe(x)} must name each of the {rank} axes once")
    return axes


def as_array(x: object) -> Array:
    if not isinstance(x, Array):
        raise TileTypeError(f"expected an array that was passed to the kernel, but got {describe(x)}")
    return x


def as_dtype(x: object) -> DType:
    if dtype := dtypes.find_dtype(x):
        return dtype
    raise TileTypeError(f"expected a dtype such as tw.float32, but got {describe(x)}")


def require_arithmetic(dtype: DType) -> None:
    if dtype.is_restricted:
        raise TileTypeError(f"{dtype} has no arithmetic; convert it first, as in x.astype(tw.float32)")
