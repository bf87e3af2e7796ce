"""The probes do the work that they are credited with."""

import numpy as np
import pytest

import tilewright as tw
from tilewright._calibration import kernels

pytestmark = pytest.mark.parametrize("target", ["cpu", pytest.param("sm_90", marks=pytest.mark.gpu)], indirect=True)
ELEMS = kernels.THREADS * kernels.ELEMS_PER_THREAD


def integers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(4, size=shape).astype(dtype)


def test_streams_touch_every_element(run):
    x = integers(3 * kernels.CHUNK_ELEMS)
    sums, copied = np.zeros(3, np.float32), np.zeros_like(x)
    run(kernels.read, 3, x, sums)
    run(kernels.copy, 3, x, copied)
    assert (sums == x.reshape(3, -1).sum(1)).all() and (copied == x).all()


def test_teams_go_round_from_starts_and_by_strides_of_their_own(run):
    x, out = integers(5 * kernels.BURST_ROWS, kernels.BURST_COLUMNS), np.zeros((4, kernels.BURST_COLUMNS), np.float32)
    run(kernels.reread, 4, x, out.reshape(-1), 2, 4)
    bursts = x.reshape(5, kernels.BURST_ROWS, -1).sum(1)
    assert (out[:2] == bursts[[0, 1, 2, 3]].sum(0)).all() and (out[2:] == bursts[[2, 0, 3, 1]].sum(0)).all()


def test_each_load_of_a_chase_needs_the_one_before(run):
    offsets, out = integers(8 * 32, dtype=np.int32), np.zeros((2, 32), np.int32)
    run(kernels.chase, 2, offsets, out.reshape(-1), 6, 5)
    for found, lines in zip(out, ([0, 1, 2, 3, 4], [3, 4, 5, 0, 1]), strict=True):
        offset = 0
        for line in lines:
            offset = offsets[32 * line + np.arange(32) + offset]
        assert (found == offset).all()


def test_arithmetic_is_repeated(run):
    x, out = integers(ELEMS), np.zeros(ELEMS, np.float32)
    x[0] = 1
    run(kernels.multiply_add, 1, x, out, 3)
    assert (out == x + 3 * kernels.UNROLLED).all()
    run(kernels.exponentiate, 1, x, out, 1)
    for _ in range(kernels.UNROLLED):
        x = np.exp2(-x)
    np.testing.assert_allclose(out, x, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "sums"), [(tw.float8_e4m3fn, tw.float32), (tw.int8, tw.int32)], ids=str)
def test_products(run, dtype, sums):
    x, out = integers(256, 256), np.zeros((128, 256), sums.numpy)
    factors = x.astype(dtype.numpy)
    run(kernels.repeat_product, 1, factors, out, dtype, 128, 2)
    assert (out == 2 * kernels.PRODUCTS_PER_STEP * x[:128, :128] @ x[:, 128:].T).all()
    run(kernels.matmul, (1, 1), factors[:128], factors, out, dtype, 128, sums)
    assert (out == x[:128] @ x.T).all()
