"""The array libraries that kernels accept. None is imported here: an array of one means that it is loaded already."""

import itertools
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from tilewright._backends.arrays import HOST, Array, Library, Place, row_major, strides_in_elements, to_dtype
from tilewright._ir import DType, Shape
from tilewright._ir.dtypes import BY_NAME
from tilewright._runtime import dlpack
from tilewright._runtime.registry import driver_for, drivers

NOWHERE = Place("nowhere")


class Described:
    """An array with no memory."""

    shape: Shape
    strides: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True)
class Located:
    """Memory that a driver gave, as an array. No library is sure to have every dtype and stride on every device."""

    place: Place
    array: Array

    @property
    def shape(self) -> Shape:
        return self.array.shape


class _NumPy(Library):
    layout_source = "{0}.shape, {0}.strides, {0}.dtype, {0}.flags.writeable"
    # The address is the first field of NumPy's C struct. `.ctypes.data` would take as long as the rest of a launch.
    address_source = f"pointer_at(id({{0}}) + {object.__basicsize__}).value"

    def place(self, array: Any) -> Place:
        return HOST

    def read(self, array: Any, stream: int) -> Array:
        dtype = to_dtype(array.dtype)
        strides = strides_in_elements(array.shape, array.strides, dtype)
        return Array(array.ctypes.data, array.shape, strides, dtype, array.flags.writeable)

    def empty(self, shape: Shape, dtype: DType, like: Any) -> Any:
        # NumPy promises less alignment than a GPU's allocator, and the emulator should see the same specialisation.
        size = math.prod(shape) * dtype.itemsize
        storage = np.empty(size + 64, np.uint8)
        return np.ndarray(shape, dtype.numpy, storage, -storage.ctypes.data % 64)


class _Torch(Library):
    address_source = "{0}.data_ptr()"

    @property
    def layout_source(self) -> str:  # type: ignore[override]
        # The ordinal is cheaper to read, and is enough unless a vendor has added a type of device to PyTorch's own.
        is_extended = sys.modules["torch"]._C._get_privateuse1_backend_name() != "privateuseone"
        return "{0}.shape, {0}.stride(), {0}.dtype, {0}.is_neg(), {0}." + ("device" if is_extended else "get_device()")

    def place(self, array: Any) -> Place:
        device = array.device
        if (name := device.type) == "cpu":
            return HOST
        # The builds for ROCm keep the name "cuda".
        return Place("hip" if name == "cuda" and sys.modules["torch"].version.hip else name, device.index)

    def read(self, array: Any, stream: int) -> Array:
        if array.layout != sys.modules["torch"].strided or array.is_nested:
            raise TypeError("it is a sparse or nested tensor, and kernels take only dense ones")
        if array.is_neg():
            raise ValueError("its memory holds its values negated: pass `.resolve_neg()` of it")
        return Array(array.data_ptr(), tuple(array.shape), array.stride(), to_dtype(array.dtype))

    def stream_getter(self, array: Any) -> Callable[[int], int] | None:
        return driver_for(self.place(array).kind).torch_stream_getter()

    def empty(self, shape: Shape, dtype: DType, like: Any) -> Any:
        torch = sys.modules["torch"]
        if (element := getattr(torch, dtype.numpy.name, None)) is None:
            raise TypeError(f"PyTorch has no dtype for {dtype}")
        return torch.empty(shape, dtype=element, device=like.device)


class _CuPy(Library):
    layout_source = "{0}.shape, {0}.strides, {0}.dtype, {0}.data.device_id"
    address_source = "{0}.data.ptr"

    def place(self, array: Any) -> Place:
        return Place("hip" if sys.modules["cupy"].cuda.runtime.is_hip else "cuda", array.data.device_id)

    def read(self, array: Any, stream: int) -> Array:
        dtype = to_dtype(array.dtype)
        return Array(array.data.ptr, array.shape, strides_in_elements(array.shape, array.strides, dtype), dtype)

    def stream_getter(self, array: Any) -> Callable[[int], int]:
        current = sys.modules["cupy"].cuda.get_current_stream
        return lambda device: int(current(device).ptr)

    def empty(self, shape: Shape, dtype: DType, like: Any) -> Any:
        with like.device:
            return sys.modules["cupy"].empty(shape, dtype.numpy)


class _DLPack(Library):
    def place(self, array: Any) -> Place:
        code, ordinal = array.__dlpack_device__()
        kind = dlpack.DEVICE_KINDS.get(int(code), f"DLPack device type {int(code)}")
        return HOST if kind == "cpu" else Place(kind, ordinal)

    def read(self, array: Any, stream: int) -> Array:
        # The producer orders its pending work before the stream that it is given.
        named = None if (place := self.place(array)) == HOST else driver_for(place.kind).dlpack_stream(stream)
        options = {} if named is None else {"stream": named}
        try:
            capsule = array.__dlpack__(**options, max_version=(1, 0))
        except TypeError:
            capsule = array.__dlpack__(**options)
        address, shape, strides, dtype_name, writable = dlpack.read_capsule(capsule)
        # JAX's arrays are immutable, and its capsules do not say so.
        immutable = type(array).__module__.partition(".")[0] in ("jax", "jaxlib")
        return Array(
            address, shape, strides or row_major(shape), named_dtype(dtype_name), writable and not immutable, capsule
        )


class _Located(Library):
    def place(self, array: Any) -> Place:
        return cast(Located, array).place

    def read(self, array: Any, stream: int) -> Array:
        return cast(Located, array).array


class _Descriptions(Library):
    def __init__(self) -> None:
        self._count = itertools.count()

    def place(self, array: Any) -> Place:
        return NOWHERE

    def read(self, array: Any, stream: int) -> Array:
        address = (1 << 60) + (next(self._count) % 2**16 << 44)  # beyond all real ones, and far from each other
        return Array(address, array.shape, array.strides, array.dtype)

    def empty(self, shape: Shape, dtype: DType, like: Any) -> Any:
        return type(like)(shape, dtype)


_NUMPY, _TORCH, _CUPY, _DLPACK = _NumPy(), _Torch(), _CuPy(), _DLPack()
_LOCATED, _DESCRIPTIONS = _Located(), _Descriptions()


def library_of(value: object) -> Library | None:
    """None if `value` is not an array."""
    if isinstance(value, np.ndarray):
        return _NUMPY
    if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        return _TORCH
    if isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return _CUPY
    if isinstance(value, (int, float, np.generic, type)):
        return None
    if isinstance(value, Described):
        return _DESCRIPTIONS
    if isinstance(value, Located):
        return _LOCATED
    # Asking the drivers imports them, which a tuple or a record should not cause.
    if hasattr(value, "shape") or hasattr(value, "__cuda_array_interface__"):
        for driver in drivers():
            if driver.arrays and driver.arrays.owns(value):
                return driver.arrays
    return _DLPACK if hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__") else None


def named_dtype(name: str) -> DType:
    if dtype := BY_NAME.get("bool_" if name == "bool" else name):
        return dtype
    raise TypeError(f"kernels do not support the dtype {name}")
