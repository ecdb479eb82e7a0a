"""Text to numbers, with one decimal mark for the whole file."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from debias.errors import DataError
from debias.tables.spellings import OTHER_MARK, Spellings, fits, parse

# The error for a row of one column, given what is wrong with its cell.
Refusal: TypeAlias = Callable[[int, str], DataError]

_NAMES = {".": "point", ",": "comma"}
# What 1.234 or 1,234 means when no cell shows the mark. Semicolons go with decimal commas, but
# programs also write them with points, so there 1.234 stays unsettled.
_USUAL_MARK = {";": ","}


class NumberParser:
    """Reads one file. The first cell that only one mark can explain settles the mark."""

    def __init__(self, spellings: Spellings, mark: str | None, delimiter: str | None) -> None:
        self._spellings, self._mark = spellings, mark
        self._usual = _USUAL_MARK.get(delimiter or "", ".")
        self._why = "--decimal says"

    def parse(self, columns: Sequence[tuple[pa.Array, Refusal]]) -> list[pa.Array]:
        """All numeric columns of a batch at once, since any of them may settle the mark."""
        if self._mark is None:
            self._settle(columns)
        return [self._parse(cells, refuse) for cells, refuse in columns]

    def _settle(self, columns: Sequence[tuple[pa.Array, Refusal]]) -> None:
        undecided: dict[str, tuple[int, Refusal]] = {}
        for cells, refuse in columns:
            if pc.all(pc.ascii_is_decimal(cells)).as_py():
                continue
            tidied = self._spellings.tidy(cells.unique())
            fit = {mark: fits(tidied, mark) for mark in _NAMES}
            for mark, other in OTHER_MARK.items():
                if len(proof := tidied.filter(pc.and_not(fit[mark], fit[other]))):
                    self._mark, self._why = mark, f"the cell {proof[0].as_py()!r} shows"
                    return
                has_mark = pc.and_(fit[mark], pc.match_substring(tidied, mark))
                if len(either := cells.unique().filter(has_mark)):
                    undecided.setdefault(mark, (cells.index(either[0]).as_py(), refuse))

        if unusual := undecided.get(OTHER_MARK[self._usual]):
            row, refuse = unusual
            raise refuse(
                row,
                "is ambiguous: its separator may mark decimals or thousands, and no cell near it "
                "shows which. Pass --decimal point or --decimal comma.",
            )
        if undecided:
            self._mark, self._why = self._usual, "earlier cells suggest"

    def _parse(self, cells: pa.Array, refuse: Refusal) -> pa.Array:
        mark = self._mark or "."  # while it is unsettled, no number holds either mark
        if mark == "." and (numbers := self._spellings.parse_plain(cells)) is not None:
            return numbers
        encoded = cells.dictionary_encode()
        tidied = self._spellings.tidy(encoded.dictionary)
        if (bad := fits(tidied, mark).index(False).as_py()) < 0:
            return parse(tidied, mark).take(encoded.indices)

        row, other = encoded.indices.index(bad).as_py(), OTHER_MARK[mark]
        if fits(tidied[bad : bad + 1], other)[0].as_py():
            raise refuse(
                row,
                f"needs a decimal {_NAMES[other]}, but {self._why} that the file has decimal "
                f"{_NAMES[mark]}s. Use one mark throughout, and name it with --decimal.",
            )
        raise refuse(
            row, "is not a number. Correct it, or if it means missing, name it with --missing."
        )
