"""Finds device profiles: those in this folder, those that `tilewright calibrate` saved, and users' own files."""

import os
import re
import warnings
from dataclasses import fields, replace
from functools import cache, lru_cache
from pathlib import Path

from tilewright._analysis.devices import Profile
from tilewright._analysis.profiles.files import read_profile
from tilewright._backends.arrays import Place
from tilewright._backends.cuda import driver
from tilewright._backends.cuda.generations import GENERATIONS, nearest_target
from tilewright._errors import TileTypeError, TileValueError
from tilewright._runtime.registry import EMULATE, NVIDIA_TARGETS
from tilewright._store import cache_directory


def named_profile(name_or_path: str | os.PathLike[str]) -> Profile:
    """Names are compared without their case, spaces, dashes and underscores. Anything else is a path."""
    if not isinstance(name_or_path, str | os.PathLike):
        raise TileTypeError(f"a device is a name, such as 'h100', or the path of a profile, not {name_or_path!r}")
    if isinstance(name_or_path, str) and not name_or_path.lower().endswith(".json") and os.sep not in name_or_path:
        key = _key(name_or_path)
        if key in _shipped():
            return _shipped()[key]
        for path in _saved_paths():
            if _key(path.stem) == key:
                return _read(path)
        for profile in _shipped().values():
            if _key(profile.title) == key:
                return profile
        if not os.path.isfile(name_or_path):
            raise TileValueError(
                f"there is no device profile named {name_or_path!r}: give one of {', '.join(profile_names())}, "
                "or the path of a JSON file"
            )
    return _read(Path(os.path.expanduser(name_or_path)))


def profile_names() -> list[str]:
    return [profile.name for profile in _shipped().values()] + [path.stem for path in _saved_paths()]


def profile_for(target: str, place: Place) -> Profile | None:
    """What prices code for `target` on arrays at `place`. None for a target that the model does not cover."""
    if (target := target.removeprefix(EMULATE)) not in NVIDIA_TARGETS:
        return None
    if place.kind == "cuda":
        profile = local_profile(place.ordinal or 0)
    else:
        profile = min(_nvidia_profiles(), key=lambda profile: _generations_apart(profile.target, target))
    if profile.target == target:
        return profile
    return replace(profile, target=target, shared_bytes=GENERATIONS[target].shared_bytes)


def local_profile(ordinal: int = 0) -> Profile:
    """What `tilewright calibrate` saved for this kind of GPU; without that, `closest_profile`."""
    device = driver.properties(ordinal)
    path = saved_path(device.name)
    return _local_profile(device, path, _stamp(path))


def closest_profile(device: driver.Properties) -> Profile:
    """The shipped profile that is most like the device, with the capacities that its driver gives."""
    words = re.findall(r"[a-z0-9]+", device.name.lower())
    phrases = {"".join(words[start:stop]) for stop in range(len(words) + 1) for start in range(stop)}

    def distance(profile: Profile) -> tuple[float, ...]:
        generations = _generations_apart(profile.target, device.target)
        return generations, _key(profile.name) not in phrases, abs(profile.l2_bytes - device.l2_bytes)

    like = min(_nvidia_profiles(), key=distance)
    if (like.title, like.processors) != (device.name, device.multiprocessors):
        like = _borrowed(like, device)
    return replace(
        like,
        target=nearest_target(device.target, device.shared_bytes) or device.target,
        shared_bytes=device.shared_bytes,
        l2_bytes=device.l2_bytes,
        l2_effective_bytes=like.l2_effective_bytes * device.l2_bytes // like.l2_bytes,
    )


def saved_path(title: str) -> Path:
    """Where the calibrated profile of the GPU that its driver calls `title` is kept. The stem is its name."""
    return cache_directory() / "devices" / f"{_slug(title)}.json"


def _borrowed(like: Profile, device: driver.Properties) -> Profile:
    """Another device's figures: none was measured on this one, and those of all processors go by their number."""
    share = device.multiprocessors / like.processors
    known = ("name", "title", "target", "measured", "assumed", "origin", "processors", "shared_bytes", "l2_bytes")
    return replace(
        like,
        name=_slug(device.name),
        title=device.name,
        measured=(),
        assumed=tuple(field.name for field in fields(Profile) if field.name not in known),
        origin=f"Capacities are from the driver, and all else from the profile of the {like.title}. "
        "`tilewright calibrate` measures this device.",
        processors=device.multiprocessors,
        sustained_tflops={dtype: rate * share for dtype, rate in like.sustained_tflops.items()},
        l2_gb_per_s=like.l2_gb_per_s * share,
    )


@lru_cache(maxsize=64)
def _local_profile(device: driver.Properties, path: Path, stamp: object) -> Profile:
    if stamp:
        try:
            saved = read_profile(path)
        except TileValueError as error:
            warnings.warn(f"{error}. A shipped profile is used in its place", stacklevel=3)
        else:
            if saved.processors == device.multiprocessors:
                return saved
    return closest_profile(device)


@cache
def _shipped() -> dict[str, Profile]:
    return {_key(path.stem): read_profile(path) for path in sorted(Path(__file__).parent.glob("*.json"))}


def _nvidia_profiles() -> list[Profile]:
    return [profile for profile in _shipped().values() if profile.target.startswith("sm_")]


def _generations_apart(first: str, second: str) -> int:
    return abs(int(first.removeprefix("sm_")) - int(second.removeprefix("sm_")))


def _saved_paths() -> list[Path]:
    return sorted((cache_directory() / "devices").glob("*.json"))


def _read(path: Path) -> Profile:
    return _read_as_of(path, _stamp(path))


@lru_cache(maxsize=64)
def _read_as_of(path: Path, stamp: object) -> Profile:
    return read_profile(path)


def _stamp(path: Path) -> tuple[int, ...] | None:
    """Changes when the file does."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def _slug(title: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", title.lower()))
