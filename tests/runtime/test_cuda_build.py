"""Matrix instructions and NVRTC. Nothing here needs a GPU."""

import pytest

from tilewright._backends.cuda import nvrtc
from tilewright._backends.cuda.backend import CudaBackend
from tilewright._backends.gpu.interface import Interface, MatrixCall, Program
from tilewright._errors import TileCompilerExecutionError, TileUnsupportedFeatureError
from tilewright._ir.dtypes import bfloat16, float8_e4m3fn, float8_e5m2, float16, float32, int8, int32, tfloat32, uint8

PAIRS = [
    *((dtype, dtype) for dtype in (float16, bfloat16, tfloat32)),
    *((a, b) for a in (float8_e4m3fn, float8_e5m2) for b in (float8_e4m3fn, float8_e5m2)),
    *((a, b) for a in (int8, uint8) for b in (int8, uint8)),
]


def build(statements, calls=(), threads=128):
    body = f"struct alignas(64) Params {{ u32* data; u64 a, b; }};\nTW_KERNEL(probe, {threads}, 1) {{\n{statements}\n}}"
    interface = Interface("probe", threads, 4096, False, (), (), (("user.py", 7),))
    return CudaBackend("sm_90").build(Program(body, tuple(calls), interface, ()))


def use(call, wait="mma_wait<0>();"):
    """A block that reads operands from memory, multiplies them and writes the result back."""
    count, acc = (call.n // 2, "f32") if call.acc.is_float else (call.n // 2, "i32")
    each = f"TW_UNROLL for (int i = 0; i < {count}; i++)"
    if call.asynchronous:
        a = "r" if call.a_in_registers else "params.a"
        product = f"{each} pin(acc[i]); mma_fence(); {call.name}(acc, {a}, params.b, true); mma_commit(); {wait}"
    else:
        product = f"{call.name}(acc, r, r + 2);"
    return f"""{{
      {acc} acc[{count}], *mine = ({acc}*)params.data + thread_index() * {count};
      u32 r[4] = {{params.data[thread_index()], params.data[1], params.data[2], params.data[3]}};
      {each} acc[i] = mine[i];
      {product}
      {each} {{ pin(acc[i]); mine[i] = acc[i]; }}
    }}"""


def calls_for(a, b):
    k, acc = 32 // a.itemsize, float32 if a.is_float else int32
    yield MatrixCall(False, 16, 8, k, a, b, acc)
    yield MatrixCall(True, 64, 8, k, a, b, acc, a_in_registers=True)
    yield MatrixCall(True, 64, 48, k, a, b, acc, a_in_registers=False)
    if a.itemsize == 2:
        yield MatrixCall(True, 64, 16, k, a, b, acc, a_in_registers=True, b_transposed=True)
        yield MatrixCall(True, 64, 256, k, a, b, acc, a_in_registers=False, a_transposed=True)
        yield MatrixCall(True, 64, 24, k, a, b, acc, a_in_registers=False, b_transposed=True)


@pytest.mark.parametrize(("a", "b"), PAIRS, ids=str)
def test_every_matrix_instruction_builds_cleanly(a, b):
    calls = list(calls_for(a, b))
    artifact = build("\n".join(map(use, calls)), calls)
    assert artifact.binary.startswith(b"\x7fELF")
    assert artifact.remarks == ()
    assert artifact.resources.registers >= max(call.n for call in calls) // 2
    assert (artifact.resources.threads, artifact.resources.shared_bytes) == (128, 4096)
    assert Interface.from_json(artifact.interface).symbol == "probe"


def test_transposing_a_wide_operand_is_refused():
    with pytest.raises(ValueError, match="only 16-bit"):
        build("", [MatrixCall(True, 64, 8, 8, tfloat32, tfloat32, float32, b_transposed=True)])


def test_a_serialised_wgmma_becomes_a_declined_remark():
    call = MatrixCall(True, 64, 32, 16, bfloat16, bfloat16, float32, a_in_registers=False)
    early_read = f"acc[0] *= 2; {call.name}(acc, params.b, params.a, true); mma_commit(); mma_wait<0>();"
    remarks = build(use(call, wait=early_read), [call]).remarks
    assert remarks
    assert all(r.declined and "C75" in r.message and (r.file, r.line) == ("user.py", 7) for r in remarks)


def test_a_spill_becomes_a_declined_remark():
    each = "TW_UNROLL for (int i = 0; i < 100; i++)"
    statements = f"""u32 x[100]; volatile u32* data = params.data + thread_index();
        {each} x[i] = data[i]; sync_threads(0, 1024); {each} data[99 - i] = x[i];"""
    artifact = build(statements, threads=1024)
    (remark,) = artifact.remarks
    assert remark.declined
    assert f"spills {artifact.resources.spill_bytes} bytes" in remark.message
    assert artifact.resources.spill_bytes >= (100 - 64) * 4


def test_rejected_source_raises_with_the_log():
    with pytest.raises(TileCompilerExecutionError, match="no_such_function"):
        build("no_such_function();")


def test_missing_nvrtc_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(nvrtc, "_LIBRARY", "libnvrtc.so.absent")
    with pytest.raises(TileUnsupportedFeatureError, match="pip install 'nvidia-cuda-nvrtc"):
        nvrtc.library_path.__wrapped__()
