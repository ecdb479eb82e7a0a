"""The report in a terminal. Every string goes in as `rich.text.Text`, which reads no markup."""

import io

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text as Plain

from debias.auditing.comparison import Json
from debias.auditing.views.blocks import Status, Table, Text
from debias.auditing.views.sections import scope, sections
from debias.text import printable

_WIDTH = 100
_STYLES = {"good": "green", "bad": "bold red", "note": "dim", "heading": "bold"}


def to_text(report: Json) -> str:
    text = io.StringIO()
    _draw(report, Console(file=text, width=_WIDTH, color_system=None, force_jupyter=False))
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines())


def show(report: Json) -> None:
    console = Console()
    console.width = min(console.width, _WIDTH) if console.is_terminal else _WIDTH
    with console.capture() as captured:
        _draw(report, console)
    for line in captured.get().splitlines():
        print(line.rstrip().encode(console.encoding, "backslashreplace").decode(console.encoding))


def _draw(report: Json, console: Console) -> None:
    console.print(_plain(report["verdict"]["sentence"], "heading"))
    console.print(_plain(scope(report), "note"))
    for section in sections(report):
        console.print()
        console.print(Plain(section.title.upper(), "bold"))
        blocks = [block for block in section.blocks if isinstance(block, Text | Table)]
        for index, block in enumerate(blocks):
            if index and (isinstance(block, Table) or block.role == "heading"):
                console.print()
            console.print(
                _plain(block.text, block.role) if isinstance(block, Text) else _grid(block)
            )


def _plain(text: str | Status, role: str = "") -> Plain:
    return Plain(printable(text), _STYLES.get(text.tone if isinstance(text, Status) else role, ""))


def _grid(table: Table) -> Grid:
    grid = Grid(
        box=box.SIMPLE_HEAD, show_header=bool(table.header), show_edge=False, pad_edge=False
    )
    for name, align in zip(table.header or [""] * len(table.align), table.align, strict=True):
        grid.add_column(_plain(name), justify="right" if align == "r" else "left", overflow="fold")
    for row in table.rows:
        grid.add_row(*map(_plain, row))
    return grid
