import math
from contextlib import nullcontext
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from mock_gpu import LOG_LENGTH, Launch
from typer.testing import CliRunner

import tilewright as tw
from tilewright._analysis.profiles import local_profile, named_profile
from tilewright._backends.cuda import driver
from tilewright._calibration import gpu, kernels, outcomes, probes
from tilewright._calibration.outcomes import Outcome, calibrated, figure_of, run_probes
from tilewright._cli.commands import app

TRUTH = replace(named_profile("h200"), clock_mhz=1500, alu_per_cycle=100, l2_gb_per_s=4000, l2_effective_bytes=36 << 20)


class Simulated:
    """A GPU on which a launch takes what `TRUTH` says, and 40 µs more where a probe should leave that out."""

    processors, l2_bytes = TRUTH.processors, TRUTH.l2_bytes

    def __init__(self):
        self.launches = []

    def array(self, shape, pattern):
        return tw.ArrayDescription(shape, pattern.dtype)

    def time_us(self, *launches):
        self.launches += launches
        self.is_flushed = len(launches) > 1
        return sum(getattr(self, kernel.__name__)(math.prod(grid), *args) for kernel, grid, args in launches)

    def cycles(self, count):
        return 40 + count / TRUTH.clock_mhz

    def nothing(self, blocks, x):
        return TRUTH.launch_us + blocks / TRUTH.blocks_per_us

    def spin(self, blocks, out, cycles):
        return self.cycles(cycles)

    def read(self, blocks, x, out):
        return 40 + blocks * 16384 / TRUTH.dram_read_gb_per_s / 1e3

    def copy(self, blocks, x, out):
        return 40 + blocks * 32768 / TRUTH.dram_copy_gb_per_s / 1e3

    def reread(self, blocks, x, out, team, steps):
        size_bytes = steps * kernels.BURST_ROWS * x.shape[1] * 4
        together_us = 40 + size_bytes * blocks / team / TRUTH.l2_gb_per_s / 1e3
        return max(self.cycles(size_bytes / TRUTH.l2_bytes_per_cycle), together_us)

    def chase(self, blocks, offsets, out, lines, steps):
        misses = 1 if self.is_flushed else 1 / (1 + (TRUTH.l2_effective_bytes / (128 * lines)) ** 8)
        return steps * (TRUTH.l2_latency_us * (1 - misses) + TRUTH.dram_latency_us * misses)

    def multiply_add(self, blocks, x, out, steps):
        rate = TRUTH.double_per_cycle if x.dtype == tw.float64 else TRUTH.alu_per_cycle
        return self.cycles(steps * kernels.UNROLLED * x.shape[0] / rate)

    def exponentiate(self, blocks, x, out, steps):
        return self.cycles(steps * kernels.UNROLLED * x.shape[0] / TRUTH.special_per_cycle)

    def read_shared(self, blocks, x, out, steps):
        return self.cycles(
            steps * kernels._READ_SHARED.count(".v4.u32") * 16 * x.shape[0] / TRUTH.shared_bytes_per_cycle
        )

    def repeat_product(self, blocks, x, out, dtype, depth, steps):
        flops = steps * kernels.PRODUCTS_PER_STEP * 2 * math.prod(out.shape) * depth
        return self.cycles(flops / TRUTH.tensor_flops_per_cycle[str(dtype)])

    def matmul(self, blocks, a, b, out, dtype, depth, sums):
        return blocks * 2 * 128 * 256 * a.shape[1] / TRUTH.sustained_tflops[str(dtype)] / 1e6


@cache
def simulation():
    device = Simulated()
    return list(run_probes(lambda: nullcontext(device))), device.launches


def test_the_probes_find_the_figures_of_a_simulated_device():
    profile = calibrated(named_profile("h100"), simulation()[0], "mine")
    assert profile.assumed == () and set(profile.measured) == set(probes.PROBES)
    for figure in profile.measured:
        assert figure_of(profile, figure) == pytest.approx(figure_of(TRUTH, figure), rel=0.005), figure


def test_the_probes_build_with_every_fast_path():
    """Of the dtypes, 8-bit floats need the most registers."""
    launches = {kernel: args for kernel, _, args in simulation()[1] if tw.int8 not in args and tw.uint8 not in args}
    assert len(launches) == 11
    for kernel, args in launches.items():
        assert [remark for remark in tw.compile(kernel, args, target="sm_90").remarks if remark.declined] == []


