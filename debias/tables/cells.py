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
from debias.tables.numbers import NumberParser, Refusal
from debias.tables.request import Cells, Notify, ReadOptions
from debias.tables.spellings import Spellings
from debias.text import listed, quoted


def holds_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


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
        self._spellings = Spellings(options.missing)
        self._parser = NumberParser(self._spellings, options.decimal, delimiter)
        self._told_of_labels: set[str] = set()

    def convert(self, cells: Cells) -> list[pa.Array]:
        self._columns = list(map(self._decide, self._columns, cells.columns))
        refusals = [
            partial(self._refusal, cells, column, array)
            for column, array in zip(self._columns, cells.columns, strict=True)
        ]
        arrays = list(map(self._convert, self._columns, cells.columns, refusals))
        spelled = [
            i
            for i, column in enumerate(self._columns)
            if _takes_numbers(column) and holds_text(arrays[i].type)
        ]
        parsed = self._parser.parse([(arrays[i], refusals[i]) for i in spelled])
        for i, numbers in zip(spelled, parsed, strict=True):
            arrays[i] = _as_written(arrays[i], numbers) if self._is_untyped[i] else numbers
        for column, array, refuse in zip(self._columns, arrays, refusals, strict=True):
            _check_range(column, array, refuse)
            if column.labels:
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

    def _decide(self, column: Column, array: pa.Array) -> Column:
        """Mostly numbers make a numeric column, so that a typo among them is reported."""
        if column.kind != "either" or self._is_typed:
            return column
        present = [cell for cell in array.to_pylist() if not self._spellings.is_missing(cell or "")]
        if not present:
            return column
        if 2 * sum(map(self._spellings.is_number, present)) <= len(present):
            return replace(column, kind="label")
        if code := next((cell for cell in present if re.fullmatch("0[0-9]+", cell)), None):
            self._notify(
                f"{self._name}: the model does not show the type of column {column.name!r}, so "
                f"cells such as {code!r} are read as numbers. If it takes text, use Parquet."
            )
        return replace(column, kind="number")

    def _convert(self, column: Column, array: pa.Array, refuse: Refusal) -> pa.Array:
        """Everything but the parsing of numbers."""
        if column.kind == "verbatim":
            return array
        if column.kind == "either":
            if not self._is_typed:
                return pa.nulls(len(array), pa.float64())
            return _to_numbers(array) if pa.types.is_decimal(array.type) else array
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if not _takes_numbers(column):
            return self._to_labels(column, array)
        if holds_text(array.type):
            return array.cast(pa.string())
        if len(array) and not _is_numeric(array.type):
            raise refuse(
                0,
                f"has type {array.type}, and the model takes a number. "
                "Convert the column as you did for training.",
            )
        return _to_numbers(array)

    def _to_labels(self, column: Column, array: pa.Array) -> pa.Array:
        if self._is_typed:
            return array.cast(pa.string()) if not pa.types.is_nested(array.type) else array
        # A label of the model wins over a spelling of missing: "NA" may be Namibia.
        exact = set(column.labels)
        known = {_plain(label): label for label in column.labels if isinstance(label, str)}

        def label(cell: str) -> str | None:
            if cell in exact:
                return cell
            unknown = None if self._spellings.is_missing(cell) else cell.strip()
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
    """Without what saving a file changes: padding, how accents are stored, True to TRUE."""
    text = unicodedata.normalize("NFC", label.strip())
    return text.lower() if text.lower() in ("true", "false") else text


def _takes_numbers(column: Column) -> bool:
    if column.kind == "label":
        present = [label for label in column.labels if not is_missing(label)]
        return bool(present) and all(isinstance(label, int | float) for label in present)
    return column.kind == "number"


def _is_numeric(kind: pa.DataType) -> bool:
    tests = ("is_integer", "is_floating", "is_decimal", "is_boolean", "is_null")
    return any(getattr(pa.types, test)(kind) for test in tests)


def _to_numbers(array: pa.Array) -> pa.Array:
    if not len(array):
        return pa.array([], pa.float64())
    if pa.types.is_decimal(array.type):
        # Arrow's direct cast can be a step off, which moves ties. Its parser is exact.
        return array.cast(pa.string()).cast(pa.float64())
    # A float32 column stays one, since a Pipeline's steps then compute as they did in training.
    return array if array.type == pa.float32() else array.cast(pa.float64(), safe=False)


def _as_written(cells: pa.Array, numbers: pa.Array) -> pa.Array:
    """Integers, where all cells are. An unknown step may tell 7 from 7.0, as `astype(str)` does."""
    is_whole = pc.all(pc.match_substring_regex(cells, r"^\s*-?[0-9]{1,15}\s*$")).as_py()
    return numbers.cast(pa.int64()) if is_whole else numbers


def _check_range(column: Column, array: pa.Array, refuse: Refusal) -> None:
    if not pa.types.is_floating(array.type) or (column.allows_missing and column.largest == np.inf):
        return
    if not column.allows_missing:
        is_null = pc.is_null(array, nan_is_null=True)
        if is_null.true_count:
            raise refuse(
                is_null.index(True).as_py(),
                "is a missing value, which this model does not take. "
                "Fill it in or drop the row, as you did for training.",
            )
    is_beyond = pc.greater(pc.abs(array), column.largest)
    if is_beyond.true_count:
        raise refuse(
            is_beyond.index(True).as_py(),
            f"is beyond {column.largest:.3g}, the most that this model takes. Correct the cell.",
        )
