"""What users say about the parameters of a kernel."""

from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, TypeVar, get_args

from tilewright._ir.dtypes import DType, find_dtype, int32, int64

__all__ = ["ArrayAnnotation", "Constant", "ConstantAnnotation", "IndexedWithInt64", "ListAnnotation", "ScalarInt64"]

T = TypeVar("T")


@dataclass(frozen=True)
class ConstantAnnotation:
    """In `typing.Annotated`, marks a parameter whose value is compiled into the kernel."""


@dataclass(frozen=True, kw_only=True)
class ArrayAnnotation:
    """In `typing.Annotated`, says more about an array parameter, or about each array of a list.

    `index_dtype` is the dtype of its shape and strides; an array that needs `int64` gets it anyway. The extents along
    `static_shape_dims` and the strides along `static_stride_dims` are constants, so each new value compiles anew.
    """

    index_dtype: DType = int32
    static_shape_dims: tuple[int, ...] = ()
    static_stride_dims: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if find_dtype(self.index_dtype) not in (int32, int64):
            raise ValueError(f"index_dtype must be tw.int32 or tw.int64, not {self.index_dtype!r}")
        object.__setattr__(self, "index_dtype", find_dtype(self.index_dtype))
        for name in ("static_shape_dims", "static_stride_dims"):
            axes = getattr(self, name)
            if not isinstance(axes, tuple) or any(type(axis) is not int for axis in axes):
                raise TypeError(f"{name} must be a tuple of axes, such as (0, -1), not {axes!r}")


@dataclass(frozen=True, kw_only=True)
class ListAnnotation:
    """In `typing.Annotated`, marks a list of arrays. `element` is an `ArrayAnnotation`, or a type that has one."""

    element: Any

    def __post_init__(self) -> None:
        notes = [note for note in (self.element, *get_args(self.element)) if isinstance(note, ArrayAnnotation)]
        if not notes:
            raise TypeError(f"element must be an ArrayAnnotation or a type annotated with one, not {self.element!r}")
        object.__setattr__(self, "element", notes[0])


@dataclass(frozen=True, kw_only=True)
class ScalarAnnotation:
    """Gives an integer parameter its dtype."""

    dtype: DType


#: `n: Constant[int]`, or just `n: Constant`: the kernel is compiled once for each value of `n`.
Constant: TypeAlias = Annotated[T, ConstantAnnotation()]
#: `n: ScalarInt64`: a Python integer arrives as an `int64`, not as an `int32`.
ScalarInt64: TypeAlias = Annotated[T, ScalarAnnotation(dtype=int64)]
#: `x: IndexedWithInt64`: the array's shape and strides are `int64`.
IndexedWithInt64: TypeAlias = Annotated[T, ArrayAnnotation(index_dtype=int64)]
