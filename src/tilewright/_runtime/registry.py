"""The back ends by the names of their targets: those built in, and those of other distributions.

Each is imported at its first use, and installed distributions are searched only for what no built-in one has.
"""

from collections.abc import Iterator
from functools import cache
from pkgutil import resolve_name
from typing import NamedTuple

from tilewright._backends.base import PROTOCOL_VERSION, Backend
from tilewright._backends.devices import Driver
from tilewright._errors import TileError, TileUnsupportedFeatureError

ENTRY_POINT_GROUP = "tilewright.backends"
EMULATE = "emulate:"
NVIDIA_TARGETS = ("sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120")
AMD_TARGETS = ("gfx90a", "gfx942")
#: The first uses all that this machine's processor has, and each of the others only one set of features.
CPU_TARGETS = ("cpu", "cpu:avx512", "cpu:avx2", "cpu:neon", "cpu:portable")

_ON_HOST = {
    "interpreter": "interpreter:InterpreterBackend",
    **dict.fromkeys(CPU_TARGETS, "cpu.backend:CpuBackend"),
    **{EMULATE + name: "emulator:EmulatorBackend" for name in NVIDIA_TARGETS + AMD_TARGETS},
}
_ON_DEVICES = {
    **dict.fromkeys(NVIDIA_TARGETS, "cuda.backend:CudaBackend"),
    **dict.fromkeys(AMD_TARGETS, "hip.backend:HipBackend"),
    "opencl": "opencl.backend:OpenCLBackend",
}
BUILT_IN = {name: f"tilewright._backends.{path}" for name, path in (_ON_HOST | _ON_DEVICES).items()}


class Offer(NamedTuple):
    """An entry point of another distribution."""

    target: str
    path: str
    distribution: str


@cache
def offers() -> tuple[Offer, ...]:
    from importlib.metadata import entry_points

    points = entry_points(group=ENTRY_POINT_GROUP)
    return tuple(sorted(Offer(each.name, each.value, each.dist.name if each.dist else "") for each in points))


def target_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *(offer.target for offer in offers())]))


def is_target(name: str) -> bool:
    return name in BUILT_IN or name in target_names()


@cache
def backend(target: str) -> Backend:
    if target in BUILT_IN:
        built_in: Backend = resolve_name(BUILT_IN[target])(target)
        return built_in
    offer, *rivals = (offer for offer in offers() if offer.target == target)
    if rivals:
        raise TileUnsupportedFeatureError(
            f"both {offer.distribution} and {rivals[0].distribution} offer the target {target}: uninstall one"
        )
    return _load(offer)


def _load(offer: Offer) -> Backend:
    try:
        kind = resolve_name(offer.path)
        if not (isinstance(kind, type) and issubclass(kind, Backend)):
            raise TypeError("it is not a subclass of tilewright.backend.Backend")
        if (version := getattr(kind, "protocol", None)) != PROTOCOL_VERSION:
            raise TypeError(f"its `protocol` is {version!r}, and this release of Tilewright has {PROTOCOL_VERSION}")
        return kind(offer.target)
    except Exception as error:
        raise TileUnsupportedFeatureError(
            f"the target {offer.target} did not load from {offer.path}, with {type(error).__name__}: {error}. "
            f"Upgrade or uninstall {offer.distribution}"
        ) from error


def drivers() -> Iterator[Driver]:
    """Each is found only if the caller goes on to it. A back end that does not load has none."""
    return (driver for name in _names_with_devices() if (driver := _driver_of(name)))


@cache
def driver_for(kind: str) -> Driver:
    """Its error completes a sentence that says where an array is."""
    if found := next((driver for driver in drivers() if driver.kind == kind), None):
        return found
    raise ValueError("no back end runs kernels there: `tilewright info` lists them, and any that did not load")


def _names_with_devices() -> Iterator[str]:
    yield from _ON_DEVICES
    yield from (name for name in target_names() if name not in BUILT_IN)


@cache
def _driver_of(target: str) -> Driver | None:
    try:
        return backend(target).driver
    except TileError:
        return None
