"""What clang makes of generated code, by its disassembly."""

import re
import subprocess
from itertools import pairwise

import attention
import matmul
import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright._backends.gpu.layouts.banks import byte_offsets, run_length
from tilewright._backends.gpu.layouts.routes import offsets
from tilewright._backends.gpu.placed import layout_of
from tilewright._backends.hip import source

A = np.zeros((512, 512), np.float16)
Q = np.zeros((2, 4, 1024, 128), ml_dtypes.bfloat16)
#: The unchanged examples, with the tiles that they choose for an H100.
EXAMPLES = {
    "matmul": (matmul.matmul_kernel, (A, A.copy(), A.copy(), 128, 256, 64)),
    "attention": (attention.attention_kernel, (Q, Q.copy(), Q.copy(), Q.copy(), 0.1, False, 128, 128, 128)),
}


def instructions(compiled, tmp_path):
    (tmp_path / "kernel.hsaco").write_bytes(compiled.binary)
    listing = subprocess.check_output(["llvm-objdump-19", "-d", tmp_path / "kernel.hsaco"], text=True)
    return re.findall(r"^\t(\w+)", listing, re.MULTILINE)


@pytest.mark.parametrize("architecture", ["gfx90a", "gfx942"])
@pytest.mark.parametrize("example", EXAMPLES)
def test_the_examples_use_mfma_with_wide_accesses_and_no_spill(example, architecture, tmp_path):
    compiled = tw.compile(*EXAMPLES[example], target=architecture)
    assert compiled.resources.spill_bytes == 0 and 100 < compiled.resources.registers <= 256
    names = instructions(compiled, tmp_path)
    assert sum(name.startswith("v_mfma_f32_16x16x16") for name in names) >= 64
    assert not [name for name in names if re.match("scratch_|buffer_|flat_|v_accvgpr", name)]
    assert {name for name in names if name.startswith("global_load")} == {"global_load_dwordx4"}
    assert all(re.search("_b(64|128)$", name) for name in names if name.startswith(("ds_read", "ds_write")))
    # In each stage of the pipeline, the loads start before the products and are stored after most of them.
    letters = {"s_barrier": "|", "global_load": "L", "v_mfma": "M", "ds_write": "W"}
    order = "".join(letter for name in names for start, letter in letters.items() if name.startswith(start))
    stages = [stage for stage in order.split("|") if "M" in stage]
    assert len(stages) >= 2 and all(re.match("L+M{24,}W", stage) for stage in stages)


def _conflicts(op):
    """AMD's blog post on LDS bank conflicts gives the lanes that `ds_read_b128` serves together."""
    is_read = op.kind == "from_shared"
    layout, buffer = (layout_of(op.result), op.operands[0].type) if is_read else (layout_of(op.operands[0]), None)
    buffer = buffer or op.attrs["stream"].buffer
    size_bytes, lanes = run_length(layout, buffer) * buffer.dtype.itemsize, np.arange(64)
    phase = lanes // (128 // size_bytes)
    if is_read and size_bytes == 16:
        phase = (lanes // 4 ^ lanes // 16 % 2 * 5) % 4 + lanes // 32 * 4
    address = byte_offsets(buffer, offsets(layout.threads, len(buffer.shape))[:64].T)
    banks = sorted(zip(phase, address % 128, address, strict=True))
    return sum(one[:2] == other[:2] and one != other for one, other in pairwise(banks))


@pytest.mark.parametrize("example", [*EXAMPLES, "transposed weights"])
def test_their_loops_have_no_bank_conflicts(example, monkeypatch):
    class Planned(Exception):
        pass

    def stop(plan, dialect):
        raise Planned(plan)

    monkeypatch.setattr(source, "emit_kernel", stop)
    kernel, arguments = EXAMPLES.get(example, (matmul.matmul_kernel, (A, A.copy().T, A.copy(), 128, 256, 64)))
    with pytest.raises(Planned) as planned:
        tw.compile(kernel.replace_hints(num_stages=2), arguments, target="emulate:gfx942")
    accesses = [op for op in planned.value.args[0].consumer.body.walk() if op.kind in ("from_shared", "deposit")]
    assert len(accesses) >= 8 and not any(map(_conflicts, accesses))


@tw.kernel
def _whole_prelude(x, wide, halves, counts):
    index = tw.arange(64, dtype=tw.int32)
    for array in tw.static_iter((x, wide)):
        tile = tw.load(array, (0,), (64,))
        tile = tw.pow(tw.exp(tile) + tw.log(tile), tw.sin(tile)) + tw.tanh(tile) % tw.rsqrt(tile) + tw.cumsum(tile, 0)
        tw.atomic_add(array, index, tw.truediv(tile, tw.sum(tile), rounding_mode=tw.RoundingMode.RZ))
    tw.atomic_add(halves, index, tw.load(x, (0,), (64,)).astype(tw.float8_e4m3fn).astype(halves.dtype))
    tw.assert_(tw.atomic_cas(counts, 0, 0, 1) == tw.atomic_max(counts, 1, 2), "taken")
    tw.printf("%d\n", tw.bid(0))


@pytest.mark.parametrize("architecture", ["gfx90a", "gfx942"])
def test_the_math_library_atomics_and_printing_link(architecture, tmp_path):
    arrays = [np.zeros(64, dtype) for dtype in (np.float32, np.float64, ml_dtypes.bfloat16, np.int32)]
    names = set(instructions(tw.compile(_whole_prelude, arrays, target=architecture), tmp_path))
    assert {"global_atomic_add_f32", "global_atomic_cmpswap", "s_setreg_imm32_b32", "s_trap"} <= names
