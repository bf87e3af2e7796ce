"""Loops on targets that have no loader. sm_86 has the least shared memory, and Hopper can stand in for it."""

import math

import attention
import matmul
import numpy as np
import pytest
from checking import exact_attention
from matrices import BF16, integers, normal, poisoned, wide

import tilewright as tw
from tilewright._analysis.pricing import price
from tilewright._analysis.profiles import named_profile

TARGETS = ["emulate:sm_86", pytest.param("sm_86", marks=pytest.mark.gpu)]
on_sm_86 = pytest.mark.parametrize("target", TARGETS, indirect=True)
#: No step, fewer than the ring has slots, and enough to go round it.
STEPS = (0, 1, 2, 8, 9)


def said(target, kernel, *arguments):
    return "\n".join(remark.message for remark in tw.compile(kernel, arguments, target=target).remarks)


def multiply(a, b, k, acc):
    return tw.mma(tw.load(a, (0, k), (32, 32)), tw.load(b, (k, 0), (32, 32)), acc)


@tw.kernel
def strided(a, b, c, table, steps):
    acc = tw.zeros((32, 32), tw.float32)
    for k in range(1, 1 + steps * table.shape[1], table.shape[1]):
        acc = multiply(a, b, k, acc)
    tw.store(c, (0, 0), acc)


@tw.kernel
def linked(a, b, c, table, steps):
    acc, k, count = tw.zeros((32, 32), tw.float32), 0, 0
    while count < steps:
        acc = multiply(a, b, k, acc)
        k, count = tw.load(table, (k, 0), ()), count + 1
    tw.store(c, (0, 0), acc)


@tw.kernel
def sparse(a, b, c, table, steps):
    acc = tw.zeros((32, 32), tw.float32)
    for k in range(steps):
        if tw.load(table, (k, 0), ()) % 3:
            acc = multiply(a, b, k, acc)
    tw.store(c, (0, 0), acc)


