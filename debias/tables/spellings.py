"""Numbers as people spell them. Arrow does the parsing, which gives the nearest double."""

import re
from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

# In any letter case. A lone "-" is not among them: in accounts it means zero.
MISSING = (
    *("", "na", "n/a", "n.a.", "#n/a", "#na", "#n/a n/a", "<na>", "nan", "-nan"),
    *("null", "(null)", "none", "missing", "\\n", "?", "."),
)
_BOOLEANS = ("false", "true")
_GROUP_SEPARATORS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
OTHER_MARK = {".": ",", ",": "."}


def _pattern(mark: str) -> str:
    """What a number looks like where `mark` is the decimal mark. Python and Arrow both read it."""
    separators = OTHER_MARK[mark] + _GROUP_SEPARATORS
    grouped = f"[1-9][0-9]{{0,2}}(?:[{separators}][0-9]{{3}})+(?:[{mark}][0-9]*)?"
    plain = f"(?:[0-9]+[{mark}]?[0-9]*|[{mark}][0-9]+)(?:e[+-]?[0-9]+)?"
    return f"^[+-]?(?:{grouped}|{plain}|inf|infinity)$"


_NUMBER = {mark: _pattern(mark) for mark in OTHER_MARK}


class Spellings:
    """`also_missing` holds the user's own spellings of missing."""

    def __init__(self, also_missing: Iterable[str] = ()) -> None:
        self._also_missing = [text.strip().lower() for text in also_missing]
        self._missing = {*MISSING, *self._also_missing}

    def is_missing(self, cell: str) -> bool:
        return cell.strip().lower() in self._missing

    def is_number(self, cell: str) -> bool:
        """With either decimal mark."""
        text = cell.strip().lower().replace("\N{MINUS SIGN}", "-")
        return text in _BOOLEANS or any(re.match(pattern, text) for pattern in _NUMBER.values())

    def parse_plain(self, cells: pa.Array) -> pa.Array | None:
        """The fast way, for numbers as programs write them; None if there is anything else."""
        if not self._also_missing:
            with suppress(pa.ArrowInvalid):
                # A cast is slow to fail, so try a few cells first.
                cells[:64].cast(pa.float64())
                return cells.cast(pa.float64())
        return None

    def tidy(self, cells: pa.Array) -> pa.Array:
        """Trimmed and in lower case, with nulls for missing and digits for booleans."""
        text = pc.ascii_lower(pc.utf8_trim_whitespace(cells))
        text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
        is_missing = pc.is_in(text, pa.array(self._missing, pa.string()))
        digits = pc.index_in(text, pa.array(_BOOLEANS)).cast(pa.string())
        return pc.if_else(is_missing, None, pc.coalesce(digits, text))


def fits(tidied: pa.Array, mark: str) -> pa.Array:
    """Whether each cell is missing, or a number with this decimal mark."""
    return pc.match_substring_regex(tidied, _NUMBER[mark]).fill_null(True)


def parse(tidied: pa.Array, mark: str) -> pa.Array:
    """The numbers in cells that fit the mark."""
    bare = pc.replace_substring_regex(tidied, f"[{OTHER_MARK[mark]}{_GROUP_SEPARATORS}]", "")
    return pc.replace_substring(bare, mark, ".").cast(pa.float64())
