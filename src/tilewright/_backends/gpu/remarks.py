"""Collects what the passes have to say about fast paths."""

from tilewright._backends.base import Remark
from tilewright._ir import Op


class Remarks:
    def __init__(self) -> None:
        # A dict, because the parts of a split loop say the same things.
        self._said: dict[Remark, None] = {}

    def taken(self, op: Op, message: str) -> None:
        self._add(op, message, declined=False)

    def declined(self, op: Op, message: str) -> None:
        self._add(op, message, declined=True)

    def _add(self, op: Op, message: str, declined: bool) -> None:
        file, line = (op.location.file, op.location.line) if op.location else ("", 0)
        self._said[Remark(file, line, message, declined)] = None

    def in_source_order(self) -> tuple[Remark, ...]:
        return tuple(sorted(self._said, key=lambda remark: (remark.file, remark.line)))
