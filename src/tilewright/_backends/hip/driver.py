"""The HIP runtime, through ctypes.

As for CUDA, no function declares its argument types. A bare `int` passes as a C int, and handles, addresses and sizes
must be wrapped.
"""

import ctypes
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_void_p
from functools import cache

from tilewright._backends.devices import Device, Driver, Measure, Rows
from tilewright._backends.hip.libraries import find_library
from tilewright._errors import TileError, TileUnsupportedFeatureError

_OLDEST_VERSION = 60_000_000
# The enumerations of hip_runtime_api.h and driver_types.h.
_L2_BYTES, _MULTIPROCESSORS, _SHARED_BYTES_PER_BLOCK = 19, 63, 74
_HOST_TO_DEVICE, _INFERRED_DIRECTION = 1, 4
_CAPTURE_MODE_RELAXED, _NON_BLOCKING_STREAM, _OUT_OF_MEMORY = 2, 1, 2
#: More than a `hipDeviceProp_tR0600` takes.
_PROPERTIES_BYTES = 4096

#: The runtime may go back to the bytes of a code object for as long as its module is loaded.
_code_objects: list[bytes] = []


@cache
def library() -> ctypes.CDLL:
    if not (path := find_library("libamdhip64")):
        raise TileUnsupportedFeatureError("libamdhip64.so was not found: install ROCm 6.3 or later, or set ROCM_PATH")
    try:
        hip = ctypes.CDLL(str(path))
    except OSError as error:
        raise TileUnsupportedFeatureError(f"the HIP runtime did not load: {error}") from None
    hip.hipGetErrorName.restype = hip.hipGetErrorString.restype = c_char_p
    version = c_int()
    if status := hip.hipInit(0) or hip.hipRuntimeGetVersion(byref(version)):
        raise TileUnsupportedFeatureError(f"the HIP runtime did not start: {_explain(hip, status)}")
    if version.value < _OLDEST_VERSION:
        raise TileUnsupportedFeatureError(f"{path} is of ROCm {version.value // 10**7}: install ROCm 6.3 or later")
    return hip


def failure(name: str, status: int) -> TileError:
    return TileError(f"{name} failed with {_explain(library(), status)}")


def call(name: str, *arguments: object) -> None:
    if status := getattr(library(), name)(*arguments):
        raise failure(name, status)


def _explain(hip: ctypes.CDLL, status: int) -> str:
    hip.hipGetLastError()  # which clears it, or PyTorch would report it at its next launch
    return f"{hip.hipGetErrorName(status).decode()} ({hip.hipGetErrorString(status).decode()})"


def _query(name: str, *arguments: object) -> int:
    call(name, byref(number := c_int()), *arguments)
    return number.value


@contextmanager
def _created(create: str, destroy: str, *arguments: object) -> Iterator[c_void_p]:
    call(create, byref(handle := c_void_p()), *arguments)
    try:
        yield handle
    finally:
        getattr(library(), destroy)(handle)


def device_count() -> int:
    return _query("hipGetDeviceCount")


def current_device() -> int:
    return _query("hipGetDevice")


@contextmanager
def on_device(device: int) -> Iterator[None]:
    """Makes `device` current in this thread, and puts back whatever was current before."""
    before = current_device()
    call("hipSetDevice", device)
    try:
        yield
    finally:
        library().hipSetDevice(before)


@contextmanager
def _beside_capture(device: int) -> Iterator[None]:
    """As `on_device`. A graph capture in progress forbids allocating and waiting, unless this thread opts out."""
    mode = c_int(_CAPTURE_MODE_RELAXED)
    with on_device(device), ExitStack() as stack:
        call("hipThreadExchangeStreamCaptureMode", byref(mode))
        stack.callback(library().hipThreadExchangeStreamCaptureMode, byref(mode))
        yield


def load_function(code_object: bytes, symbol: str, device: int) -> c_void_p:
    """Loads for good: a graph may go on using the code at any time."""
    module, function = c_void_p(), c_void_p()
    with _beside_capture(device):
        call("hipModuleLoadData", byref(module), code_object)
        _code_objects.append(code_object)
        call("hipModuleGetFunction", byref(function), module, symbol.encode())
    return function


def is_capturing(stream: int) -> bool:
    # The default stream cannot be captured, and asking it is an error while another stream is.
    if not stream:
        return False
    call("hipStreamIsCapturing", c_void_p(stream), byref(state := c_int()))
    return state.value != 0


