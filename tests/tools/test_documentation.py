"""The code in the documentation runs and prints what the pages say, the links lead somewhere, and nothing is stale."""

import doctest
import inspect
import os
import re
import runpy
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import tilewright as tw

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
NEED_A_GPU = {"benchmarks.md"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", [name for name in PAGES if name not in NEED_A_GPU and blocks(PAGES[name], "python")])
def test_the_code_of_a_page_runs(name, tmp_path):
    """A page's `python` blocks are one program, and its `text` blocks are the output, with `...` for any text."""
    (tmp_path / "page.py").write_text("\n".join(blocks(PAGES[name], "python")), encoding="utf-8")
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src"), "PYTHONBREAKPOINT": "0", "JAX_PLATFORMS": "cpu"}
    child = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    expected = "".join(blocks(PAGES[name], "text"))
    assert doctest.OutputChecker().check_output(expected, child.stdout, doctest.ELLIPSIS), child.stdout


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    prose = re.sub(r"```.*?```|`[^`]*`", "", PAGES[name].read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        destination = PAGES[name].parent / path if path else PAGES[name]
        assert destination.exists(), path
        assert not anchor or anchor in anchors(destination), f"{path}#{anchor}"


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(str(ROOT / "docs" / "generate_reference.py"))["page"]()


@pytest.mark.parametrize("name", ["reference", "operators"])
def test_the_generated_pages_are_fresh(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs")
    is_fresh = PAGES[f"{name}.md"].read_text(encoding="utf-8") == import_module(f"generate_{name}").page()
    assert is_fresh, "a docstring or a signature has changed: run `make docs`"


def test_every_public_name_and_member_has_a_docstring(reference):
    assert re.findall("UNDOCUMENTED: (.*)", reference) == []


def test_the_reference_has_every_public_name(reference):
    modules = ["jax", *(name for name in tw.__all__ if inspect.ismodule(getattr(tw, name)))]
    names = {name for name in tw.__all__ if name not in modules}
    names |= {f"{module}.{name}" for module in modules for name in import_module(f"tilewright.{module}").__all__}
    assert names - set(re.findall(r"`tw\.([\w.]+)`", reference)) == set()