def test_a_figure_whose_probe_failed_keeps_its_value_and_its_label():
    old = named_profile("a100")
    new = calibrated(old, [Outcome("launch_us", None, "no"), Outcome("sustained_tflops.int8", 5, "")], "mine")
    assert new.sustained_tflops == {**old.sustained_tflops, "int8": 5} and new.measured == ("sustained_tflops.int8",)
    assert {"launch_us", "sustained_tflops.float16"} <= set(new.assumed) and "sustained_tflops.int8" not in new.assumed
    assert new.launch_us == old.launch_us and "before: launch_us." in new.origin


def calibrate(*words):
    """The mock says that all memory is on its second GPU."""
    return CliRunner().invoke(app, ["calibrate", "--gpu", "1", *map(str, words)])


@pytest.fixture
def graphs(mock, monkeypatch):
    """Gives the mock graphs, whose replays repeat their launches in its log, and leaves only the quickest probes."""
    captured, log = [], (Launch * LOG_LENGTH).in_dll(mock.library, "launches")

    def begin(stream, mode):
        mock["capturing_stream"], mock["launch_count"] = stream.value, 0

    def end(stream, graph):
        mock["capturing_stream"], captured[:] = 0, mock.launches

    def replay(runnable, stream):
        for launch in captured:
            log[mock["launch_count"] % LOG_LENGTH] = launch
            mock["launch_count"] += 1

    calls = {"cuStreamBeginCapture_v2": begin, "cuStreamEndCapture": end, "cuGraphLaunch": replay}
    for name in *calls, "cuGraphInstantiateWithFlags", "cuGraphDestroy", "cuGraphExecDestroy":
        setattr(driver.library(), name, calls.get(name, lambda *arguments: 0))
    monkeypatch.setattr(gpu, "_REST_SECONDS", 0)
    monkeypatch.setattr(kernels, "nothing", kernels.nothing.replace_hints())
    monkeypatch.setattr(outcomes, "PROBES", {name: probes.PROBES[name] for name in ("launch_us", "blocks_per_us")})


def test_the_command_saves_a_profile_that_is_then_the_local_one(graphs, mock, home, tmp_path, monkeypatch):
    """On the mock, a launch takes a microsecond for each block."""
    monkeypatch.setenv("TILEWRIGHT_TARGET", "cpu")
    result = calibrate("--output", tmp_path / "new" / "lab.json")
    assert result.exit_code == 0 and f"saved {home / 'devices' / 'nvidia-h100.json'}" in result.output
    profile = local_profile(1)
    assert (profile.launch_us, profile.blocks_per_us, profile.measured) == (1, 1, ("launch_us", "blocks_per_us"))
    assert named_profile(tmp_path / "new" / "lab.json") == replace(profile, name="lab")
    assert mock["live_objects"] == 0 and mock.current_context() == 0


def test_one_failure_loses_no_other_figure(graphs, mock):
    mock["next_status"] = 700
    result = calibrate()
    assert result.exit_code == 1 and "CUDA_ERROR_ILLEGAL_ADDRESS" in result.output
    assert local_profile(1).measured == ("blocks_per_us",)


def test_nothing_is_saved_if_nothing_was_measured(graphs, mock, home):
    mock["is_full"] = 1
    result = calibrate()
    assert result.exit_code == 2 and "no probe worked" in result.output and not list(home.rglob("*.json"))


def test_an_array_holds_its_pattern_over_and_over(mock):
    with gpu.open_gpu(1) as device:
        array = device.array((5, 9), np.arange(7, dtype=np.int16))
        array.__array_interface__ = array.__cuda_array_interface__
        assert (np.asarray(array) == np.arange(45).reshape(5, 9) % 7).all()


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--gpu", 2], "GPU 2 is an NVIDIA A100"), (["--gpu", 3], "no GPU 3"), (["--output", "/dev/null/x"], "write")],
)
def test_what_cannot_work_is_refused_before_any_probe(words, message, mock):
    result = calibrate(*words)
    assert result.exit_code == 2 and message in result.output and mock["launch_count"] == 0


def test_with_no_gpu_it_names_the_shipped_profiles(mock, monkeypatch, home):
    monkeypatch.setattr(driver, "LIBRARY", "absent.so")
    result = calibrate()
    assert result.exit_code == 2 and "no NVIDIA driver" in result.output and "h100, h200" in result.output
    assert not home.exists()
