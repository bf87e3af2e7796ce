"""Finds the launch that a call of `tw.explain` means, builds it, and predicts its time."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tilewright._analysis.devices import Profile
from tilewright._analysis.launches import Launch, plan_launch
from tilewright._analysis.registers import estimate_registers
from tilewright._analysis.timing import Prediction, Study
from tilewright._backends.base import Artifact
from tilewright._backends.cuda import nvrtc
from tilewright._backends.devices import Device
from tilewright._errors import TileError
from tilewright._explain.arguments import as_description, choose_profile, map_leaves
from tilewright._language import ConstantAnnotation
from tilewright._runtime.arrays import library_of
from tilewright._runtime.build import artifact_for, collector_paused
from tilewright._runtime.descriptions import ArrayDescription, Rehearsal, rehearsal
from tilewright._runtime.grids import GridLike
from tilewright._runtime.kernel import LAUNCHABLE, KernelFamily, _check_call
from tilewright._runtime.kernel import kernel as Kernel
from tilewright._runtime.registry import NVIDIA_TARGETS

#: A kernel, a grid and the arguments.
NotedLaunch = tuple[Kernel, tuple[int, ...], tuple[Any, ...]]


@dataclass(frozen=True)
class Subject:
    prediction: Prediction
    #: As the user gave it, which may be a function of the arguments.
    grid: GridLike
    #: None if it was not built.
    artifact: Artifact | None

    @property
    def launch(self) -> Launch:
        return self.prediction.study.launch


def find_subject(
    kernel: Any, grid: GridLike, args: Sequence[Any], device: str | os.PathLike[str] | None, build: bool
) -> Subject:
    _check_call(kernel, args, LAUNCHABLE)
    profile = choose_profile(device, args)
    if isinstance(kernel, KernelFamily):
        kernel, grid, args = _models_pick(partial(kernel._dispatch, None, grid), args, profile)
    args = [
        arg if isinstance(parameter.note, ConstantAnnotation) else map_leaves(arg, as_description)
        for parameter, arg in zip(kernel._parameters, kernel._complete(args), strict=True)
    ]
    with collector_paused():
        launch = plan_launch(kernel, grid, args, profile)
        artifact = artifact_for(launch.function, profile.target) if build and _can_build(profile) else None
        resources = artifact and (artifact.resources.registers, artifact.resources.spill_bytes)
        prediction = Prediction(Study.of(launch), profile, *resources or estimate_registers(launch.plan, profile))
    return Subject(prediction, grid, artifact)


def rehearse(host_code: Callable[[], object], profile: Profile) -> list[NotedLaunch]:
    """The launches that `host_code` makes on descriptions, if it is told that they are on this device."""
    capacities = profile.processors, profile.shared_bytes, profile.l2_bytes, 0
    noted = Rehearsal(Device("cuda", 0, profile.title, profile.target, *capacities), profile)
    token = rehearsal.set(noted)
    try:
        host_code()
    finally:
        rehearsal.reset(token)
    return noted.launches


def _models_pick(launcher: Callable[..., None], args: Sequence[Any], profile: Profile) -> NotedLaunch:
    """A tuned kernel measures nothing for descriptions, so they stand in while it chooses."""
    originals = {}

    def stand_in(value: Any) -> Any:
        if library := library_of(value := as_description(value)):
            array = library.read(value, 0)
            originals[id(description := ArrayDescription(array.shape, array.dtype, array.strides))] = value
            return description
        return value

    described = [map_leaves(arg, stand_in) for arg in args]
    if not originals:
        raise TypeError("a tuned kernel that takes no array cannot be explained: pass the kernel that it tunes")
    kernel, grid, chosen = rehearse(lambda: launcher(*described), profile)[-1]
    return kernel, grid, tuple(map_leaves(arg, lambda value: originals.get(id(value), value)) for arg in chosen)


def _can_build(profile: Profile) -> bool:
    try:
        return profile.target in NVIDIA_TARGETS and bool(nvrtc.library_path())
    except TileError:
        return False
