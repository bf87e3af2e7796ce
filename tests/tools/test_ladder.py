"""`tilewright bench ladder`."""

from importlib.util import find_spec

import pytest

import tilewright as tw
from tilewright._bench import examples, ladder, suite


@pytest.mark.parametrize(("name", "instructions"), {"FMA": set(), "mma.sync": {"mma.sync"}, "wgmma": {"wgmma"}}.items())
def test_each_level_builds_on_its_own_instruction(name, instructions):
    level, matrix = ladder.LEVELS[name], tw.ArrayDescription(ladder.SHAPE[:2], tw.bfloat16)
    built = tw.compile(ladder.example_kernel(level.tensor_cores), (*[matrix] * 3, *ladder.TILE), target=level.target)
    said = " ".join(remark.message for remark in built.remarks)
    assert {each for each in ("mma.sync", "wgmma") if f"runs on {each}" in said} == instructions


def test_the_wmma_kernel_builds_with_no_spill():
    assert ladder.wmma.build("sm_90").spill_bytes == 0


def test_only_a_kernel_s_own_lines_count(tmp_path):
    (source := tmp_path / "k.cu").write_text("// about it\n\n#pragma unroll\n  f();  // why\n")
    assert ladder.kernel_lines(source) == 2
    assert ladder.kernel_lines(examples.FOLDER / "matmul.py") == 6


@pytest.mark.gpu
def test_every_rung_is_right(monkeypatch):
    monkeypatch.setattr(ladder, "SHAPE", (384, 512, 320))
    failures = {row.name: row.failure for row in suite.run(["ladder"], "cuda") if row.failure}
    assert set(failures) <= (set() if find_spec("triton") else {"Triton"}), failures