@contextmanager
def uploaded(data: bytes, device: int, stream: int) -> Iterator[int]:
    """The address of a copy of `data`, for the work that the `with` block puts on `stream`."""
    address, size, handle = c_void_p(), c_size_t(len(data)), c_void_p(stream)
    with _beside_capture(device), ExitStack() as stack:
        if captured := is_capturing(stream):
            # A graph may be replayed at any time, so its copy is made now, on the side, and is never freed.
            handle = stack.enter_context(_created("hipStreamCreateWithFlags", "hipStreamDestroy", _NON_BLOCKING_STREAM))
        call("hipMallocAsync", byref(address), size, handle)
        if not captured:
            stack.callback(library().hipFreeAsync, address, handle)
        call("hipMemcpyWithStream", address, data, size, _HOST_TO_DEVICE, handle)  # which waits for the copy
        yield address.value or 0


@cache
def _describe(device: int) -> Device:
    name, properties = (ctypes.create_string_buffer(size) for size in (256, _PROPERTIES_BYTES))
    call("hipDeviceGetName", name, len(name), device)
    call("hipDeviceTotalMem", byref(memory := c_size_t()), device)
    call("hipGetDevicePropertiesR0600", properties, device)
    # No attribute gives `gcnArchName`, such as "gfx942:sramecc+:xnack-", which is the last text in the struct.
    target = b"".join(re.findall(rb"gfx[0-9a-f]+", properties.raw)[-1:]).decode() or "unknown"
    attributes = _MULTIPROCESSORS, _SHARED_BYTES_PER_BLOCK, _L2_BYTES
    processors, shared_bytes, l2_bytes = (_query("hipDeviceGetAttribute", each, device) for each in attributes)
    return Device("hip", device, name.value.decode(), target, processors, shared_bytes, l2_bytes, memory.value)


class HipDriver(Driver):
    kind, noise_us = "hip", 2.0

    def device(self, device: int) -> Device:
        return _describe(device)

    def synchronize(self, device: int, stream: int) -> None:
        with _beside_capture(device):
            call("hipStreamSynchronize", c_void_p(stream))

    def copy(self, to: Rows, source: Rows, width_bytes: int, rows: int, device: int, stream: int) -> None:
        how = _INFERRED_DIRECTION, c_void_p(stream)
        with on_device(device):
            if rows > 1 and min(to.pitch_bytes, source.pitch_bytes) >= width_bytes:
                ends = (x for end in (to, source) for x in (c_void_p(end.address), c_size_t(end.pitch_bytes)))
                return call("hipMemcpy2DAsync", *ends, c_size_t(width_bytes), c_size_t(rows), *how)
            for row in range(rows):
                starts = (c_void_p(end.address + row * end.pitch_bytes) for end in (to, source))
                call("hipMemcpyAsync", *starts, c_size_t(width_bytes), *how)

    @contextmanager
    def spare_memory(self, size_bytes: int, device: int, stream: int) -> Iterator[int]:
        with _beside_capture(device):
            status = library().hipMalloc(byref(address := c_void_p()), c_size_t(size_bytes))
        if status not in (0, _OUT_OF_MEMORY):
            raise failure("hipMalloc", status)
        if status:
            library().hipGetLastError()
        try:
            yield 0 if status else address.value or 0
        finally:
            if not status:
                with _beside_capture(device):
                    library().hipStreamSynchronize(c_void_p(stream))
                    library().hipFree(address)

    @contextmanager
    def stopwatch(self, device: int, stream: int, flush_l2: bool) -> Iterator[Measure]:
        if is_capturing(stream):
            raise TileError("kernels cannot be timed while a HIP graph is being captured: tune before the capture")
        # An MI300 has 256 MiB of cache behind its L2, which the runtime does not report.
        handle, filler_bytes = c_void_p(stream), max(4 * _describe(device).l2_bytes, 512 << 20)
        with _beside_capture(device), ExitStack() as stack:
            start, stop = (stack.enter_context(_created("hipEventCreate", "hipEventDestroy")) for _ in range(2))
            filler = flush_l2 and stack.enter_context(self.spare_memory(filler_bytes, device, stream))

            def measure(work: Callable[[], object]) -> float:
                if filler:
                    call("hipMemsetAsync", c_void_p(filler), 0, c_size_t(filler_bytes), handle)
                call("hipEventRecord", start, handle)
                work()
                call("hipEventRecord", stop, handle)
                call("hipEventSynchronize", stop)
                call("hipEventElapsedTime", byref(milliseconds := c_float()), start, stop)
                return milliseconds.value * 1000

            yield measure

    def is_capturing(self, stream: int) -> bool:
        return is_capturing(stream)

    def torch_stream_getter(self) -> Callable[[int], int]:
        getter: Callable[[int], int] = sys.modules["torch"]._C._cuda_getCurrentRawStream
        return getter

    def dlpack_stream(self, stream: int) -> int:
        return stream
