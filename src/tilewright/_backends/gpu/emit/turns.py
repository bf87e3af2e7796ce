"""Prints the token that consumer groups pass round. Each waits for it at a named barrier of its own."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilewright._backends.gpu.emit.emitter import Emitter, prints
from tilewright._ir import Op

#: Barrier 0 is the whole block's, and 1 the consumers'.
_FIRST_BARRIER = 2


def _group(out: Emitter) -> tuple[str, int]:
    """This thread's group, and how many there are."""
    target = out.plan.target
    return f"warp / {target.group_threads // target.lanes}", out.plan.consumer_threads // target.group_threads


def _call(out: Emitter, kind: str) -> str:
    (group, groups), threads = _group(out), 2 * out.plan.target.group_threads
    if kind == "take_turn":
        return f"sync_threads({_FIRST_BARRIER} + {group}, {threads});"
    return f"arrive_threads({_FIRST_BARRIER} + ({group} + 1) % {groups}, {threads});"


@prints("take_turn", "pass_turn")
def turn(out: Emitter, op: Op) -> None:
    out.code.line(_call(out, op.kind))
    if op.attrs.get("before_arithmetic"):
        out.code.line("end_basic_block(warp);")


@contextmanager
def token(out: Emitter) -> Iterator[None]:
    """Gives the first group the token, and at the end has it take the token back."""
    is_used, (group, groups) = any(op.kind == "take_turn" for op in out.plan.consumer.body.walk()), _group(out)
    if is_used:
        out.code.line(f"if ({group} == {groups - 1}) {_call(out, 'pass_turn')}")
    yield
    if is_used:
        out.code.line(f"if ({group} == 0) {_call(out, 'take_turn')}")
