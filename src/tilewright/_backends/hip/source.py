"""Completes a program to HIP C++: the prelude, then a function for each step of a product, then the body."""

from pathlib import Path

from tilewright._backends.gpu.compiler import plan_program
from tilewright._backends.gpu.emit.dialect import Dialect
from tilewright._backends.gpu.emit.kernel import emit_kernel
from tilewright._backends.gpu.interface import MatrixCall, Program
from tilewright._backends.gpu.software import software
from tilewright._backends.hip.targets import TARGETS
from tilewright._ir import Function

CDNA_GENERATIONS = {"gfx90a": 2, "gfx942": 3}

#: For each dtype, the function of `products.h` that makes one step.
_STEPS = {
    "float16": "multiply<2, mfma_f16_k16>",
    "bfloat16": "multiply<2, mfma_bf16_k16>",
    "tfloat32": "multiply<1, mfma_f32_k4>",
    "float32": "multiply<1, mfma_f32_k4>",
    "float64": "multiply<2, mfma_f64_k4>",
    "int8": "multiply<1, mfma_i8_k16>",
}
_STEPS_SINCE_CDNA_3 = {
    "tfloat32": "multiply<2, mfma_xf32_k8>",
    "int8": "multiply<2, mfma_i8_k32>",
    "float8_e4m3fn": "multiply_e4m3",
}


class _HipDialect(Dialect):
    passed_tables_bytes = 2000


def hip_program(function: Function, target: str) -> Program:
    return emit_kernel(plan_program(function, TARGETS[target]), _HipDialect())


def hip_source(program: Program, target: str) -> str:
    reports = "print_begin()" in program.body or "assertion_failed(" in program.body
    orders = any(name in program.body for name in ("atomic_", "reduce_", "fence_release_", "fence_acquire_"))
    parts = [
        f"#define TW_CDNA {CDNA_GENERATIONS[target]}",
        f"#define TW_HAS_PRODUCTS {bool(program.matrix_calls):d}",
        "namespace tilewright {  // apart from all that hiprtc declares",
        *map(_read, ["prelude.h", "instructions.h"]),
        software("arithmetic.h"),
        portable_prelude(program, target),
        *map(_read, ["atomics.h"] * orders + ["debugging.h"] * reports),
        program.body,
        "}  // namespace tilewright\n",
    ]
    return "\n".join(parts)


def portable_prelude(program: Program, target: str) -> str:
    """The part that is plain C++ over `instructions.h`, and that the emulator therefore runs as it is."""
    calls = {call.name: _define(call, CDNA_GENERATIONS[target]) for call in program.matrix_calls}
    return "\n".join([software("float8.h"), _read("numbers.h"), *[_read("products.h")] * bool(calls), *calls.values()])


def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _define(call: MatrixCall, generation: int) -> str:
    steps = _STEPS | (_STEPS_SINCE_CDNA_3 if generation >= 3 else {})
    step = (call.a == call.b and steps.get(call.a.name)) or f"multiply_widened<widen_{call.a}, widen_{call.b}>"
    # Unpinned, products sink past the reads of later operands, which spills, and past the waits that they should fill.
    body = f"{step}(acc, a, b), pin(acc[0]);"
    return f"TW_FN void {call.name}({call.acc_type}* acc, const u32* a, const u32* b) {{ {body} }}"
