"""The benchmark's logic, on the CPU with tiny shapes."""

import json
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pytest
import torch

from tilewright._bench import contests, cpu_suite, generations, suite, timing, workloads
from tilewright._bench.results import Bar, Figure, Report, Row

BAR = Bar(">=", 0.9)


@pytest.fixture
def tiny_shapes(monkeypatch):
    monkeypatch.setattr(suite, "GEMM_SHAPES", [(128, 256, 64 * (1 + i)) for i in range(4)])
    monkeypatch.setattr(suite, "ATTENTION_SHAPES", [((1, 2, 256, 128), causal) for causal in (False, True, True)])
    monkeypatch.setattr(suite, "MEMORY_SHAPE", (8, 256))
    monkeypatch.setattr(generations, "GEMM_SIZE", 128)
    monkeypatch.setattr(generations, "ATTENTION_SHAPE", (1, 1, 256, 128))
    for name, shape in {"GEMM_SIZES": (64, 96), "ATTENTION_SHAPE": (1, 2, 100, 64), "MEMORY_SHAPE": (8, 256)}.items():
        monkeypatch.setattr(cpu_suite, name, shape)
    for name in "_REST_SECONDS", "_CPU_REST_SECONDS", "_CPU_SAMPLE_SECONDS":
        monkeypatch.setattr(timing, name, 0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("group", "count"), {"gemm": 8, "attention": 3, "variations": 5, "memory": 7, "generations": 5, "launch": 1}.items()
)
def test_every_row_is_checked_and_measured(tiny_shapes, device, group, count):
    rows = list(suite.run([group], device))
    assert [(row.failure, row.shortfall) for row in rows] == [(None, None)] * count
    assert all(row.error < 0.02 and row.ratio > 0 and row.bar for row in rows)


@pytest.mark.parametrize(
    ("group", "count"), {"gemm": 3, "attention": 1, "memory": 3, "scaling": 6, "launch": 2}.items()
)
def test_every_row_of_the_cpu_is_measured(tiny_shapes, group, count):
    rows = list(suite.run([group], "cpu", cpu_suite.GROUPS))
    assert [row.failure for row in rows] == [None] * count
    assert all(row.ours and row.bar for row in rows)


def test_the_peers_get_as_many_threads_and_numpy_its_own_kernels(monkeypatch):
    for name, text in {"TILEWRIGHT_NUM_THREADS": "3", "OMP_NUM_THREADS": "1", "OPENBLAS_CORETYPE": "Nehalem"}.items():
        monkeypatch.setenv(name, text)
    environment = cpu_suite.fair_environment()
    assert environment["OMP_NUM_THREADS"] == environment["OPENBLAS_NUM_THREADS"] == "3"
    assert "OPENBLAS_CORETYPE" not in environment


