"""A generated program: a tree of statements, its arguments, and its text."""

from __future__ import annotations

import re
import runpy
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from tilewright.conformance._programs import harness

_NAME = re.compile(r"\b[a-z]+_\d+\b")


@dataclass(eq=False)
class Statement:
    text: str
    #: The variable that it introduces.
    defines: str | None = None
    #: Whether it does nothing but define that variable.
    pure: bool = False
    #: Texts that may stand in for it, and keep the program exact and free of races.
    simpler: list[str] = field(default_factory=list)
    #: Set if any tile of zeros and ones with this dtype and shape may stand in for the variable.
    type: tuple[str, tuple[int, ...]] | None = None
    #: The loop around it would not end without it.
    vital: bool = False
    body: list[Statement] | None = None
    orelse: list[Statement] = field(default_factory=list)

    @property
    def reads(self) -> set[str]:
        return set(_NAME.findall(self.text)) - {self.defines}


def walk(block: list[Statement]) -> Iterator[Statement]:
    for statement in block:
        yield statement
        yield from walk([*(statement.body or []), *statement.orelse])


def _kept(block: list[Statement], known: set[str | None], read: set[str]) -> list[Statement]:
    kept = []
    for statement in block:
        unused = statement.pure and statement.defines not in read
        is_empty = statement.body is not None and all(inner.vital for inner in statement.body + statement.orelse)
        if statement.reads <= known and not unused and not is_empty:
            body = statement.body and _kept(statement.body, known, read)
            kept.append(replace(statement, body=body, orelse=_kept(statement.orelse, known, read)))
    return kept


def _lines(block: list[Statement], indent: str) -> Iterator[str]:
    for statement in block or [Statement("pass")]:
        yield indent + statement.text
        if statement.body is not None:
            yield from _lines(statement.body, indent + "    ")
        if statement.orelse:
            yield indent + "else:"
            yield from _lines(statement.orelse, indent + "    ")


@dataclass(frozen=True)
class Program:
    seed: int
    grid: tuple[int, ...]
    hints: dict[str, int]
    arguments: dict[str, object]
    body: list[Statement]

    @property
    def source(self) -> str:
        hints = ", ".join(f"{name}={value}" for name, value in self.hints.items())
        parameters = [name + ": tw.IndexedWithInt64" * name.startswith("wide") for name in self.arguments]
        header = [f"@tw.kernel({hints})", f"def kernel({', '.join(parameters)}):"]
        return "\n".join([*header, *_lines(self.body, "    "), ""])

    def tidied(self) -> Program:
        """Without what reads a name that is gone, and without what nothing reads."""
        body, size = self.body, None
        while size != (size := len(statements := list(walk(body)))):
            known = {*self.arguments, *(statement.defines for statement in statements)}
            read = set().union(*(statement.reads for statement in statements))
            body = _kept(body, known, read)
        read |= {arg.of for name, arg in self.arguments.items() if name in read and isinstance(arg, harness.Alias)}
        return replace(self, body=body, arguments={name: arg for name, arg in self.arguments.items() if name in read})

    def load(self, folder: Path):
        """The kernel. It is compiled from its text, which must therefore be in a file."""
        path = folder / f"program_{self.seed}_{abs(hash(self.source)):x}.py"
        path.write_text(f"import tilewright as tw\n\n\n{self.source}")
        return runpy.run_path(str(path))["kernel"]

    def listing(self) -> str:
        arguments = "".join(f'    "{name}": {argument!r},\n' for name, argument in self.arguments.items())
        return f"{self.source}\n\nGRID = {self.grid}\nARGUMENTS = {{\n{arguments}}}\n"

    def reproducer(self, target: str) -> str:
        """A script that needs only Tilewright, and fails if `target` disagrees with the interpreter."""
        check = f'raise SystemExit(compare(kernel, GRID, ARGUMENTS, "{target}"))'
        return (
            f"import tilewright as tw\nfrom {harness.__name__} import Alias, View, compare\n\n\n{self.listing()}\n"
            'if __name__ == "__main__":\n    import os\n\n'
            f'    os.environ.setdefault("TILEWRIGHT_EMULATOR_SEED", "{self.seed}")\n    {check}\n'
        )
