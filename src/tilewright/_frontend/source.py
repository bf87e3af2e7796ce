"""Finds and parses the source text of a function."""

import ast
import functools
import inspect
import linecache
import tokenize
from dataclasses import dataclass
from types import CodeType, FunctionType

from tilewright._errors import Location, TileSyntaxError, TileUnsupportedFeatureError

#: Python that the language lacks, with what to say about it. It is refused even where it would never run.
_REFUSED: dict[tuple[type[ast.AST], ...], str] = {
    (ast.List,): "lists are not supported in kernels; use a tuple",
    (ast.Dict, ast.Set): "dict and set literals are not supported in kernels; use a tuple",
    (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp): (
        "comprehensions are not supported in kernels; write out the items, or use a for loop"
    ),
    (ast.Assert,): "assert is not supported in kernels; check constants with tw.static_assert",
    (ast.Try, ast.TryStar, ast.Raise): "exceptions are not supported in kernels; check constants with tw.static_assert",
    (ast.Delete,): "del is not supported in kernels; leave it out",
    (ast.Import, ast.ImportFrom): "import is not supported in kernels; move it to the top of the file",
    (ast.Global, ast.Nonlocal): "a kernel cannot assign to outer variables; store the result in an array",
    (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef): (
        "definitions inside kernels are not supported; move this one out of the kernel"
    ),
    (ast.With, ast.AsyncWith): "with is not supported in kernels",
    (ast.Match,): "match is not supported in kernels; use if and elif",
    (ast.NamedExpr,): ":= is not supported in kernels; assign in a statement of its own",
    (ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncFor): "generators and coroutines are not supported in kernels",
}
_REFUSALS = {kind: message for kinds, message in _REFUSED.items() for kind in kinds}


@dataclass(frozen=True)
class Source:
    file: str
    body: list[ast.stmt]
    #: The text that was parsed, and what to add to a node's line number to get the file's.
    lines: list[str]
    line_offset: int

    def locate(self, node: ast.expr | ast.stmt, caller: Location | None) -> Location:
        text = self.lines[node.lineno - 1].rstrip()
        start, end = node.col_offset, node.end_col_offset if node.end_lineno == node.lineno else None
        if not text.isascii():  # The parser counts bytes.
            start, end = (len(text.encode()[:offset].decode()) for offset in (start, end))
        return Location(self.file, node.lineno + self.line_offset, start, end or len(text), caller)


def source_of(function: FunctionType, caller: Location | None) -> Source:
    code = function.__code__
    definition = Location(code.co_filename, code.co_firstlineno, caller=caller)
    if code.co_name == "<lambda>":
        raise TileUnsupportedFeatureError(
            "lambdas are not supported in kernels; define the function with def", definition
        )
    linecache.lazycache(code.co_filename, function.__globals__)
    try:
        source, refusal = _parse(code, code.co_filename)
    except OSError as error:
        raise TileSyntaxError(f"the source of {code.co_name}() {error}", definition) from None
    if refusal:
        raise TileSyntaxError(refusal[1], source.locate(refusal[0], caller))
    return source


# Code objects from different files may compare equal, so the file is part of the key.
@functools.lru_cache(maxsize=1024)
def _parse(code: CodeType, file: str) -> tuple[Source, tuple[ast.expr | ast.stmt, str] | None]:
    linecache.checkcache(file)
    lines = linecache.getlines(file)
    if not lines:
        raise OSError(
            "cannot be found, and kernels are compiled from their source; "
            "define it in a file or a notebook, not through exec, python -c or standard input"
        )
    node, line_offset = None, code.co_firstlineno - 1
    try:
        lines = inspect.getblock(lines[line_offset:])
        if indented := lines[0][0] in " \t":
            # Removing the indentation would shift the columns, and fail on strings that span lines.
            lines, line_offset = ["if True:\n", *lines], line_offset - 1
        node = ast.parse("".join(lines)).body[0]
        node = node.body[0] if indented and isinstance(node, ast.If) else node
    except (SyntaxError, IndexError, tokenize.TokenError):
        pass
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) or not _defines(node, code):
        raise OSError("is no longer in its file, which has changed since it was imported; import it again")
    source = Source(file, node.body, lines, line_offset)
    if isinstance(node, ast.AsyncFunctionDef):
        return source, (node, _REFUSALS[ast.Await])
    return source, next(filter(None, map(_find_refused, node.body)), None)


def _defines(node: ast.FunctionDef | ast.AsyncFunctionDef, code: CodeType) -> bool:
    names = tuple(arg.arg for arg in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs))
    return node.name == code.co_name and names == code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _find_refused(statement: ast.stmt) -> tuple[ast.expr | ast.stmt, str] | None:
    for node in ast.walk(statement):
        if isinstance(node, ast.expr | ast.stmt) and type(node) in _REFUSALS:
            return node, _REFUSALS[type(node)]
        if isinstance(node, ast.For | ast.While) and node.orelse:
            return node, "a loop cannot have an else in kernels; set a flag before break"
    return None


def assigned_names(node: ast.AST) -> list[str]:
    """In an order that depends only on the source, as the IR's must."""
    stores = (each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store))
    return list(dict.fromkeys(stores))
