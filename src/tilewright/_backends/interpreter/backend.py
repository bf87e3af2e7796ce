"""The interpreter as the runtime sees it."""

import itertools
from collections.abc import Sequence

import numpy as np

from tilewright._backends.base import Argument, Artifact, Backend, Grid, Launcher
from tilewright._backends.interpreter.execution import BlockRun
from tilewright._backends.interpreter.memory import host_value
from tilewright._ir import Function


class InterpreterBackend(Backend):
    """Runs the front end's IR as it is, so that a fault in a pass cannot hide in the oracle too."""

    is_cached = uses_hints = is_for_speed = False

    def status(self) -> str:
        return "NumPy, op by op"

    def fingerprint(self) -> str:
        return "interpreter"

    def compile(self, function: Function) -> Artifact:
        return Artifact()

    def load(self, function: Function, artifact: Artifact, device: int) -> Launcher:
        def launch(grid: Grid, arguments: Sequence[Argument], stream: int) -> None:
            with np.errstate(all="ignore"):
                pairs = zip(arguments, function.body.args, strict=True)
                values = [host_value(argument, parameter.dtype) for argument, parameter in pairs]
                for z, y, x in itertools.product(*map(range, reversed(grid))):
                    BlockRun(grid, (x, y, z)).run(function.body, values)

        return launch
