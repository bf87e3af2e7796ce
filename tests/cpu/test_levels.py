"""Each level of features gives right results. One that this machine lacks runs through `stand_ins.py`, and is built."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright._backends.cpu.llvm import toolchain
from tilewright._backends.cpu.processors import processor
from tilewright._runtime.registry import CPU_TARGETS, backend
from tilewright._runtime.targets import target_status
from tilewright.conformance._programs.generator import generate
from tilewright.conformance._programs.harness import Memory
from tilewright.conformance._programs.outcomes import attempt

Int = tw.Constant[int]
on_every_level = pytest.mark.parametrize("target", CPU_TARGETS[1:], indirect=True)


@tw.kernel
def matmul(a, b, c, BM: Int, BN: Int, BK: Int):
    i, j = tw.bid(0), tw.bid(1)
    acc = tw.load(c, (i, j), (BM, BN))
    for k in range(tw.cdiv(a.shape[1], BK)):
        acc = tw.mma(tw.load(a, (i, k), (BM, BK)), tw.load(b, (k, j), (BK, BN)), acc)
    tw.store(c, (i, j), acc)


@on_every_level
@pytest.mark.parametrize(
    ("left", "right", "result", "orders", "tile"),
    [
        (np.float32, np.float32, np.float32, "CC", (64, 80, 32)),
        (np.float64, np.float64, np.float64, "FF", (13, 21, 7)),
        (np.float16, np.float16, np.float32, "CF", (1, 128, 64)),
        (bfloat16, bfloat16, np.float32, "CC", (32, 96, 64)),
        (bfloat16, bfloat16, np.float32, "FF", (20, 33, 18)),
        (float8_e4m3fn, float8_e4m3fn, np.float32, "CF", (16, 16, 32)),
        (np.int8, np.int8, np.int32, "CF", (32, 64, 64)),
        (np.uint8, np.int8, np.int32, "FC", (7, 17, 6)),
        (np.int8, np.uint8, np.int32, "CC", (8, 8, 5)),
    ],
)
def test_products(run, left, right, result, orders, tile):
    rng = np.random.default_rng(0)
    reach = 256 if result is np.int32 else 4
    a, b, c = (rng.integers(-reach, reach, shape) for shape in ((71, 99), (99, 135), (71, 135)))
    a, b, c = a.astype(left, order=orders[0]), b.astype(right, order=orders[1]), c.astype(result)
    expected = c + a.astype(np.float64) @ b.astype(np.float64)
    run(matmul, (tw.cdiv(71, tile[0]), tw.cdiv(135, tile[1])), a, b, c, *tile)
    assert_array_equal(c, expected)


@on_every_level
def test_random_programs(target, tmp_path):
    for seed in range(10 * CPU_TARGETS.index(target), 10 * CPU_TARGETS.index(target) + 10):
        outcome = attempt(generate(100 + seed), target, False, tmp_path)
        assert not outcome.failed, f"seed {100 + seed}: {outcome.detail}"


def test_float16_converts_without_the_instructions():
    @tw.kernel
    def convert(x, out):
        tw.store(out, tw.bid(0), tw.load(x, tw.bid(0), 1024).astype(out.dtype))

    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    widened = np.empty(halves.size, np.float32)
    with np.errstate(all="ignore"), tw.target("cpu:portable"):
        convert[64](halves, widened)
        assert_array_equal(widened, halves.astype(np.float32))
        ties = np.append((widened[1:] + widened[:-1]) / 2, np.float32([65520, -65520, 1e30]))
        floats = np.concatenate([widened, ties, np.nextafter(ties, 0), np.nextafter(ties, ties * 2)])
        narrowed = np.empty(floats.size, np.float16)
        convert[tw.cdiv(floats.size, 1024)](floats, narrowed)
        assert_array_equal(narrowed, floats.astype(np.float16))


@pytest.mark.parametrize(
    ("level", "dtype", "instruction"),
    [
        ("avx512", np.float32, r"vfmadd\w+ps.*zmm"),
        ("avx512", bfloat16, r"vdpbf16ps.*zmm"),
        ("avx512", np.int8, r"vpdpwssd.*zmm"),
        ("avx2", np.float32, r"vfmadd\w+ps.*ymm"),
        ("avx2", np.int8, r"vpmaddwd.*ymm"),
        ("neon", np.float32, r"fmla.*\.4s"),
        ("neon", np.float64, r"fmla.*\.2d"),
    ],
)
def test_each_level_multiplies_with_its_own_instructions_and_spills_nothing(level, dtype, instruction):
    a, c = np.zeros((9, 9), dtype), np.zeros((9, 9), {np.int8: np.int32, bfloat16: np.float32}.get(dtype, dtype))
    source = tw.compile(matmul, (a, a, c, 96, 128, 64), target=f"cpu:{level}").source
    assembly = toolchain.build(source, processor(level), as_assembly=True).decode()
    blocks = re.split(r"^\.?LBB\w+:", assembly, flags=re.MULTILINE)
    steps = max(blocks, key=lambda block: len(re.findall(instruction, block)))
    loop = re.split(r"^\s+(?:j\w+|b\.\w+)\s", steps, flags=re.MULTILINE)[0]
    assert len(re.findall(instruction, loop)) >= 12
    assert not re.search(r"mm\d+, .*\(%r[sb]p\)|st[rp]\s+q", loop)


@pytest.mark.parametrize(("level", "machine"), [("avx512", 62), ("neon", 183)])
def test_random_programs_build_for_other_processors(level, machine, tmp_path):
    for program in map(generate, range(200, 208)):
        binary = tw.compile(program.load(tmp_path), Memory(program.arguments).args, target=f"cpu:{level}").binary
        assert binary[:4] == b"\x7fELF" and binary[18] == machine


def test_code_for_another_processor_is_never_launched():
    absent = next(name for name in CPU_TARGETS if not target_status(name).works)
    a = np.ones((3, 3), np.float32)
    with tw.target(absent), pytest.raises(tw.TileUnsupportedFeatureError, match="this processor lacks"):
        matmul[1, 1](a, a, a.copy(), 3, 3, 3)


def test_the_cache_tells_processors_apart_by_their_features(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    a = np.ones((3, 3), np.float32)
    binaries = set()
    for level in "avx2", "portable":
        monkeypatch.setattr(backend("cpu"), "_processor", processor(level))
        binaries.add(tw.compile(matmul, (a, a, a.copy(), 11, 11, 11)).binary)
    assert len(binaries) == len(list(tmp_path.glob("kernels/*"))) == 2
