"""The target `plain_c`, for host arrays."""

import ctypes
import hashlib
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import tilewright as tw
from tilewright.backend import Artifact, Backend, ListType, TileType, optimize
from tilewright_c.emitter import Emitter, largest_rank

_OPTIONS = ("-Og", "-w", "-shared", "-fPIC", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-frounding-math")


class CBackend(Backend):
    protocol = 1
    uses_hints = False

    def status(self):
        return f"plain C, built by {_compiler()}"

    def fingerprint(self):
        return _fingerprint()

    def compile(self, function):
        emitter = Emitter(optimize(function), largest_rank(function))
        source = emitter.source()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernel.so")
            command = [_compiler(), *_OPTIONS, "-o", path, "-x", "c", "-", "-lm"]
            if (built := subprocess.run(command, input=source, capture_output=True, text=True)).returncode:
                raise tw.TileCompilerExecutionError(built.stderr)
            return Artifact(source, path.read_bytes(), interface={"failures": emitter.failures})

    def load(self, function, artifact, device):
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            Path(file.name).write_bytes(artifact.binary)
            # Tiles are static variables. `PyDLL` keeps the GIL, so that two threads never run one kernel at once.
            run = ctypes.PyDLL(file.name).run
        types, rank = [parameter.type for parameter in function.body.args], largest_rank(function)

        def launch(grid, arguments, stream):
            packed = [self._packed(argument, type_, rank) for argument, type_ in zip(arguments, types, strict=True)]
            if failure := run(*grid, (ctypes.c_void_p * len(packed))(*(each.ctypes.data for each in packed))):
                raise tw.TileError(artifact.interface["failures"][failure - 1])

        return launch

    def pointer(self, address):
        """Where the generated code finds the memory at an array's address."""
        return address

    def _packed(self, argument, type_, rank):
        """A scalar, a `View` or a `List`, as the prelude declares them."""
        if isinstance(type_, TileType):
            return np.asarray(argument).astype(type_.dtype.numpy)
        is_list, unused = isinstance(type_, ListType), [0] * (rank - type_.ndim)
        words = [len(argument)] if is_list else []
        for address, shape, strides in argument if is_list else [argument]:
            words += [self.pointer(address), *shape, *unused, *strides, *unused]
        return np.array(words, np.int64)


def _compiler():
    if not (path := shutil.which("cc")):
        raise tw.TileUnsupportedFeatureError("it needs a C compiler, and there is no `cc`")
    return path


@cache
def _fingerprint():
    """Covers this package's files, so that an edit does not meet kernels in the cache."""
    files = sorted(path for path in Path(__file__).parent.iterdir() if path.is_file())
    version = subprocess.run([_compiler(), "--version"], capture_output=True, check=True).stdout
    return hashlib.sha256(b"".join([version, *map(Path.read_bytes, files)])).hexdigest()
