"""Operands that an instruction cannot take as they are: too deep, converted on the way, or the wrong way round."""

import ml_dtypes
import numpy as np
import pytest
from matrices import BF16, Int, integers, normal, poisoned, remarks, wide

import tilewright as tw


@tw.kernel
def one_product(a, b, c, M: Int, N: Int, K: Int, PREPARE: tw.Constant):
    left, right = PREPARE(tw.load(a, (0, 0), (M, K)), tw.load(b, (0, 0), (K, N)))
    tw.store(c, (0, 0), tw.mma(left, right, tw.ones((M, N), c.dtype)))


def unchanged(left, right):
    return left, right


@pytest.mark.parametrize(
    ("dtype", "acc", "shape", "remark"),
    [
        (np.float32, np.float32, (32, 32, 2048), "in steps of 128"),
        (np.float64, np.float64, (16, 16, 1009), "in steps of 1"),
        (np.float32, np.float32, (1, 65536, 2), "in steps of 1"),
        (BF16, np.float32, (64, 64, 1000), "padded with zeros from 200 to 208"),
        (np.int8, np.int32, (64, 32, 48), "padded with zeros from 48 to 64"),
        (ml_dtypes.float8_e4m3fn, np.float32, (16, 24, 16), "padded with zeros from 16 to 32"),
    ],
)
def test_any_depth(run, dtype, acc, shape, remark):
    m, n, k = shape
    a, b, c = integers(m, k + 8, dtype=dtype), integers(k + 8, n, dtype=dtype), poisoned(m, n, dtype=acc)
    run(one_product, (1,), a, b, c, *shape, unchanged)
    np.testing.assert_array_equal(c, wide(a[:, :k]) @ wide(b[:k]) + 1)
    assert remark in remarks(one_product, a, b, c, *shape, unchanged)


def test_deep_operands_that_are_computed(run):
    def prepare(left, right):
        ramp = (tw.arange(1024, dtype=tw.int32) % 3).astype(left.dtype)
        return left * ramp, right - tw.max(right, 0, keepdims=True)

    a, b, c = integers(64, 1024), integers(1024, 64), poisoned(64, 64)
    run(one_product, (1,), a, b, c, 64, 64, 1024, prepare)
    np.testing.assert_array_equal(c, (wide(a) * (np.arange(1024) % 3)) @ (wide(b) - wide(b).max(0)) + 1)


@pytest.mark.parametrize(
    ("right", "operand", "is_narrow"),
    [(BF16, tw.float32, True), (BF16, tw.tfloat32, True), (np.float16, tw.float32, False)],
)
def test_operands_that_were_only_widened_stay_narrow(run, right, operand, is_narrow):
    def prepare(left, right):
        return left.astype(tw.float32).T.astype(operand), right.astype(operand)

    a, b, c = normal(64, 64), (integers(64, 64, dtype=np.float32) * (1 + 2**-9)).astype(right), poisoned(64, 64)
    run(one_product, (1,), a, b, c, 64, 64, 64, prepare)
    np.testing.assert_allclose(c, wide(a).T @ wide(b) + 1, atol=3e-5)
    assert ("wgmma.m64n64k16" in remarks(one_product, a, b, c, 64, 64, 64, prepare)) == is_narrow


def test_a_deep_operand_is_read_before_it_is_overwritten(run):
    @tw.kernel
    def clearing(a, b, c):
        left = tw.load(a, (0, 0), (64, 1024))
        tw.store(a, (0, 0), tw.zeros((64, 1024), a.dtype))
        tw.store(c, (0, 0), tw.mma(left, tw.load(b, (0, 0), (1024, 64)), tw.zeros((64, 64), tw.float32)))

    a, b, c = integers(64, 1024), integers(1024, 64), poisoned(64, 64)
    expected = wide(a) @ wide(b)
    run(clearing, (1,), a, b, c)
    np.testing.assert_array_equal(c, expected)


def test_operands_that_outlive_a_loop_and_do_not_fit_together(run):
    @tw.kernel
    def keeping(a, b, c):
        first, second = tw.load(b, (0, 0), (1024, 64)), tw.load(b, (0, 1), (1024, 64))
        for i in range(2):
            rows = tw.load(a, (i, 0), (16, 1024))
            tw.store(c, (i, 0), tw.mma(rows, second, tw.mma(rows, first, tw.zeros((16, 64), tw.float32))))

    a, b, c = integers(32, 1024, dtype=np.float32), integers(1024, 128, dtype=np.float32), poisoned(32, 64)
    run(keeping, (1,), a, b, c)
    np.testing.assert_array_equal(c, a @ (b[:, :64] + b[:, 64:]))


@tw.kernel
def converting(a, b, c, M: Int, OPERAND: tw.Constant):
    acc = tw.zeros((M, 128), c.dtype)
    for k in range(tw.cdiv(a.shape[1], 64)):
        left, right = tw.load(a, (tw.bid(0), k), (M, 64)), tw.load(b, (k, 0), (64, 128))
        acc = tw.mma(left.astype(OPERAND), right.astype(OPERAND), acc)
    tw.store(c, (tw.bid(0), 0), acc)


