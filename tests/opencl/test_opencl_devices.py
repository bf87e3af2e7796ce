"""The choice of a device, and devices that can do less than PoCL."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from opencl_kernels import doubled, numbers

import tilewright as tw
from tilewright._backends.opencl import backend, devices


class Lesser:
    """A device that reports less than it has."""

    def __init__(self, device, **reported):
        vars(self).update(reported, _device=device)

    def __getattr__(self, name):
        return getattr(self._device, name)


@pytest.fixture
def pretend(monkeypatch):
    def pretend(**reported):
        real = devices.site(0)
        monkeypatch.setattr(backend, "site", lambda _: devices.Site(real.context, Lesser(real.device, **reported)))

    return pretend


@tw.kernel
def in_doubles(x):
    tile = tw.load(x, 0, 4)
    tw.store(x, 0, tw.sqrt(tile.astype(tw.float64)).astype(x.dtype))


@tw.kernel
def counting(x):
    tw.atomic_add(x, 0, 1)


@pytest.mark.parametrize(
    ("kernel", "dtype", "reported", "message"),
    [
        (in_doubles, np.float32, {"extensions": ""}, r"(?s)lacks cl_khr_fp64.*tile.astype\(tw.float64\)"),
        (counting, np.int64, {"extensions": "cl_khr_fp64"}, "(?s)lacks cl_khr_int64_base_atomics.*tw.atomic_add"),
        (counting, np.int32, {"endian_little": False}, "lacks little-endian memory"),
        (counting, np.int32, {"max_work_group_size": 1}, "lacks work-groups of 32"),
    ],
)
def test_what_a_device_lacks_is_named(opencl, pretend, kernel, dtype, reported, message):
    pretend(**reported)
    with pytest.raises(tw.TileError, match=message):
        kernel[1](np.zeros(4, dtype))


@tw.kernel
def turned(x, out):
    tile = tw.load(x, (0, 0), (96, 128))
    tw.store(out, (0, 0), tile.T + tile.reshape((128, 96)))


def test_a_kernel_is_fitted_to_a_smaller_device(opencl, monkeypatch):
    x, out = numbers(96, 128), np.zeros((128, 96), np.float32)
    assert tw.compile(turned, (x, out)).resources.threads > 64
    built, compile_ = [], backend._compile
    monkeypatch.setattr(backend, "_default_limits", lambda limits=backend._default_limits(): limits)  # noqa: B008
    monkeypatch.setattr(backend, "limits_of", lambda device: devices.Limits(16384, 64))
    monkeypatch.setattr(backend, "_compile", lambda *arguments: built.append(compile_(*arguments)) or built[-1])
    turned[1](x, out)
    np.testing.assert_array_equal(out, x.T + x.reshape(128, 96))
    assert built[0].resources.threads == 64 and built[0].resources.shared_bytes <= 16384


def test_a_gpu_is_preferred_unless_pyopencl_ctx_names_another(monkeypatch):
    def platform(name, kind):
        found = [SimpleNamespace(name=name, type=kind)]
        return SimpleNamespace(name=name, get_devices=lambda: found)

    platforms = [platform("first", cl.device_type.CPU), platform("second", cl.device_type.GPU)]
    monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
    choose = devices.default_device.__wrapped__
    monkeypatch.delenv("PYOPENCL_CTX", raising=False)
    assert choose().name == "second"
    monkeypatch.setenv("PYOPENCL_CTX", "first")
    assert choose().name == "first"
    monkeypatch.setenv("PYOPENCL_CTX", "third")
    with pytest.raises(tw.TileError, match="PYOPENCL_CTX=third names no OpenCL device"):
        choose()


def test_a_long_grid_is_launched_in_parts(opencl, monkeypatch):
    monkeypatch.setattr("tilewright._backends.opencl.launcher._MOST_WORK_ITEMS", 256)
    x, out = numbers(400, 16), np.zeros((400, 16), np.float32)
    doubled[50](x, out)
    np.testing.assert_array_equal(out, 2 * x)


WITHOUT_A_DEVICE = """
import sys
from opencl_kernels import doubled, numbers, tw
assert "pyopencl" not in sys.modules
if sys.argv[1] == "no package":
    sys.modules["pyopencl"] = None
x = numbers(8, 16)
print(tw.compile(doubled, (x, x), target="opencl").source)
with tw.target("opencl"):
    doubled[1](x, x)
"""


@pytest.mark.parametrize(("case", "error"), [("no package", "tilewright[opencl]"), ("no driver", "no OpenCL device")])
def test_compiling_needs_no_device(tmp_path, case, error):
    paths = os.pathsep.join(map(str, [Path(tw.__file__).parents[1], Path(__file__).parent]))
    environment = os.environ | {"PYTHONPATH": paths, "OCL_ICD_VENDORS": str(tmp_path), "PYOPENCL_CTX": ""}
    command = [sys.executable, "-c", WITHOUT_A_DEVICE, case]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert "void tilewright_doubled(global u8* buffer0" in done.stdout and error in done.stderr
