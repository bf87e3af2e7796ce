"""Indented C++ text, in which neighbouring loops over registers merge."""

from collections.abc import Iterator
from contextlib import contextmanager

#: A thread has no more registers than this, so longer loops stay loops, over local memory.
_LONGEST_UNROLLED = 256


class Code:
    def __init__(self, depth: int = 0) -> None:
        self._lines: list[str] = []
        self._depth = depth
        self._open_count = 0
        self._open_statements: list[str] = []

    def text(self) -> str:
        self.flush()
        return "\n".join(self._lines)

    def line(self, text: str) -> None:
        self.flush()
        self.ahead(text)

    def ahead(self, text: str) -> None:
        """A line that reads nothing from the open register loop, and so may stand before it."""
        self._lines.append("  " * self._depth + text)

    def each(self, count: int, statement: str) -> None:
        """A statement for each register `r`. Of what earlier ones of this count wrote, it may read only element `r`."""
        if count != self._open_count:
            self.flush()
        if count == 1:
            self.line(statement)
        else:
            self._open_count = count
            self._open_statements.append(statement)

    def flush(self) -> None:
        statements, self._open_statements = self._open_statements, []
        if statements:
            with self.loop("r", self._open_count):
                for statement in statements:
                    self.ahead(statement)

    @contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self.flush()
        self._depth -= 1
        self.ahead("}")

    @contextmanager
    def loop(self, counter: str, stop: int, step: int = 1, rolled: bool = False) -> Iterator[None]:
        pragma = "TW_ROLLED" if rolled or stop > _LONGEST_UNROLLED else "TW_UNROLL"
        advance = f"{counter}++" if step == 1 else f"{counter} += {step}"
        with self.block(f"{pragma} for (u32 {counter} = 0; {counter} < {stop}; {advance})"):
            yield
