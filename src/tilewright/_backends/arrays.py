"""Where an array is, and how the runtime reads one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tilewright._ir import DType, Shape
from tilewright._ir.dtypes import find_dtype


class Place(NamedTuple):
    """The memory that holds an array."""

    #: "cpu" for the host, and otherwise the `kind` of a `Driver`.
    kind: str
    #: None for the host, and for an empty array that does not say which device it is on.
    ordinal: int | None = None

    def __str__(self) -> str:
        return self.kind if self.ordinal is None else f"{self.kind}:{self.ordinal}"


HOST = Place("cpu")


class Array(NamedTuple):
    """An array of any library. Addresses must tell which arrays overlap, and how each is aligned."""

    address: int
    shape: Shape
    #: In elements.
    strides: tuple[int, ...]
    dtype: DType
    writable: bool = True
    #: Whatever must stay alive while `address` is in use.
    owner: object = None


class Library(ABC):
    """One type of array."""

    #: For the warm path, expressions over an array `{0}`: all of it but the address that a launch depends on, and the
    #: address. Empty if this library has no cheap way to say.
    layout_source = address_source = ""

    def owns(self, value: object) -> bool:
        """Whether `value` is such an array. A driver's library is asked only about objects with a `shape`."""
        return False

    @abstractmethod
    def place(self, array: Any) -> Place:
        """Where it is."""

    @abstractmethod
    def read(self, array: Any, stream: int) -> Array:
        """Describes an array that is about to be used on `stream`."""

    def stream_getter(self, array: Any) -> Callable[[int], int] | None:
        """A function from a device's ordinal to the stream that is current, if the library has such a notion."""
        return None

    def empty(self, shape: Shape, dtype: DType, like: Any) -> Any:
        """What `tw.empty` gives: an uninitialised row-major array on the device of `like`."""
        raise TypeError(f"`like` must be a NumPy, PyTorch or CuPy array, not {type(like).__name__}")


#: AMD's own 8-bit floats, whose bits mean other numbers than the language's do.
_ADVICE = {
    "float8_e4m3fnuz": ": convert it to float8_e4m3fn, which AMD's GPUs take too",
    "float8_e5m2fnuz": ": convert it to float8_e5m2, which AMD's GPUs take too",
}


@cache
def to_dtype(dtype: object) -> DType:
    """Takes one of Tilewright's, NumPy's or PyTorch's dtypes."""
    if found := find_dtype(dtype):
        return found
    if isinstance(dtype, np.dtype) and not dtype.isnative:
        raise TypeError(f"the dtype {dtype} is not in this machine's byte order")
    if isinstance(dtype, np.dtype) or type(dtype).__module__ == "torch":
        name = str(dtype).removeprefix("torch.")
        raise TypeError(f"kernels do not support the dtype {name}{_ADVICE.get(name, '')}")
    raise TypeError(f"{dtype!r} is not a dtype of Tilewright, NumPy or PyTorch that kernels support")


def row_major(shape: Shape) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def strides_in_elements(shape: Shape, byte_strides: Sequence[int], dtype: DType) -> tuple[int, ...]:
    size = dtype.itemsize
    if all(shape) and any(extent > 1 and stride % size for extent, stride in zip(shape, byte_strides, strict=True)):
        raise ValueError(f"its strides of {tuple(byte_strides)} bytes are not whole {dtype} elements: pass a copy")
    return tuple(stride // size for stride in byte_strides)
