"""TMA, cp.async, ldmatrix and stmatrix, on the emulator and on the card."""

import math

import numpy as np
import pytest
from handwritten import aligned, swizzle, zeros
from numpy.testing import assert_array_equal

from tilewright._backends.gpu.interface import TensorMap

# Shapes, boxes and starts run outermost first here, as in NumPy.
BOXES = {
    "rank 1": (np.uint32, (100,), (64,), 0, [(0,), (64,), (-8,), (200,)]),
    "rank 2": (np.uint16, (21, 72), (16, 24), 0, [(0, 0), (13, 56), (-3, -8)]),
    "swizzle 32": (np.uint8, (21, 80), (16, 32), 32, [(1, 16), (13, 64)]),
    "swizzle 64": (np.uint64, (21, 20), (16, 8), 64, [(1, 2), (13, 16)]),
    "swizzle 128": (np.uint16, (21, 136), (16, 64), 128, [(1, 8), (13, 128), (-5, -16)]),
    "rank 3": (np.uint32, (3, 10, 40), (2, 8, 32), 128, [(0, 0, 0), (2, 5, 32), (-1, 0, 4)]),
    "rank 4": (np.uint16, (3, 4, 5, 16), (2, 1, 4, 16), 0, [(1, 3, 2, 8)]),
    "rank 5": (np.uint8, (2, 3, 4, 5, 32), (2, 2, 2, 4, 16), 0, [(1, 0, 3, 2, 16), (0, -1, 0, 0, 0)]),
}


def random_array(shape, dtype):
    return aligned(np.random.default_rng(0).integers(1, np.iinfo(dtype).max, shape, dtype))


def tensor_map(array, box, swizzle_bytes):
    return TensorMap(0, array.itemsize, tuple(reversed(range(array.ndim))), box[::-1], swizzle_bytes)


def coordinates(rank):
    return ", ".join(f"load_global<i32>(c + {axis})" for axis in reversed(range(rank)))


def load_box(execute, array, box, swizzle_bytes, start, offset=0):
    """The bytes of shared memory from the start of the buffer to the end of the box."""
    size = math.prod(box) * array.itemsize
    image = zeros(offset + size, np.uint8)
    code = f"""
    const u32 barrier = shared + 8192;
    if (thread == 0) barrier_init(barrier, 1), fence_async_shared();
    sync_threads(0, 32);
    if (thread == 0) {{
      prefetch_tensor_map(params.map[0]);
      barrier_arrive_expecting(barrier, {size});
      tensor_load(shared + {offset}, params.map[0], barrier, {coordinates(len(box))});
    }}
    barrier_wait(barrier, 0);
    for (u32 i = {offset} + thread; i < {image.size}; i += 32) store_global(b + i, load_shared<u8>(shared + i));"""
    execute(
        code, array, image, aligned(np.int32(start)), shared_bytes=8200, maps=[tensor_map(array, box, swizzle_bytes)]
    )
    return image


def store_box(execute, array, image, box, swizzle_bytes, start):
    code = f"""
    for (u32 i = thread; i < {image.size}; i += 32) store_shared(shared + i, load_global<u8>(b + i));
    fence_async_shared();
    sync_threads(0, 32);
    if (thread == 0) {{
      tensor_store(params.map[0], shared, {coordinates(len(box))});
      tensor_store_commit();
      tensor_store_wait_read<0>();
    }}"""
    arrays = (array, aligned(image), aligned(np.int32(start)))
    execute(code, *arrays, shared_bytes=image.size, maps=[tensor_map(array, box, swizzle_bytes)])


@pytest.mark.parametrize("case", BOXES)
def test_tensor_load_swizzles_and_fills_with_zeros(execute, case):
    dtype, shape, box, swizzle_bytes, starts = BOXES[case]
    array = random_array(shape, dtype)
    for start in starts:
        inside = [np.arange(first, first + side) for first, side in zip(start, box, strict=True)]
        indices = [np.where((i >= 0) & (i < extent), i, extent) for i, extent in zip(inside, shape, strict=True)]
        expected = np.pad(array, (0, 1))[np.ix_(*indices)]
        assert_array_equal(load_box(execute, array, box, swizzle_bytes, start), swizzle(expected, swizzle_bytes))


