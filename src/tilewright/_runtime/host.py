"""What host code needs around a launch, whichever library and device hold its arrays."""

import platform
from collections.abc import Sequence
from typing import Any, SupportsIndex, cast

from tilewright._backends.arrays import HOST, Library, Place, to_dtype
from tilewright._backends.cpu.threads import allowed_cores, thread_count
from tilewright._backends.devices import Device, host_memory_bytes
from tilewright._runtime.arrays import NOWHERE, library_of
from tilewright._runtime.descriptions import current_rehearsal, extents_of
from tilewright._runtime.registry import backend, driver_for
from tilewright._runtime.targets import requested_target


def device(array: Any) -> Device:
    """The `Device` that runs kernels on `array`, within the limits of the requested target if there is one.

    Under an `emulate:` target, host arrays are on a small GPU of that type.

    Not in cuTile.
    """
    if (place := _library(array).place(array)) == NOWHERE:
        return cast(Device, current_rehearsal("the argument").device)
    return device_at(place, requested_target())


def device_at(place: Place, target: str | None) -> Device:
    if place == HOST:
        if target and (found := backend(target).device_for_host_arrays()):
            return found
        return Device("cpu", 0, platform.machine(), "cpu", thread_count(allowed_cores()), 0, 0, host_memory_bytes())
    try:
        driver = driver_for(place.kind)
    except ValueError as error:
        raise ValueError(f"the array is on {place}, and {error}") from None
    found = driver.device(place.ordinal or 0)
    if target is None or target == found.target:
        return found
    chosen = backend(target)
    return chosen.limited(found) if chosen.driver and chosen.driver.kind == place.kind else found


def empty(shape: SupportsIndex | Sequence[SupportsIndex], dtype: Any, *, like: Any) -> Any:
    """An uninitialised row-major array of the same library and device as `like`.

    That library's own allocator provides the memory, so its rules for streams and graph capture apply.

    Not in cuTile.
    """
    return _library(like).empty(extents_of(shape), to_dtype(dtype), like)


def _library(array: Any) -> Library:
    if library := library_of(array):
        return library
    raise TypeError(f"expected an array, not {type(array).__name__}")
