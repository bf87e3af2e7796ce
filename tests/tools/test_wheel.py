"""A wheel, built from the source distribution, works with nothing of the checkout in reach."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright as tw

ROOT = Path(__file__).parents[2]

PROGRAM = """
import ml_dtypes, numpy as np, tilewright as tw
from tilewright._bench.examples import FOLDER, example

a = np.random.default_rng(0).integers(-2, 3, (128, 128)).astype(ml_dtypes.bfloat16)
with tw.target("emulate:sm_90"):
    assert np.array_equal(example("matmul")(a, a).astype(np.float32), a.astype(np.float32) @ a.astype(np.float32))
print(FOLDER)
"""


def output_of(*command, **options):
    child = subprocess.run(command, capture_output=True, text=True, **options)
    assert child.returncode == 0, child.stdout + child.stderr
    return child.stdout


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output_of(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    output_of(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", folder / "site", wheel)
    return folder / "site"


def run_outside(site, *command):
    return output_of(*command, cwd=site.parent, env=os.environ | {"PYTHONPATH": str(site)})


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.*") if "__pycache__" not in path.parts}


def test_the_wheel_holds_every_source_file_and_example(site):
    examples = {"_examples" / path for path in files_in(ROOT / "examples")}
    assert files_in(site / "tilewright") == files_in(ROOT / "src" / "tilewright") | examples


def test_the_installed_examples_run_on_the_emulator(site):
    assert Path(run_outside(site, sys.executable, "-c", PROGRAM).strip()).samefile(site / "tilewright" / "_examples")


def test_the_installed_command_runs_a_cutile_program(site):
    (site.parent / "program.py").write_text("import cuda.tile as ct; print(ct.cdiv(7, 2))")
    assert run_outside(site, site / "bin" / "tilewright", "run", "program.py") == "4\n"


def test_an_outside_back_end_passes_the_installed_kit(site):
    """One case of each operator on host arrays, and some ops on a device with memory of its own."""
    install = ["install", "--no-deps", "--no-index", "--no-build-isolation", "--target", site.parent / "vendor"]
    output_of(sys.executable, "-m", "pip", *install, ROOT / "examples" / "c_backend")
    chosen = "(plain_c and first_case) or (board and (test_found_faults or test_every_order or agree))"
    command = ["--pyargs", "tilewright.conformance", "--target", "plain_c,board", "--programs", "3", "-k", chosen]
    environment = os.environ | {"PYTHONPATH": f"{site}{os.pathsep}{site.parent / 'vendor'}"}
    report = output_of(sys.executable, "-m", "pytest", "-v", *command, cwd=site.parent, env=environment)
    assert "site/tilewright/conformance/test_random_programs.py" in report and "SKIPPED" not in report
    assert set(re.findall(r"\[plain_c-(\w+) .*\] PASSED", report)) == set(tw.ops.__all__)


def test_other_projects_keep_the_option_target(site):
    (folder := site.parent / "project").mkdir()
    (folder / "conftest.py").write_text("def pytest_addoption(parser): parser.addoption('--target')")
    (folder / "test_own.py").write_text("import sys\ndef test_own(): assert 'tilewright' not in sys.modules")
    assert "1 passed" in run_outside(site, sys.executable, "-m", "pytest", folder, "--target=theirs")


def test_type_checkers_see_every_public_name(site):
    names = run_outside(site, sys.executable, "-c", "import tilewright; print(*tilewright.__all__, sep=', ')")
    assert {"load", "kernel", "TileError", "tune", "float16"} <= set(names.strip().split(", "))
    run_outside(site, sys.executable, "-m", "mypy", "--strict", "-c", f"from tilewright import {names}")


def test_both_forms_of_the_command_work(site):
    text = run_outside(site, site / "bin" / "tilewright", "info")
    assert "emulate:sm_90" in text and text == run_outside(site, sys.executable, "-m", "tilewright", "info")
