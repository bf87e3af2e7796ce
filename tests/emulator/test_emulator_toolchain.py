"""How the emulator is built and cached, and how it behaves as a part of a process."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from handwritten import emulate, make_program, zeros
from test_emulated_matrices import matrix_call

import tilewright as tw
from tilewright._backends.emulator import EmulatorBackend, machine
from tilewright._ir.dtypes import bfloat16, float16, int8

PACKAGE = Path(tw.__file__).parent
RUN_A_GEMM = "from test_emulated_matrices import *; from handwritten import *; assert gemm_is_right(emulate, GEMM)"


def build(code, **options):
    return EmulatorBackend("sm_90").build(make_program(code, [zeros(1)], **options))


def test_every_function_of_the_cuda_prelude_has_a_twin():
    prelude = "".join(path.read_text() for path in (PACKAGE / "_backends" / "cuda").glob("*.cuh"))
    prelude = re.sub(r"#else.*?#endif", "", prelude, flags=re.S)  # where older cards have helpers of their own
    names = set(re.findall(r"TW_FN \w+ (\w+)\(", prelude)) | set(re.findall(r"^TW_UNARY\((\w+),", prelude, re.M))
    names.remove("NAME")
    assert len(names) > 40
    assert build("".join(f"using ::{name};" for name in names)).binary


@pytest.mark.parametrize(
    ("variable", "value", "fix"), [("PATH", "", "apt install g"), ("CXX", "no-such-compiler", "correct or unset CXX")]
)
def test_a_missing_compiler_is_named_with_the_fix(monkeypatch, variable, value, fix):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv(variable, value)
    with pytest.raises(tw.TileUnsupportedFeatureError, match=fix):
        build("")


def test_the_compiler_s_complaint_is_passed_on():
    with pytest.raises(tw.TileCompilerExecutionError, match=r"body:\d+.*undeclared_name"):
        build("undeclared_name();")


@pytest.mark.parametrize(
    "call",
    [
        matrix_call(True, 40, int8, int8),
        matrix_call(True, 32, int8, int8, b_transposed=True),
        matrix_call(True, 264, float16, float16),
        matrix_call(False, 8, float16, bfloat16),
    ],
    ids=lambda call: call.name,
)
def test_an_instruction_that_the_card_lacks_is_refused(call):
    with pytest.raises(tw.TileInternalError, match="no matrix instruction"):
        build("", calls=[call])


def test_a_block_that_the_card_cannot_hold_is_refused():
    with pytest.raises(tw.TileUnsupportedFeatureError, match="300000 bytes of shared memory"):
        emulate("", zeros(1), shared_bytes=300000)


def test_the_portable_fibers_work_and_the_model_is_built_once(tmp_path):
    path = os.pathsep.join([str(Path(__file__).parent), str(PACKAGE.parent)])
    compiler = f"{os.environ.get('CXX') or 'c++'} -DTW_UCONTEXT"
    environment = os.environ | {"CXX": compiler, "TILEWRIGHT_CACHE_DIR": str(tmp_path), "PYTHONPATH": path}

    def run_and_list_cache():
        subprocess.run([sys.executable, "-c", RUN_A_GEMM], env=environment, check=True)
        return [(entry, entry.stat().st_ino) for entry in tmp_path.rglob("*") if entry.is_file()]

    entries = run_and_list_cache()
    assert len(entries) == 1 and run_and_list_cache() == entries


def test_a_signal_interrupts_a_running_kernel(monkeypatch):
    monkeypatch.setattr(machine, "PATIENCE_STEPS", 2**62)
    code, flag = "while (load_global<u32>(a)) {}", zeros(1)
    emulate(code, flag)
    flag[0] = 1
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
            emulate(code, flag)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    emulate(code, zeros(1))
