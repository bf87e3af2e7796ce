"""Builds CUDA C++ with NVRTC, which needs neither a GPU nor a toolkit."""

import ctypes
import os
import re
import sys
from collections.abc import Callable
from ctypes import byref, c_char_p, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tilewright._errors import TileCompilerExecutionError, TileUnsupportedFeatureError

_LIBRARY = "libnvrtc.so.13"
# NVRTC's own cache would return the binary without the log.
_OPTIONS = ("--std=c++17", "--device-as-default-execution-space", "--ptxas-options=-v", "--no-cache")


class Build(NamedTuple):
    cubin: bytes
    registers: int
    spill_bytes: int
    #: What ptxas said about holding up wgmma or ignoring a register budget. It prints these as mere information.
    slowdowns: tuple[str, ...]


@cache
def library_path() -> Path:
    """The pip wheel's NVRTC, or else that of a conda environment or a toolkit."""
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [
        *(Path(entry, "nvidia", "cu13", "lib") for entry in sys.path),
        Path(sys.prefix, "lib"),
        *(Path(toolkit, "lib64") for toolkit in toolkits if toolkit),
    ]
    for folder in folders:
        if os.path.isfile(folder / _LIBRARY):
            return (folder / _LIBRARY).resolve()
    raise TileUnsupportedFeatureError(
        f"compiling for NVIDIA GPUs needs NVRTC 13, and {_LIBRARY} was not found: "
        "pip install 'nvidia-cuda-nvrtc>=13,<14'"
    )


def fingerprint() -> str:
    """Tells releases of NVRTC apart by their size, which takes no loading and survives a reinstall."""
    path = library_path()
    return f"{path.name} {path.stat().st_size}"


def build(source: str, architecture: str) -> Build:
    nvrtc = _library()
    program = c_void_p()
    _check(nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"kernel.cu", 0, None, None))
    try:
        options = [option.encode() for option in (f"--gpu-architecture={architecture}", *_OPTIONS)]
        status = nvrtc.nvrtcCompileProgram(program, len(options), (c_char_p * len(options))(*options))
        log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode(errors="replace")
        _check(status, log.rstrip("\0\n"))
        cubin = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))
    return Build(
        cubin,
        registers=max(map(int, re.findall(r"Used (\d+) registers", log)), default=0),
        spill_bytes=sum(map(int, re.findall(r"(\d+) bytes spill stores", log))),
        slowdowns=tuple(dict.fromkeys(re.findall(r"\(C75\d\d\).*", log))),
    )


@cache
def _library() -> ctypes.CDLL:
    path = library_path()
    # NVRTC opens this by its bare name, and a wheel's folder is not on the loader's path.
    for builtins in path.parent.glob("libnvrtc-builtins.so.13.*"):
        ctypes.CDLL(str(builtins))
    nvrtc = ctypes.CDLL(str(path))
    nvrtc.nvrtcGetErrorString.restype = c_char_p
    return nvrtc


def _fetch(program: c_void_p, get_size: Callable[..., int], get_bytes: Callable[..., int]) -> bytes:
    size = c_size_t()
    _check(get_size(program, byref(size)))
    buffer = ctypes.create_string_buffer(size.value)
    _check(get_bytes(program, buffer))
    return buffer.raw


def _check(status: int, log: str = "") -> None:
    if status:
        raise TileCompilerExecutionError(f"{_library().nvrtcGetErrorString(status).decode()}\n{log}".rstrip())
