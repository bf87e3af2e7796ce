"""These run on the default OpenCL device, which in CI is PoCL. Each build takes it about a second, so kernels are few.

The full check is `pytest --pyargs tilewright.conformance --target opencl`.
"""

import sys
from pathlib import Path

import pytest

import tilewright as tw

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))


@pytest.fixture
def opencl():
    with tw.target("opencl"):
        yield


@pytest.fixture(scope="session")
def queue():
    import pyopencl as cl

    from tilewright._backends.opencl.devices import default_device

    return cl.CommandQueue(cl.Context([default_device()]))
