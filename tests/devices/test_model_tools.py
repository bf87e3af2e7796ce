"""The scripts in `tools/model`."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from tilewright._analysis.behaviour import BEHAVIOUR
from tilewright._analysis.pricing import price
from tilewright._analysis.profiles import named_profile
from tilewright._analysis.profiles.files import write_profile

ROOT = Path(__file__).parents[2]
with patch.object(sys, "path", [str(ROOT / "tools" / "model"), *sys.path]):
    import cases
    import fit
    import judging
    import launches
    import measurements
    import score

H100 = named_profile("h100")
#: As Nsight Compute 2025.3 prints it, of a program that fails after two launches.
NCU = """#!/bin/sh
echo '==PROF== Connected to process 7 (python)
==ERROR== The application returned an error code (1).
"ID","Process ID","Kernel Name","Block Size","CC","dram__bytes_read.sum","lts__t_sector_hit_rate.pct"
"","","","","","byte","%"
"0","7","tilewright_vector_add_kernel","(128, 1, 1)","9.0","4195712","55.68"
"1","7","tilewright_vector_add_kernel","(128, 1, 1)","9.0","1,024","n/a"'
"""


def test_nothing_that_is_held_out_is_fitted_to():
    fitting, held_out = ({case.problem for case in suite.all} for suite in (cases.FITTING, cases.HELD_OUT))
    assert not fitting & held_out
    for group in cases.HELD_OUT.timed + cases.FITTING.timed, cases.HELD_OUT.counted, *cases.HELD_OUT.spaces:
        assert len({case.name for case in group}) == len(group)
    families = Counter(case.family for case in cases.HELD_OUT.timed)
    assert len(families) == 4 and min(families.values()) >= 50 and len(cases.HELD_OUT.counted) == 20


def test_every_kernel_of_the_cases_can_be_priced():
    for case in {case.kernel.__name__: case for case in cases.FITTING.timed + cases.HELD_OUT.timed}.values():
        assert price(case.kernel, case.grid, case.args, H100).time_us > H100.launch_us, case.name


def test_measuring_goes_on_after_failures_and_fills_in_a_file(mock_library, tmp_path):
    path, ncu = tmp_path / "new" / "h100.json", tmp_path / "ncu"
    ncu.write_text(NCU)
    ncu.chmod(0o755)
    earlier = measurements.empty({"device": {"name": "NVIDIA H100", "l2_bytes": 50 << 20}})
    earlier["times"] = {"add 1024 bfloat16 by 1024": {"us": 5}, "add 2048 bfloat16 by 1024": {"failure": "once"}}
    measurements.write(earlier, path)

    command = [sys.executable, Path(__file__).with_name("mock_measuring.py"), mock_library, path]
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT / "src")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and "3 failed in this run" in done.stdout, done.stdout + done.stderr
    stored = json.loads(path.read_text())
    assert [entry.get("us") or entry["failure"] for entry in stored["times"].values()] == [5, 1, "the process died"]
    assert [entry.get("us") for entry in stored["sweeps"].values()] == [1, None, 1]
    assert "failure" in stored["builds"]["add 64 bfloat16 by -1"]
    assert list(stored["counters"].values()) == [
        {"dram__bytes_read.sum": 4195712, "lts__t_sector_hit_rate.pct": 55.68},
        {"dram__bytes_read.sum": 1024},
        {"failure": "ncu did not report it: ==ERROR== The application returned an error code (1)."},
    ]
    (tuning,) = stored["tuning"].values()
    assert tuning["seconds"] > 0 and tuning["config"]["BK"] in (32, 64)


def saved(folder, profile=H100, **sections):
    path = folder / "measured.json"
    measurements.write(measurements.empty({"device": {"name": "GPU"}}) | sections, path)
    write_profile(profile, folder / "profile.json")
    return [str(path), "--profile", str(folder / "profile.json")]


def test_the_score_of_known_errors(monkeypatch, tmp_path, capsys):
    def predict(kernel, grid, args, profile):
        """A microsecond for each block. Two ways of the space are one launch."""
        times = {"time_us": float(grid[0]), "roofline_us": grid[0] / 2}
        return SimpleNamespace(**times, l2_hit_rate=0.7, identity=grid, prediction=prediction)

    add = launches.add(500_000)
    prediction = price(add.kernel, add.grid, add.args, H100).prediction
    adds, norms = [launches.add(count, 1) for count in (110, 80)], [launches.softmax((rows, 8)) for rows in (5, 6)]
    space = [launches.add(60, block) for block in (60, 61, 30, 20, 15, 12, 10)]
    monkeypatch.setattr(score, "price", predict)
    monkeypatch.setattr(cases, "HELD_OUT", cases.Suite(adds + norms, adds[:1], [space]))
    counters = {judging.L2_READS: 8, judging.DRAM_READS: 3e6, judging.HIT_RATE: 50}
    arguments = saved(
        tmp_path,
        times={adds[0].name: {"us": 100}, adds[1].name: {"us": 100}, norms[0].name: {"us": 5}},
        counters={adds[0].name: counters},
        sweeps={case.name: {"us": us} for case, us in zip(space, (10, 10, 10, 10, 10, 5, 4), strict=True)},
        tuning={case.name: {"seconds": index + 9} for index, case in enumerate(cases.TUNED)},
    )
    assert score.main(arguments) == 1
    output = capsys.readouterr().out
    for expected in [
        "| elementwise | 2 | 15.0 | 52.5 | 15.0 | 19.0 | -5.0 |",
        "MISSING softmax 6x8 bfloat16 by 1x256: not measured",
        "norms, % | 1 of 2 | 0.0 | <= 15 | failed",
        "by 1 | 70.0 | 50.0 | 2.0 | 3.0 |",
        "hit rate, mean error in points | 1 of 1 | 20.0 | <= 5 | missed",
        "best speed | 1 of 1 | 40.0 | >= 95 | missed",
        "top five, % | 1 of 1 | 80.0 | >= 99 | missed",
        "slowest, s | 3 of 3 | 11.0 | <= 10 | missed",
    ]:
        assert expected in output


def test_fitting_finds_a_changed_constant(monkeypatch, tmp_path, capsys):
    """The times are the model's own, with that constant doubled."""
    overhead = BEHAVIOUR.segment_overhead_bytes
    case, truth = launches.transpose((2048, 2048), 16), replace(BEHAVIOUR, segment_overhead_bytes=2 * overhead)
    slow_dram = replace(H100, dram_read_gb_per_s=100, dram_copy_gb_per_s=100)
    time_us = replace(price(case.kernel, case.grid, case.args, slow_dram).prediction, how=truth).time_us
    monkeypatch.setattr(cases, "FITTING", cases.Suite([case], [], []))
    monkeypatch.setattr(fit, "in_parallel", lambda work, items: list(map(work, items)))
    fit.main([*saved(tmp_path, slow_dram, times={case.name: {"us": time_us}}), "--steps", "6"])
    rows = re.findall(r"^\| (.+) \| ([\d.]+) \| ([\d.]+) \|$", capsys.readouterr().out, re.MULTILINE)
    changes = {name: float(after) / float(before) for name, before, after in rows}
    assert changes["times, elementwise"] < 0.25 and 1.5 < changes["segment_overhead_bytes"] < 2.1
    assert changes["product_cycles"] == 1


@pytest.mark.parametrize(("text", "message"), [("[]", "not a file of measurements"), ("{", "cannot read")])
def test_other_files_are_refused(text, message, tmp_path):
    (path := tmp_path / "other.json").write_text(text)
    with pytest.raises(SystemExit, match=message):
        score.main([str(path)])
