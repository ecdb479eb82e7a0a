"""A spreadsheet's last row of totals, which is no data."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from debias.tables.arrow_types import holds_numbers
from debias.tables.spellings import parse_number

_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|totaal|totale):?", re.IGNORECASE)
_FLOAT32_SUM = 1e-6


def begins_with_total(row: Sequence[str]) -> bool:
    return bool(_TOTAL.fullmatch(next((cell.strip() for cell in row if cell.strip()), "")))


class ColumnSums:
    """Adds up the numeric columns of a file, batch by batch."""

    def __init__(self) -> None:
        self._sums: dict[int, float] = {}

    def add(self, columns: Sequence[pa.Array]) -> None:
        for position, values in enumerate(columns):
            if holds_numbers(values.type) and values.null_count < len(values):
                numbers = values.cast(pa.float64(), safe=False)
                total = pc.sum(numbers.filter(pc.is_finite(numbers))).as_py() or 0.0
                self._sums[position] = self._sums.get(position, 0.0) + total

    def compare(self, row: Sequence[str], mark: str) -> list[bool]:
        """Say for each number in a row whether it is its column's sum, to the digits shown."""
        matches = []
        for position, total in self._sums.items():
            if (number := parse_number(row[position], mark)) is not None:
                n_decimals = len(row[position].strip().partition(mark)[2])
                allowed = 0.5 * 10.0**-n_decimals + _FLOAT32_SUM * abs(total)
                matches.append(abs(number - total) <= allowed)
        return matches
