"""The interpreter as the runtime sees it."""

import itertools
from collections.abc import Sequence

import numpy as np

from tilewright._backends.base import Argument, ArrayArgument, Artifact, Grid, Launcher
from tilewright._backends.interpreter.execution import BlockRun
from tilewright._backends.interpreter.memory import host_view
from tilewright._ir import Function


class InterpreterBackend:
    """Runs the front end's IR as it is, so that a fault in a pass cannot hide in the oracle too."""

    def fingerprint(self) -> str:
        return "interpreter"

    def compile(self, function: Function) -> Artifact:
        return Artifact()

    def load(self, function: Function, artifact: Artifact, device: int) -> Launcher:
        def launch(grid: Grid, arguments: Sequence[Argument], stream: int) -> None:
            with np.errstate(all="ignore"):
                values = [
                    host_view(argument, parameter.dtype)
                    if isinstance(argument, ArrayArgument)
                    else np.asarray(argument).astype(parameter.dtype.numpy)
                    for parameter, argument in zip(function.body.args, arguments, strict=True)
                ]
                for z, y, x in itertools.product(*map(range, reversed(grid))):
                    BlockRun(grid, (x, y, z)).run(function.body, values)

        return launch
