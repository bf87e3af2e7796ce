"""Tries one program on one target, and says what came of it."""

import os
import re
import traceback
from dataclasses import dataclass
from pathlib import Path

import tilewright as tw
from tilewright.conformance._programs.harness import Memory, difference, launch
from tilewright.conformance._programs.program import Program


@dataclass(frozen=True)
class Outcome:
    #: "passed", "limit" (a documented one), or a failure: "mismatch", "error", "reference" (an error on the
    #: interpreter), "crash" or "hang".
    kind: str
    detail: str = ""
    fast_paths: frozenset[str] = frozenset()

    @property
    def failed(self) -> bool:
        return self.kind not in ("passed", "limit")

    @property
    def headline(self) -> str:
        return self.detail.partition("\n")[0]

    @property
    def symptom(self) -> tuple[str, str]:
        """What stays the same while a program shrinks."""
        return self.kind, "" if self.kind == "mismatch" else re.sub(r"0x\w+|\d+", "", self.headline)[:60]


def is_documented_limit(error: Exception) -> bool:
    return isinstance(error, tw.TileUnsupportedFeatureError) and "bytes of shared memory" in str(error)


def fast_paths(remarks) -> frozenset[str]:
    """The remarks on paths that were taken, without their particulars."""
    taken = (remark.message for remark in remarks if not remark.declined)
    return frozenset(re.sub(r"\d+", "N", re.split(r", |\.m\d|: ", text)[0]) for text in taken)


def attempt(program: Program, target: str, build_only: bool, folder: Path) -> Outcome:
    os.environ["TILEWRIGHT_EMULATOR_SEED"] = str(program.seed)
    blame = "reference"
    try:
        kernel, expected = program.load(folder), Memory(program.arguments)
        if not build_only:
            launch(kernel, program.grid, expected, "interpreter")
        blame = "error"
        paths = fast_paths(tw.compile(kernel, expected.args, target=target).remarks)
        if build_only:
            return Outcome("passed", "", paths)
        actual = Memory(program.arguments)
        launch(kernel, program.grid, actual, target)
    except Exception as error:
        detail = f"{type(error).__name__}: {error}\n{''.join(traceback.format_tb(error.__traceback__)[-4:])}"
        return Outcome("limit" if is_documented_limit(error) else blame, detail)
    wrong = difference(expected, actual)
    return Outcome("mismatch" if wrong else "passed", wrong or "", paths)
