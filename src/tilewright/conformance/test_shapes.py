"""Making tiles, rearranging them, taking them apart and putting them together."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.conformance._samples import ARITHMETIC, NUMBERS, STORABLE, sample


def replaced(x, where, part):
    x = x.copy()
    x[where] = part
    return x


@pytest.mark.parametrize("dtype", STORABLE, ids=str)
def test_every_dtype_is_made_and_moved(check, dtype):
    def moves(x, indices, one):
        made = tw.full((2, 3), x[1, 2], x.dtype), tw.astile(((x[0, 0], x[0, 1]), (x[3, 4], x[0, 0])), dtype=x.dtype)
        shapes = tw.reshape(x, (4, -1)), tw.transpose(x), tw.permute(x.reshape((4, 4, 32)), (2, 0, 1))
        stretched = tw.broadcast_to(tw.expand_dims(x[2], 0), (3, 32))
        parts = tw.extract(x, (1, 1), (8, 16)), tw.extract(x, (one, one), (4, 8)), x[3:11, ::-3]
        joined = tw.cat((x[:, 16:], x[:, :16]), 1), tw.insert(x, (one, 0), x[:4, 16:])
        return *made, *shapes, stretched, *parts, *joined, tw.take_along_axis(x, indices, 1)

    x, indices = sample(dtype, (16, 32)), np.random.default_rng(0).integers(0, 32, (16, 5), np.int32)
    made = [np.full((2, 3), x[1, 2]), np.array([[x[0, 0], x[0, 1]], [x[3, 4], x[0, 0]]], dtype)]
    shapes = [x.reshape(4, -1), x.T, x.reshape(4, 4, 32).transpose(2, 0, 1), np.broadcast_to(x[2], (3, 32))]
    parts = [x[8:, 16:], x[4:8, 8:16], x[3:11, ::-3]]
    joined = [np.roll(x, 16, 1), replaced(x, np.s_[4:8, :16], x[:4, 16:])]
    check(moves, [x, indices, np.int32(1)], [*made, *shapes, *parts, *joined, np.take_along_axis(x, indices, 1)])


def test_constants_and_ranges_of_every_dtype(check):
    def each(n, dtype, *others):
        ranges = tw.arange(6, dtype=dtype, start=n, step=2), tw.astile((n, 0, 1.0, True), dtype=dtype)
        return *ranges, tw.zeros((2, 3), dtype), tw.ones(5, dtype), *(each(n, *others) if others else ())

    dtypes = tuple(ARITHMETIC)
    numbers = [np.arange(3, 15, 2), np.array([3, 0, 1, 1]), np.zeros((2, 3)), np.ones(5)]

    def made(n):
        return each(n, *dtypes)

    check(made, [np.int32(3)], [x.astype(dtype) for dtype in dtypes for x in numbers])


@pytest.mark.parametrize("shape", [(4, 6, 10), (8, 16, 64)])
def test_subscripts_are_numpys(check, shape):
    def subscripts(x, i):
        slices = x[1:3], x[:, -4:-1], x[..., 1::2], x[::3, ::-1, 2:9:4], x[-100:100, 5:1:-2], x[..., :-1], x[:, 1:]
        return *slices, x[1], x[-1, :, 3], x[2, -2, 0], x[None, 1, ..., None, 2:4], x[i], x[:, -i, i]

    x = sample(np.float32, shape)
    check(subscripts, [x, np.int32(2)], subscripts(x, 2))


def test_run_time_indices_are_clamped(check):
    def outside(x, far, indices):
        parts = tw.extract(x, (far, -far), (2, 4)), tw.insert(x, (-far, far), -x[:2, :4]), x[far], x[:, -far]
        return *parts, tw.take_along_axis(x, indices), tw.take_along_axis(x, indices.astype(tw.int32)[:, :1].T, 0)

    x, indices = sample(np.int16, (8, 8)), np.array([[-1, 2**40, 3]] * 4 + [[9, 0, -(2**35)]] * 4)
    parts = [x[6:, :4], replaced(x, np.s_[:2, 4:], -x[:2, :4]), x[-1], x[:, 0]]
    taken = [np.take_along_axis(x, indices.clip(0, 7), 1), np.take_along_axis(x, indices[:, :1].T.clip(0, 7), 0)]
    check(outside, [x, np.int64(2**40), indices], [*parts, *taken])


@pytest.mark.parametrize("dtype", NUMBERS[::5], ids=str)
def test_unequal_parts(check, dtype):
    def joined(x, y):
        cats = tw.cat((x, y, x[:, :1]), -1), tw.cat((x[:2], x[4:], x), 0), tw.cat((y,), 0)
        inserts = tw.insert(x, (4, 7), 3), tw.insert(x, (0, 1), y[:, :6]), tw.insert(x, (2, 0), x[:1])
        return *cats, *inserts, tw.take_along_axis(x[:1], tw.astile(((2, 0), (11, 2)), dtype=tw.uint8))

    x, y = sample(dtype, (5, 12)), sample(dtype, (5, 7), 1)
    cats = [np.hstack((x, y, x[:, :1])), np.vstack((x[:2], x[4:], x)), y]
    inserts = [replaced(x, (4, 7), 3), replaced(x, np.s_[:, 6:], y[:, :6]), replaced(x, 2, x[0])]
    check(joined, [x, y], [*cats, *inserts, x[0][[[2, 0], [11, 2]]]])
