"""What not every device can do: which kernels need it, and which devices have it."""

from collections.abc import Iterator
from typing import Any

from tilewright._errors import Location, TileUnsupportedFeatureError
from tilewright._ir import Function, dtypes

DOUBLES, SUBNORMALS = "cl_khr_fp64", "CL_FP_DENORM"
_LONG_ATOMICS, _MORE_LONG_ATOMICS = "cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"
_ROUNDED_DIVISION = "CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT"
_USES = {
    DOUBLES: "float64: use float32",
    _LONG_ATOMICS: "an atomic of 64 bits: use an array of 32-bit elements",
    _MORE_LONG_ATOMICS: "this atomic of 64 bits: use an array of 32-bit elements",
    SUBNORMALS: "this dtype or rounding mode: use another",
    _ROUNDED_DIVISION: "a rounding mode of a quotient or a root: leave it out",
}
#: These are converted by way of float32's subnormals.
_BY_SUBNORMALS = (dtypes.float4_e2m1fn, dtypes.float8_e5m3fnu)


def features_needed(function: Function) -> dict[str, tuple[str, int] | None]:
    """Each with the first place that needs it."""
    needs: dict[str, tuple[str, int] | None] = {}
    for feature, location in _uses(function):
        if not needs.get(feature):
            needs[feature] = (location.file, location.line) if location else None
    return needs


def _uses(function: Function) -> Iterator[tuple[str, Location | None]]:
    if any(x.dtype == dtypes.float64 and x not in function.facts for x in function.body.args):
        yield DOUBLES, None
    for op in function.body.walk():
        used, fn = {x.dtype for x in (*op.operands, *op.results)}, op.attrs.get("fn")
        is_long_atomic = op.kind == "atomic" and op.result.dtype.bitwidth == 64
        is_directed = "rounding" in op.attrs and fn != "cast" and dtypes.float32 in used
        conditions = {
            DOUBLES: dtypes.float64 in used,
            _LONG_ATOMICS: is_long_atomic,
            _MORE_LONG_ATOMICS: is_long_atomic and fn not in ("add", "xchg", "cas"),
            SUBNORMALS: is_directed or (fn == "cast" and not used.isdisjoint(_BY_SUBNORMALS)),
            _ROUNDED_DIVISION: is_directed and fn in ("div", "sqrt"),
        }
        yield from ((feature, op.location) for feature, holds in conditions.items() if holds)


def features_of(device: Any) -> set[str]:
    from pyopencl import device_fp_config as flags

    named = {SUBNORMALS: flags.DENORM, _ROUNDED_DIVISION: flags.CORRECTLY_ROUNDED_DIVIDE_SQRT}
    return {*device.extensions.split(), *(name for name, flag in named.items() if device.single_fp_config & flag)}


def check_features(needs: dict[str, tuple[str, int] | None], device: Any) -> None:
    for feature in sorted(needs.keys() - features_of(device)):
        raise TileUnsupportedFeatureError(
            f"the OpenCL device {device.name.strip()} lacks {feature}, and so cannot run {_USES[feature]}",
            Location(*place) if (place := needs[feature]) else None,
        )


def build_options(device: Any, has_fences: bool) -> list[str]:
    from pyopencl import device_type

    standard = "1.2"
    if has_fences and device.version.startswith("OpenCL 3"):
        standard = "3.0"
    elif has_fences and device.opencl_c_version.startswith("OpenCL C 2"):
        standard = "2.0"
    options = ["-w", f"-cl-std=CL{standard}"]
    options += ["-cl-fp32-correctly-rounded-divide-sqrt"] * (_ROUNDED_DIVISION in features_of(device))
    # A GPU keeps an array in registers only if its loops are unrolled. For a CPU, that just slows the build down.
    return options + ["-DTW_UNROLL="] * bool(device.type & device_type.CPU)
