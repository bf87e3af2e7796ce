"""Every case of every operator, with its gradients, against PyTorch in float64."""

import pytest

from tilewright._bench.operators import TABLE
from tilewright._bench.operators.entries import Maker, copied, errors, in_float64, outcome, strided_copy

CASES = [
    pytest.param(entry, case, id=f"{name} {case.name}", marks=[pytest.mark.first_case] * (case is entry.cases[0]))
    for name, entry in TABLE.items()
    for case in entry.cases
]


def assert_right(entry, case, arguments, callee):
    expected = outcome(entry.reference, copied(arguments, in_float64), case)
    found = errors(outcome(callee, copied(arguments, strided_copy), case), expected)
    assert all(error <= entry.tolerance(case) for error in found.values()), found


@pytest.mark.parametrize(("entry", "case"), CASES)
def test_results_and_gradients_match_the_reference(device, entry, case):
    assert_right(entry, case, case.arguments(Maker(device, case.dtype)), entry.function)