@pytest.mark.parametrize(
    ("left", "right", "order", "operand", "rows", "swaps"),
    [
        (np.float32, np.float32, "F", tw.tfloat32, 128, False),
        (np.float32, np.float32, "C", tw.tfloat32, 128, True),
        (np.int8, np.int8, "C", tw.int8, 128, True),
        (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fn, "C", tw.float8_e4m3fn, 64, True),
        (np.int8, np.int8, "C", tw.int8, 16, True),
        (BF16, np.int8, "F", tw.bfloat16, 128, True),
        (BF16, np.int8, "C", tw.bfloat16, 16, True),
        (np.int8, BF16, "C", tw.bfloat16, 128, False),
    ],
)
def test_a_converted_or_turned_operand_needs_no_barrier(run, left, right, order, operand, rows, swaps):
    a, b = integers(200, 336, dtype=left), np.asarray(integers(336, 112, dtype=right), order=order)
    c = poisoned(200, 112, dtype=np.int32 if operand == tw.int8 else np.float32)
    run(converting, (tw.cdiv(200, rows),), a, b, c, rows, operand)
    np.testing.assert_array_equal(c, wide(a) @ wide(b))
    compiled = tw.compile(converting, (a, b, c, rows, operand), target="sm_90")
    said = "\n".join(remark.message for remark in compiled.remarks)
    assert ("swaps its operands" in said) == swaps
    assert "ptxas" not in said
    assert "sync_threads(1" not in compiled.source


@pytest.mark.parametrize("keeps_exact", [False, True])
def test_loads_round_to_the_nearest_even_tfloat32_only_for_its_users(run, keeps_exact):
    def prepare(left, right):
        return left.astype(tw.tfloat32), right.astype(tw.tfloat32)

    @tw.kernel
    def rounding(a, b, c):
        left = tw.load(a, (0, 0), (64, 64))
        acc = -left if keeps_exact else tw.zeros((64, 64), tw.float32)
        tw.store(c, (0, 0), acc + tw.mma(*prepare(left, tw.load(b, (0, 0), (64, 64))), tw.zeros((64, 64), tw.float32)))

    quarters = np.arange(64 * 64).reshape(64, 64) / 4
    a, c = (1 + quarters / 1024).astype(np.float32), poisoned(64, 64)
    run(rounding, (1,), a, np.eye(64, dtype=np.float32).T, c)
    np.testing.assert_array_equal(c, 1 + np.round(quarters) / 1024 - a * keeps_exact)


@pytest.mark.parametrize(("rows", "size"), [(16, 128), (32, 512), (64, 512)])
def test_attention_with_few_queries(run, rows, size):
    @tw.kernel
    def decode(q, k, v, out):
        query = tw.load(q, (tw.bid(0), 0), (rows, size))
        acc, total = tw.zeros((rows, size), tw.float32), tw.zeros((rows, 1), tw.float32)
        for j in range(k.shape[0] // 64):
            scores = tw.mma(query, tw.load(k, (j, 0), (64, size)).T, tw.zeros((rows, 64), tw.float32))
            weights = tw.exp(scores / 32)
            total += tw.sum(weights, 1, keepdims=True)
            acc = tw.mma(weights.astype(v.dtype), tw.load(v, (j, 0), (64, size)), acc)
        tw.store(out, (tw.bid(0), 0), acc / total)

    q, k, v, out = (
        normal(3 * rows, size),
        normal(256, size, seed=1),
        normal(256, size, seed=2),
        poisoned(3 * rows, size),
    )
    run(decode, (3,), q, k, v, out)
    weights = np.exp(wide(q) @ wide(k).T / 32)
    np.testing.assert_allclose(out, weights @ wide(v) / weights.sum(1, keepdims=True), atol=5e-3)
    said = remarks(decode, q, k, v, out)
    assert "mma.sync" not in said
    assert "load cannot run ahead" not in said


@tw.kernel
def few_rows(x, w, c, SHARED: tw.Constant[bool]):
    i, j, acc = tw.bid(1) if SHARED else 0, tw.bid(0), tw.zeros((8, 64), tw.float32)
    for k in range(tw.cdiv(x.shape[1], 64)):
        acc = tw.mma(tw.load(x, (i, k), (8, 64)), tw.load(w, (k, j), (64, 64)), acc)
    tw.store(c, (i, j), acc)


@pytest.mark.parametrize("shared", [False, True])
def test_only_weights_that_no_other_block_reads_leave_l2_first(run, shared):
    x, w, c = integers(8, 192), integers(192, 128), poisoned(8, 128)
    run(few_rows, (2,), x, w, c, shared)
    np.testing.assert_array_equal(c, wide(x) @ wide(w))
    source = tw.compile(few_rows, (x, w, c, shared), target="sm_90").source
    assert source.count("tensor_load_once(shared") == (not shared)
