"""Builds HIP C++ into a code object: with hiprtc, or else with clang and lld. Neither needs a GPU."""

import ctypes
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from ctypes import byref, c_char_p, c_size_t, c_void_p
from functools import cache
from pathlib import Path

from tilewright._backends.hip.libraries import find_library, rocm_roots
from tilewright._errors import TileCompilerExecutionError, TileUnsupportedFeatureError

# "Unsafe" atomics are the hardware's own sums of floats, which work on all but fine-grained memory.
# Pairing float32 arithmetic needs aligned pairs of registers, which makes attention spill.
_OPTIONS = ("-std=c++17", "-O3", "-w", "-fno-strict-aliasing", "-munsafe-fp-atomics", "-fno-slp-vectorize")
_CLANGS = ("clang-19", "clang-20", "clang-21", "amdclang", "clang")
#: The math library and printf, and then the settings that they ask for. Old releases have no version for gfx942, but
#: treat all of CDNA alike.
_BITCODE = (
    *("ocml", "ockl", "oclc_daz_opt_off", "oclc_finite_only_off", "oclc_unsafe_math_off"),
    *("oclc_correctly_rounded_sqrt_on", "oclc_wavefrontsize64_on", "oclc_abi_version_500", "oclc_isa_version_90a"),
)
_MOST_LOG_CHARACTERS = 4000


class Builder(ABC):
    def __init__(self, path: Path) -> None:
        self.path = path

    def fingerprint(self) -> str:
        """Tells releases apart by their size, which takes no loading and survives a reinstall."""
        return f"{self.path.name} {self.path.stat().st_size}"

    @abstractmethod
    def build(self, source: str, architecture: str) -> bytes: ...


class Hiprtc(Builder):
    def build(self, source: str, architecture: str) -> bytes:
        hiprtc, program = ctypes.CDLL(str(self.path)), c_void_p()
        hiprtc.hiprtcGetErrorString.restype = c_char_p

        def check(status: int, log: bytes = b"") -> None:
            if status:
                text = log.rstrip(b"\0").decode(errors="replace")[:_MOST_LOG_CHARACTERS]
                raise TileCompilerExecutionError(f"{hiprtc.hiprtcGetErrorString(status).decode()}\n{text}".rstrip())

        def fetch(get_size: Callable[..., int], get_bytes: Callable[..., int]) -> bytes:
            size = c_size_t()
            check(get_size(program, byref(size)))
            buffer = ctypes.create_string_buffer(size.value)
            check(get_bytes(program, buffer) if size.value else 0)
            return buffer.raw

        check(hiprtc.hiprtcCreateProgram(byref(program), source.encode(), b"kernel.hip", 0, None, None))
        try:
            options = [option.encode() for option in (f"--offload-arch={architecture}", *_OPTIONS)]
            status = hiprtc.hiprtcCompileProgram(program, len(options), (c_char_p * len(options))(*options))
            check(status, fetch(hiprtc.hiprtcGetProgramLogSize, hiprtc.hiprtcGetProgramLog))
            return fetch(hiprtc.hiprtcGetCodeSize, hiprtc.hiprtcGetCode)
        finally:
            hiprtc.hiprtcDestroyProgram(byref(program))


class Clang(Builder):
    def __init__(self, path: Path, bitcode: Path) -> None:
        super().__init__(path)
        self.bitcode = bitcode

    def fingerprint(self) -> str:
        return f"{self.path} {super().fingerprint()} {(self.bitcode / 'ocml.bc').stat().st_size}"

    def build(self, source: str, architecture: str) -> bytes:
        command = [str(self.path), "-x", "hip", "-", f"--offload-arch={architecture}", *_OPTIONS]
        command += ["--cuda-device-only", "--no-gpu-bundle-output", "-nogpuinc", "-nogpulib"]
        for name in _BITCODE:
            command += ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", str(self.bitcode / f"{name}.bc")]
        with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
            output = Path(folder, "kernel.hsaco")
            done = subprocess.run([*command, "-o", str(output)], input=source.encode(), capture_output=True)
            if done.returncode:
                log = done.stderr.decode(errors="replace")[:_MOST_LOG_CHARACTERS]
                raise TileCompilerExecutionError(f"{self.path} failed with exit code {done.returncode}\n{log}".rstrip())
            return output.read_bytes()


@cache
def builder() -> Builder:
    if path := find_library("libhiprtc"):
        return Hiprtc(path)
    clang = next(filter(None, map(shutil.which, _CLANGS)), None)
    folders = [*(root / "amdgcn" / "bitcode" for root in rocm_roots()), *Path("/usr/lib").glob("*/amdgcn/bitcode")]
    folders += Path("/usr/lib").glob("llvm-*/lib/clang/*/amdgcn/bitcode")
    if clang and (bitcode := next((folder for folder in folders if (folder / "ocml.bc").exists()), None)):
        return Clang(Path(clang).resolve(), bitcode)
    raise TileUnsupportedFeatureError(
        "compiling for AMD GPUs needs hiprtc, and libhiprtc.so was not found: install ROCm 6.3 or later, or set "
        "ROCM_PATH. Without ROCm, clang 19 serves (on Debian, `apt install clang-19 lld-19 rocm-device-libs`)"
    )


def metadata(code_object: bytes, key: str) -> int:
    """A count from the note that describes the kernel, which is in MessagePack. User text lies after the note."""
    start = code_object.index(bytes([0xA0 + len(key)]) + key.encode()) + 1 + len(key)
    size = {0xCC: 1, 0xCD: 2, 0xCE: 4}.get(code_object[start])
    return int.from_bytes(code_object[start + 1 : start + 1 + size], "big") if size else code_object[start]
