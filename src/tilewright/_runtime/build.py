"""From IR to an artifact and a launcher, through the caches in memory and on disk.

There are no locks. Threads that race may each compile, and all then use the result that came first.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from tilewright._backends.base import Artifact, Launcher
from tilewright._ir import Function
from tilewright._runtime.cache import cache_key, read_artifact, write_artifact
from tilewright._runtime.registry import backend
from tilewright._runtime.timeout import compile_in_time

_artifacts: dict[str, Artifact] = {}
_launchers: dict[tuple[str, int], Launcher] = {}


@contextmanager
def collector_paused() -> Iterator[None]:
    """Compiling makes many objects that live on, and the garbage collector would spend as long again scanning them.

    Only a thread that finds the collector running stops it, and then restarts it, so no order of threads leaves it off.
    """
    if not gc.isenabled():
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()


def artifact_for(function: Function, target: str) -> Artifact:
    if not backend(target).is_cached:
        return backend(target).compile(function)
    return _cached_artifact(function, target, _key(function, target))


def launcher_for(function: Function, target: str, device: int) -> Launcher:
    if not backend(target).is_cached:
        return backend(target).load(function, artifact_for(function, target), device)
    key = _key(function, target)
    if (launcher := _launchers.get((key, device))) is None:
        launcher = backend(target).load(function, _cached_artifact(function, target, key), device)
    return _launchers.setdefault((key, device), launcher)


def _key(function: Function, target: str) -> str:
    return cache_key(function, f"{target} {backend(target).fingerprint()}")


def _cached_artifact(function: Function, target: str, key: str) -> Artifact:
    if (artifact := _artifacts.get(key) or read_artifact(key)) is None:
        artifact = compile_in_time(function, target)
        write_artifact(key, artifact)
    return _artifacts.setdefault(key, artifact)
