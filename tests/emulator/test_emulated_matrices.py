"""mma.sync and wgmma, on the emulator and on the card. Inputs are small integers, so every product is exact."""

import numpy as np
import pytest
from handwritten import aligned, swizzle, zeros
from numpy.testing import assert_array_equal

from tilewright._backends.gpu.interface import MatrixCall, TensorMap
from tilewright._ir.dtypes import bfloat16, float8_e4m3fn, float8_e5m2, float16, float32, int8, int32, tfloat32, uint8

PAIRS = [(dtype, dtype) for dtype in (float16, bfloat16, tfloat32, float8_e4m3fn, int8)]
PAIRS += [(float8_e5m2, float8_e4m3fn), (uint8, int8)]
SWIZZLE_CODES = {0: 0, 128: 1, 64: 2, 32: 3}
B_OFFSET, IMAGE_BYTES = 16384, 65536


def matrix_call(asynchronous, n, a, b, **form):
    return MatrixCall(
        asynchronous, 64 if asynchronous else 16, n, 32 // a.itemsize, a, b, float32 if a.is_float else int32, **form
    )


def random_matrix(rows, columns, dtype, seed):
    low, high = {uint8: (0, 256), int8: (-128, 128)}.get(dtype, (-4, 5))
    return np.random.default_rng(seed).integers(low, high, (rows, columns)).astype(np.float32).astype(dtype.numpy)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64).T


def a_registers(a):
    """[warp][lane][register], from rows split as (warp, half, lane / 4) and words along K as (half, lane % 4)."""
    return aligned(np.ascontiguousarray(a).view(np.uint32).reshape(-1, 2, 8, 2, 4).transpose(0, 2, 4, 3, 1))


