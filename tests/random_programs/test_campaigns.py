"""Checks that a campaign would notice a fault."""

from dataclasses import replace

import numpy as np
import pytest

from random_programs.shrink import shrink
from tilewright.conformance._programs.generator import generate
from tilewright.conformance._programs.harness import Memory, View, difference
from tilewright.conformance._programs.outcomes import attempt
from tilewright.conformance._programs.program import walk


@pytest.mark.parametrize(("offset", "words"), [(0, "1 of 8 elements"), (1, "around"), (-1, "around")])
def test_a_wrong_element_and_a_stray_store_both_show(offset, words):
    arguments = {"out": View("int32", (8,), (2,), 0, 1, seed=0, written=True)}
    expected, actual = Memory(arguments), Memory(arguments)
    assert difference(expected, actual) is None
    actual.bytes.view(np.int32)[(actual.args[0].ctypes.data - actual.bytes.ctypes.data) // 4 + offset] = 7
    assert words in difference(expected, actual)


def test_shrinking_keeps_the_fault_and_little_else(tmp_path):
    def has_product(program):
        return "tw.mma" in program.source

    program = next(p for p in map(generate, range(99)) if has_product(p) and len(list(walk(p.body))) > 40)
    small = shrink(program, has_product)
    assert has_product(small) and len(list(walk(small.body))) < 12
    assert attempt(replace(small, grid=(1,)), "interpreter", False, tmp_path).kind == "passed"
