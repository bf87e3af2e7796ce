"""`tilewright bench`."""

import os
import subprocess
import sys
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from tilewright._bench import comparison, files
from tilewright._bench.results import Report
from tilewright._cli.exits import EXIT_REGRESSED, EXIT_ROW_FAILED, give_up, writing


class Group(StrEnum):
    gemm = "gemm"
    attention = "attention"
    variations = "variations"
    memory = "memory"
    scaling = "scaling"
    generations = "generations"
    launch = "launch"
    compile = "compile"
    decode = "decode"
    decode_unpaged = "decode_unpaged"
    mla = "mla"
    sparse = "sparse"
    sparse_fla = "sparse_fla"
    forward64 = "forward64"
    forward128 = "forward128"
    forward256 = "forward256"
    backward = "backward"
    backward_fa2 = "backward_fa2"
    flex = "flex"
    rows = "rows"
    bandwidth = "bandwidth"
    assorted = "assorted"
    fft = "fft"
    linear = "linear"
    fp8 = "fp8"
    epilogues = "epilogues"
    blas = "blas"
    int4 = "int4"
    grouped = "grouped"
    moe = "moe"
    deltanet = "deltanet"
    recurrent = "recurrent"
    recurrent_decode = "recurrent_decode"
    convolution = "convolution"
    model = "model"
    ladder = "ladder"


class Device(StrEnum):
    cuda = "cuda"
    cpu = "cpu"


def bench(
    groups: Annotated[list[Group] | None, typer.Argument(help="What to run.", show_default="all")] = None,
    json_file: Annotated[Path | None, typer.Option("--json", dir_okay=False, help="Write the results here.")] = None,
    device: Annotated[Device | None, typer.Option(help="Where.", show_default="cuda if PyTorch finds a GPU")] = None,
    old_file: Annotated[Path | None, typer.Option("--compare", help="Flag regressions since this result.")] = None,
    plot_file: Annotated[Path | None, typer.Option("--plot", dir_okay=False, help="Draw the ratios, as SVG.")] = None,
    saved_file: Annotated[Path | None, typer.Option("--from", help="Run nothing, and use this result.")] = None,
) -> None:
    """Check the examples and operators, and race them against cuBLAS and cuDNN, or on the CPU NumPy and PyTorch."""
    if saved_file and (json_file or device):
        give_up("--from runs nothing, so it takes neither --json nor --device")
    if plot_file:
        _check_plot_file(plot_file, [json_file, old_file, saved_file])
    names = [str(group) for group in dict.fromkeys(groups or ())]
    try:
        old = files.read_report(old_file) if old_file else None
        if saved_file:
            report = _read_groups(saved_file, names, old)
        else:
            report, names = _prepare(device, names, old)
            if report.environment["device"]["kind"] == Device.cpu:
                _restart_if_unfair(names, {"--json": json_file, "--compare": old_file, "--plot": plot_file})
            _measure(report, names, json_file, replaces_old=_same_file(json_file, old_file))
    except files.ResultError as error:
        give_up(str(error))
    _present(report, old, plot_file)


def _check_plot_file(path: Path, results: list[Path | None]) -> None:
    if path.suffix.lower() != ".svg":
        give_up(f"--plot writes only SVG, so the file's name must end in .svg, and {path} does not")
    if any(_same_file(path, result) for result in results):
        give_up(f"the plot would replace the result in {path}")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        give_up(f"cannot write {path}: its folder is missing, or it is read-only")


def _same_file(first: Path | None, second: Path | None) -> bool:
    if not (first and second):
        return False
    try:
        return first.samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def _read_groups(path: Path, groups: list[str], old: Report | None) -> Report:
    report = files.read_report(path)
    present = list(dict.fromkeys(row.group for row in report.rows))
    if absent := [group for group in groups if group not in present]:
        give_up(f"{path} has no row of {absent[0]}")
    if not present:
        give_up(f"{path} has no rows: its run ended before the first")
    if old:
        comparison.require_comparable(old, report, groups or present)
    return Report(report.environment, [row for row in report.rows if row.group in (groups or present)])


def _prepare(device: Device | None, groups: list[str], old: Report | None) -> tuple[Report, list[str]]:
    """A report with no rows yet, and the groups to run."""
    if not find_spec("torch"):
        give_up("bench needs PyTorch, and it is not installed: add Tilewright's extra `torch`, and for a GPU `cuda`")
    # Or a `tw.guard` could fall back, and its reference be timed in our name.
    os.environ["TILEWRIGHT_STRICT"] = "1"
    import torch

    from tilewright._bench import cpu_suite, suite

    place = str(device or (Device.cuda if torch.cuda.is_available() else Device.cpu))
    table = suite.GROUPS if place == Device.cuda else cpu_suite.GROUPS
    if absent := [group for group in groups if group not in table]:
        give_up(f"there is no group {absent[0]} on {place}, but there are {', '.join(table)}")
    if place == Device.cuda and (obstacle := suite.obstacle()):
        give_up(obstacle)
    try:
        report = Report(suite.environment(place))
    except ValueError as error:
        give_up(str(error))
    if old:
        comparison.require_comparable(old, report, groups or table)
    return report, groups or list(table)


def _restart_if_unfair(groups: list[str], paths: dict[str, Path | None]) -> None:
    """The peers read their settings as they were imported."""
    from tilewright._bench.cpu_suite import fair_environment

    if (environment := fair_environment()) != dict(os.environ):
        words = [*groups, "--device=cpu", *(f"{option}={path}" for option, path in paths.items() if path)]
        child = subprocess.run([sys.executable, "-m", "tilewright", "bench", *words], env=environment)
        raise typer.Exit(child.returncode)


def _measure(report: Report, groups: list[str], json_file: Path | None, replaces_old: bool) -> None:
    from tilewright._bench import cpu_suite, suite

    def save(finished: bool) -> None:
        # A run that is cut short must not stand in for the result that the next one is compared with.
        if json_file and (finished or not replaces_old):
            with writing(json_file):
                files.write_report(report, json_file)

    if json_file:
        with writing(json_file):
            files.refuse_to_replace_newer(json_file)
            if replaces_old:
                typer.echo(f"the old result is kept as {files.keep_copy(json_file)}", err=True)
    # Saved before the work, to find a bad path early, and after each row, in case a later one hangs the card.
    save(finished=False)
    place = report.environment["device"]["kind"]
    for row in suite.run(groups, place, suite.GROUPS if place == Device.cuda else cpu_suite.GROUPS):
        report.rows.append(row)
        save(finished=False)
        typer.echo(f"{row.group}: {row.name}: {row.status}", err=True)
    save(finished=True)


def _present(report: Report, old: Report | None, plot_file: Path | None) -> None:
    from tilewright._bench.plot import plot
    from tilewright._cli.tables import print_changes, print_report

    print_report(report)
    changes = comparison.compare(old, report) if old else []
    if old:
        print_changes(changes, comparison.caveats(old, report))
    if plot_file:
        with writing(plot_file):
            plot_file.write_text(plot(report, old), "utf-8")
    if any(row.status == "failed" for row in report.rows):
        raise typer.Exit(EXIT_ROW_FAILED)
    if any(change.verdict == "regressed" for change in changes):
        raise typer.Exit(EXIT_REGRESSED)
