"""What must hold of predicted times on any device. `tools/model` compares them with measured ones."""

import json
import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from explained import bf16, explain, explain_matmul, f32
from matmul import matmul_kernel
from vector_add import vector_add_kernel

import tilewright as tw
from tilewright._analysis.profiles import named_profile, profile_names
from tilewright.conformance._programs.generator import generate
from tilewright.conformance._programs.harness import Memory


def explain_add(count, array=f32, **options):
    return explain(vector_add_kernel, tw.cdiv(count, 1024), array(count), array(count), array(count), 1024, **options)


@pytest.mark.parametrize("device", profile_names())
def test_large_launches_come_near_the_peaks_of_each_device(device):
    profile, add, product = (
        named_profile(device),
        explain_add(2**28, device=device),
        explain_matmul(8192, 8192, 8192, (128, 128, 64), device=device),
    )
    assert add.limit == "dram"
    assert 0.9 < add.time_us / (3 * 2**30 / profile.dram_copy_gb_per_s / 1e3) < 1.2
    # A B200's peak needs tcgen05, which its target does not use.
    least, most = (2, 5) if profile.target == "sm_100" else (0.97, 2.5)
    assert least < product.time_us / (2 * 8192**3 / profile.sustained_tflops["bfloat16"] / 1e6) < most


def test_each_regime_has_its_limit():
    assert explain_matmul(4096, 4096, 4096).limit == "tensor"
    assert explain_matmul(16, 32768, 8192, (16, 128, 128)).limit == "dram"
    assert explain_add(100).limit in ("launch", "latency")
    assert explain_matmul(2048, 2048, 2048, (128, 128, 16), array=f32).limit in ("alu", "shared")


def test_one_block_past_a_wave_costs_most_of_another():
    full, over = (explain_matmul(128 * blocks, 256, 8192, device="h200").time_us for blocks in (132, 133))
    assert 1.4 * full < over < 2.1 * full


def test_loads_that_run_ahead_save_time():
    assert explain_matmul(4096, 4096, 4096, num_stages=1).time_us > 1.3 * explain_matmul(4096, 4096, 4096).time_us


@tw.kernel
def count_into(bins, x):
    tw.atomic_add(bins, tw.load(x, tw.bid(0), 1024) % bins.shape[0], 1)


def test_crowded_atomics_are_slow():
    few, many = (explain(count_into, 4096, (n, tw.int32), (2**22, tw.int32)).time_us for n in (32, 2**22))
    assert few > 10 * many


