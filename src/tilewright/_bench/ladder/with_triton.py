"""The product in Triton, on the copy engine, with its tutorials' tiles and order of blocks for Hopper."""

from typing import Any

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

BM, BN, BK = 128, 256, 64
OPTIONS = {"num_warps": 8, "num_stages": 3}


@triton.jit
def matmul_kernel(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows, columns = tl.cdiv(m, BM), tl.cdiv(n, BN)
    i, j = tl.swizzle2d(tl.program_id(0) // columns, tl.program_id(0) % columns, rows, columns, 8)
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(k, BK)):
        acc = tl.dot(a.load([i * BM, step * BK]), b.load([step * BK, j * BN]), acc)
    c.store([i * BM, j * BN], acc.to(c.dtype))


def matmul(a: Any, b: Any, out: Any) -> None:
    (m, k), n = a.shape, b.shape[1]
    descriptors = map(TensorDescriptor.from_tensor, (a, b, out), ([BM, BK], [BK, BN], [BM, BN]))
    matmul_kernel[triton.cdiv(m, BM) * triton.cdiv(n, BN),](*descriptors, m, n, k, BM, BN, BK, **OPTIONS)
