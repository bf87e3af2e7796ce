"""Integers and bools, against Python's own."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.conformance._samples import INTEGERS, pairs


def wrapped(rows, dtype):
    return [
        np.array([number % 2**64 for number in column], np.uint64).astype(dtype) for column in zip(*rows, strict=True)
    ]


def arithmetic(x, y):
    return (
        *(
            tw.add(x, y),
            tw.sub(x, y),
            tw.mul(x, y),
            tw.wrapping_add(x, y),
            tw.wrapping_sub(-1, y),
            tw.wrapping_mul(x, 2**70 + 3),
        ),
        *(tw.floordiv(x, y), tw.mod(x, y), tw.cdiv(x, y), *tw.divmod(x, 7), x // 4, x % 4, tw.cdiv(x, 3), x // 1),
        *(
            tw.minimum(x, y),
            tw.maximum(x, y),
            tw.negative(x),
            tw.abs(x),
            tw.pow(x, y),
            x**0,
            x**3,
            x**9,
            tw.mulhi(x, y),
        ),
        *(tw.bitwise_and(x, y), tw.bitwise_or(x, y), tw.bitwise_xor(x, y), tw.bitwise_not(x)),
        *(tw.bitwise_lshift(x, y), tw.bitwise_rshift(x, y), tw.assume_divisible_by(x * 4, 4)),
    )


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_follow_python_and_wrap(check, dtype):
    bits = 8 * dtype.itemsize

    def expected(x, y):
        count = y if 0 <= y < bits else bits
        power = pow(x, abs(y), 2**bits) if y >= 0 or abs(x) == 1 else 0
        return (
            *(x + y, x - y, x * y, x + y, -1 - y, x * 3),
            *((x // y, x % y, -(-x // y)) if y else (0, 0, 0)),
            *(x // 7, x % 7, x // 4, x % 4, -(-x // 3), x),
            *(min(x, y), max(x, y), -x, abs(x), power, 1, x**3, x**9, x * y >> bits),
            *(x & y, x | y, x ^ y, ~x, x << count, x >> count, x * 4),
        )

    x, y = pairs(dtype)
    check(arithmetic, [x, y], wrapped(map(expected, x.tolist(), y.tolist()), dtype), build=dtype == np.int64)


def as_reals(*tiles):
    if not tiles:
        return ()
    return (tiles[0] / 3, tw.sqrt(tiles[0]), tw.isnan(tiles[0]), *as_reals(*tiles[1:]))


def test_division_and_functions_of_integers_give_float32(check):
    inputs = [np.arange(0, 120, 3).astype(dtype) for dtype in INTEGERS]
    x = np.float32(inputs[0])
    check(as_reals, inputs, [x / 3, np.sqrt(x), np.isnan(x)] * len(inputs))


def test_t06_signed_division_is_the_same_for_tiles_scalars_and_constants(check):
    def divide(x, y, a, b):
        constants = tw.int32(-7 // 2), tw.int32(tw.floordiv(7, -2)), tw.int32(-7) // -2
        return x // y, x % y, a // b, a % b, x // 2, x % -2, *constants, tw.int32(7 % -2), tw.int32(-7) % 2

    inputs = [[-7, 7, -7], [2, -2, -2], 7, -2]
    expected = [[-4, -4, 3], [1, -1, -1], -4, -1, [-4, 3, -4], [-1, -1, -1], -4, -4, 3, -1, 1]
    check(divide, map(np.int32, inputs), list(map(np.int32, expected)))


def test_t07_bools_are_stored_as_zero_and_one_and_never_wrap(evaluate):
    def logic(x, b):
        a = x.astype(tw.bool_)
        return a, ~a, not a, a & b, a | b, a ^ b, a == b, a < b, -a, a + 1, tw.sum(a) + (True + True)

    x, b = np.float32([0.25, -0.5, 0, np.nan]), np.array([True, False, True, False])
    *bools, negated, more, count = evaluate(logic, [x, b], [b] * 8 + [np.int32(b)] * 2 + [np.int32(0)])
    rows = ["".join(map(str, row.view(np.uint8))) for row in bools]
    assert rows == ["1101", "0010", "0010", "1000", "1111", "0111", "1000", "0010"]
    assert (negated.tolist(), more.tolist(), count) == ([-1, -1, 0, -1], [2, 2, 1, 2], 5)
    with pytest.raises(tw.TileTypeError, match="bools have no arithmetic"):
        evaluate(sum_of_bools, [b], [b])


def sum_of_bools(b):
    return (b + b,)
