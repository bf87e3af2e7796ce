"""Builds and opens shared libraries with the system's C++ compiler."""

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tilewright._errors import TileCompilerExecutionError, TileUnsupportedFeatureError

_COMPILERS = ("c++", "g++", "clang++")
_OPTIONS = ("-std=c++17", "-shared", "-fPIC", "-pipe", "-fno-exceptions", "-fno-strict-aliasing", "-ffp-contract=off")
# A kernel's calls into the machine model are resolved when it is opened.
_LINK_OPTIONS = ("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ()
_MOST_LOG_CHARACTERS = 4000


def find_compiler() -> tuple[str, ...]:
    """The command that runs the compiler: `CXX` if that is set, and otherwise the first one on the path."""
    if chosen := shlex.split(os.environ.get("CXX", "")):
        if path := shutil.which(chosen[0]):
            return (path, *chosen[1:])
        raise TileUnsupportedFeatureError(
            f"the emulator needs a C++ compiler, and CXX names {chosen[0]!r}, which was not found: correct or unset CXX"
        )
    if path := next(filter(None, map(shutil.which, _COMPILERS)), None):
        return (path,)
    raise TileUnsupportedFeatureError(
        f"the emulator needs a C++ compiler, and none of {', '.join(_COMPILERS)} is on the path: install one "
        "(on Debian or Ubuntu, `apt install g++`), or name one in CXX"
    )


def fingerprint() -> str:
    compiler = find_compiler()
    return f"{sys.platform} {platform.machine()} {_version(compiler)} {shlex.join(compiler[1:])}"


@cache
def _version(compiler: tuple[str, ...]) -> str:
    return _run([*compiler, "--version"]).partition("\n")[0]


def build_library(source: str, options: Sequence[str]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        library = Path(folder, "library.so")
        _run([*find_compiler(), *_OPTIONS, "-x", "c++", "-", *options, *_LINK_OPTIONS, "-o", str(library)], source)
        return library.read_bytes()


def open_library(binary: bytes, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        library = Path(folder, "library.so")
        library.write_bytes(binary)
        try:
            return ctypes.CDLL(str(library), mode)
        except OSError as error:
            raise TileCompilerExecutionError(
                f"the emulator cannot open the code that it built ({error}); if {tempfile.gettempdir()} does not "
                "allow programs to run, set TMPDIR to a folder that does"
            ) from None


def _run(command: Sequence[str], source: str = "") -> str:
    done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise TileCompilerExecutionError(
            f"{command[0]} failed with exit code {done.returncode}\n{done.stderr[:_MOST_LOG_CHARACTERS]}".rstrip()
        )
    return done.stdout
