"""The binding of the HIP runtime and of hiprtc, against `mock_hip.c`."""

import ctypes
import struct
import subprocess
from ctypes import c_int64, c_uint8, c_uint32, c_uint64
from pathlib import Path

import numpy as np
import pytest
import torch
from runtime.mock_gpu import on_gpu

import tilewright as tw
from tilewright._backends.base import ArrayArgument
from tilewright._backends.devices import Rows
from tilewright._backends.gpu.interface import Field, Interface
from tilewright._backends.hip import builders, driver, libraries
from tilewright._backends.hip.launcher import HipLauncher
from tilewright._runtime import build
from tilewright._runtime.targets import target_status

ADDRESS, STREAM = 0x7F12_3456_7000, 0x55AA_0000_1000
MATRIX = ArrayArgument(ADDRESS, (300, 64), (80, 1))
CODE_OBJECT = b"\x7fELF".ljust(18, b"\0") + b"\xe0"
HIP = driver.HipDriver()


class Launch(ctypes.Structure):
    _fields_ = (
        *(("grid", c_uint32 * 3), ("block", c_uint32 * 3), ("shared_bytes", c_uint32), ("device", c_uint32)),
        *(("stream", c_uint64), ("params", c_uint8 * 4096)),
    )


class Mock:
    """The mock's int64 variables, by indexing, and its log of launches."""

    def __init__(self, path):
        self.library = ctypes.CDLL(str(path))
        for name in "launch_count", "live_objects", "next_status", "capturing_stream", "is_full", "flush_count":
            self[name] = 0
        self["params_bytes"] = 64

    def __getitem__(self, name):
        return c_int64.in_dll(self.library, name).value

    def __setitem__(self, name, value):
        c_int64.in_dll(self.library, name).value = value

    @property
    def launches(self):
        return (Launch * self["launch_count"]).in_dll(self.library, "launches")[:]


@pytest.fixture(scope="session")
def mock_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("rocm") / "libmockhip.so"
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-o", path, Path(__file__).with_name("mock_hip.c")], check=True)
    return path


@pytest.fixture
def mock(mock_path, monkeypatch):
    monkeypatch.setattr(driver, "find_library", lambda name: mock_path)
    monkeypatch.setattr(build, "_launchers", {})
    monkeypatch.setattr(torch.version, "hip", "6.3")
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: STREAM + device, raising=False)
    _forget_driver()
    yield Mock(mock_path)
    _forget_driver()


def _forget_driver():
    driver.library.cache_clear()
    driver._describe.cache_clear()


def launcher(*fields, device=0):
    return HipLauncher(CODE_OBJECT, Interface("probe", 256, 1000, False, (), fields, ()), device)


def scale(x, factor):
    tw.store(x, (tw.bid(0),), tw.load(x, (tw.bid(0),), (256,)) * factor)


def test_rocm_tensors_run_on_their_device_and_its_current_stream(mock):
    kernel, x = tw.kernel(scale), on_gpu(torch.zeros(1000), 1)
    for factor in 1.5, 2.5, 3.5:  # the later ones take the warm path
        kernel[(4,)](x, factor)
    assert [(each.device, each.stream, each.grid[1:]) for each in mock.launches] == [(1, STREAM + 1, [1, 1])] * 3
    params = bytes(mock.launches[-1].params[:64])
    assert params.startswith(struct.pack("Q", x.data_ptr())) and struct.pack("f", 3.5) in params
    assert driver.current_device() == 0
    code_object = tw.compile(kernel, (x, 1.5)).binary
    assert b"amdgcn-amd-amdhsa--gfx942" in code_object
    assert builders.metadata(code_object, ".size") == len(params)


def test_dlpack_arrays_are_told_the_stream(mock):
    class OnRocm:
        def __dlpack_device__(self):
            return 10, 0

        def __dlpack__(self, stream, **options):
            told.append(stream)
            return x.__dlpack__(**options)

    told, x = [], np.zeros(1000, np.float32)
    for stream in None, STREAM:
        tw.launch(stream, (4,), tw.kernel(scale), (OnRocm(), 2.0))
    assert told == [each.stream for each in mock.launches] == [0, STREAM]


def test_devices_are_described_and_others_refused(mock):
    device = tw.device(on_gpu(torch.zeros(1)))
    assert (device.kind, device.name, device.target) == ("hip", "AMD Instinct MI300X", "gfx942")
    assert (device.processors, device.shared_bytes, device.l2_bytes) == (304, 65536, 4 << 20)
    assert target_status("gfx942").works
    assert "this machine has AMD Instinct MI300X (gfx942)" in target_status("gfx90a").detail
    with pytest.raises(tw.TileUnsupportedFeatureError, match=r"AMD Radeon \(gfx1100\)"):
        tw.kernel(scale)[(1,)](on_gpu(torch.zeros(1), 2), 2.0)
    with tw.target("gfx90a"), pytest.raises(ValueError, match="does not run on"):
        tw.kernel(scale)[(1,)](on_gpu(torch.zeros(1)), 2.0)


def test_fnuz_arrays_are_refused_with_the_way_around(mock):
    with pytest.raises(TypeError, match=r"float8_e4m3fnuz.*convert it to float8_e4m3fn"):
        tw.kernel(scale)[(1,)](on_gpu(torch.zeros(4, dtype=torch.float8_e4m3fnuz)), 2.0)


