"""The C++ that the emulator builds: the machine model once, and each program after a prelude of its own."""

from pathlib import Path

from tilewright._backends.gpu.interface import MatrixCall, Program
from tilewright._backends.gpu.software import software
from tilewright._backends.hip.targets import TARGETS as AMD_TARGETS
from tilewright._errors import TileInternalError

_NATIVE = Path(__file__).with_name("native")
#: Operands may differ in type only within one of these.
_FAMILIES = ({"float16"}, {"bfloat16"}, {"tfloat32"}, {"float8_e4m3fn", "float8_e5m2"}, {"int8", "uint8"})


def machine_source() -> str:
    return _concatenate("hardware.h", "machine.h", *sorted(path.name for path in _NATIVE.glob("*.cpp")))


def kernel_source(program: Program, target: str) -> str:
    common = _concatenate("hardware.h", "arithmetic.h", "prelude.h"), software("arithmetic.h")
    own = _amd_prelude(program, target) if target in AMD_TARGETS else _nvidia_prelude(program)
    rest = _concatenate("atomics.h", "debugging.h"), '#line 1 "body"', program.body
    return "\n".join([*common, *own, *rest])


def _nvidia_prelude(program: Program) -> list[str]:
    return [_concatenate("nvidia.h"), *{call.name: _define(call) for call in program.matrix_calls}.values()]


def _amd_prelude(program: Program, target: str) -> list[str]:
    from tilewright._backends.hip.source import CDNA_GENERATIONS, portable_prelude

    return [f"#define TW_CDNA {CDNA_GENERATIONS[target]}", _concatenate("amd.h"), portable_prelude(program, target)]


def _concatenate(*names: str) -> str:
    return "".join(f'#line 1 "{name}"\n{(_NATIVE / name).read_text()}' for name in names)


def _define(call: MatrixCall) -> str:
    if not _exists(call):
        raise TileInternalError(f"the hardware has no matrix instruction {call}")
    if not call.asynchronous:
        parameters, action = "const u32* a, const u32* b", "multiply(shape, acc, a, b)"
    elif call.a_in_registers:
        parameters, action = "const u32* a, u64 b, bool accumulate", "start_product(shape, acc, a, 0, b, accumulate)"
    else:
        parameters, action = "u64 a, u64 b, bool accumulate", "start_product(shape, acc, nullptr, a, b, accumulate)"
    shape = f"{call.n}, tw_machine::{call.a}, tw_machine::{call.b}, {call.a_transposed:d}, {call.b_transposed:d}"
    return (
        f"TW_FN void {call.name}({call.acc_type}* acc, {parameters}) {{\n"
        f"  static const tw_machine::MatrixShape shape = {{{shape}}};\n"
        f"  tw_machine::{action};\n"
        "}\n"
    )


def _exists(call: MatrixCall) -> bool:
    if call.acc.name == "float64":
        return call.a == call.b == call.acc and not call.asynchronous and (call.m, call.n, call.k) == (16, 8, 4)
    if not any({call.a.name, call.b.name} <= family for family in _FAMILIES):
        return False
    if call.k * call.a.itemsize != 32 or call.acc.name != ("float32" if call.a.is_float else "int32"):
        return False
    if not call.asynchronous:
        return (call.m, call.n) == (16, 8)
    if (call.a_transposed or call.b_transposed) and call.a.itemsize != 2:
        return False
    column_step = 16 if call.a.is_integer and call.n > 32 else 8
    return call.m == 64 and 8 <= call.n <= 256 and call.n % column_step == 0
