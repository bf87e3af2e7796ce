"""Cuts a failing program down. Every cut keeps it exact and free of races, so what still fails is still a bug."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from tilewright.conformance._programs.harness import View
from tilewright.conformance._programs.program import Program, Statement, walk


def shrink(program: Program, still_fails: Callable[[Program], bool]) -> Program:
    tried = {program.source}
    while True:
        for candidate in sorted(_cuts(program), key=lambda cut: len(cut.source)):
            if candidate.source not in tried:
                tried.add(candidate.source)
                if still_fails(candidate):
                    program = candidate
                    break
        else:
            return program


def _cuts(program: Program) -> Iterator[Program]:
    for name in program.hints:
        yield replace(program, hints={other: value for other, value in program.hints.items() if other != name})
    for statement in walk(program.body):
        for stand_in, arguments in _stand_ins(statement):
            body = _replaced(program.body, statement, stand_in)
            cut = replace(program, body=body, arguments=program.arguments | arguments).tidied()
            if any(not (kept.pure or kept.body) for kept in walk(cut.body)):
                yield cut


def _stand_ins(statement: Statement) -> Iterator[tuple[list[Statement], dict[str, View]]]:
    """Statements that may take this one's place, with the arguments that they need."""
    if statement.vital:
        return
    yield [], {}
    for text in statement.simpler:
        yield [replace(statement, text=text, simpler=[])], {}
    if statement.type:
        (dtype, shape), name = statement.type, statement.defines
        plain, source = replace(statement, simpler=[], type=None), "x" + name
        if not shape:
            yield [replace(plain, text=f"{name} = tw.full((), 1, tw.{dtype})")], {}
        elif dtype != "tfloat32":
            text = f"{name} = tw.load({source}, {(0,) * len(shape)}, {shape})"
            yield [replace(plain, text=text)], {source: View.dense(dtype.rstrip("_"), shape, len(statement.text))}
    if statement.text.startswith("if"):
        yield statement.body, {}
        yield statement.orelse, {}
    elif statement.text.startswith("for i"):
        yield [Statement(f"{statement.defines} = 0", statement.defines, pure=True), *statement.body], {}


def _replaced(block: list[Statement], old: Statement, new: list[Statement]) -> list[Statement]:
    statements = []
    for statement in block:
        if statement is old:
            statements += new
        else:
            body = statement.body and _replaced(statement.body, old, new)
            statements.append(replace(statement, body=body, orelse=_replaced(statement.orelse, old, new)))
    return statements