@pytest.mark.parametrize("case", BOXES)
def test_tensor_store_swizzles_and_clips(execute, case):
    dtype, shape, box, swizzle_bytes, starts = BOXES[case]
    tile = random_array(box, dtype)
    for start in (start for start in starts if min(start) >= 0):
        array = zeros(shape, dtype)
        store_box(execute, array, swizzle(tile, swizzle_bytes), box, swizzle_bytes, start)
        expected = np.zeros(
            [first + side + extent for first, side, extent in zip(start, box, shape, strict=True)], dtype
        )
        expected[tuple(slice(first, first + side) for first, side in zip(start, box, strict=True))] = tile
        assert_array_equal(array, expected[tuple(map(slice, shape))])


def test_the_swizzle_follows_the_address_not_the_row(execute):
    array = random_array((8, 128), np.uint8)
    image = load_box(execute, array, (8, 128), 128, (0, 0), offset=384)
    assert_array_equal(image, swizzle(np.pad(array, ((3, 0), (0, 0))), 128))


def test_a_load_clips_at_the_element_and_takes_axes_in_any_order(execute):
    array = random_array((6, 5, 16), np.uint16)[:, :, :13]
    out = zeros((5, 6, 16), np.uint16)
    code = """
    if (thread == 0) barrier_init(shared + 1024, 1), fence_async_shared();
    sync_threads(0, 32);
    if (thread == 0)
      tensor_load(shared, params.map[0], shared + 1024, 0, 0, 0), barrier_arrive_expecting(shared + 1024, 960);
    barrier_wait(shared + 1024, 0);
    for (u32 i = thread; i < 480; i += 32) store_global(b + i, load_shared<u16>(shared + 2 * i));"""
    execute(code, array, out, shared_bytes=1032, maps=[TensorMap(0, 2, (2, 0, 1), (16, 6, 5), 0)])
    assert_array_equal(out, np.pad(array, ((0, 0), (0, 0), (0, 3))).transpose(1, 0, 2))


def test_a_store_overruns_a_ragged_row_up_to_sixteen_bytes(execute):
    whole = aligned(np.full((4, 64), 99, np.uint8))
    view, ones = whole[:, :34], np.ones(4 * 64, np.uint8)
    store_box(execute, view, ones[:192], (3, 64), 0, (0, 0))
    assert (whole[:3, :34] == 1).all() and (whole[:3, 34:48] != 99).all()
    assert (whole[:, 48:] == 99).all() and (whole[3] == 99).all()


@pytest.mark.parametrize("size", [4, 8, 16])
def test_copy_async_fills_with_zeros_and_finishes_by_groups(execute, size):
    source, out = random_array((2, 32, size), np.uint8), zeros((2, 32, size), np.uint8)
    code = f"""
    for (u32 half = 0; half < 2; half++) {{
      const u32 at = (32 * half + thread) * {size};
      copy_async<{size}>(shared + at, a + at, thread % {size + 1});
      copy_commit();
    }}
    copy_wait<1>();
    store_global(b + thread * {size}, load_shared<Words<{size // 4}>>(shared + thread * {size}));
    copy_wait<0>();
    store_global(b + (32 + thread) * {size}, load_shared<Words<{size // 4}>>(shared + (32 + thread) * {size}));"""
    execute(code, source, out, shared_bytes=source.size)
    assert_array_equal(out, source * (np.arange(size) < np.arange(32)[:, None] % (size + 1)))


def fragments(matrices):
    """Four 8x8 matrices as [lane][register][half]."""
    return matrices.reshape(4, 32, 2).transpose(1, 0, 2)


@pytest.mark.parametrize("suffix", ["", "_transposed"])
def test_ldmatrix_and_stmatrix(execute, suffix):
    rows, registers, stored = random_array((32, 8), np.uint16), zeros((32, 4, 2), np.uint16), zeros((32, 8), np.uint16)
    code = f"""
    store_shared(shared + 16 * thread, load_global<Words<4>>(a + 8 * thread));
    sync_warp();
    Words<4> w;
    load_matrices{suffix}(w.word, shared + 16 * (5 * thread % 32));
    store_global(b + 8 * thread, w);
    store_matrices{suffix}(shared + 512 + 16 * (31 - thread), w.word);
    sync_warp();
    store_global(c + 8 * thread, load_shared<Words<4>>(shared + 512 + 16 * thread));"""
    execute(code, rows, registers, stored, shared_bytes=1024)
    matrices = rows[5 * np.arange(32) % 32].reshape(4, 8, 8)
    assert_array_equal(registers, fragments(matrices.transpose(0, 2, 1) if suffix else matrices))
    assert_array_equal(stored[::-1], matrices.reshape(32, 8))
