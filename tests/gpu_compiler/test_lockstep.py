"""Rings that share their barriers, and kernels that start before the last has ended."""

import numpy as np
import pytest
from matrices import Int, integers, poisoned, wide

import tilewright as tw


def product(a, b, k, acc, b_first=False):
    if b_first:
        right, left = tw.load(b, (k, 0), (64, 64)), tw.load(a, (tw.bid(0), k), (128, 64))
    else:
        left, right = tw.load(a, (tw.bid(0), k), (128, 64)), tw.load(b, (k, 0), (64, 64))
    return tw.mma(left, right, acc)


@tw.kernel
def two_loops(a, b, c, TURNED: Int):
    tw.grid_dependency_control_wait()
    acc = tw.zeros((128, 64), tw.float32)
    for k in range(10):
        acc = product(a, b, k, acc)
    for k in range(10, a.shape[1] // 64):
        acc = product(a, b, k, acc, TURNED)
    tw.store(c, (tw.bid(0), 0), acc)


@pytest.mark.parametrize(("turned", "cluster"), [(0, 1), (0, 2), (1, 1)])
def test_operands_share_barriers_if_they_always_come_in_one_order(run, turned, cluster):
    a, b, c = integers(4 * 128, 21 * 64), integers(21 * 64, 64), poisoned(4 * 128, 64)
    run(kernel := two_loops.replace_hints(cluster=cluster), (4,), a, b, c, turned)
    np.testing.assert_array_equal(c, wide(a) @ wide(b))
    assert ("> ring1{{" in tw.compile(kernel, (a, b, c, turned), target="sm_90").source) == (not turned)


def test_a_dependent_launch_sets_up_its_barriers_and_then_both_roles_wait():
    arguments = integers(128, 64), integers(64, 64), poisoned(128, 64), 0
    body = tw.compile(two_loops, arguments, target="sm_90").source.partition("TW_KERNEL(tilewright")[2]
    set_up, loader, consumer = body.split("await_previous_grid()")
    assert "barrier_init" in set_up and "tensor_load" not in set_up
    assert "tensor_load" in loader and "tensor_store(" not in loader and "tensor_store(" in consumer
