"""Writes operators.md from the table of operators and their docstrings. `make docs` runs it."""

import inspect
from collections import Counter
from pathlib import Path

from generate_reference import link, signature

from tilewright._bench.operators import TABLE

PAGE = Path(__file__).with_name("operators.md")
INTRODUCTION = """\
# Operators

Every operator, after `from tilewright import ops`. [The guide](operators-guide.md) has their speed, and all else.
`make docs` generates this page from the docstrings, and from the table that also drives the tests and the benchmark.
A tolerance bounds the error of a result or a gradient, relative to its Euclidean norm, against `float64`.
"""


def row(entry):
    tolerances = {case.dtype: entry.tolerances[case.dtype] for case in entry.cases if case.dtype in entry.tolerances}
    limits = ", ".join(f"{str(dtype).removeprefix('torch.')} {limit:g}" for dtype, limit in tolerances.items())
    races = Counter((workload.group, workload.peer.name) for workload in entry.workloads)
    benchmarks = ", ".join(f"`{group}`: {count} against {peer}" for (group, peer), count in races.items())
    work = f"{'FLOPs' if entry.flops else 'Bytes'}: {entry.work}"
    return f"| {link(entry.name, f'ops.{entry.name}')} | {limits} | {work} | {benchmarks} |"


def page():
    table = ["| Operator | Tolerances | Work | Rows of `tilewright bench` |", "|---|---|---|---|"]
    parts = [INTRODUCTION.rstrip(), "\n".join(table + [row(entry) for entry in TABLE.values()])]
    for name, entry in TABLE.items():
        parts += [f"## `ops.{name}`", f"`{signature(name, entry.function)}`", inspect.getdoc(entry.function)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