@tw.kernel
def gathered(a, b, c, table, steps):
    acc, span = tw.zeros((32, 32), tw.float32), tw.arange(32, dtype=tw.int32)
    columns = span[None, :]
    for k in range(steps):
        rows = tw.gather(table, (k + span // 32, 0)) * 32 + span
        acc = tw.mma(tw.gather(a, (span[:, None], columns)), tw.gather(b, (rows[:, None], span[None, :])), acc)
        columns += 32
    tw.store(c, (0, 0), acc)


@tw.kernel
def paged(a, b, c, table, steps):
    acc = tw.zeros((32, 32), tw.float32)
    for k in range(steps):
        page = 2 * tw.load(table, (k, 0), ())
        joined = tw.cat((tw.load(b, (page, 0), (16, 32)), tw.load(b, (page + 1, 0), (16, 32))), 0)
        acc = tw.mma(tw.load(a, (0, k), (32, 32)), joined, acc)
    tw.store(c, (0, 0), acc)


@tw.kernel
def resumed(a, b, c, table, steps):
    acc, middle = tw.zeros((32, 32), tw.float32), 2 * (steps % 4)
    for k in range(1, middle):
        acc = multiply(a, b, tw.load(table, (k, 0), ()), acc)
    for k in range(middle, steps):
        acc = multiply(a, b, tw.load(table, (k, 0), ()), acc)
    tw.store(c, (0, 0), acc)


NEXT = np.int32([(7 * k + 5) % 20 for k in range(20)])


def chain(steps):
    return [0, *(NEXT[k] for k in chain(steps - 1))] if steps else []


#: For each kernel, the tiles of `a` and of `b` that it multiplies in a loop of `n` steps.
WALKS = {
    strided: lambda n: [(1 + 2 * k, 1 + 2 * k) for k in range(n)],
    linked: lambda n: [(k, k) for k in chain(n)],
    sparse: lambda n: [(k, k) for k in range(n) if NEXT[k] % 3],
    gathered: lambda n: [(k, NEXT[k]) for k in range(n)],
    resumed: lambda n: [(NEXT[k], NEXT[k]) for k in (*range(1, 2 * (n % 4)), *range(2 * (n % 4), n))],
    paged: lambda n: [(k, NEXT[k]) for k in range(n)],
}


@on_sm_86
@pytest.mark.parametrize("kernel", WALKS, ids=lambda kernel: kernel._pyfunc.__name__)
def test_loads_run_ahead_wherever_their_positions_can_be_foreseen(run, target, kernel):
    a, b, table = integers(32, 640), integers(640, 32), np.stack([NEXT, NEXT], 1)
    for steps in STEPS:
        run(kernel, (1,), a, b, c := poisoned(32, 32), table, steps)
        terms = (wide(a[:, 32 * i : 32 * i + 32]) @ wide(b[32 * j : 32 * j + 32]) for i, j in WALKS[kernel](steps))
        np.testing.assert_array_equal(c, sum(terms, np.zeros((32, 32))))
    remarks = said(target, kernel, a, b, c, table, 1)
    assert "runs ahead in a software pipeline" in remarks and "cannot" not in remarks


@tw.kernel
def running(a, b, c, steps):
    acc = tw.zeros((32, 32), tw.float32)
    for k in range(steps):
        acc = multiply(a, b, k, acc)
        tw.store(b, (k + 1, 0), (acc % 3).astype(b.dtype))
    tw.store(c, (0, 0), acc)


@on_sm_86
def test_a_load_waits_for_the_step_that_writes_its_tile(run, target):
    a, b, c, expected = integers(32, 160), integers(192, 32), poisoned(32, 32), np.zeros((32, 32))
    for k in range(5):
        expected += wide(a[:, 32 * k : 32 * k + 32]) @ (expected % 3 if k else wide(b[:32]))
    run(running, (1,), a, b, c, 5)
    np.testing.assert_array_equal(c, expected)
    assert "cannot run ahead: the kernel may also write this memory" in said(target, running, a, b, c, 5)


@tw.kernel
def continued(a, b, c, steps):
    acc, k = tw.load(c, (0, 0), (32, 32)), 0
    while k < steps:
        acc, k = multiply(a, b, k, acc), k + 1
    for k in range(steps):
        acc = multiply(a, b, k, acc)
    tw.store(c, (0, 0), acc)


@on_sm_86
def test_a_loop_with_no_steps_leaves_its_sum_alone(run, target):
    a, b, c = integers(32, 64), integers(64, 32), np.full((32, 32), -0.0, np.float32)
    run(continued, (1,), a, b, c, 0)
    assert np.signbit(c).all()
    run(continued, (1,), a, b, c, 2)
    np.testing.assert_array_equal(c, 2 * wide(a) @ wide(b))


@on_sm_86
@pytest.mark.parametrize(
    ("tile", "depth", "words"),
    [((128, 256, 64), 200, "of 2 slots"), ((64, 64, 512), 1100, "in steps of"), ((32, 48, 32), 135, "of 6 slots")],
    ids=["Hopper's tile", "a step too deep", "an odd pitch"],
)
def test_products_fit_the_card(run, target, tile, depth, words):
    a, b, c = integers(136, depth), integers(depth, 264), poisoned(136, 264)
    run(matmul.matmul_kernel, (tw.cdiv(136, tile[0]), tw.cdiv(264, tile[1])), a, b, c, *tile)
    np.testing.assert_array_equal(c, wide(a) @ wide(b))
    assert words in said(target, matmul.matmul_kernel, a, b, c, *tile)


@on_sm_86
def test_attention_that_leaves_no_room_for_a_ring_runs_as_halves(run, target):
    q, k, v = (normal(1, 1, length, 256, seed=seed) for seed, length in enumerate((130, 200, 200)))
    out = poisoned(*q.shape, dtype=BF16)
    arguments = q, k, v, out, math.log2(math.e) / 16, True, 128, 64, 256
    run(attention.attention_kernel, (2, 1, 1), *arguments)
    np.testing.assert_allclose(wide(out), exact_attention(wide(q), wide(k), wide(v), window=200), atol=0.02)
    assert "shared memory is short, so a block is cut in 2" in said(target, attention.attention_kernel, *arguments)


@pytest.mark.parametrize(
    ("target_name", "kernel", "shape", "constants"),
    [
        ("sm_80", matmul.matmul_kernel, [(256, 256)] * 3, (128, 256, 64)),
        ("sm_120", attention.attention_kernel, [(1, 1, 256, 128)] * 4, (1.0, True, 128, 128, 128)),
    ],
    ids=["matmul", "attention"],
)
def test_the_examples_take_every_fast_path_and_spill_nothing(target_name, kernel, shape, constants):
    compiled = tw.compile(kernel, (*(np.zeros(each, BF16) for each in shape), *constants), target=target_name)
    assert [str(remark) for remark in compiled.remarks if remark.declined] == []
    assert compiled.resources.spill_bytes == 0


@pytest.mark.parametrize(("device", "peak_tflops"), {"a100": 312, "rtx4090": 165, "rtx5090": 210}.items())
def test_the_model_prices_a_card_s_own_plan(device, peak_tflops):
    a, c = (tw.ArrayDescription((4096, columns), "bfloat16") for columns in (1024, 4096))
    priced = price(matmul.matmul_kernel, (32, 16), (a, a.T, c, 128, 256, 64), named_profile(device))
    assert 0.5 < 2 * 4096**2 * 1024 / priced.time_us / 1e6 / peak_tflops < 1
    # The fills past the loop's end read nothing.
    read_bytes = sum(traffic.l2_bytes for each, traffic in priced.prediction.replay.traffic.items() if each.reads)
    assert read_bytes == pytest.approx((128 + 256) * 1024 * 2, rel=0.02)
