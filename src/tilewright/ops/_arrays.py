"""What host code needs of any library's arrays beyond `shape`, indexing, `reshape` and `T`."""

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import tilewright as tw

Array = Any
Int = tw.Constant[int]
Bool = tw.Constant[bool]

HALVES = (tw.bfloat16, tw.float16)
FLOATS = (*HALVES, tw.float32, tw.float64)


def dtype_of(array: Array) -> tw.DType:
    return as_dtype(array.dtype)


@cache
def as_dtype(dtype: Any) -> tw.DType:
    """From any library's dtype, or a name."""
    return tw.ArrayDescription((), dtype).dtype


def sum_dtype(dtype: tw.DType) -> tw.DType:
    """What a float dtype computes in."""
    return tw.float64 if dtype == tw.float64 else tw.float32


def is_tensor(array: Array) -> bool:
    return hasattr(array, "new_empty")


def empty(like: Array, shape: Sequence[int] | None = None, dtype: tw.DType | None = None) -> Array:
    """A row-major array, by default of the shape and dtype of `like`. Symbolic sizes stay symbolic."""
    shape = like.shape if shape is None else shape
    if is_tensor(like):
        return like.new_empty(size=shape, dtype=dtype and _torch_dtype(dtype))  # by name, it parses twice as fast
    return tw.empty(shape, dtype or like.dtype, like=like)


@cache
def _torch_dtype(dtype: tw.DType) -> Any:
    return getattr(sys.modules["torch"], "bool" if dtype == tw.bool_ else str(dtype))


def swapped(array: Array, one: int, other: int) -> Array:
    """A view with two axes exchanged."""
    if hasattr(array, "swapaxes"):
        return array.swapaxes(one, other)
    axes = list(range(array.ndim))  # for pyopencl
    axes[one], axes[other] = axes[other], axes[one]
    return array.transpose(axes)


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def power_of_two(size: int) -> int:
    """The least that is no smaller than `size`."""
    return 1 << max(size - 1, 0).bit_length()