def test_the_second_new_process_finds_the_first_one_s_cache(tiny_shapes, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    rows, entries = [], []
    for row in suite.run(["compile"], "cpu"):
        rows.append((row.failure, row.unit, row.bar.limit))
        entries.append({path: path.stat().st_ino for path in tmp_path.glob("tilewright-bench-*/kernels/*")})
    assert rows == [(None, "ms", 1500), (None, "ms", 50)]
    assert entries[0] and entries[0] == entries[1]


@pytest.mark.parametrize(
    "spoil",
    [lambda x, out: None, lambda x, out: out[:-1].copy_(x[:-1]), lambda x, out: out.copy_(x)[77].mul_(1.05)],
    ids=["nothing written", "one row unwritten", "one row slightly off"],
)
def test_a_wrong_result_is_never_timed(monkeypatch, spoil):
    monkeypatch.setattr(contests, "race_on_cpu", None)
    right = workloads.copy(4096, 16)
    with pytest.raises(contests.WrongResultError, match="relative error"):
        contests.contest(replace(right, run=spoil), right, BAR, "cpu")


def test_a_variation_that_loses_the_fast_paths_misses_its_bar(tiny_shapes):
    row = contests.variation_contest(workloads.softmax(8, 256), workloads.copy(8, 256), Bar(">=", 0), "cpu")
    assert row.status == "missed" and "does not use wgmma" in row.shortfall


def test_rates_count_each_side_s_own_work(monkeypatch):
    monkeypatch.setattr(contests, "race_on_cpu", lambda *_, **__: {"ours": Figure((4.0,)), "peer": Figure((1.0,))})
    row = contests.contest(workloads.swiglu(128, 256, 64), workloads.matmul(128, 256, 64), BAR, "cpu")
    assert row.peer.median == pytest.approx(2 * 128 * 256 * 64 / 1e-6 / 1e12)
    assert row.ratio == pytest.approx(0.5)


@pytest.mark.parametrize("window", [None, 1, 5, 24])
def test_the_attention_reference_and_its_count_of_pairs(window):
    q, k, v = torch.randn(3, 2, 2, 24, 8)
    behind = torch.arange(24)[:, None] - torch.arange(24)
    visible = torch.ones(24, 24, dtype=torch.bool) if window is None else (behind >= 0) & (behind < window)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=visible)
    torch.testing.assert_close(workloads._attend(q, k, v, window), expected)
    assert workloads.visible_pairs(24, window) == visible.sum()


def test_contenders_take_turns_in_rotating_order():
    order = []
    samplers = {name: lambda name=name: order.append(name) or len(order) for name in "abc"}
    figures = timing.interleave(samplers, 3)
    assert "".join(order) == "abcbcacab"
    assert figures["a"].samples == (1, 6, 8)


def test_a_race_times_graph_replays_per_call(monkeypatch):
    """On a mock card, whose clock moves only when work runs."""
    done, captured = [], []

    class Event:
        def __init__(self, enable_timing):
            self.synchronize = lambda: None

        def record(self):
            self.microseconds = sum(done)

        def elapsed_time(self, later):
            return (later.microseconds - self.microseconds) / 1e3

    class Graph(list):
        def replay(self):
            done.extend(self)

    @contextmanager
    def capture(graph, stream):
        start = len(done)
        yield
        graph[:], done[start:] = done[start:], []
        captured.append(graph)

    monkeypatch.setattr(timing, "_REST_SECONDS", 0)
    mocks = {"Event": Event, "CUDAGraph": Graph, "graph": capture, "current_stream": int, "default_stream": int}
    for name, mock in mocks.items():
        monkeypatch.setattr(torch.cuda, name, mock)
    durations = {"fast": [90, 100, 110], "slow": [400]}
    figures = timing.race({name: [partial(done.append, us) for us in durations[name]] for name in durations}, rounds=3)
    assert captured == [[90, 100, 110] * 4, [400] * 10]
    assert figures["fast"].samples + figures["slow"].samples == pytest.approx([100] * 3 + [400] * 3)


def test_a_report_holds_medians_ratios_and_means():
    def row(group, ours):
        return Row(group, "some work", "TFLOP/s", Figure(ours), "peer", Figure((100.0,)), BAR)

    rows = [row("gemm", (40.0, 50.0, 60.0)), row("gemm", (200.0,)), row("attention", (120.0,))]
    data = json.loads(json.dumps(Report({"device": {}}, [*rows, Row("attention", failure="broken")]).to_json()))
    assert data["format_version"] == 1
    assert data["rows"][0]["ours"] == {"median": 50, "spread": 0.1, "samples": [40, 50, 60]}
    assert [(row["ratio"], row["status"]) for row in data["rows"]] == [
        (0.5, "missed"),
        (2, "met"),
        (1.2, "met"),
        (None, "failed"),
    ]
    assert [(mean["ratio"], mean["status"]) for mean in data["geometric_means"]] == [
        (pytest.approx(1), "met"),
        (None, "failed"),
    ]


def test_a_bar_without_a_peer_applies_to_the_median():
    assert [Row(ours=Figure((ms,)), bar=Bar("<=", 50)).status for ms in (50.0, 51.0)] == ["met", "missed"]
