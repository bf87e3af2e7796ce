"""The options, and the fixtures that run one test on each target."""

import os
import shutil
import tempfile

import pytest

import tilewright as tw
from tilewright._runtime.registry import backend
from tilewright._runtime.targets import requested_target, target_status
from tilewright.conformance._mirror import launch, needs_device


def pytest_addoption(parser):
    group = parser.getgroup("tilewright")
    group.addoption("--target", "--targets", dest="targets", help="the targets to test, with commas between them")
    group.addoption("--programs", type=int, default=40, help="how many random programs to try on each")


def pytest_configure(config):
    try:
        names = _target_names(config)
        if not config.option.help and not all(names):
            raise ValueError("name a target with --target: `tilewright info` lists them")
        for name in filter(None, names):
            backend(requested_target(name))
    except (ValueError, tw.TileError) as error:
        raise pytest.UsageError(str(error)) from None
    config.addinivalue_line("markers", "gpu: needs a device besides the CPU")
    config.addinivalue_line("markers", "first_case: one case of each operator")
    # Each process, an xdist worker included, gets a cache of its own that starts empty.
    folder = tempfile.mkdtemp(prefix="tilewright-tests-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    os.environ["TILEWRIGHT_CACHE_DIR"] = folder
    os.environ.pop("TILEWRIGHT_TARGET", None)
    os.environ.pop("TILEWRIGHT_AUTOTUNE", None)
    # A guard that fell back to its reference would hide a broken kernel.
    os.environ["TILEWRIGHT_STRICT"] = "1"


def _target_names(config):
    return (config.getoption("targets") or "").split(",")


def pytest_generate_tests(metafunc):
    chooses_its_own = any(mark.args[0] == "target" for mark in metafunc.definition.iter_markers("parametrize"))
    if "target" in metafunc.fixturenames and not chooses_its_own:
        names = _target_names(metafunc.config)
        targets = [pytest.param(name, marks=[pytest.mark.gpu] * needs_device(name)) for name in names]
        metafunc.parametrize("target", targets, indirect=True)


@pytest.fixture
def target(request):
    """A target that cannot run here ends the session. Skipped tests would look like an acceptance."""
    if not (status := target_status(request.param)).works:
        pytest.exit(f"the target {status.name} does not work here: {status.detail}", pytest.ExitCode.USAGE_ERROR)
    return request.param


@pytest.fixture
def run(target):
    """`run(kernel, grid, *args)` launches on `target` with NumPy arrays, and leaves the results in them."""
    return lambda kernel, grid, /, *args, **kwargs: launch(target, kernel, grid, args, kwargs)


@pytest.fixture
def device(target):
    """Launches go to `target` during the test, and this is where its tensors belong."""
    import torch

    torch.manual_seed(0)
    kind = backend(target).driver.kind if needs_device(target) else "cpu"
    name = "cuda" if kind == "hip" else kind
    if not hasattr(torch, name):
        pytest.fail(f'PyTorch has no device "{name}": leave the operators out with -k "not test_operators"', False)
    with tw.target(target):
        yield name
