"""Wraps a few lines of C++ as a `Program`, and runs it on the emulator or on the card."""

from functools import cache

import numpy as np

from tilewright._backends.base import ArrayArgument
from tilewright._backends.cuda.backend import CudaBackend
from tilewright._backends.emulator import EmulatorBackend
from tilewright._backends.gpu.interface import Field, Interface, Program
from tilewright._ir import ArrayType, Block, Function, Value, dtypes

#: `TW_AT(i)` stands for line `FIRST_LINE + i` of this file.
SOURCE_FILE, FIRST_LINE = "written_by_hand.py", 10
_C_TYPES = {"f4": "f32", "f8": "f64", "i4": "i32", "i8": "i64"}


def aligned(values):
    """A copy at an address that suits every instruction."""
    values = np.asarray(values)
    storage = np.zeros(values.nbytes + 256, np.uint8)
    start = -storage.ctypes.data % 256
    copy = storage[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def zeros(shape, dtype=np.uint32):
    return aligned(np.zeros(shape, dtype))


def swizzle(image, swizzle_bytes):
    """Where the bytes of `image` go in a buffer aligned to 1024. Applying it twice undoes it."""
    chunks = np.ascontiguousarray(image).reshape(-1).view(np.uint8).reshape(-1, 16)
    index = np.arange(len(chunks))
    return chunks[index ^ (index // 8 % max(swizzle_bytes // 16, 1))].reshape(-1)


def make_program(code, arrays, *, threads=32, shared_bytes=0, maps=(), calls=(), persistent=False):
    """`code` sees `thread`, `shared`, `counter`, the pointers `a`, `b`, ..., and `params.map[i]`."""
    types = [_C_TYPES.get(array.dtype.str[1:], f"u{8 * array.itemsize}") for array in arrays]
    pointers = "".join(f"{type_}* {'abcdefgh'[i]} = ({type_}*)params.array[{i}]; " for i, type_ in enumerate(types))
    body = f"""
struct alignas(64) Params {{
  {f"TensorMap map[{len(maps)}];" if maps else ""} u64 array[{len(arrays)}]; i32 counter, first_row;
}};
TW_KERNEL(by_hand, {threads}, 1) {{
  TW_AT(0)
  const u32 thread = thread_index(), shared = shared_base();
  const i32 counter = params.counter;
  {pointers}
  {code}
}}
"""
    addresses = [Field("address", "Q", i) for i in range(len(arrays))]
    fields = (*addresses, Field("counter", "i"), Field("first_block", "i", axis=1))
    lines = tuple((SOURCE_FILE, FIRST_LINE + i) for i in range(4))
    interface = Interface("by_hand", threads, shared_bytes, persistent, tuple(maps), fields, lines)
    return Program(body, tuple(calls), interface, ())


@cache
def build_for_card(program):
    return CudaBackend("sm_90").build(program)


@cache
def _build_for_emulator(program):
    return EmulatorBackend("sm_90").build(program)


def _launch(backend, artifact, arrays, addresses, grid, stream):
    by_size = {1: dtypes.uint8, 2: dtypes.uint16, 4: dtypes.uint32, 8: dtypes.uint64}
    parameters = [Value(ArrayType(by_size[array.itemsize], array.ndim)) for array in arrays]
    arguments = [
        ArrayArgument(address, array.shape, tuple(stride // array.itemsize for stride in array.strides))
        for array, address in zip(arrays, addresses, strict=True)
    ]
    backend.load(Function("by_hand", Block(parameters), {}), artifact, 0)(grid, arguments, stream)


def emulate(code, *arrays, grid=(1, 1, 1), **options):
    program = make_program(code, arrays, **options)
    addresses = [array.ctypes.data for array in arrays]
    _launch(EmulatorBackend("sm_90"), _build_for_emulator(program), arrays, addresses, grid, 0)
    return program


def run_on_card(code, *arrays, grid=(1, 1, 1), **options):
    """Each array must come from `aligned`, or be a view of one that starts where it does."""
    import torch

    hosts = [array.base[array.ctypes.data - array.base.ctypes.data :] for array in arrays]
    mirrors = [torch.from_numpy(host).cuda() for host in hosts]
    artifact = build_for_card(make_program(code, arrays, **options))
    addresses = [mirror.data_ptr() for mirror in mirrors]
    _launch(CudaBackend("sm_90"), artifact, arrays, addresses, grid, torch.cuda.current_stream().cuda_stream)
    for host, mirror in zip(hosts, mirrors, strict=True):
        host[:] = mirror.cpu().numpy()
