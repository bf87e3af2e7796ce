"""One matmul source, over the shapes, dtypes and strides that choose between its lowerings."""

import ml_dtypes
import numpy as np
import pytest
from matmul import matmul_kernel
from matrices import BF16, Int, integers, poisoned, remarks, wide

import tilewright as tw


def multiply(run, a, b, c, tile):
    run(matmul_kernel, (tw.cdiv(c.shape[0], tile[0]), tw.cdiv(c.shape[1], tile[1])), a, b, c, *tile)
    np.testing.assert_array_equal(wide(c), wide((wide(a) @ wide(b)).astype(c.dtype)))


def stored(array, order):
    return np.asarray(array, order=order)


@pytest.mark.parametrize("orders", ["CCC", "CFC", "FCF", "FFC"])
@pytest.mark.parametrize("tile", [(128, 256, 64), (192, 96, 32), (64, 80, 16), (32, 48, 32)])
def test_operands_and_results_in_either_order(run, tile, orders):
    arrays = integers(392, 200), integers(200, 296), poisoned(392, 296, dtype=BF16)
    multiply(run, *map(stored, arrays, orders), tile)


@pytest.mark.parametrize(
    ("tile", "instruction"),
    [
        ((256, 128, 64), "wgmma.m64n128k16"),
        ((64, 512, 32), "wgmma.m64n256k16"),
        ((128, 176, 128), "wgmma.m64n176k16"),
        ((64, 8, 64), "wgmma.m64n8k16"),
        ((256, 256, 32), "wgmma.m64n256k16"),
        ((16, 64, 64), "wgmma.m64n16k16"),
        ((16, 32, 64), "mma.sync"),
        ((16, 8, 16), "mma.sync"),
        ((5, 27, 48), "mma.sync"),
        ((96, 40, 16), "mma.sync"),
        ((32, 32, 8), "mma.sync"),
        ((64, 64, 72), "wgmma.m64n64k16"),
        ((128, 128, 1024), "along K in steps of 64"),
        ((3, 5, 7), "K is 7"),
    ],
)
def test_tile_shapes(run, tile, instruction):
    a, b, c = (
        integers(2 * tile[0] + 3, 136),
        integers(136, 8 * (tile[1] // 8 + 2)),
        poisoned(2 * tile[0] + 3, 8 * (tile[1] // 8 + 2)),
    )
    multiply(run, a, b, c, tile)
    assert instruction in remarks(matmul_kernel, a, b, c, *tile)


def test_a_hint_asks_for_multiply_adds(run):
    a, b, c, plain = (
        integers(70, 40),
        integers(40, 64),
        poisoned(70, 64),
        matmul_kernel.replace_hints(tensor_cores=False),
    )
    run(plain, (2, 1), a, b, c, 64, 64, 16)
    np.testing.assert_array_equal(c, wide(a) @ wide(b))
    assert "runs on" not in remarks(plain, a, b, c, 64, 64, 16)


@pytest.mark.parametrize("size", [(1, 1, 1), (127, 127, 127), (1, 4097, 8), (4097, 8, 1), (8, 8, 4097), (130, 264, 0)])
def test_ragged_sizes(run, size):
    m, n, k = size
    multiply(run, integers(m, k), integers(k, n), poisoned(m, n, dtype=BF16), (128, 256, 64))


@pytest.mark.parametrize("k", [8, 32, 64, 96, 160, 416])
def test_loops_shorter_and_longer_than_the_ring(run, k):
    multiply(run, integers(64, k), integers(k, 64), poisoned(64, 64), (64, 64, 32))


@pytest.mark.parametrize(
    "view",
    [np.s_[8:108, 8:58], np.s_[1:101, 3:53], np.s_[:200:2, :100:2], np.s_[100:0:-1, :50]],
    ids=["sliced", "unaligned", "strided", "reversed"],
)
def test_views_leave_their_surroundings_alone(run, view):
    c = poisoned(256, 128, dtype=BF16)
    multiply(run, integers(256, 128)[view], integers(256, 128, seed=1)[view][:50], c[view], (64, 64, 32))
    c[view] = 99
    assert (c == 99).all()


def test_an_expanded_operand(run):
    multiply(run, np.broadcast_to(integers(1, 64), (128, 64)), integers(64, 64), poisoned(128, 64), (64, 64, 32))


@tw.kernel
def typed_product(a, b, c, M: Int, N: Int, K: Int, OPERAND: tw.Constant):
    acc = tw.zeros((M, N), c.dtype)
    for k in range(tw.cdiv(a.shape[1], K)):
        acc = tw.mma(tw.load(a, (0, k), (M, K)).astype(OPERAND), tw.load(b, (k, 0), (K, N)).astype(OPERAND), acc)
    tw.store(c, (0, 0), acc)


@pytest.mark.parametrize(("rows", "b_order"), [(64, "C"), (128, "F"), (16, "C"), (32, "F")])
@pytest.mark.parametrize(
    ("source", "operand", "acc"),
    [
        (np.float16, tw.float16, np.float16),
        (np.float32, tw.tfloat32, np.float32),
        (np.float32, tw.float32, np.float32),
        (np.float64, tw.float64, np.float64),
        (np.int8, tw.int8, np.int32),
        (np.int8, tw.bfloat16, np.float32),
        (ml_dtypes.float8_e4m3fn, tw.float8_e4m3fn, np.float32),
    ],
)
def test_dtypes(run, source, operand, acc, rows, b_order):
    a, b = integers(rows, 160, dtype=source), stored(integers(160, 48, dtype=source), b_order)
    c = poisoned(rows, 48, dtype=acc)
    run(typed_product, (1,), a, b, c, rows, 48, 64, operand)
    np.testing.assert_array_equal(c, wide(a) @ wide(b))


@tw.kernel
def narrow_product(a, b, c, BK: Int, FAST: tw.Constant[bool]):
    acc = tw.zeros((128, 128), tw.float32)
    for k in range(tw.cdiv(a.shape[1], BK)):
        acc = tw.mma(tw.load(a, (0, k), (128, BK)), tw.load(b, (k, 0), (BK, 128)), acc, use_fast_acc=FAST)
    tw.store(c, (0, 0), acc)


@pytest.mark.parametrize("depth", [128, 1024])
def test_a_fast_sum_of_8_bit_floats_stays_in_the_tensor_cores(run, depth):
    a, b = (integers(128, 1280, dtype=ml_dtypes.float8_e4m3fn, seed=seed) for seed in (0, 1))
    run(narrow_product, (1,), a, b.T, c := poisoned(128, 128), depth, True)
    np.testing.assert_array_equal(c, wide(a) @ wide(b).T)
    for is_fast in (True, False):
        source = tw.compile(narrow_product, (a, b.T, c, depth, is_fast), target="sm_90").source
        assert ("acc[r] + " in source) != is_fast


@pytest.mark.parametrize(
    ("orders", "tile"), [("CCC", (128, 128, 32)), ("FFC", (64, 64, 12)), ("CFF", (32, 32, 32)), ("FCC", (50, 36, 6))]
)
def test_multiply_adds(run, tile, orders):
    arrays = integers(136, 76, dtype=np.float32), integers(76, 140, dtype=np.float32), poisoned(136, 140)
    multiply(run, *map(stored, arrays, orders), tile)


def test_a_batch_within_a_tile(run):
    @tw.kernel
    def batched(a, b, c):
        left, right = tw.load(a, (0, 0, 0), (3, 16, 16)), tw.load(b, (0, 0, 0), (3, 16, 24))
        tw.store(c, (0, 0, 0), tw.mma(left, right, tw.ones((3, 16, 24), tw.float32)))

    a, b, c = integers(3, 16, 16), integers(3, 16, 24), poisoned(3, 16, 24)
    run(batched, (1,), a, b, c)
    np.testing.assert_array_equal(c, wide(a) @ wide(b) + 1)


def test_three_groups_reduce_rows_that_straddle_warps(run):
    @tw.kernel
    def triples(a, b, c, x, sums):
        tw.store(c, (0, 0), tw.matmul(tw.load(a, (0, 0), (192, 64)), tw.load(b, (0, 0), (64, 64))))
        tw.store(sums, 0, tw.sum(tw.load(x, 0, 384).reshape((128, 3)), 1))

    a, b, c = integers(192, 64), integers(64, 64), poisoned(192, 64, dtype=BF16)
    x, sums = integers(384, dtype=np.float32), poisoned(128)
    run(triples, (1,), a, b, c, x, sums)
    np.testing.assert_array_equal(wide(c), wide(a) @ wide(b))
    np.testing.assert_array_equal(sums, x.reshape(128, 3).sum(1))


def test_accumulators_that_overflow_one_group_go_to_two(run):
    @tw.kernel
    def two_products(a, b, c):
        left, right = tw.load(a, (0, 0), (64, 64)), tw.load(b, (0, 0), (64, 256))
        first = tw.mma(left, right, tw.zeros((64, 256), tw.float32))
        second = tw.mma(left, right, tw.ones((64, 256), tw.float32))
        tw.store(c, (0, 0), first * second)

    a, b, c = integers(64, 64), integers(64, 256), poisoned(64, 256)
    run(two_products, (1,), a, b, c)
    np.testing.assert_array_equal(c, (wide(a) @ wide(b)) * (wide(a) @ wide(b) + 1))
    assert "wgmma.m64n128k16" in remarks(two_products, a, b, c)


def test_rings_that_leave_no_room_for_staging_are_kept(run):
    a, b, c = integers(192, 384), integers(384, 96), poisoned(192, 96)
    kernel = matmul_kernel.replace_hints(num_stages=2)
    run(kernel, (1, 1), a, b, c, 192, 96, 192)
    np.testing.assert_array_equal(c, wide(a) @ wide(b))
    said = remarks(kernel, a, b, c, 192, 96, 192)
    assert "ring of 2 slots" in said
    assert "store cannot use the copy engine: there is no room" in said


def test_an_accumulator_that_starts_from_memory_is_not_serialised():
    @tw.kernel
    def updating(a, b, c):
        acc = tw.load(c, (0, 0), (128, 128))
        for k in range(tw.cdiv(a.shape[1], 64)):
            acc = tw.mma(tw.load(a, (0, k), (128, 64)), tw.load(b, (k, 0), (64, 128)), acc)
        tw.store(c, (0, 0), acc)

    compiled = tw.compile(updating, (integers(128, 128), integers(128, 128), poisoned(128, 128)), target="sm_90")
    assert [remark.message for remark in compiled.remarks if "ptxas" in remark.message] == []
