"""Finds the example programs, whose kernels are the ones that are measured."""

import sys
from collections.abc import Callable
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, cast
from unittest.mock import patch

_PACKAGE = Path(__file__).resolve().parents[1]
#: A wheel holds a copy of the folder that a checkout has at its top.
FOLDER = _PACKAGE / "_examples" if (_PACKAGE / "_examples").is_dir() else _PACKAGE.parents[1] / "examples"


def example(file: str, function: str | None = None) -> Callable[..., Any]:
    """A host function of `<file>.py`; by default the one that has the file's name."""
    return cast(Callable[..., Any], getattr(_load(file), function or file))


@cache
def _load(file: str) -> ModuleType:
    spec = spec_from_file_location(f"tilewright_example_{file}", FOLDER / f"{file}.py")
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    # An example may import its neighbours, as it can when it runs as a script.
    with patch.object(sys, "path", [str(FOLDER), *sys.path]):
        spec.loader.exec_module(module)
    return module
