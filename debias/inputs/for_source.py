"""Rows in a form that the source library itself takes."""

from typing import Any

import numpy as np

from debias.inputs.frames import as_frame, is_categorical
from debias.inputs.reader import Reader
from debias.nodes import Ensemble


def rows_for_source(ensemble: Ensemble, X: Any) -> Any:
    """Put rows in a form that the source takes.

    The user's own rows are passed on wherever it takes them, so that parity checks our reading too.
    """
    inputs, frame, reader = ensemble.inputs, as_frame(X), Reader(ensemble, all_columns=True)
    if frame is None and (X.dtype.kind in "fiub" or inputs.arrays_hold_labels):
        return X
    if frame is not None and frame.implementation.is_pandas() and not inputs.labels_are_lost:
        positions = reader.locate(frame.columns)
        series = [frame.get_column(frame.columns[position]) for position in positions]
        labelled = [column for column in series if not column.dtype.is_numeric()]
        if len(labelled) == len(inputs.label_tables) > 0 and all(map(is_categorical, labelled)):
            return X.iloc[:, positions]

    rows = reader.read(X)
    numbers = rows.block(slice(0, rows.n_rows))
    if not (inputs.arrays_hold_labels and inputs.label_tables):
        return numbers
    decoded = numbers.astype(object)
    for feature, labels in zip(inputs.labelled_features or (), inputs.label_tables, strict=False):
        codes = np.nan_to_num(numbers[:, feature], nan=-1).astype(np.intp)
        decoded[:, feature] = np.array([*labels, np.nan], object)[codes]
    return decoded
