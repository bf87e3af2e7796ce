"""What the commands print."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tilewright._bench.results import Figure, Report, Row

_STYLES = {"met": "green", "missed": "yellow", "failed": "red"}
#: A log or a pipe has no width of its own, and a row is easier to search for on one line.
_PIPE_WIDTH = 200


def print_targets(statuses: Iterable[tuple[str, bool, str]]) -> None:
    table = Table("target", "works", "details", box=box.SIMPLE_HEAD)
    for name, works, detail in statuses:
        table.add_row(name, Text("yes", "green") if works else Text("no", "yellow"), detail)
    _console().print(table)


def print_report(report: Report) -> None:
    console = _console()
    versions = ", ".join(f"{name} {version}" for name, version in report.environment["versions"].items())
    console.print(f"{report.environment['device']['name']}; {versions}")
    table = Table("work", "unit", "ours", "peer", "against", "ratio", "bar", "status", box=box.SIMPLE_HEAD)
    means = {mean.group: mean for mean in report.means()}
    for group in dict.fromkeys(row.group for row in report.rows):
        table.add_row(Text(group, "bold"))
        for row in (row for row in report.rows if row.group == group):
            table.add_row(f"  {row.name}", *_cells(row))
        if mean := means.get(group):
            table.add_row("  geometric mean", *[""] * 4, _ratio(mean.ratio), str(mean.bar), _status(mean.status))
    console.print(table)
    for row in report.rows:
        for message in filter(None, [row.failure, row.shortfall, *row.notes]):
            console.print(f"{row.name}: {message}")


def _cells(row: Row) -> list[str | Text]:
    figures = [row.unit, _figure(row.ours), _figure(row.peer), row.peer_name, _ratio(row.ratio)]
    return [*figures, str(row.bar or ""), _status(row.status)]


def _figure(figure: Figure | None) -> str:
    if figure is None:
        return ""
    median = f"{figure.median:.0f}" if figure.median >= 100 else f"{figure.median:.3g}"
    return f"{median} ±{figure.spread:.1%}" if len(figure.samples) > 1 else median


def _ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.3f}"


def _status(status: str) -> Text:
    return Text(status, _STYLES.get(status, ""))


def _console() -> Console:
    # Messages hold brackets, as in `float32[8, 8]`, that are not markup.
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console
