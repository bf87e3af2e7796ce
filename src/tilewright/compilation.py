"""The names of cuTile's ahead-of-time export, so that programs which import them still load.

It is left out, since it makes NVIDIA's bytecode and binaries with NVIDIA's calling convention. Calling anything
here raises `TileUnsupportedFeatureError`. `tilewright.compile(...).export(folder)` takes its place.
"""

from typing import Any, NoReturn

from tilewright._errors import TileUnsupportedFeatureError

__all__ = [
    "ArrayConstraint",
    "CallingConvention",
    "ConstantConstraint",
    "ConstantValue",
    "DataclassConstraint",
    "KernelSignature",
    "ListConstraint",
    "MulticastArrayConstraint",
    "ParameterConstraint",
    "ScalarConstraint",
    "TupleConstraint",
    "demangle_kernel_name",
    "export_kernel",
    "mangle_kernel_name",
]


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    """Left out: raises `TileUnsupportedFeatureError`."""
    raise TileUnsupportedFeatureError(
        "the export of cuTile's bytecode and binaries is left out of Tilewright, with its signatures and constraints: "
        '`tilewright.compile(kernel, args, target="sm_90").export(folder)` writes a binary and a launcher in C'
    )


class _LeftOut:
    __init__ = _refuse


class CallingConvention(_LeftOut):
    cutile_python_v1 = cutile_python_v2 = staticmethod(_refuse)


class KernelSignature(_LeftOut):
    from_kernel_args = staticmethod(_refuse)


class ParameterConstraint(_LeftOut): ...


class ArrayConstraint(ParameterConstraint): ...


class ConstantConstraint(ParameterConstraint): ...


class DataclassConstraint(ParameterConstraint): ...


class ListConstraint(ParameterConstraint): ...


class MulticastArrayConstraint(ParameterConstraint): ...


class ScalarConstraint(ParameterConstraint): ...


class TupleConstraint(ParameterConstraint): ...


ConstantValue = Any
export_kernel = mangle_kernel_name = demangle_kernel_name = _refuse
