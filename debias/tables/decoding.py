"""From bytes to blocks of whole lines."""

import io
import json
from collections.abc import Iterator
from typing import NamedTuple

from debias.errors import DataError
from debias.tables.opening import Opened

BLOCK_CHARACTERS = 2**22
# The longest stretch without the end of a row that is believed to be one row.
MAX_ROW_CHARACTERS = 2**26
_MAX_LINES_TO_CLOSE_A_QUOTE = 1000


class Block(NamedTuple):
    text: str
    first_line: int

    def line_at(self, offset: int) -> int:
        return self.first_line + count_lines(self.text[:offset])


def count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def read_blocks(opened: Opened, name: str, encoding: str | None) -> Iterator[Block]:
    """Decode a file as `encoding`, or else as the UTF-8, UTF-16 or UTF-32 that it shows."""
    encoding, line = encoding or json.detect_encoding(opened.start), 1
    stream = io.TextIOWrapper(opened.stream, encoding, newline="")
    try:
        while text := _read_rows(stream, name):
            # The second is the end-of-file mark that DOS tools leave.
            block = Block(text.removeprefix("\ufeff").removesuffix("\x1a"), line)
            if (offset := block.text.find("\0")) >= 0:
                raise DataError(
                    f"{name}, line {block.line_at(offset)}: a zero byte is no text. Remove it, or "
                    "if this is a CSV file in another encoding, name that with --encoding."
                )
            yield block
            line += count_lines(text)
    except UnicodeError as error:
        raise DataError(
            f"{name} is not {encoding.upper()} text. Name its encoding with --encoding: "
            "for Windows-1252, pass --encoding cp1252."
        ) from error


def _read_rows(stream: io.TextIOWrapper, name: str) -> str:
    """Read a block of whole lines, and go on while a quote seems to be open."""
    lines = [stream.read(BLOCK_CHARACTERS), _read_line(stream, name)]
    n_quotes = sum(line.count('"') for line in lines if '"' in line)
    n_added = 0
    while n_quotes % 2 and lines[-1] and len(lines) < _MAX_LINES_TO_CLOSE_A_QUOTE:
        lines.append(_read_line(stream, name))
        n_quotes += lines[-1].count('"')
        if (n_added := n_added + len(lines[-1])) > BLOCK_CHARACTERS:
            break
    return "".join(lines)


def _read_line(stream: io.TextIOWrapper, name: str) -> str:
    if len(line := stream.readline(MAX_ROW_CHARACTERS)) == MAX_ROW_CHARACTERS:
        raise DataError(
            f"{name} has a line of over {MAX_ROW_CHARACTERS:,} characters, which is too long for "
            "a row. Check that it is the table, or save that as Parquet."
        )
    return line
