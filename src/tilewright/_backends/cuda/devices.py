"""NVIDIA's GPUs as the runtime and the tuner see them."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np

from tilewright._backends.arrays import Array, Library, Place, row_major, strides_in_elements, to_dtype
from tilewright._backends.cuda import driver
from tilewright._backends.cuda.generations import nearest_target
from tilewright._backends.devices import Device, Driver, Measure, Rows


class _CudaArrayInterface(Library):
    def owns(self, value: object) -> bool:
        return hasattr(value, "__cuda_array_interface__") and not hasattr(value, "__dlpack__")

    def place(self, array: Any) -> Place:
        address = array.__cuda_array_interface__["data"][0]
        return Place("cuda", driver.device_of(address) if address else None)

    def read(self, array: Any, stream: int) -> Array:
        interface = array.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise TypeError("it has a mask, which kernels cannot see")
        (address, read_only), shape = interface["data"], tuple(interface["shape"])
        dtype, byte_strides = to_dtype(np.dtype(interface["typestr"])), interface.get("strides")
        strides = strides_in_elements(shape, byte_strides, dtype) if byte_strides else row_major(shape)
        if address and (producer := interface.get("stream")):
            driver.wait_for(driver.device_of(address), stream, producer)
        return Array(address, shape, strides, dtype, not read_only)

    def stream_getter(self, array: Any) -> Callable[[int], int] | None:
        stream = array.__cuda_array_interface__.get("stream")
        return (lambda device: stream) if stream else None


class CudaDriver(Driver):
    kind, arrays, noise_us = "cuda", _CudaArrayInterface(), 2.0

    def device(self, device: int) -> Device:
        return _device(device, driver.properties(device))

    def synchronize(self, device: int, stream: int) -> None:
        driver.synchronize(device, stream)

    def copy(self, to: Rows, source: Rows, width_bytes: int, rows: int, device: int, stream: int) -> None:
        with driver.on_device(device):
            driver.copy_rows(to[:2], source[:2], width_bytes, rows, stream)

    def spare_memory(self, size_bytes: int, device: int, stream: int) -> AbstractContextManager[int]:
        return driver.spare_memory(size_bytes, device, stream)

    def stopwatch(self, device: int, stream: int, flush_l2: bool) -> AbstractContextManager[Measure]:
        return driver.stopwatch(device, stream, flush_l2)

    def is_capturing(self, stream: int) -> bool:
        return driver.is_capturing(stream)

    def torch_stream_getter(self) -> Callable[[int], int]:
        getter: Callable[[int], int] = sys.modules["torch"]._C._cuda_getCurrentRawStream
        return getter

    def dlpack_stream(self, stream: int) -> int:
        return stream or driver.LEGACY_STREAM


@cache
def _device(ordinal: int, properties: driver.Properties) -> Device:
    target = nearest_target(properties.target, properties.shared_bytes) or properties.target
    return Device("cuda", ordinal, *properties._replace(target=target))