def from_accumulators(registers, n):
    """A matrix, from (warp, lane / 4, lane % 4) by (column / 8, row / 8, column % 2)."""
    return registers.reshape(-1, 8, 4, n // 8, 2, 2).transpose(0, 4, 1, 3, 2, 5).reshape(-1, n)


def lay_out(matrix, swizzle_bytes, transposed):
    """An operand's bytes, its descriptor without the address, and the bytes from each step along K to the next."""
    stored = np.ascontiguousarray(matrix.T if transposed else matrix).view(np.uint8)
    width = swizzle_bytes or 16
    stored = np.pad(stored, ((0, 0), (0, -stored.shape[1] % width)))
    panels = stored.reshape(len(stored), -1, width).transpose(1, 0, 2)
    panel_bytes, group_bytes = len(stored) * width, 8 * width
    leading, stride = (group_bytes, panel_bytes) if transposed and not swizzle_bytes else (panel_bytes, group_bytes)
    step = 2 * group_bytes if transposed else 32 if width > 32 else 32 // width * panel_bytes
    return (
        swizzle(panels, swizzle_bytes),
        SWIZZLE_CODES[swizzle_bytes] << 62 | stride >> 4 << 32 | leading >> 4 << 16,
        step,
    )


@pytest.mark.parametrize(("a_type", "b_type"), PAIRS, ids=str)
def test_mma_sync(execute, a_type, b_type):
    call = matrix_call(False, 8, a_type, b_type)
    a, b = random_matrix(16, call.k, a_type, 1), random_matrix(8, call.k, b_type, 2)
    b_registers, out = aligned(b.view(np.uint32).reshape(8, 2, 4).transpose(0, 2, 1)), zeros((32, 4), call.acc.numpy)
    code = f"""
    {"f32" if a_type.is_float else "i32"} acc[4] = {{7, 7, 7, 7}};
    const Words<4> left = load_global<Words<4>>(a + 4 * thread);
    const Words<2> right = load_global<Words<2>>(b + 2 * thread);
    {call.name}(acc, left.word, right.word);
    for (int i = 0; i < 4; i++) store_global(c + 4 * thread + i, acc[i]);"""
    execute(code, a_registers(a), b_registers, out, calls=[call])
    assert_array_equal(from_accumulators(out, 8), 7 + product(a, b))


def run_wgmma(execute, call, a, b, swizzle_bytes):
    """Two steps along K, of which the first must ignore what the accumulators hold."""
    image, numbers, out = zeros(IMAGE_BYTES, np.uint8), zeros(4, np.uint64), zeros((128, call.n // 2), call.acc.numpy)
    for i, (matrix, offset, transposed) in enumerate([(a, 0, call.a_transposed), (b, B_OFFSET, call.b_transposed)]):
        data, descriptor, step = lay_out(matrix, swizzle_bytes, transposed)
        image[offset : offset + data.size] = data
        numbers[2 * i : 2 * i + 2] = descriptor + (offset >> 4), step >> 4
    registers = aligned([a_registers(half) for half in np.hsplit(a, 2)])
    left = "left[k].word" if call.a_in_registers else "numbers[0] + k * numbers[1]"
    code = f"""
    for (u32 i = 16 * thread; i < {IMAGE_BYTES}; i += 2048) store_shared(shared + i, load_global<Words<4>>(a + i));
    fence_async_shared();
    sync_threads(0, 128);
    u64 numbers[4];
    TW_UNROLL for (int i = 0; i < 4; i++) numbers[i] = load_global<u64>(b + i) + (i % 2 ? 0 : shared >> 4);
    Words<4> left[2] = {{load_global<Words<4>>(c + 4 * thread), load_global<Words<4>>(c + 512 + 4 * thread)}};
    {"f32" if call.a.is_float else "i32"} acc[{call.n // 2}];
    TW_UNROLL for (int i = 0; i < {call.n // 2}; i++) acc[i] = 99, pin(acc[i]);
    mma_fence();
    TW_UNROLL for (int k = 0; k < 2; k++)
      {call.name}(acc, {left}, numbers[2] + k * numbers[3], k > 0);
    mma_commit();
    mma_wait<0>();
    TW_UNROLL for (int i = 0; i < {call.n // 2}; i++)
      pin(acc[i]), store_global(d + {call.n // 2} * thread + i, acc[i]);"""
    execute(code, image, numbers, registers, out, threads=128, shared_bytes=IMAGE_BYTES, calls=[call])
    return from_accumulators(out, call.n)


WGMMA_CALLS = [
    *(matrix_call(True, 24, *pair, a_in_registers=in_registers) for pair in PAIRS for in_registers in (False, True)),
    matrix_call(True, 8, float16, float16, b_transposed=True),
    matrix_call(True, 176, bfloat16, bfloat16, b_transposed=True),
    matrix_call(True, 256, bfloat16, bfloat16, a_in_registers=False, a_transposed=True),
    matrix_call(True, 128, float16, float16, a_in_registers=False, a_transposed=True, b_transposed=True),
]


@pytest.mark.parametrize("swizzle_bytes", SWIZZLE_CODES)
@pytest.mark.parametrize("call", WGMMA_CALLS, ids=lambda call: call.name)
def test_wgmma(execute, call, swizzle_bytes):
    a, b = random_matrix(64, 2 * call.k, call.a, 1), random_matrix(call.n, 2 * call.k, call.b, 2)
    assert_array_equal(run_wgmma(execute, call, a, b, swizzle_bytes), product(a, b))


def test_tfloat32_operands_are_truncated(execute):
    call = matrix_call(True, 24, tfloat32, tfloat32, a_in_registers=False)
    a, b = np.full((64, 16), 1 + 2**-10 + 2**-11 + 2**-12, np.float32), np.ones((24, 16), np.float32)
    assert_array_equal(run_wgmma(execute, call, a, b, 128), 16 * (1 + 2**-10))


GEMM = """
const u32 SLOT = 24576, full = shared + 3 * SLOT + 16384, empty = full + 24, group = thread / 128;
if (thread < 3) barrier_init(full + 8 * thread, 1), barrier_init(empty + 8 * thread, 8), fence_async_shared();
sync_threads(0, 384);
u32 turn = 0;
if (group == 0) {
  shrink_registers<40>();
  if (thread == 0)
    for (u32 tile = block_index(0); tile < 12; tile += block_count())
      for (i32 k = 0; k < 320; k += 64, turn++) {
        const u32 slot = turn % 3;
        barrier_wait(empty + 8 * slot, turn / 3 % 2 ^ 1);
        barrier_arrive_expecting(full + 8 * slot, SLOT);
        tensor_load(shared + SLOT * slot, params.map[0], full + 8 * slot, k, tile / 4 * 128);
        tensor_load(shared + SLOT * slot + 16384, params.map[1], full + 8 * slot, tile % 4 * 64, k);
      }
  return;
}
grow_registers<232>();
const u32 half = group - 1, lane = thread % 32, panel = shared + 3 * SLOT + 8192 * half;
auto operand = [](u32 address) { return address >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62; };
auto release = [&](u32 turn) { if (lane == 0) barrier_arrive(empty + 8 * (turn % 3)); };
for (u32 tile = block_index(0); tile < 12; tile += block_count()) {
  f32 acc[32];
  for (u32 k = 0; k < 5; k++, turn++) {
    const u32 slot = shared + SLOT * (turn % 3);
    barrier_wait(full + 8 * (turn % 3), turn / 3 % 2);
    mma_fence();
    TW_UNROLL for (u32 i = 0; i < 4; i++)
      mma_async_m64n64k16_bfloat16_nt(acc, operand(slot + 8192 * half + 32 * i),
                                      operand(slot + 16384 + 2048 * i), k + i > 0);
    mma_commit();
    mma_wait<1>();
    if (k > 0) release(turn - 1);
  }
  mma_wait<0>();
  TW_UNROLL for (int i = 0; i < 32; i++) pin(acc[i]);
  release(turn - 1);
  if (thread % 128 == 0) tensor_store_wait_read<0>();
  sync_threads(group, 128);
  const u32 row = thread % 128 / 32 * 16 + lane % 16;
  TW_UNROLL for (u32 j = 0; j < 4; j++) {
    u32 w[4];
    TW_UNROLL for (u32 i = 0; i < 4; i++) w[i] = to_float16_pair(acc[8 * j + 2 * i], acc[8 * j + 2 * i + 1]);
    store_matrices(panel + 128 * row + 16 * ((2 * j + lane / 16) ^ row % 8), w);
  }
  fence_async_shared();
  sync_threads(group, 128);
  if (thread % 128 == 0)
    tensor_store(params.map[2], panel, tile % 4 * 64, tile / 4 * 128 + 64 * half), tensor_store_commit();
}
if (thread % 128 == 0) tensor_store_wait<0>();
"""


def gemm_is_right(execute, code):
    a, b = aligned(random_matrix(300, 296, bfloat16, 1)), aligned(random_matrix(296, 200, bfloat16, 2))
    out = zeros((300, 200), np.float16)
    maps = [TensorMap(i, 2, (1, 0), (64, rows), 128) for i, rows in enumerate([128, 64, 64])]
    calls = [matrix_call(True, 64, bfloat16, bfloat16, a_in_registers=False, b_transposed=True)]
    execute(code, a, b, out, threads=384, shared_bytes=90160, grid=(12, 1, 1), maps=maps, calls=calls, persistent=True)
    return np.array_equal(out, product(a, b.T))


def test_a_persistent_gemm_with_a_ring_and_roles(execute):
    assert gemm_is_right(execute, GEMM)
