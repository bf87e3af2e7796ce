"""The commands. Each imports what it needs when it runs."""

import os
import platform
import sys
from pathlib import Path
from typing import Annotated

import typer

import tilewright as tw
from tilewright._cli.bench import bench
from tilewright._cli.cache import cache
from tilewright._cli.calibrate import calibrate
from tilewright._cli.explain import SETTINGS, explain
from tilewright._cli.generate import generate

app = typer.Typer(
    help="An open compiler for tile kernels.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


@app.command()
def info() -> None:
    """Say which targets work on this machine, and how to get the others."""
    from tilewright._cli.tables import print_targets
    from tilewright._runtime.targets import target_statuses

    typer.echo(f"Tilewright {tw.__version__}, Python {platform.python_version()}, {platform.machine()}")
    print_targets(target_statuses())


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    program: Annotated[str, typer.Argument(help="A script, or with -m a module.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="Passed on as they are.")] = None,
    is_module: Annotated[bool, typer.Option("-m", help="Run a module, as `python -m` does.")] = False,
) -> None:
    """Run a Python program in which `import cuda.tile` gives Tilewright, as it does in the program's children."""
    # Python itself takes over this process, so the program cannot tell the difference.
    folders = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
    os.execve(sys.executable, [sys.executable, "-m" if is_module else "--", program, *(arguments or ())], environment)


app.command()(bench)
app.command(context_settings=SETTINGS)(explain)
app.command()(calibrate)
app.command()(generate)
app.add_typer(cache, name="cache")