def test_the_report_agrees_with_the_built_kernel():
    args = bf16(1024, 1024), bf16(1024, 1024), bf16(1024, 1024), 64, 128, 64
    explanation, built = tw.explain(matmul_kernel, (16, 8), args), tw.compile(matmul_kernel, args, target="sm_90")
    report = explanation.to_dict()
    assert {name: report["occupancy"][name] for name in vars(built.resources)} == vars(built.resources)
    assert not report["occupancy"]["is_estimate"]
    assert sum(report["phases"].values()) == pytest.approx(explanation.time_us) == report["time_us"]
    assert all(line in built.source for passage in report["generated"] for line in passage["code"].splitlines())
    (product,) = (line for line in report["source"] if "tw.mma" in line["text"])
    assert product["share"] > 0.8
    assert any("64n128k16" in passage["code"] for passage in report["generated"] if passage["line"] == product["line"])
    # Where NVIDIA's manual puts the first elements of an accumulator.
    cells = report["pictures"][0]["cells"]
    assert all(cells[row][column] == row % 8 * 4 + column % 8 // 2 for row in range(16) for column in range(32))
    assert (report["format_version"], json.loads(explanation.to_json())) == (1, report)


@pytest.mark.parametrize(
    "array",
    [
        lambda n: np.zeros(n, np.float32),
        lambda n: torch.empty(n),
        lambda n: torch.empty(n, device="meta"),
        lambda n: ((n,), tw.float32),
        lambda n: (n, "float32"),
        lambda n: ([n], torch.float32),
        lambda n: SimpleNamespace(shape=(n,), dtype=np.dtype("float32")),
        lambda n: f32(3, 2 * n)[1, :n],
    ],
)
def test_ways_to_give_an_array(array):
    assert explain_add(2**20, array).time_us == pytest.approx(explain_add(2**20).time_us, rel=0.02)


@pytest.mark.parametrize("index", [1, -1, (slice(1, None, 2), None), (..., 0), (0, 0, 0), (slice(None), slice(9, 2))])
def test_a_description_is_indexed_like_an_array(index):
    part, expected = f32(5, 6, 7)[index], torch.empty(5, 6, 7)[index]
    assert part.shape == expected.shape
    assert all(a == b for n, a, b in zip(part.shape, part.strides, expected.stride(), strict=True) if n > 1)
    with pytest.raises(TypeError, match="integers and slices"):
        f32(5)[[0, 1]]


@dataclass(frozen=True)
class Pair:
    source: object
    copies: object


def test_descriptions_within_records_and_lists():
    @tw.kernel
    def spread(pair):
        tw.store(pair.copies[tw.bid(1)], tw.bid(0), tw.load(pair.source, tw.bid(0), 512))

    source, copies = explain(spread, (8, 3), Pair((4096, tw.float32), [f32(4096)] * 3)).to_dict()["arrays"]
    assert (source["name"], source["read_bytes"], source["footprint_bytes"]) == ("pair.source", 3 * 16384, 16384)
    assert (copies["name"], copies["footprint_bytes"]) == ("pair.copies", 3 * 16384)


def test_a_kernel_that_does_nothing_takes_a_launch():
    @tw.kernel
    def nothing(x):
        pass

    explanation = explain(nothing, 1, f32(4))
    assert explanation.time_us == pytest.approx(named_profile("h100").launch_us, rel=0.01)
    assert (explanation.limit, explanation.l2_hit_rate) == ("launch", None)
    assert "nothing" in str(explanation)


@pytest.mark.parametrize("seed", range(6))
def test_no_unit_is_busy_for_longer_than_a_random_program_takes(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("tilewright._explain.reporting.advise", lambda subject: ())
    program = generate(seed)
    report = explain(program.load(tmp_path), program.grid, *Memory(program.arguments).args).to_dict()
    assert 0 < max(report["busy_us"].values()) <= report["time_us"]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"device": "h9000"}, tw.TileValueError, "no device profile named 'h9000': give one of .*h100"),
        ({"grid": 0}, ValueError, "has no blocks"),
        ({"grid": 1.5}, TypeError, "must be integers"),
        ({"args": (f32(8), f32(8))}, TypeError, "missing an argument"),
        ({"args": ((8, "float33"), f32(8), f32(8), 8)}, TypeError, "float33"),
        ({"args": f32(8)}, TypeError, "go in a tuple"),
        ({"kernel": print}, TypeError, "is not a kernel"),
        ({"collectives": ["all_reduce"]}, TypeError, "only `tw.Collective`s"),
    ],
)
def test_bad_input(changes, error, message):
    with pytest.raises(error, match=message):
        tw.explain(**{"kernel": vector_add_kernel, "grid": 1, "args": (f32(8), f32(8), f32(8), 8)} | changes)


def test_collectives_are_priced_as_rings_and_labelled():
    link = {"devices": 8, "link_gb_per_s": 400, "link_latency_us": 1.5}
    reduce, gather = (tw.Collective(kind, 32_000_000, **link) for kind in ("all_reduce", "all_gather"))
    assert (reduce.time_us, gather.time_us) == pytest.approx((14 * (1.5 + 10), 7 * (1.5 + 10)))
    assert tw.Collective("all_reduce", 10**9, **link | {"devices": 1}).time_us == 0
    explanation = tw.explain(
        vector_add_kernel, 1, (f32(8), f32(8), f32(8), 8), collectives=[reduce, gather], build=False
    )
    assert explanation.step_us == pytest.approx(explanation.time_us + 21 * 11.5)
    assert "unvalidated" in str(explanation).lower()
    assert [each["is_validated"] for each in explanation.to_dict()["collectives"]] == [False, False]
    for name, value in [("devices", 0), ("link_gb_per_s", 0), ("link_latency_us", float("nan"))]:
        with pytest.raises(ValueError, match=name):
            tw.Collective("all_reduce", 8, **link | {name: value})


def test_importing_the_package_does_not_import_the_model():
    code = "import sys, tilewright; assert 'tilewright._analysis.timing' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
