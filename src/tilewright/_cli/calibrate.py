"""`tilewright calibrate`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tilewright._cli.exits import EXIT_ROW_FAILED, give_up
from tilewright._errors import TileError


def calibrate(
    output: Annotated[Path | None, typer.Option(dir_okay=False, help="Write the profile here too.")] = None,
    gpu: Annotated[int, typer.Option(min=0, help="Which GPU, counting from 0.")] = 0,
) -> None:
    """Measure this machine's GPU, and save its profile for `explain` and `autotune` to use."""
    from tilewright._analysis.profiles import local_profile, saved_path
    from tilewright._analysis.profiles.files import check_replaceable, write_profile
    from tilewright._calibration.gpu import open_gpu
    from tilewright._calibration.outcomes import calibrated, figure_of, run_probes
    from tilewright._runtime.targets import target

    paths = [saved_path(_title_of(gpu)), *filter(None, [output])]
    for path in paths:
        with _writing(path):
            check_replaceable(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()

    old, outcomes = local_profile(gpu), []
    typer.echo(f"{old.title}\n{'figure':38}{'before':>12}{'measured':>12}")
    with target(old.target):  # whatever TILEWRIGHT_TARGET says
        for outcome in run_probes(partial(open_gpu, gpu)):
            outcomes.append(outcome)
            before, now = _cell(figure_of(old, outcome.figure), ""), _cell(outcome.value, "failed")
            typer.echo(f"{outcome.figure:38}{before:>12}{now:>12}  {outcome.detail}".rstrip())
    if all(outcome.value is None for outcome in outcomes):
        give_up("no probe worked, so nothing was saved")
    for path in paths:
        with _writing(path):
            write_profile(calibrated(old, outcomes, path.stem), path)
        typer.echo(f"saved {path}")
    if any(outcome.value is None for outcome in outcomes):
        raise typer.Exit(EXIT_ROW_FAILED)


def _title_of(gpu: int) -> str:
    """Gives up unless kernels can run on it."""
    from tilewright._analysis.profiles import profile_names
    from tilewright._backends.cuda import driver, nvrtc

    try:
        if gpu >= (count := driver.device_count()):
            raise TileError(f"there is no GPU {gpu}, as this machine has {count}")
        if (device := driver.properties(gpu)).target != "sm_90":
            raise TileError(f"the probes run only on sm_90, and GPU {gpu} is an {device.name} ({device.target})")
        nvrtc.library_path()
    except TileError as error:
        give_up(f"cannot calibrate a GPU: {error.message}\nThese profiles need none: {', '.join(profile_names())}")
    return device.name


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        give_up(f"cannot write {path}: {error.strerror}")
    except TileError as error:
        give_up(error.message)


def _cell(value: float | None, absent: str) -> str:
    return absent if value is None else f"{value:.10g}"
