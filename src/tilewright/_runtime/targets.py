"""The registry of back ends, and the choice among them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple

from tilewright._backends.base import Backend
from tilewright._backends.cuda import driver, nvrtc
from tilewright._backends.cuda.backend import CudaBackend
from tilewright._errors import TileError, TileUnsupportedFeatureError
from tilewright._runtime.arrays import HOST, Place

TARGET_VARIABLE = "TILEWRIGHT_TARGET"
EMULATE = "emulate:"
GPU_TARGETS = ("sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120")
#: The first uses all that this machine's processor has, and each of the others only one set of features.
CPU_TARGETS = ("cpu", "cpu:avx512", "cpu:avx2", "cpu:neon", "cpu:portable")
TARGET_NAMES = ("interpreter", *CPU_TARGETS, *(EMULATE + name for name in GPU_TARGETS), *GPU_TARGETS)

override: ContextVar[str | None] = ContextVar("tilewright.target", default=None)


@contextmanager
def target(name: str) -> Iterator[None]:
    """Runs the launches inside the `with` block on this target. It affects only the calling thread or task.

    Not in cuTile.
    """
    token = override.set(_known(name))
    try:
        yield
    finally:
        override.reset(token)


def requested_target(name: str | None = None) -> str | None:
    """The first that is set of `name`, `tw.target` and the environment variable."""
    if name is not None:
        return _known(name)
    if name := override.get():
        return name
    return _known(name, f" in {TARGET_VARIABLE}") if (name := os.environ.get(TARGET_VARIABLE)) else None


def native_target(place: Place | None) -> str:
    if place is None or place == HOST:
        return "cpu"
    properties = driver.properties(place.ordinal or 0)
    if properties.target not in GPU_TARGETS:
        raise TileUnsupportedFeatureError(
            f"{place} is an {properties.name} ({properties.target}), and this release runs only on "
            f"{', '.join(GPU_TARGETS)}: use such a GPU, or pass host arrays to run on the CPU"
        )
    return properties.target


def launch_target(place: Place | None) -> str:
    """The target for arrays at `place`, which is None if there are no arrays."""
    name = requested_target()
    if name is None:
        return native_target(place)
    if name not in GPU_TARGETS:
        if place not in (HOST, None):
            raise ValueError(f"the target {name} runs on host arrays, but these are on {place}: copy them to the CPU")
    elif place == HOST:
        raise ValueError(
            f"the target {name} runs on CUDA arrays, but these are on the CPU: copy them to a GPU, or use the target "
            f"{EMULATE}{name}"
        )
    elif (native := native_target(place or Place("cuda", 0))) != name:
        raise ValueError(f"the target is {name}, but the arrays are on a GPU of type {native}")
    return name


@cache
def backend(name: str) -> Backend:
    if name in GPU_TARGETS:
        return CudaBackend(name)
    if name in CPU_TARGETS:
        from tilewright._backends.cpu.backend import CpuBackend

        return CpuBackend(name.partition(":")[2])
    if name.startswith(EMULATE):
        from tilewright._backends.emulator import EmulatorBackend

        return EmulatorBackend(name.removeprefix(EMULATE))
    from tilewright._backends.interpreter import InterpreterBackend

    return InterpreterBackend()


class TargetStatus(NamedTuple):
    name: str
    works: bool
    #: What it runs on if it works, and otherwise what is missing and how to get it.
    detail: str


def target_statuses() -> list[TargetStatus]:
    """Whether each target can run kernels on this machine."""
    return [target_status(name) for name in TARGET_NAMES]


def target_status(name: str) -> TargetStatus:
    if name in GPU_TARGETS:
        return _gpu_status(name)
    if name.startswith(EMULATE):
        from tilewright._backends.emulator.toolchain import find_compiler

        try:
            return TargetStatus(name, True, f"the GPU's code on the CPU, built by {find_compiler()[0]}")
        except TileError as error:
            return TargetStatus(name, False, error.message)
    if name in CPU_TARGETS:
        from tilewright._backends.cpu.processors import processor

        chosen = processor(name.partition(":")[2])
        return TargetStatus(name, not chosen.obstacle, chosen.obstacle or f"native code, with {chosen}")
    return TargetStatus(name, True, "NumPy, op by op")


def _gpu_status(name: str) -> TargetStatus:
    problems, models = [], []
    try:
        gpus = [driver.properties(device) for device in range(driver.device_count())]
        if not (models := [gpu.name for gpu in gpus if gpu.target == name]):
            present = ", ".join(f"{gpu.name} ({gpu.target})" for gpu in gpus) or "none"
            problems.append(f"it needs a GPU of type {name}, and this machine has {present}")
    except TileError as error:
        problems.append(error.message)
    try:
        nvrtc.library_path()
    except TileError as error:
        problems.append(error.message)
    return TargetStatus(name, not problems, "; ".join(problems) or ", ".join(dict.fromkeys(models)))


def _known(name: str, where: str = "") -> str:
    if name not in TARGET_NAMES:
        raise ValueError(f"unknown target {name!r}{where}: this release has {', '.join(TARGET_NAMES)}")
    return name
