"""Small kernels that once failed, and that the generator's whole numbers cannot stand for."""

import numpy as np

import tilewright as tw


@tw.kernel
def skip_by_score(a, b, scores, out, taken):
    acc = tw.zeros((128, 64), tw.float32)
    for j in range(tw.num_tiles(scores, 0, (1024,))):
        if tw.sum(tw.load(scores, (j,), (1024,))) > 0:
            acc = tw.mma(tw.load(a, (0, j), (128, 64)), tw.load(b, (j, 0), (64, 64)), acc)
            tw.store(taken, (j,), 1)
    tw.store(out, (0, 0), acc)


def test_a_branch_on_a_rounded_sum_is_decided_once(run):
    """The sums are zero but for rounding, so a loader that repeated them would load for other steps."""
    steps = 60
    scores = np.random.default_rng(0).standard_normal((steps, 1024)).astype(np.float32)
    scores -= scores.mean(1, keepdims=True)
    a = np.ones((128, steps * 64), np.float16)
    b = np.arange(steps, dtype=np.float16).repeat(64 * 64).reshape(-1, 64)
    out, taken = np.zeros((128, 64), np.float32), np.zeros(steps, np.int32)
    run(skip_by_score, (1,), a, b, scores.ravel(), out, taken)
    assert 0 < taken.sum() < steps
    np.testing.assert_array_equal(out, 64 * (taken @ np.arange(steps)))
