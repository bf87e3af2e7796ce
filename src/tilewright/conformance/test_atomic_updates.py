"""Each atomic, in each of its three spellings and for every dtype, order and scope, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.conformance._samples import FLOATS, INTEGERS, STORABLE, assert_same, sample, tame

WORDS = [dtype for dtype in INTEGERS if dtype.itemsize >= 4]
Order, Scope = tw.MemoryOrder, tw.MemoryScope
#: The NumPy function for each row of `update`'s arrays.
REFERENCES = [np.add, lambda old, new: new, None, np.maximum, np.minimum, np.bitwise_and, np.bitwise_or, np.bitwise_xor]


@tw.kernel
def update(indexed, raw, tiled, olds, raw_olds, updates, guesses, ROWS: tw.Constant[int]):
    i = tw.arange(64, dtype=tw.int32)
    x, guess, mask = tw.load(updates, 0, 64), tw.load(guesses, 0, 64), i % 3 != 0
    memory, view, pitch, inside = raw.get_raw_memory(), tiled.tiled_view((1, 64)), raw.strides[0], i < raw.shape[1]
    tw.scatter(olds, (0, i), tw.atomic_add(indexed, (0, i), x, mask=mask))
    tw.scatter(raw_olds, (0, i), memory.atomic_add_offset(i, x, mask=mask & inside))
    view.atomic_store_add((0, 0), x)
    if ROWS > 1:
        tw.scatter(olds, (1, i), tw.atomic_xchg(indexed, (1, i), x, mask=mask))
        tw.scatter(olds, (2, i), tw.atomic_cas(indexed, (2, i), guess, x, mask=mask))
        tw.scatter(raw_olds, (1, i), memory.atomic_xchg_offset(pitch + i, x, mask=mask & inside))
        tw.scatter(raw_olds, (2, i), memory.atomic_cas_offset(2 * pitch + i, guess, x, mask=mask & inside))
    if ROWS > 3:
        tw.scatter(olds, (3, i), tw.atomic_max(indexed, (3, i), x, mask=mask))
        tw.scatter(olds, (4, i), tw.atomic_min(indexed, (4, i), x, mask=mask))
        tw.scatter(olds, (5, i), tw.atomic_and(indexed, (5, i), x, mask=mask))
        tw.scatter(olds, (6, i), tw.atomic_or(indexed, (6, i), x, mask=mask))
        tw.scatter(olds, (7, i), tw.atomic_xor(indexed, (7, i), x, mask=mask))
        tw.scatter(raw_olds, (3, i), memory.atomic_max_offset(3 * pitch + i, x, mask=mask & inside))
        tw.scatter(raw_olds, (4, i), memory.atomic_min_offset(4 * pitch + i, x, mask=mask & inside))
        tw.scatter(raw_olds, (5, i), memory.atomic_and_offset(5 * pitch + i, x, mask=mask & inside))
        tw.scatter(raw_olds, (6, i), memory.atomic_or_offset(6 * pitch + i, x, mask=mask & inside))
        tw.scatter(raw_olds, (7, i), memory.atomic_xor_offset(7 * pitch + i, x, mask=mask & inside))
        view.atomic_store_max((3, 0), x)
        view.atomic_store_min((4, 0), x)
        view.atomic_store_and((5, 0), x)
        view.atomic_store_or((6, 0), x)
        view.atomic_store_xor((7, 0), x)


@pytest.mark.parametrize("dtype", WORDS + FLOATS, ids=str)
def test_updates_and_old_values(run, dtype):
    # A GPU flushes subnormals in an atomic sum of float32, so floats stay tame.
    draw, rows = (sample, 8) if dtype in WORDS else (tame, 3 if dtype.itemsize > 2 else 1)
    start, x = draw(dtype, (rows, 64)), draw(dtype, 64, seed=1)
    guess = np.where(np.arange(64) % 2, start[min(2, rows - 1)], x)
    indexed, raw, tiled, olds, raw_olds = (start.copy() for _ in range(5))
    run(update, 1, indexed[:, :61], raw[:, :61], tiled[:, :61], olds, raw_olds, x, guess, rows)

    inside = np.arange(64) < 61
    active = inside & (np.arange(64) % 3 != 0)
    for row, (reference, old) in enumerate(zip(REFERENCES, start, strict=False)):
        new = reference(old, x) if reference else np.where(old == guess, x, old)
        for changed, seen in (indexed, olds), (raw, raw_olds):
            assert_same(changed[row], np.where(active, new, old))
            assert_same(seen[row], np.where(active, old, np.zeros_like(old) if reference else guess))
        assert_same(tiled[row], old if row in (1, 2) else np.where(inside, new, old))


@pytest.mark.parametrize("dtype", [dtype for dtype in STORABLE if dtype not in WORDS], ids=str)
def test_other_dtypes_are_refused(dtype):
    @tw.kernel
    def attempt(a):
        if a.dtype in (tw.float16, tw.bfloat16, tw.float32, tw.float64):
            tw.atomic_max(a, 0, tw.load(a, 0, ()))
        else:
            tw.atomic_add(a, 0, tw.load(a, 0, ()))

    with pytest.raises(tw.TileTypeError, match="must be one of int32"):
        attempt[1](np.zeros(4, dtype))


def count_in_every_order(counts, copies, row, scope):
    i = tw.arange(8, dtype=tw.int32)
    tw.atomic_add(counts, (row, i), 1, memory_order=Order.RELAXED, memory_scope=scope)
    tw.atomic_add(counts, (row, i), 2, memory_order=Order.ACQUIRE, memory_scope=scope)
    tw.atomic_add(counts, (row, i), 4, memory_order=Order.RELEASE, memory_scope=scope)
    tw.atomic_add(counts, (row, i), 8, memory_order=Order.ACQ_REL, memory_scope=scope)
    relaxed = tw.load(counts, (row, 0), (1, 8), memory_order=Order.RELAXED, memory_scope=scope)
    tw.store(copies, (row, 0), relaxed, memory_order=Order.RELEASE, memory_scope=scope)
    acquired = tw.load(copies, (row, 0), (1, 8), memory_order=Order.ACQUIRE, memory_scope=scope)
    tw.store(copies, (row, 1), acquired + 1, memory_order=Order.RELAXED, memory_scope=scope)


def test_every_order_and_scope(run, target):
    @tw.kernel
    def count(counts, copies):
        count_in_every_order(counts, copies, 0, Scope.BLOCK)
        count_in_every_order(counts, copies, 1, Scope.DEVICE)
        count_in_every_order(counts, copies, 2, Scope.SYS)

    counts, copies = np.zeros((3, 8), np.int32), np.zeros((3, 16), np.int32)
    run(count, 1, counts, copies)
    assert_array_equal(counts, 15)
    assert_array_equal(copies, [[15] * 8 + [16] * 8] * 3)
    if target.startswith("emulate:"):  # which does not check the spelling of the real instructions
        assert tw.compile(count, (counts, copies), target=target.removeprefix("emulate:")).binary
