"""From cells as a file stores them to the values that a model takes."""

import re
import unicodedata
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debias.errors import DataError
from debias.inputs import Column
from debias.inputs.labels import is_missing
from debias.tables.arrow_types import holds_numbers, holds_text, to_numbers
from debias.tables.numbers import NumberParser, Refusal, TextColumn
from debias.tables.request import Cells, Notify, ReadOptions
from debias.tables.spellings import Spellings
from debias.text import listed, quoted


class Converter:
    """Converts the batches of one file. `delimiter` is None where the file stores types."""

    def __init__(
        self,
        name: str,
        columns: tuple[Column, ...],
        options: ReadOptions,
        delimiter: str | None,
        notify: Notify,
    ) -> None:
        self._columns = list(columns)
        self._is_untyped = [column.kind == "either" for column in columns]
        self._name, self._notify, self._is_typed = name, notify, delimiter is None
        usual = Spellings(options.missing)
        self._spellings = [
            Spellings(options.missing, c.labels) if c.labels and options.missing else usual
            for c in columns
        ]
        self._parser = NumberParser(options.decimal, delimiter)
        self._told_of_labels: set[str] = set()

    def convert(self, cells: Cells) -> list[pa.Array]:
        self._columns = list(map(self._decide, self._columns, self._spellings, cells.columns))
        refusals = [
            partial(self._refusal, cells, column, array)
            for column, array in zip(self._columns, cells.columns, strict=True)
        ]
        arrays = list(map(self._convert, self._columns, self._spellings, cells.columns, refusals))
        spelled = [
            i
            for i, column in enumerate(self._columns)
            if _takes_numbers(column) and holds_text(arrays[i].type)
        ]
        parsed = self._parser.parse(
            [TextColumn(arrays[i], self._spellings[i], refusals[i]) for i in spelled]
        )
        for i, numbers in zip(spelled, parsed, strict=True):
            arrays[i] = _as_written(arrays[i], numbers) if self._is_untyped[i] else numbers
        for column, array, refuse in zip(self._columns, arrays, refusals, strict=True):
            _check_range(column, array, refuse)
            if column.kind == "label" and column.labels:
                self._check_labels(column, array, refuse)
        return arrays

    def _refusal(
        self, cells: Cells, column: Column, array: pa.Array, row: int, complaint: str
    ) -> DataError:
        value = array[row].as_py()
        return DataError(
            f"{self._name}, {cells.place(row)}, column {column.name!r}: "
            f"{'null' if value is None else quoted(value)} {complaint}"
        )

    def _decide(self, column: Column, spellings: Spellings, array: pa.Array) -> Column:
        """Mostly numbers make a numeric column, so that a typo among them is reported."""
        if column.kind != "either" or self._is_typed:
            return column
        present = [cell for cell in array.to_pylist() if not spellings.is_missing(cell or "")]
        if not present:
            return column
        if 2 * sum(map(spellings.is_number, present)) <= len(present):
            return replace(column, kind="label")
        if code := next((cell for cell in present if re.fullmatch("0[0-9]+", cell)), None):
            self._notify(
                f"{self._name}: the model does not show the type of column {column.name!r}, so "
                f"cells such as {code!r} are read as numbers. If it takes text, use Parquet."
            )
        return replace(column, kind="number")

    def _convert(
        self, column: Column, spellings: Spellings, array: pa.Array, refuse: Refusal
    ) -> pa.Array:
        """Everything but the parsing of numbers."""
        if column.kind == "verbatim":
            return array
        if column.kind == "either":
            if not self._is_typed:
                return pa.nulls(len(array), pa.float64())
            array = to_numbers(array) if pa.types.is_decimal(array.type) else array
            return spellings.without_named(array)
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if not _takes_numbers(column):
            return self._to_labels(column, spellings, array)
        if holds_text(array.type):
            return array.cast(pa.string())
        if len(array) and not holds_numbers(array.type):
            raise refuse(
                0,
                f"has type {array.type}, and the model takes a number. "
                "Convert the column as you did for training.",
            )
        return to_numbers(spellings.without_named(array))

    def _to_labels(self, column: Column, spellings: Spellings, array: pa.Array) -> pa.Array:
        if self._is_typed:
            is_nested = pa.types.is_nested(array.type)
            return array if is_nested else spellings.without_named(array.cast(pa.string()))
        # A label of the model wins over a spelling of missing: "NA" may be Namibia.
        exact = set(column.labels)
        known = {_plain(label): label for label in column.labels if isinstance(label, str)}

        def label(cell: str) -> str | None:
            if cell in exact:
                return cell
            unknown = None if spellings.is_missing(cell) else cell.strip()
            return known.get(_plain(cell), unknown)

        encoded = array.dictionary_encode()
        cells = encoded.dictionary.to_pylist()
        labels = list(map(label, cells))
        dropped = [c for c, kept in zip(cells, labels, strict=True) if kept is None and c.strip()]
        if dropped and not column.labels and column.name not in self._told_of_labels:
            self._told_of_labels.add(column.name)
            self._notify(
                f"{self._name}: the model does not show the labels of column {column.name!r}, so "
                f"{dropped[0]!r} is read as missing. If it is a label, use Parquet."
            )
        return pa.array(labels, pa.string()).take(encoded.indices)

    def _check_labels(self, column: Column, array: pa.Array, refuse: Refusal) -> None:
        if column.name in self._told_of_labels or pa.types.is_nested(array.type):
            return
        known = set(column.labels)
        others = [v for v in array.unique().to_pylist() if not is_missing(v) and v not in known]
        if not others:
            return
        row = array.to_pylist().index(others[0])
        complaint = f"is not among the model's categories ({listed(column.labels, most=5)})."
        if not column.allows_other_labels:
            raise refuse(row, f"{complaint} Use one of those, or leave the cell empty.")
        self._told_of_labels.add(column.name)
        self._notify(str(refuse(row, f"{complaint} Such cells are scored as unknown.")))


def _plain(label: str) -> str:
    """Without what saving a file changes: padding, the form of accents and spaces, TRUE."""
    text = unicodedata.normalize("NFC", label.strip().replace("\N{NO-BREAK SPACE}", " "))
    return text.lower() if text.lower() in ("true", "false") else text


def _takes_numbers(column: Column) -> bool:
    if column.kind == "label":
        present = [label for label in column.labels if not is_missing(label)]
        return bool(present) and all(isinstance(label, int | float) for label in present)
    return column.kind == "number"


def _as_written(cells: pa.Array, numbers: pa.Array) -> pa.Array:
    """Integers, where all cells are. An unknown step may tell 7 from 7.0, as `astype(str)` does."""
    is_whole = pc.all(pc.match_substring_regex(cells, r"^\s*-?[0-9]{1,15}\s*$")).as_py()
    return numbers.cast(pa.int64()) if is_whole else numbers


def _check_range(column: Column, array: pa.Array, refuse: Refusal) -> None:
    if not pa.types.is_floating(array.type) or (column.allows_missing and column.largest == np.inf):
        return
    if not column.allows_missing:
        is_null = pc.is_null(array, nan_is_null=True)
        if pc.any(is_null).as_py():
            raise refuse(
                is_null.index(True).as_py(),
                "is a missing value, which this model does not take. "
                "Fill it in or drop the row, as you did for training.",
            )
    is_beyond = pc.greater(pc.abs(array), column.largest)
    if pc.any(is_beyond).as_py():
        raise refuse(
            is_beyond.index(True).as_py(),
            f"is beyond {column.largest:.3g}, the most that this model takes. Correct the cell.",
        )
