"""The model of the GPU: builds it once, runs kernels on it, and turns its reports into errors."""

import ctypes
import hashlib
import os
import sys
import threading
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_int32, c_uint32, c_uint64, c_void_p
from functools import cache

from tilewright._backends.emulator import toolchain
from tilewright._backends.emulator.parameters import PARAMS_ALIGNMENT
from tilewright._backends.emulator.source import machine_source
from tilewright._backends.gpu.interface import Interface
from tilewright._errors import KernelAssertionError, TileError, TileInternalError
from tilewright._store import read_entry, write_entry

#: Few, so that the blocks of a persistent kernel take several tiles each.
RESIDENT_BLOCKS = 3
#: A kernel that makes this many accesses without changing an array or finishing a block is taken to hang.
PATIENCE_STEPS = 2**31
SEED_VARIABLE = "TILEWRIGHT_EMULATOR_SEED"

# Some systems' checked longjmp refuses to leave a fiber's stack.
_MACHINE_OPTIONS = ("-O2", "-U_FORTIFY_SOURCE", "-fno-semantic-interposition", "-pthread")
# The model's state is global.
_lock = threading.Lock()


class _Kernel(ctypes.Structure):
    _fields_ = (("entry", c_void_p), ("params_bytes", c_uint32), ("threads", c_uint32), ("resident_blocks", c_uint32))


class _Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", POINTER(_Kernel)),
        ("params", c_void_p),
        ("arrays", POINTER(c_uint64)),
        ("seed", c_uint64),
        ("patience_steps", c_uint64),
        ("array_count", c_uint32),
        ("shared_bytes", c_uint32),
        ("resident_blocks", c_uint32),
        ("cluster_blocks", c_uint32),
        ("lanes", c_uint32),
        ("grid", c_uint32 * 3),
    )


class _Assertion(ctypes.Structure):
    _fields_ = (("message", c_char_p), ("block", c_int32 * 3))


class LoadedKernel:
    def __init__(self, binary: bytes, interface: Interface, lanes: int) -> None:
        with _lock:
            self._machine = _machine()
        self._interface, self._lanes = interface, lanes
        self._kernel = _Kernel.in_dll(toolchain.open_library(binary), "tw_emulated_kernel")
        if self._kernel.threads != interface.threads:
            raise TileInternalError(
                f"{interface.symbol} is written for {self._kernel.threads} threads, not for {interface.threads}"
            )

    def run(
        self, blocks: Sequence[int], params: bytes, byte_ranges: Sequence[tuple[int, int]], cluster_blocks: int = 1
    ) -> None:
        """`byte_ranges` has an entry for each argument, which is empty for a scalar."""
        if len(params) != self._kernel.params_bytes:
            raise TileInternalError(
                f"the Params of {self._interface.symbol} take {self._kernel.params_bytes} bytes, and its interface "
                f"describes {len(params)}"
            )
        storage = ctypes.create_string_buffer(len(params) + PARAMS_ALIGNMENT)
        address = ctypes.addressof(storage) + -ctypes.addressof(storage) % PARAMS_ALIGNMENT
        ctypes.memmove(address, params, len(params))
        launch = _Launch(
            kernel=ctypes.pointer(self._kernel),
            params=address,
            arrays=(c_uint64 * (2 * len(byte_ranges)))(*(bound for bounds in byte_ranges for bound in bounds)),
            seed=_seed(),
            patience_steps=PATIENCE_STEPS,
            array_count=len(byte_ranges),
            shared_bytes=self._interface.shared_bytes,
            resident_blocks=RESIDENT_BLOCKS,
            cluster_blocks=cluster_blocks,
            lanes=self._lanes,
            grid=tuple(blocks),
        )
        with _lock:
            try:
                self._machine.tw_machine_begin(byref(launch))
                while (status := self._machine.tw_machine_run()) > 0:
                    self._pass_on_output()
                if status < 0:
                    raise self._error(self._machine.tw_machine_report().decode(errors="replace"))
            finally:
                self._machine.tw_machine_end()
                self._pass_on_output()

    def _pass_on_output(self) -> None:
        size = c_uint64()
        address = self._machine.tw_machine_take_output(byref(size))
        if size.value:
            sys.stdout.write(ctypes.string_at(address, size.value).decode())

    def _error(self, report: str) -> TileError:
        locations = {str(index): self._interface.location(index) for index in range(len(self._interface.lines))}
        (line, _, headline), *details = (row.partition("\t") for row in report.splitlines())
        assertion = _Assertion()
        self._machine.tw_machine_take_assertion(byref(assertion))
        if assertion.message is not None:
            return KernelAssertionError.in_block(assertion.block, assertion.message.decode(), locations.get(line))
        rows = [f"  {text}" + (f" ({locations[at]})" if at in locations else "") for at, _, text in details]
        return TileError("\n".join([f"emulating {self._interface.symbol}: {headline}", *rows]), locations.get(line))


def _seed() -> int:
    text = os.environ.get(SEED_VARIABLE) or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise ValueError(f"{SEED_VARIABLE} must be a whole number of at most 19 digits, not {text!r}")
    return int(text)


@cache
def _machine() -> ctypes.CDLL:
    source = machine_source()
    key = hashlib.sha256(repr((toolchain.fingerprint(), _MACHINE_OPTIONS, source)).encode()).hexdigest()
    if (binary := read_entry("emulator", key)) is None:
        binary = toolchain.build_library(source, _MACHINE_OPTIONS)
        write_entry("emulator", key, binary)
    # Global, because kernels refer to the model's functions by name.
    library = toolchain.open_library(binary, ctypes.RTLD_GLOBAL)
    library.tw_machine_report.restype = c_char_p
    library.tw_machine_take_output.restype = c_void_p
    return library
