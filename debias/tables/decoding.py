"""From bytes to blocks of whole lines, in whichever encoding the file has."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from debias.errors import DataError
from debias.tables.opening import Opened
from debias.tables.request import Notify

BLOCK_CHARACTERS = 2**22
# The longest stretch without the end of a row that is believed to be one row.
MAX_ROW_CHARACTERS = 2**26
_MAX_LINES_TO_CLOSE_A_QUOTE = 1000

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# Python keeps a byte that it cannot decode as one of these.
_UNDECODED = re.compile("[\udc80-\udcff]")
_DECODED_BEYOND_ASCII = re.compile("[^\x00-\x7f\udc80-\udcff]")


class Block(NamedTuple):
    text: str
    first_line: int

    def line_at(self, offset: int) -> int:
        return self.first_line + count_lines(self.text[:offset])


def count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def read_blocks(opened: Opened, name: str, encoding: str | None, notify: Notify) -> Iterator[Block]:
    encoding = encoding or _declared_encoding(opened.start)
    stream = io.TextIOWrapper(opened.stream, encoding or "utf-8", "surrogateescape", newline="")
    fallback = None if encoding else _WindowsFallback(name, notify)
    line = 1
    try:
        while text := _read_rows(stream, name):
            # The second is the end-of-file mark that DOS tools leave.
            block = Block(text.removeprefix("\ufeff").removesuffix("\x1a"), line)
            if not block.text.isascii():
                block = fallback.decode(block) if fallback else block
                if found := _UNDECODED.search(block.text):
                    raise _not_text(name, f"line {block.line_at(found.start())}", encoding)
            if (offset := block.text.find("\0")) >= 0:
                raise DataError(
                    f"{name}, line {block.line_at(offset)}: a zero byte is no text. Remove it, or "
                    "if this is a CSV file in another encoding, name that with --encoding."
                )
            yield block
            line += count_lines(text)
    except UnicodeError as error:
        raise _not_text(name, f"after line {line}", encoding) from error


def _read_rows(stream: io.TextIOWrapper, name: str) -> str:
    """Whole lines, which very likely end outside quotes."""
    lines = [stream.read(BLOCK_CHARACTERS), stream.readline(MAX_ROW_CHARACTERS)]
    if len(lines[-1]) == MAX_ROW_CHARACTERS:
        raise DataError(
            f"{name} has a line of over {MAX_ROW_CHARACTERS:,} characters. Is it a table?"
        )
    n_quotes = sum(line.count('"') for line in lines if '"' in line)
    while n_quotes % 2 and lines[-1] and len(lines) < _MAX_LINES_TO_CLOSE_A_QUOTE:
        lines.append(stream.readline())
        n_quotes += lines[-1].count('"')
    return "".join(lines)


def _declared_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero byte beside each ASCII character.
    at_even, at_odd = start[::2].count(0), start[1::2].count(0)
    if abs(at_even - at_odd) > len(start) / 4:
        return "utf-16-be" if at_even > at_odd else "utf-16-le"
    return None


class _WindowsFallback:
    """A file is UTF-8 or Windows-1252 throughout, and shows which only at its first accent."""

    def __init__(self, name: str, notify: Notify) -> None:
        self._name, self._notify = name, notify
        self._is_utf8 = self._is_windows = False

    def decode(self, block: Block) -> Block:
        self._is_utf8 |= _DECODED_BEYOND_ASCII.search(block.text) is not None
        found = _UNDECODED.search(block.text)
        if self._is_utf8 and (found or self._is_windows):
            place = f"line {block.line_at(found.start())}" if found else "at its start"
            raise _not_text(self._name, place, None)
        if not found:
            return block
        if not self._is_windows:
            self._is_windows = True
            self._notify(
                f"{self._name} is not UTF-8, so it is read as Windows-1252. "
                "If it has another encoding, pass --encoding."
            )
        data = block.text.encode("utf-8", "surrogateescape")
        return block._replace(text=data.decode("cp1252", "surrogateescape"))


def _not_text(name: str, place: str, encoding: str | None) -> DataError:
    expected = f"{encoding} text" if encoding else "all UTF-8 or all Windows-1252 text"
    return DataError(
        f"{name}, {place}: the file is not {expected}. "
        "If it is a CSV file in another encoding, name that with --encoding."
    )
