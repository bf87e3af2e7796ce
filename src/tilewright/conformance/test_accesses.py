"""Each way to read and write an array, for every dtype, against NumPy's indexing."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.conformance._samples import STORABLE, assert_same, sample

Order, Scope = tw.MemoryOrder, tw.MemoryScope


@tw.kernel
def read(a, rows, out, one, fill):
    i, j = tw.load(rows, 0, 4), tw.arange(16, dtype=tw.int32)
    padding, raw = tw.load(fill, 0, ()), a.get_raw_memory()
    results = out.tiled_view((4, 16))
    results.store((0, 0), tw.load(a, (one, one), (4, 16)))
    results.store((1, 0), tw.load(a, (one, 0), (4, 16), order="F"))
    results.store((2, 0), tw.load(a, (0, one), (4, 16), memory_order=Order.ACQUIRE, memory_scope=Scope.DEVICE))
    results.store((3, 0), tw.load_at(a, (one + 2, one + 4), (4, 16)))
    results.store((4, 0), a.tiled_view((4, 16), traversal_steps=(3, 5)).load((one, 2)))
    results.store((5, 0), tw.gather(a, (i[:, None], j + 20), mask=j != 1, padding_value=padding))
    results.store((6, 0), tw.load_advanced_indexing(a, (i % 5, tw.Slice(one, 16))))
    results.store((7, 0), raw.load_offset(i[:, None] * a.strides[0] + j, mask=j != 1, padding_value=padding))
    results.store((8, 0), tw.load(a.slice(0, one, 7).slice(1, 3, 30), (0, 0), (4, 16)))


@pytest.mark.parametrize("dtype", STORABLE, ids=str)
def test_reads(run, dtype):
    a, fill, out = sample(dtype, (16, 32)), np.ones(1, dtype), np.zeros((36, 16), dtype)
    rows = np.int32([4, 0, 99, 2])
    run(read, 1, a, rows, out, 1, fill)
    padded = np.ones((100, 48), dtype)
    padded[:16, :32] = a
    gathered, offsets = padded[rows, 20:36], padded[rows, :16]
    gathered[:, 1] = offsets[:, 1] = fill
    tiles = [a[4:8, 16:], a.T[4:8], a[:4, 16:], a[3:7, 5:21], a[3:7, 10:26], gathered, a[rows % 5, 1:17], offsets]
    assert_same(out, np.concatenate([*tiles, a[1:5, 3:19]]))


@tw.kernel
def write(source, rows, outs, one):
    tile, i, j = tw.load(source, (0, 0), (4, 16)), tw.load(rows, 0, 4), tw.arange(16, dtype=tw.int32)
    tw.store(outs[0], (one, one), tile)
    tw.store(outs[1], (one, 0), tile, order="F", memory_order=Order.RELEASE, memory_scope=Scope.SYS)
    tw.store_at(outs[2], (-one, one + 8), tile)
    outs[3].tiled_view((4, 16), traversal_steps=(3, 5)).store((one, 1), tile)
    tw.scatter(outs[4], (i[:, None], j + 10), tile, mask=j != 1)
    tw.store_advanced_indexing(outs[5], (i, tw.Slice(one + 7, 16)), tile)
    outs[6].get_raw_memory().store_offset(i[:, None] * outs[6].strides[0] + j, tile, mask=j != 1)


@pytest.mark.parametrize("dtype", STORABLE, ids=str)
def test_writes(run, dtype):
    tile, buffer = sample(dtype, (4, 16)), sample(dtype, (7, 16, 32), seed=1)
    rows, columns = np.int32([4, 0, 9, 2]), np.delete(np.arange(16), 1)
    wanted = buffer.copy()
    wanted[0, 4:8, 16:] = wanted[3, 3:7, 5:21] = wanted[5, rows, 8:24] = tile
    wanted[1, :, 4:8], wanted[2, :3, 9:25] = tile.T, tile[1:]
    wanted[4, rows[:, None], columns + 10] = wanted[6, rows[:, None], columns] = tile[:, columns]
    wanted[:, 7:], wanted[:, :, 23:] = buffer[:, 7:], buffer[:, :, 23:]
    run(write, 1, tile, rows, tuple(buffer[:, :7, :23]), 1)
    assert_same(buffer, wanted)


def test_the_grid_and_its_dependencies(run):
    @tw.kernel
    def count(a, out):
        tw.grid_dependency_control_wait()
        tw.grid_dependency_control_launch_dependents()
        tw.store(out, tw.bid(0), tw.load(out, tw.bid(0), ()) + tw.num_tiles(a, 0, 4) * tw.num_blocks(0))

    out = np.arange(3, dtype=np.int32)
    run(count, 3, np.zeros(17), out)
    assert out.tolist() == [15, 16, 17]


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda a: a.foreign_pointer, "foreign"),
        (lambda a: tw.Array.from_foreign(0, a.shape, a.strides), "foreign"),
        (lambda a: tw.foreign_pointer_dtype(a.dtype), "foreign"),
        (lambda a: tw.multicast_store(a, 0, 1), "multicast"),
        (lambda a: tw.multicast_atomic_store_add(a, 0, 1), "multicast"),
        (lambda a: tw.multicast_atomic_store_max(a, 0, 1), "multicast"),
        (lambda a: tw.multicast_atomic_store_min(a, 0, 1), "multicast"),
        (lambda a: tw.multicast_atomic_store_and(a, 0, 1), "multicast"),
        (lambda a: tw.multicast_atomic_store_or(a, 0, 1), "multicast"),
        (lambda a: tw.multicast_atomic_store_xor(a, 0, 1), "multicast"),
        (lambda a: tw.multicast_array_from_torch_symmetric_memory(a, None), "multicast"),
    ],
)
def test_what_is_left_out_says_so(use, words):
    @tw.kernel
    def attempt(a):
        use(a)

    with pytest.raises(tw.TileUnsupportedFeatureError, match=f"{words}.*left out"):
        attempt[1](np.zeros(4))
