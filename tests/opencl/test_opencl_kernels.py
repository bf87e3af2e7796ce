"""What the generated OpenCL C computes, beside the interpreter."""

import shutil
import subprocess
from types import SimpleNamespace

import attention
import matmul
import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright._backends.opencl import backend, pocl
from tilewright._backends.opencl.devices import Limits
from tilewright.conformance._programs.generator import generate
from tilewright.conformance._programs.outcomes import attempt

BF16 = ml_dtypes.bfloat16
NARROW = (tw.float16, tw.bfloat16, tw.float8_e4m3fn, tw.float8_e5m2, tw.float4_e2m1fn, tw.tfloat32)
MODES = (tw.RoundingMode.RZ, tw.RoundingMode.RM, tw.RoundingMode.RP)


def on_both(kernel, grid, *arguments):
    """The last argument, after a launch on each target."""
    results = []
    for target in ("opencl", "interpreter"):
        with tw.target(target):
            kernel[grid](*arguments[:-1], out := arguments[-1].copy())
        results.append(out)
    return results


def any_floats(*shape):
    """Of all sizes, subnormals included, with many exact ties."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2**32, shape, np.uint32).view(np.float32)
    x[..., ::2] = np.ldexp(rng.integers(-4096, 4096, x[..., ::2].shape), rng.integers(-30, 8, x[..., ::2].shape))
    x[..., :4] = np.inf, -np.inf, 0.0, -0.0
    return x


@tw.kernel
def rounded(x, out):
    a, b = tw.load(x, (0, tw.bid(0)), (1, 256)), tw.load(x, (1, tw.bid(0)), (1, 256))
    results = tuple(a.astype(dtype).astype(tw.float32) for dtype in NARROW)
    results += tuple(fn(a, b, rounding_mode=mode) for fn in (tw.add, tw.mul, tw.truediv) for mode in MODES)
    for row in tw.static_iter(range(len(results))):
        tw.store(out, (row, tw.bid(0)), results[row])


def test_narrow_floats_and_rounding_modes_are_exact():
    actual, expected = on_both(rounded, 16, any_floats(2, 4096), np.zeros((15, 4096), np.float32))
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


@tw.kernel
def turned_in_branches(x, out):
    """Each sum needs barriers, and PoCL would copy the rest of the kernel for each one that is conditional."""
    tile, bits = tw.load(x, (0, 0), (16, 16)), tw.bid(0) * 37
    for bit in tw.static_iter(range(0, 6, 2)):
        if bits >> bit & 1:
            tile += tw.sum(tile, 0, keepdims=True).T
            if bits >> bit & 2:
                tile -= tw.max(tile, 1, keepdims=True)
        else:
            tile ^= tw.min(tile, 0, keepdims=True)
    tw.store(out, (tw.bid(0), 0), tile)


def test_many_barriers_in_branches_build_and_are_right():
    x = np.random.default_rng(0).integers(-99, 99, (16, 16), np.int32)
    np.testing.assert_array_equal(*on_both(turned_in_branches, 8, x, np.zeros((128, 16), np.int32)))


def test_pocl_optimises_a_kernel_that_would_overflow_its_stack(monkeypatch):
    device = SimpleNamespace(platform=SimpleNamespace(name="Portable Computing Language"))
    arguments = np.zeros((16, 16), np.int32), np.zeros((128, 16), np.int32)
    source = tw.compile(turned_in_branches, arguments, target="opencl").source
    assert pocl.pocl_options(device, source, 32) == ["-cl-opt-disable"]
    monkeypatch.setattr(pocl, "_stack_bytes", lambda: 1000)
    with pytest.warns(UserWarning, match="ulimit -s"):
        assert pocl.pocl_options(device, source, 32) == []


@tw.kernel
def folded(x, out):
    tile = tw.load(x, (0, 0), (48, 200))
    tw.store(out, (0, 0), tw.cumsum(tile, 1) // 7 + tw.max(tile, 0, keepdims=True) - tw.sum(tile))


def test_folds_need_no_sub_groups():
    x = np.random.default_rng(1).integers(-1000, 1000, (48, 200), np.int32)
    np.testing.assert_array_equal(*on_both(folded, 1, x, np.zeros_like(x)))


@tw.kernel
def counted(floats, halves, longs, tickets):
    index = tw.arange(64, dtype=tw.int32) % 5
    tw.atomic_add(floats, index, 0.5)
    tw.atomic_add(halves, index, 1)
    tw.atomic_max(longs, index, (tw.bid(0) + index).astype(tw.int64) << 40)
    tw.store(tickets, 1 + tw.atomic_add(tickets, 0, 1), 1)


def test_atomics_of_every_width(opencl):
    floats, longs, tickets = np.zeros(5, np.float32), np.zeros(5, np.int64), np.zeros(9, np.int32)
    counted[8](floats, (halves := np.zeros(7, np.float16))[1:6], longs, tickets)
    counts = 8 * np.bincount(np.arange(64) % 5)
    assert floats.tolist() == (counts / 2).tolist() and halves.tolist() == [0, *counts, 0]
    assert longs.tolist() == [(7 + i) << 40 for i in range(5)] and tickets.tolist() == [8, *[1] * 8]


@tw.kernel
def reporting(x, limit):
    tile = tw.load(x, (tw.bid(0), 0), (2, 3))
    print(f'"%s" \\ {tw.bid(0)}: {tile:.1f} {tile.astype(tw.int64) << 33}')
    tw.assert_(tw.bid(0) < limit, "too */ far")


def test_printing_and_assertions(opencl, capsys):
    x = np.arange(24, dtype=np.float32).reshape(8, 3)
    with tw.target("interpreter"):
        reporting[4](x, 4)
    expected = capsys.readouterr().out.splitlines()
    reporting[4](x, 4)
    assert sorted(capsys.readouterr().out.splitlines()) == expected and len(expected) == 4
    with pytest.raises(AssertionError, match=r"block \(3, 0, 0\): too \*/ far") as caught:
        reporting[4](x, 3)
    assert "tw.assert_(tw.bid(0) < limit" in str(caught.value)
    with pytest.warns(UserWarning, match="the rest is lost"), pytest.MonkeyPatch.context() as patch:
        patch.setattr("tilewright._backends.opencl.reports.write_tiles", lambda parts, tiles: None)
        reporting[220_000](x, 220_000)


@pytest.fixture
def least_limits(monkeypatch):
    monkeypatch.setattr(backend, "_default_limits", Limits)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32).astype(BF16)


def test_a_product_tiled_for_hopper_runs_in_32_kib(opencl, least_limits):
    a, b, c = normal(130, 70), normal(70, 260), np.zeros((130, 260), np.float32)
    matmul.matmul_kernel[2, 2](a, b, c, 128, 256, 64)
    np.testing.assert_allclose(c, a.astype(np.float64) @ b.astype(np.float64), atol=1e-4)


def test_attention_tiled_for_hopper_fits_32_kib(opencl, least_limits):
    heads = normal(1, 1, 256, 128)
    resources = tw.compile(attention.attention_kernel, (*[heads] * 4, 1.0, True, 128, 128, 128)).resources
    assert resources.shared_bytes <= 32768 and resources.threads <= 256


@pytest.mark.parametrize("seed", range(4))
def test_a_random_program(seed, tmp_path):
    outcome = attempt(generate(seed), "opencl", False, tmp_path)
    assert not outcome.failed, outcome.detail


def test_the_source_is_plain_opencl_c_with_no_extension():
    """Debian's PoCL brings a clang, which is stricter than PoCL's own options make it."""
    clang = next(filter(None, map(shutil.which, ["clang", *(f"clang-{version}" for version in range(22, 13, -1))])))
    x, heads = any_floats(2, 256), normal(1, 1, 64, 64)
    cases = [
        (rounded, (x, x)),
        (reporting, (x, 1)),
        (attention.attention_kernel, (*[heads] * 4, 1.0, True, 64, 64, 64)),
    ]
    options = "-x cl -cl-std=CL1.2 -target spir64 -Xclang -cl-ext=-all -fsyntax-only -pedantic-errors"
    for kernel, arguments in cases:
        source = tw.compile(kernel, arguments, target="opencl").source
        done = subprocess.run([clang, *options.split(), "-"], input=source, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0 and "double precision" not in done.stderr, done.stderr
