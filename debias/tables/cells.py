"""From cells as a file stores them to the values that a model takes."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from debias.errors import DataError
from debias.tables.numbers import NumberParser, Refusal
from debias.tables.request import Cells, Column, Notify, ReadOptions
from debias.tables.spellings import Spellings

_MAX_SHOWN = 60


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}..."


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
        self.columns = list(columns)
        self._name, self._notify, self._is_typed = name, notify, delimiter is None
        self._spellings = Spellings(options.missing)
        self._parser = NumberParser(self._spellings, options.decimal, delimiter)
        self._told_of_labels: set[str] = set()

    def convert(self, cells: Cells) -> list[pa.Array]:
        self.columns = list(map(self._decide, self.columns, cells.columns))
        refusals = [
            partial(self._refusal, cells, column, array)
            for column, array in zip(self.columns, cells.columns, strict=True)
        ]
        arrays = list(map(self._convert, self.columns, cells.columns, refusals))
        spelled = [
            i
            for i, column in enumerate(self.columns)
            if _takes_numbers(column) and is_text(arrays[i].type)
        ]
        parsed = self._parser.parse([(arrays[i], refusals[i]) for i in spelled])
        for i, numbers in zip(spelled, parsed, strict=True):
            arrays[i] = numbers
        for column, array, refuse in zip(self.columns, arrays, refusals, strict=True):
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
            f"{'null' if value is None else shown(value)} {complaint}"
        )

    def _decide(self, column: Column, array: pa.Array) -> Column:
        """Mostly numbers make a numeric column, so that a typo among them is reported."""
        if column.kind != "either" or self._is_typed:
            return column
        present = [cell for cell in array.to_pylist() if not self._spellings.is_missing(cell or "")]
        if not present:
            return column
        is_numeric = 2 * sum(map(self._spellings.is_number, present)) > len(present)
        return replace(column, kind="number" if is_numeric else "label")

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
        if is_text(array.type):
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
        known = {label.strip(): label for label in column.labels if isinstance(label, str)}
        exact = set(column.labels)

        def label(cell: str) -> str | None:
            if cell in exact:
                return cell
            text = cell.strip()
            return known.get(text, None if self._spellings.is_missing(text) else text)

        encoded = array.dictionary_encode()
        labels = pa.array(map(label, encoded.dictionary.to_pylist()), pa.string())
        return labels.take(encoded.indices)

    def _check_labels(self, column: Column, array: pa.Array, refuse: Refusal) -> None:
        if column.name in self._told_of_labels or pa.types.is_nested(array.type):
            return
        known = set(column.labels)
        others = [v for v in array.unique().to_pylist() if not _is_missing(v) and v not in known]
        if not others:
            return
        row = array.to_pylist().index(others[0])
        examples = ", ".join(map(shown, column.labels[:5])) + ", ..." * (len(column.labels) > 5)
        complaint = f"is not among the model's categories ({examples})."
        if not column.allows_other_labels:
            raise refuse(row, f"{complaint} Use one of those, or leave the cell empty.")
        self._told_of_labels.add(column.name)
        self._notify(str(refuse(row, f"{complaint} Such cells are scored as unknown.")))


def _is_missing(value: Any) -> bool:
    return value is None or bool(value != value)


def _takes_numbers(column: Column) -> bool:
    if column.kind == "label":
        present = [label for label in column.labels if not _is_missing(label)]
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


def _check_range(column: Column, array: pa.Array, refuse: Refusal) -> None:
    if not pa.types.is_floating(array.type) or (column.allows_missing and column.largest == np.inf):
        return
    if not column.allows_missing:
        is_missing = pc.is_null(array, nan_is_null=True)
        if is_missing.true_count:
            raise refuse(
                is_missing.index(True).as_py(),
                "is a missing value, which this model does not take. "
                "Fill it in or drop the row, as you did for training.",
            )
    is_beyond = pc.greater(pc.abs(array), column.largest)
    if is_beyond.true_count:
        raise refuse(
            is_beyond.index(True).as_py(),
            f"is beyond {column.largest:.3g}, the most that this model takes. Correct the cell.",
        )
