"""Completes a program to CUDA C++: the prelude, then each matrix instruction as inline PTX, then the body."""

from dataclasses import replace
from pathlib import Path

from tilewright._backends.gpu.interface import MatrixCall, Program
from tilewright._backends.gpu.software import software
from tilewright._ir.dtypes import float16

_PTX_TYPES = {
    "float16": "f16",
    "bfloat16": "bf16",
    "tfloat32": "tf32",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "int8": "s8",
    "uint8": "u8",
    "float32": "f32",
    "float64": "f64",
    "int32": "s32",
}
_ACCUMULATOR_CONSTRAINTS = {"f32": "+f", "f64": "+d", "i32": "+r"}
_FRAGMENTS = "const u32* a, const u32* b"
#: Before sm_90, the instruction for doubles has eight rows.
_DOUBLES_IN_HALVES = " ".join(
    f"mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {acc}, {{{a}}}, {{%6}}, {acc};"
    for acc, a in (("{%0, %1}", "%4"), ("{%2, %3}", "%5"))
)


def cuda_source(program: Program) -> str:
    reports = "print_begin()" in program.body or "assertion_failed(" in program.body
    orders = any(name in program.body for name in ("atomic_", "reduce_", "fence_release_", "fence_acquire_"))
    names = ["prelude.cuh", "numbers.cuh", *["atomics.cuh"] * orders, *["debugging.cuh"] * reports]
    prelude = [Path(__file__).with_name(name).read_text() for name in names]
    prelude.append(f"#if TW_GENERATION < 89\n{software('float8.h')}#endif\n")
    calls = {call.name: _wgmma(call) if call.asynchronous else _mma_sync(call) for call in program.matrix_calls}
    return "\n".join([*prelude, *calls.values(), program.body])


def _wgmma(call: MatrixCall) -> str:
    count = call.m * call.n // 128
    a_inputs = [f'"r"(a[{i}])' for i in range(4)] if call.a_in_registers else ['"l"(a)']
    a = _vector(count, 4) if call.a_in_registers else f"%{count}"
    b = count + len(a_inputs)

    # Floats take a sign for each operand. 16-bit floats also take a transpose flag for each one in shared memory.
    immediates = [1, 1] if call.a.is_float else []
    if call.a.bitwidth == 16:
        immediates += [call.b_transposed] if call.a_in_registers else [call.a_transposed, call.b_transposed]
    elif call.a_transposed or call.b_transposed:
        raise ValueError(f"{call.name}: wgmma transposes only 16-bit operands")

    operands = ", ".join([_vector(0, count), a, f"%{b}", "p", *(str(int(value)) for value in immediates)])
    instruction = f"wgmma.mma_async.sync.aligned.m{call.m}n{call.n}k{call.k}.{_types(call)} {operands};"
    return _define(
        call,
        f"{'const u32*' if call.a_in_registers else 'u64'} a, u64 b, bool accumulate",
        f"{{.reg .pred p; setp.ne.b32 p, %{b + 1}, 0; {instruction}}}",
        count,
        [*a_inputs, '"l"(b)', '"r"((u32)accumulate)'],
    )


def _mma_sync(call: MatrixCall) -> str:
    inputs = [f'"r"({name}[{i}])' for name, words in (("a", 4), ("b", 2)) for i in range(words)]
    if call.a.itemsize == 8:
        inputs = [f'"d"(__hiloint2double({name}[{i + 1}], {name}[{i}]))' for name, i in (("a", 0), ("a", 2), ("b", 0))]
    third = len(inputs) // 3
    operands = ", ".join([_vector(0, 4), _vector(4, 2 * third), _vector(4 + 2 * third, third), _vector(0, 4)])
    shape = f"m{call.m}n{call.n}k{call.k}"
    ptx = f"mma.sync.aligned.{shape}.row.col.{_types(call)}.{_PTX_TYPES[call.acc.name]} {operands};"
    whole, halves = (_define(call, _FRAGMENTS, text, 4, inputs) for text in (ptx, _DOUBLES_IN_HALVES))
    if call.a.itemsize == 8:
        return f"#if TW_GENERATION >= 90\n{whole}#else\n{halves}#endif\n"
    if call.a.is_float and call.a.itemsize == 1:
        return f"#if TW_GENERATION >= 89\n{whole}#else\n{_widened(call)}#endif\n"
    return whole


def _widened(call: MatrixCall) -> str:
    """Before sm_89, 8-bit floats take two products of float16. These see K in another order, but both operands do."""
    half = replace(call, k=call.k // 2, a=float16, b=float16)
    a, b = (f"from_{dtype}_pair" for dtype in (call.a, call.b))
    return (
        f"namespace {call.name}_half {{\n{_mma_sync(half)}}}\n"
        f"TW_FN u32 {a}(u16), {b}(u16);\n"
        f"TW_FN void {call.name}(f32* acc, {_FRAGMENTS}) {{\n"
        "  TW_UNROLL for (int i = 0; i < 2; i++, a += 2, b++) {\n"
        f"    const u32 left[] = {{{a}(a[0]), {a}(a[1]), {a}(a[0] >> 16), {a}(a[1] >> 16)}};\n"
        f"    const u32 right[] = {{{b}(b[0]), {b}(b[0] >> 16)}};\n"
        f"    {call.name}_half::{half.name}(acc, left, right);\n"
        "  }\n"
        "}\n"
    )


def _define(call: MatrixCall, parameters: str, ptx: str, accumulators: int, inputs: list[str]) -> str:
    type_, constraint = call.acc_type, _ACCUMULATOR_CONSTRAINTS[call.acc_type]
    outputs = ", ".join(f'"{constraint}"(acc[{i}])' for i in range(accumulators))
    return (
        f"TW_FN void {call.name}({type_}* acc, {parameters}) {{\n"
        f'  asm volatile("{ptx}"\n'
        f"               : {outputs}\n"
        f"               : {', '.join(inputs)});\n"
        "}\n"
    )


def _types(call: MatrixCall) -> str:
    return ".".join(_PTX_TYPES[dtype.name] for dtype in (call.acc, call.a, call.b))


def _vector(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"
