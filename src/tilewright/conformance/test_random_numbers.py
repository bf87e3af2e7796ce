"""Random numbers, against the known answers of Random123 and the distributions that they should follow."""

import math

import numpy as np
import pytest

import tilewright as tw

#: The counter, the key and the result of Philox 4x32-10.
KNOWN_ANSWERS = """
    00000000 00000000 00000000 00000000  00000000 00000000  6627e8d5 e169c58d bc57ac4c 9b00dbd8
    ffffffff ffffffff ffffffff ffffffff  ffffffff ffffffff  408f276d 41c83b0e a20bc7c6 6d5451fd
    243f6a88 85a308d3 13198a2e 03707344  a4093822 299f31d0  d16cfe09 94fdcceb 5001e420 24126ea1
"""


def test_known_answers(check):
    words = np.uint32([int(word, 16) for word in KNOWN_ANSWERS.split()]).reshape(3, 10).T
    check(tw.philox, [np.uint64(words[5]) << 32 | words[4], *words[:4]], words[6:])


def test_seeds_and_offsets_of_any_width_are_one_stream(evaluate):
    def streams(seed, small, large):
        first = (
            tw.randint(seed, small),
            tw.randint(-5, small.astype(tw.uint64)),
            tw.philox(2**64 - 5, small, 0, 0, 0)[0],
        )
        return *first, *tw.randint4x(2**40 + 1, large), *tw.philox(2**40 + 1, small, 3, 0, 0)

    small = np.arange(8, dtype=np.int32)
    a, b, c, *wide = evaluate(streams, [np.int32(-5), small, np.int64(small) + (3 << 32)], [np.uint32(small)] * 11)
    assert a.tolist() == b.tolist() == c.tolist()
    np.testing.assert_array_equal(wide[:4], wide[4:])
    assert len(np.unique([a, *wide[:4]])) == 40


def test_floats_follow_their_distributions(evaluate):
    def floats(seed, offsets):
        return tw.rand(seed, offsets), tw.randn(seed, offsets), *tw.rand4x(seed, offsets), *tw.randn4x(seed, offsets)

    offsets = np.arange(4096, dtype=np.int32).reshape(64, 64)
    first_uniform, first_normal, *rest = evaluate(floats, [np.int32(7), offsets], [np.float32(offsets)] * 10)
    uniform, normal = np.reshape(rest, (2, 4, -1))
    np.testing.assert_array_equal([first_uniform, first_normal], rest[::4])
    assert uniform.min() >= 0 and uniform.max() < 1
    for chances in uniform, (1 + np.vectorize(math.erf)(normal / math.sqrt(2))) / 2:
        # Kolmogorov and Smirnov's bound for one chance in a thousand.
        assert abs(np.sort(chances, None) - np.linspace(0, 1, chances.size)).max() < 1.95 / math.sqrt(chances.size)
        assert np.corrcoef(chances) == pytest.approx(np.eye(4), abs=0.06)
