"""Element types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

from tilewright._errors import OutsideKernelError

__all__ = [
    "DType",
    "bfloat16",
    "bool_",
    "float4_e2m1fn",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e5m3fnu",
    "float8_e8m0fnu",
    "float16",
    "float32",
    "float64",
    "int4",
    "int8",
    "int16",
    "int32",
    "int64",
    "tfloat32",
    "uint4",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """The type of an element, with a `name` and a `bitwidth`. Its other attributes may change between releases.

    The restricted ones have no arithmetic: tfloat32, the floats of 8 bits or fewer, int4 and uint4. They can be moved
    and converted, and some can be multiplied as matrices. In an array, a 4-bit element takes the low half of a byte.
    """

    name: str
    bitwidth: int
    kind: Literal["bool", "int", "uint", "float"]
    numpy: np.dtype[Any]
    is_restricted: bool = False

    def __repr__(self) -> str:
        return self.name

    def __call__(self, value: Any = 0, /) -> Any:
        """In a kernel, `tw.int16(5)` is a scalar of that dtype."""
        raise OutsideKernelError(f"{self}(...) can only be called inside a kernel; on the host, use NumPy's scalars")

    @property
    def __name__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name

    @property
    def itemsize(self) -> int:
        """Bytes that an element takes in memory."""
        return (self.bitwidth + 7) // 8

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        """Whether it is an integer with arithmetic, as int4 and uint4 are not."""
        return self.kind in ("int", "uint") and not self.is_restricted


bool_ = DType("bool_", 8, "bool", np.dtype(np.bool_))
int8 = DType("int8", 8, "int", np.dtype(np.int8))
int16 = DType("int16", 16, "int", np.dtype(np.int16))
int32 = DType("int32", 32, "int", np.dtype(np.int32))
int64 = DType("int64", 64, "int", np.dtype(np.int64))
uint8 = DType("uint8", 8, "uint", np.dtype(np.uint8))
uint16 = DType("uint16", 16, "uint", np.dtype(np.uint16))
uint32 = DType("uint32", 32, "uint", np.dtype(np.uint32))
uint64 = DType("uint64", 64, "uint", np.dtype(np.uint64))
float16 = DType("float16", 16, "float", np.dtype(np.float16))
bfloat16 = DType("bfloat16", 16, "float", np.dtype(ml_dtypes.bfloat16))
float32 = DType("float32", 32, "float", np.dtype(np.float32))
float64 = DType("float64", 64, "float", np.dtype(np.float64))
# Held as a float32 whose 13 lowest bits are zero.
tfloat32 = DType("tfloat32", 32, "float", np.dtype(np.float32), is_restricted=True)
float8_e4m3fn = DType("float8_e4m3fn", 8, "float", np.dtype(ml_dtypes.float8_e4m3fn), is_restricted=True)
float8_e5m2 = DType("float8_e5m2", 8, "float", np.dtype(ml_dtypes.float8_e5m2), is_restricted=True)
float8_e8m0fnu = DType("float8_e8m0fnu", 8, "float", np.dtype(ml_dtypes.float8_e8m0fnu), is_restricted=True)
float4_e2m1fn = DType("float4_e2m1fn", 4, "float", np.dtype(ml_dtypes.float4_e2m1fn), is_restricted=True)
# Before release 0.7 ml_dtypes has no such arrays, and the interpreter keeps the values in bfloat16.
_E5M3 = np.dtype(getattr(ml_dtypes, "float8_e5m3fnu", ml_dtypes.bfloat16))
float8_e5m3fnu = DType("float8_e5m3fnu", 8, "float", _E5M3, is_restricted=True)
int4 = DType("int4", 4, "int", np.dtype(ml_dtypes.int4), is_restricted=True)
uint4 = DType("uint4", 4, "uint", np.dtype(ml_dtypes.uint4), is_restricted=True)

BY_NAME = {dtype.name: dtype for dtype in list(globals().values()) if isinstance(dtype, DType)}
#: A dtype that borrows the NumPy type of an earlier one is not here.
BY_NUMPY = {dtype.numpy: dtype for dtype in reversed(BY_NAME.values())}


def find_dtype(x: object) -> DType | None:
    if isinstance(x, DType):
        return x
    if isinstance(x, np.dtype):
        return BY_NUMPY.get(x)
    if isinstance(x, type) and issubclass(x, np.generic):
        return next((dtype for known, dtype in BY_NUMPY.items() if known.type is x), None)
    if type(x).__module__ == "torch" and type(x).__name__ == "dtype":
        name = str(x).removeprefix("torch.")
        return bool_ if name == "bool" else BY_NAME.get(name)
    return None
