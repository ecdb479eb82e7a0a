"""The report in a terminal. Every string goes in as `rich.text.Text`, which reads no markup."""

import io

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text as Plain

from debias.auditing.views.blocks import Document, Status, Table, Text
from debias.text import printable

_WIDTH = 100
_STYLES = {"good": "green", "bad": "bold red", "note": "dim", "heading": "bold"}


def to_text(document: Document) -> str:
    text = io.StringIO()
    _draw(document, Console(file=text, width=_WIDTH, color_system=None, force_jupyter=False))
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines())


def show(document: Document) -> None:
    console = Console()
    console.width = min(console.width, _WIDTH) if console.is_terminal else _WIDTH
    with console.capture() as captured:
        _draw(document, console)
    for line in captured.get().splitlines():
        print(line.rstrip().encode(console.encoding, "backslashreplace").decode(console.encoding))


def _draw(document: Document, console: Console) -> None:
    console.print(_plain(document.sentence, "heading"))
    console.print(_plain(document.scope, "note"))
    for section in document.sections:
        console.print()
        if section.title:
            console.print(Plain(section.title.upper(), "bold"))
        blocks = [block for block in section.blocks if isinstance(block, Text | Table)]
        for index, block in enumerate(blocks):
            if index and (isinstance(block, Table) or block.role in ("heading", "command")):
                console.print()
            if isinstance(block, Table):
                console.print(_grid(block))
            else:  # a command stays on one line, so that it can be pasted
                console.print(_plain(block.text, block.role), soft_wrap=block.role == "command")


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
