"""The repository's tests use the conformance kit's fixtures, but may skip a GPU and stand in for a processor."""

from functools import cache

import pytest

from tilewright._runtime import build
from tilewright._runtime.targets import target_status

#: What a test that is marked `gpu` needs, if it has no target.
GPU_TARGET = "sm_90"


def pytest_addoption(parser):
    parser.addoption("--build-for", help="also builds each kernel for these targets, with commas between them")


def pytest_configure(config):
    if names := config.getoption("build_for"):
        compile_for = build.compile_in_time

        def compile_for_all(function, target):
            for name in names.split(","):
                compile_for(function, name)
            return compile_for(function, target)

        build.compile_in_time = compile_for_all


def pytest_collection_modifyitems(items):
    status_of = cache(target_status)
    for item in (item for item in items if item.get_closest_marker("gpu")):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if not (status := status_of(parameters.get("target", GPU_TARGET))).works:
            item.add_marker(pytest.mark.skip(reason=status.detail))


@pytest.fixture
def target(request, monkeypatch):
    if request.param.startswith("cpu:") and not target_status(request.param).works:
        # Not at the top: an editable install reads this file for the kit too, without tests/ on the path.
        from stand_ins import stand_in

        stand_in(request.param, monkeypatch)
    return request.param
