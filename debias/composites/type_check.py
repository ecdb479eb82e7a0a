"""Finds a column that was read in a type which the user's own step does not recognise.

A text file cannot tell the label "90210" from the number. A step that looks labels up takes the
wrong type in silence, and treats the value as unknown. That can be seen: the trees get the same
features from a value that is certainly unknown, and other features from another type.

Importing this imports pandas.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from debias.errors import DataError, ignoring
from debias.inputs.series import kind_of
from debias.nodes import Array

_SAMPLE_ROWS = 64
_ENOUGH_ROWS = 256  # a column that made no difference in this many is one that the steps ignore
_MAX_PADDING = 10
# No training row had these. One is odd and one even, and they lie on both sides of any threshold.
_UNKNOWN_NUMBERS, _UNKNOWN_TEXT = (987_654_321, -987_654_322), "\ue000"
_FLAGS = {"text": "--text", "dates": "--date"}


class TypeCheck:
    """Checks each column until it has seen that the steps recognise its values."""

    def __init__(self, features_of: Callable[[Any], Array]) -> None:
        """`features_of` gives what the trees get for a frame, as (rows, features)."""
        self._features_of = features_of
        self._n_rows_checked: Counter[Any] = Counter()

    def check(self, rows: Any, positions: Sequence[int]) -> None:
        """`rows` is a pandas frame, and the type of its columns at `positions` was inferred."""
        # A column is checked again when it comes in another form.
        forms = [(name, str(cells.dtype), cells.hasnans) for name, cells in rows.items()]
        waiting = [at for at in positions if self._n_rows_checked[forms[at]] < _ENOUGH_ROWS]
        if not waiting or not len(rows):
            return
        spread = np.linspace(0, len(rows) - 1, _SAMPLE_ROWS).astype(np.intp)
        first_missing = rows.iloc[:, waiting].isna().to_numpy().argmax(axis=0)
        sample = rows.iloc[np.unique([*spread, *first_missing[:_SAMPLE_ROWS]])]
        if (as_read := self._try(sample)) is None:
            return  # the caller meets the same error
        for position in waiting:
            is_recognised = self._check_column(sample, position, as_read)
            self._n_rows_checked[forms[position]] += _ENOUGH_ROWS if is_recognised else len(rows)

    def _check_column(self, sample: Any, position: int, as_read: Array) -> bool:
        """Refuse a column of the wrong type. Otherwise say whether the steps knew a value of it."""

        def changed_rows(cells: Any) -> Array | None:
            changed = sample.copy()
            changed.isetitem(position, cells)
            if (found := self._try(changed)) is None or found.shape != as_read.shape:
                return None
            return np.asarray(~np.isclose(found, as_read, 0, 0, equal_nan=True).all(axis=1))

        cells = sample.iloc[:, position]
        is_unknown = np.ones(len(cells), bool)
        for unknown in _unknown_values(cells):
            changed = changed_rows(unknown)
            # A step that refuses unknown values has accepted the real ones.
            if changed is None or not (is_unknown := is_unknown & ~changed).any():
                return True
        for kind, other in _other_readings(cells):
            if (changed := changed_rows(other)) is not None and (changed & is_unknown).any():
                flag = f"{_FLAGS[kind]} {cells.name!r}, or " if kind in _FLAGS else ""
                raise DataError(
                    f"The model's steps do not recognise column {cells.name!r} as it was read, but "
                    f"would as {kind}. Pass {flag}the training frame as X_train to debias.wrap."
                )
        return not is_unknown.all()

    def _try(self, rows: Any) -> Array | None:
        with suppress(Exception), ignoring(Warning):  # the steps are the user's
            return self._features_of(rows.copy())
        return None


def _unknown_values(cells: Any) -> list[Any]:
    kind = kind_of(cells)
    if kind in ("integer", "number"):
        dtype = object if cells.dtype == object else np.result_type(np.asarray(cells), np.int64)
        return [pd.Series(number, cells.index, dtype) for number in _UNKNOWN_NUMBERS]
    if kind == "boolean":
        return [_converted(cells, lambda value: not value, _UNKNOWN_TEXT).infer_objects()]
    return [pd.Series(_UNKNOWN_TEXT, cells.index, object)]


def _other_readings(cells: Any) -> Iterator[tuple[str, Any]]:
    """List the other columns that a file or an engine would have turned into this one."""
    kind, present = kind_of(cells), cells.dropna()
    if kind in ("integer", "number"):
        is_whole = (present % 1 == 0).all()
        if cells.dtype.kind == "i":
            yield "floats", cells.astype(float)
        elif is_whole and cells.hasnans:
            yield "integers", _converted(cells, int)
        elif not is_whole:
            yield "float32", cells.astype(np.float32)
        yield "text", _converted(cells, lambda value: str(value).removesuffix(".0"))
        yield "text", _converted(cells, str)
        for width in range(2, _MAX_PADDING + 1) if is_whole else ():
            yield "text", _converted(cells, partial(_padded, width))
    elif kind == "boolean":
        for spellings in (("False", "True"), ("false", "true"), ("FALSE", "TRUE")):
            yield "text", _converted(cells, spellings.__getitem__)
    elif kind == "text" and present.astype(str).str.fullmatch(r"\d{1,18}").all():
        yield "numbers", _converted(cells, int).infer_objects()
    elif kind == "text" and present.astype(str).str.match(r"\d{4}-\d\d-\d\d").all():
        yield (
            "dates",
            _converted(cells, partial(pd.to_datetime, errors="coerce"), pd.NaT).infer_objects(),
        )
    if kind == "text" and (present != present.astype(str).str.strip()).any():
        yield "text without the spaces around it", _converted(cells, str.strip)
    for missing in (None, pd.NA) if cells.hasnans else ():
        yield f"objects with {missing} for missing", _converted(cells, lambda value: value, missing)


def _padded(width: int, number: float) -> str:
    return f"{int(number):0{width}}"


def _converted(cells: Any, convert: Callable[[Any], Any], missing: Any = np.nan) -> Any:
    pairs = zip(cells.tolist(), cells.isna(), strict=True)
    values = [missing if is_missing else convert(value) for value, is_missing in pairs]
    return pd.Series(values, cells.index, object)
