"""No public op escapes the conformance kit."""

import inspect
import re
from pathlib import Path

import tilewright as tw
from tilewright import _language, conformance

#: These give no values to compare on a target, and are tested with the rest of the front end.
FRONT_END_MODULES = {"compile_time", "debugging", "declarations", "left_out"}


def names_used_in(folder):
    text = "".join(path.read_text(encoding="utf-8") for path in folder.glob("test_*.py"))
    return set(re.findall(r"\btw\.(\w+)", text))


def test_every_op_is_tested():
    on_targets, in_front_end = names_used_in(Path(conformance.__file__).parent), names_used_in(Path(__file__).parent)
    ops = {name: op for name in _language.__all__ if inspect.isfunction(op := getattr(tw, name))}
    untested = set(ops.values()) - {
        op
        for name, op in ops.items()
        if name in on_targets or (name in in_front_end and op.__module__.rpartition(".")[2] in FRONT_END_MODULES)
    }
    assert sorted(op.__name__ for op in untested) == []
