"""A mock GPU for the runtime's tests."""

import pytest
import torch
from mock_gpu import MockDriver, build_driver

from tilewright._backends.cuda import driver
from tilewright._runtime import build


@pytest.fixture(scope="session")
def mock_library(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def mock(mock_library, monkeypatch):
    """Puts the mock in the real driver's place for one test, whose kernels must be its own."""
    double = MockDriver(mock_library)
    monkeypatch.setattr(driver, "LIBRARY", mock_library)
    monkeypatch.setattr(build, "_launchers", {})
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", double.current_streams.get, raising=False)
    _forget_driver()
    yield double
    _forget_driver()


def _forget_driver():
    for function in (driver.library, driver.properties, driver.primary_context):
        function.cache_clear()
