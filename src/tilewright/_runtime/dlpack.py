"""Reads a DLPack capsule. It stays unconsumed, so dropping it gives the memory back to its owner."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p, py_object
from typing import NamedTuple

#: Page-locked host memory counts as the host's, and managed memory as the GPU's.
DEVICE_KINDS = {1: "cpu", 2: "cuda", 3: "cpu", 10: "hip", 11: "cpu", 13: "cuda"}
_TYPE_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_TYPE_NAMES = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2", 14: "float8_e8m0fnu"}
_READ_ONLY, _COPIED = 1, 2

_is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, py_object, c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_get_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (("version", c_uint32 * 2), ("manager", c_void_p * 2), ("flags", c_uint64), ("tensor", _Tensor))


class Contents(NamedTuple):
    address: int
    shape: tuple[int, ...]
    #: In elements; None for row-major order.
    strides: tuple[int, ...] | None
    dtype_name: str
    writable: bool


def read_capsule(capsule: object) -> Contents:
    if _is_valid(capsule, b"dltensor_versioned"):
        versioned = _VersionedTensor.from_address(_get_pointer(capsule, b"dltensor_versioned"))
        if versioned.version[0] != 1:
            raise TypeError(f"it uses DLPack {versioned.version[0]}, and Tilewright reads version 1")
        # A store to a copy would be lost.
        tensor, writable = versioned.tensor, not versioned.flags & (_READ_ONLY | _COPIED)
    else:
        tensor, writable = _Tensor.from_address(_get_pointer(capsule, b"dltensor")), True
    name = _TYPE_NAMES.get(tensor.code) or f"{_TYPE_FAMILIES.get(tensor.code, f'code{tensor.code}_')}{tensor.bits}"
    return Contents(
        (tensor.data or 0) + tensor.byte_offset,
        tuple(tensor.shape[: tensor.ndim]),
        tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None,
        name if tensor.lanes == 1 else f"{name}x{tensor.lanes}",
        writable,
    )