def test_fields_are_packed_in_order(mock):
    fields = (
        *(Field("address", "Q", 1), Field("stride", "q", 1, 0), Field("scalar", "d", 3), Field("extent", "i", 1, 1)),
        *(Field("grid", "i", axis=1), Field("scalar", "f", 0), Field("scalar", "?", 2)),
    )
    launcher(*fields)((5, 6, 7), [1.5, MATRIX, True, 0.1], STREAM)
    (launch,) = mock.launches
    assert struct.unpack_from("=Qqdiif?", launch.params) == (ADDRESS, 80, 0.1, 64, 6, 1.5, True)
    assert (launch.grid[:], launch.block[:], launch.shared_bytes) == ([5, 6, 7], [256, 1, 1], 1000)


def test_tall_grids_take_several_launches_and_too_long_ones_are_refused(mock):
    launcher(Field("first_block", "i", axis=1))((2, 70_000, 1), [], 0)
    parts = [(struct.unpack_from("i", each.params)[0], each.grid[1]) for each in mock.launches]
    assert parts == [(0, 65535), (65535, 4465)]
    with pytest.raises(ValueError, match="4294967296 threads along axis 0"):
        launcher()((2**24, 1, 1), [], 0)
    with pytest.raises(tw.TileUnsupportedFeatureError, match="HIP allows 4096"):
        launcher(*(Field("address", "Q", index) for index in range(513)))


@pytest.mark.parametrize("captured", [False, True])
def test_lists_are_passed_or_uploaded(mock, captured):
    mock["capturing_stream"] = STREAM * captured
    items, row = [MATRIX, MATRIX._replace(address=ADDRESS + 16)], (300, 64, 80, 1)
    launcher(Field("table", "q", 0, count=7), Field("table_address", "Q", 1))((1, 1, 1), [items[:1], items], STREAM)
    *passed, uploaded = struct.unpack_from("8q", mock.launches[0].params)
    assert passed == [ADDRESS, *row, 0, 0] and uploaded
    assert (c_int64 * 10).in_dll(mock.library, "upload")[:] == [ADDRESS, *row, ADDRESS + 16, *row]
    # A graph's copy is made on the side, and stays.
    assert (mock["upload_stream"] != STREAM, mock["live_objects"]) == (captured, captured)


def test_a_failure_is_named_and_not_left_for_pytorch(mock):
    mock["next_status"] = 700
    with pytest.raises(tw.TileError, match=r"launching probe failed with hipErrorIllegalAddress \(a made-up failure\)"):
        launcher(device=1)((1, 1, 1), [], 0)
    assert (mock["last_error"], driver.current_device()) == (0, 0)


@pytest.mark.parametrize("flush_l2", [False, True])
def test_the_stopwatch_times_launches_and_frees_what_it_took(mock, flush_l2):
    launch = launcher(device=1)
    with HIP.stopwatch(1, STREAM, flush_l2) as measure:
        assert measure(lambda: [launch((1, 1, 1), [], STREAM) for _ in range(2)]) == 500
    assert (mock["flush_count"], mock["live_objects"]) == (flush_l2, 0)


def test_a_full_device_spares_no_memory_and_a_capture_is_not_timed(mock):
    mock["is_full"], mock["capturing_stream"] = True, STREAM
    with HIP.spare_memory(1 << 20, 0, 0) as address:
        assert (address, mock["last_error"]) == (0, 0)
    with pytest.raises(tw.TileError, match="tune before the capture"), HIP.stopwatch(0, STREAM, flush_l2=False):
        pass


@pytest.mark.parametrize("pitch", [3, 8])
def test_rows_are_copied_even_if_they_overlap(mock, pitch):
    source, to = np.arange(32, dtype=np.uint8), np.zeros((4, 5), np.uint8)
    HIP.copy(Rows(to.ctypes.data, 5, True), Rows(source.ctypes.data, pitch, False), 5, 4, 0, STREAM)
    np.testing.assert_array_equal(to, pitch * np.arange(4)[:, None] + np.arange(5))


def test_hiprtc_gives_its_code_or_its_log(mock, mock_path):
    assert builders.Hiprtc(mock_path).build(" text", "gfx90a") == b"--offload-arch=gfx90a text"
    with pytest.raises(tw.TileCompilerExecutionError, match="HIPRTC_ERROR_COMPILATION\n!no good"):
        builders.Hiprtc(mock_path).build("!no good", "gfx90a")
    assert mock["live_objects"] == 0


def test_a_loaded_library_comes_first_and_then_pytorch_s(mock, mock_path, tmp_path, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    for folder in tmp_path / "lib", tmp_path / "torch" / "lib":
        folder.mkdir(parents=True)
        for name in "libmockhip.so", "libother.so.6":
            (folder / name).touch()
        assert libraries.find_library("libother") == folder / "libother.so.6"
        assert libraries.find_library("libmockhip") == mock_path


def test_what_is_missing_is_named(mock, monkeypatch):
    for module in builders, driver:
        monkeypatch.setattr(module, "find_library", lambda name: None)
    monkeypatch.setenv("PATH", "")
    assert "libamdhip64.so was not found" in target_status("gfx942").detail
    with pytest.raises(tw.TileUnsupportedFeatureError, match=r"needs hiprtc.*clang-19"):
        builders.builder.__wrapped__()
