"""The choice among targets."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from tilewright._backends.arrays import HOST, Place
from tilewright._errors import TileUnsupportedFeatureError
from tilewright._runtime.registry import BUILT_IN, EMULATE, backend, driver_for, is_target, offers, target_names

TARGET_VARIABLE = "TILEWRIGHT_TARGET"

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
    device = driver_for(place.kind).device(place.ordinal or 0)
    if not is_target(device.target):
        raise TileUnsupportedFeatureError(
            f"{place} is an {device.name} ({device.target}), for which there is no target: use another device, or "
            "pass host arrays to run on the CPU. `tilewright info` lists the targets"
        )
    return device.target


def launch_target(place: Place | None) -> str:
    """The target for arrays at `place`, which is None if there are no arrays."""
    if (name := requested_target()) is None:
        return native_target(place)
    chosen = backend(name)
    if place in (HOST, None) and chosen.takes_host_arrays:
        return name
    if (driver := chosen.driver) is None:
        raise ValueError(f"the target {name} runs on host arrays, but these are on {place}: copy them to the CPU")
    if place and place.kind != driver.kind:
        emulated = f", or use the target {EMULATE}{name}" * (place == HOST and EMULATE + name in BUILT_IN)
        raise ValueError(
            f"the target {name} runs on {driver.kind} arrays, but these are on {'the CPU' if place == HOST else place}"
            f": copy them to its device{emulated}"
        )
    if not chosen.runs_on(device := driver.device((place or HOST).ordinal or 0)):
        raise ValueError(f"the target {name} does not run on the arrays' device, an {device.name} ({device.target})")
    return name


class TargetStatus(NamedTuple):
    name: str
    works: bool
    #: What it runs on if it works, and otherwise what is missing and how to get it.
    detail: str


def target_statuses() -> list[TargetStatus]:
    """Whether each target can run kernels on this machine."""
    hidden = [
        TargetStatus(offer.target, False, f"{offer.distribution} offers it too, and is ignored: the name is taken")
        for offer in offers()
        if offer.target in BUILT_IN
    ]
    return [*map(target_status, target_names()), *hidden]


def target_status(name: str) -> TargetStatus:
    try:
        return TargetStatus(name, True, backend(_known(name)).status())
    except Exception as error:  # whatever one back end raises, the others are still listed
        return TargetStatus(name, False, str(error))


def _known(name: str, where: str = "") -> str:
    if not (isinstance(name, str) and is_target(name)):
        raise ValueError(f"unknown target {name!r}{where}: the targets are {', '.join(target_names())}")
    return name
