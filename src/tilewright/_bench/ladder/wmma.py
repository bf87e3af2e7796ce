"""Builds and launches `wmma.cu`."""

from ctypes import addressof, c_int, c_void_p
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from tilewright._backends.cuda import driver, nvrtc

SOURCE = Path(__file__).with_name("wmma.cu")
_TILE, _THREADS = 128, 256


def build(architecture: str) -> nvrtc.Build:
    return nvrtc.build(SOURCE.with_suffix(".cuh").read_text() + SOURCE.read_text(), architecture)


@cache
def _function(device: int) -> c_void_p:
    return driver.load_function(build(driver.properties(device).target).cubin, "matmul", 0)


def matmul(a: Tensor, b: Tensor, out: Tensor) -> None:
    (m, k), n = a.shape, b.shape[1]
    values = [*(c_void_p(x.data_ptr()) for x in (a, b, out)), c_int(n), c_int(k)]
    parameters = (c_void_p * len(values))(*map(addressof, values))
    grid, block, stream = (n // _TILE, m // _TILE, 1), (_THREADS, 1, 1), torch.cuda.current_stream().cuda_stream
    with driver.on_device(a.device.index):
        driver.call("cuLaunchKernel", _function(a.device.index), *grid, *block, 0, c_void_p(stream), parameters, None)
