"""The benchmark of the operators, with their small cases as workloads."""

import math
from dataclasses import replace

import pytest
import torch

from tilewright import ops
from tilewright._bench import timing
from tilewright._bench.contests import WrongResultError
from tilewright._bench.operators import TABLE, races
from tilewright._bench.operators.entries import COPY, NO_PEER, Case, Peer, Workload

SOFTMAX = TABLE["softmax"]
CASE = Case("small", lambda make: {"x": make(512, 64)}, torch.float32, gradients=["x"])
PYTORCH = Peer("PyTorch", lambda arguments: lambda x: x.softmax(-1))


@pytest.fixture(autouse=True)
def no_rest(monkeypatch):
    for name in "_REST_SECONDS", "_CPU_REST_SECONDS", "_CPU_SAMPLE_SECONDS":
        monkeypatch.setattr(timing, name, 0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("peer", [PYTORCH, COPY], ids=lambda peer: peer.name)
def test_a_backward_pass_is_checked_and_raced(device, peer):
    row = races.contest(SOFTMAX, Workload("rows", CASE, peer), device)
    assert row.ratio > 0 and 0 < row.error < 1e-5 and row.unit == "GB/s"


def test_with_no_peer_the_bar_is_a_rate():
    counted = replace(SOFTMAX, flops=lambda arguments, backward: 1000)
    row = races.contest(counted, Workload("", CASE, NO_PEER, 400), "cpu")
    assert (row.unit, row.ratio, row.status) == ("TFLOP/s", None, "missed")


def test_one_wrong_row_is_never_timed():
    factors = torch.ones(512, 1).index_fill(0, torch.tensor(77), 1.0002)
    with pytest.raises(WrongResultError, match="our result 0"):
        races.contest(replace(SOFTMAX, function=lambda x: ops.softmax(x) * factors), Workload("", CASE, PYTORCH), "cpu")


def test_more_than_twice_the_peer_s_error_misses_the_bar():
    rough = replace(SOFTMAX, function=lambda x: ops.softmax(x) * (1 + 3e-6))
    row = races.contest(rough, Workload("", CASE, PYTORCH), "cpu")
    assert row.status == "missed" and "and the peer's" in row.shortfall


def test_random_draws_are_not_judged_by_their_distance_from_the_reference_s():
    draws = replace(SOFTMAX, function=lambda x: x + 9, reference=lambda x: x)
    case, nearer = replace(CASE, gradients=(), tolerance=math.inf), Peer("", lambda arguments: lambda x: x + 1)
    row = races.contest(draws, Workload("", case, nearer), "cpu")
    assert (row.status, row.error) == ("met", None)


def test_rows_have_distinct_names():
    """A comparison of two results pairs them by name."""
    names = [(group, name) for group, rows in races.groups().items() for name, _ in rows()]
    assert len(names) == len(set(names))
