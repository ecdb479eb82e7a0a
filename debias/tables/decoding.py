"""From bytes to blocks of whole lines, in whichever encoding the file has."""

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

# Python keeps a byte that it cannot decode as one of these.
_UNDECODED = re.compile("[\udc80-\udcff]")
# Plain characters show nothing, and chardet takes a header such as "BMI" for an image.
_BLANK_ASCII = bytes.maketrans(bytes(range(128)), b"a" * 128)


class Block(NamedTuple):
    text: str
    first_line: int

    def line_at(self, offset: int) -> int:
        return self.first_line + count_lines(self.text[:offset])


def count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def read_blocks(opened: Opened, name: str, encoding: str | None, notify: Notify) -> Iterator[Block]:
    encoding = encoding or _wide_encoding(opened.start)
    # Any other file shows its encoding only at its first accent. Latin-1 keeps its bytes.
    holds_bytes, line = encoding is None, 1
    stream = io.TextIOWrapper(opened.stream, encoding or "latin-1", "surrogateescape", newline="")
    try:
        while text := _read_rows(stream, name):
            if holds_bytes and not text.isascii():
                data = text.encode("latin-1")
                encoding = encoding or _narrow_encoding(data, name, notify)
                # Any bytes pass for Windows-1252, so UTF-8 among them would go unnoticed.
                is_mixed = encoding == "cp1252" and not data.decode(errors="ignore").isascii()
                text = data.decode("utf-8" if is_mixed else encoding, "surrogateescape")
                if is_mixed and not _UNDECODED.search(text):
                    raise _not_text(name, f"from line {line}", None)
            # The second is the end-of-file mark that DOS tools leave.
            block = Block(text.removeprefix("\ufeff").removesuffix("\x1a"), line)
            if not text.isascii() and (found := _UNDECODED.search(block.text)):
                place = f"line {block.line_at(found.start())}"
                raise _not_text(name, place, None if holds_bytes else encoding)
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


def _detect(sample: bytes, encodings: list[str]) -> str | None:
    import chardet  # which plain files have no need to wait for

    found = chardet.detect(
        sample, max_bytes=len(sample), compat_names=False, include_encodings=encodings
    )
    return found["encoding"]


def _wide_encoding(start: bytes) -> str | None:
    found = None if start.isascii() else _detect(start, ["utf-16", "utf-32", "cp1252"])
    if found in ("utf-16", "utf-32"):
        return found
    # chardet misses UTF-16 without a mark, which shows in the zero beside each ASCII character.
    at_even, at_odd = start[::2].count(0), start[1::2].count(0)
    if abs(at_even - at_odd) > len(start) / 4:
        return "utf-16-be" if at_even > at_odd else "utf-16-le"
    return None


def _narrow_encoding(data: bytes, name: str, notify: Notify) -> str:
    if _detect(data.translate(_BLANK_ASCII) + b"a", ["utf-8", "utf-8-sig", "cp1252"]) != "cp1252":
        return "utf-8"
    notify(
        f"{name} is not UTF-8, so it is read as Windows-1252. "
        "If it has another encoding, pass --encoding."
    )
    return "cp1252"


def _not_text(name: str, place: str, encoding: str | None) -> DataError:
    expected = f"{encoding} text" if encoding else "all UTF-8 or all Windows-1252 text"
    return DataError(
        f"{name}, {place}: the file is not {expected}. "
        "If it is a CSV file in another encoding, name that with --encoding."
    )
