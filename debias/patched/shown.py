"""The user's own cells, for a plot to show beside their contributions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from debias.engine.features import UserColumn
from debias.inputs import Columns, as_frame
from debias.inputs.batches import is_sparse, to_array
from debias.inputs.frames import series_to_numbers, to_objects
from debias.nodes import Array


def shown_values(X: Any, columns: Columns, wanted: Sequence[UserColumn]) -> Array | None:
    """As floats, or as objects if some are labels. None where X is no plain table."""
    if not wanted:
        return None
    positions = [column.position for column in wanted]
    if (frame := as_frame(X)) is not None:
        if columns.is_named:
            located = dict(zip(columns.names, columns.locate(frame.columns), strict=True))
            positions = [located[column.name] for column in wanted]
        series = [frame.get_column(frame.columns[position]) for position in positions]
        return np.column_stack(
            [
                series_to_numbers(s) if s.dtype.is_numeric() else to_objects(s, np.nan)
                for s in series
            ]
        ).astype(np.float64 if all(s.dtype.is_numeric() for s in series) else object, copy=False)
    if is_sparse(X):
        table = X.tocsr()[:, positions].toarray()
    elif isinstance(X, np.ndarray | list | tuple):
        table = to_array(X)[:, positions]
    else:
        return None
    return np.asarray(table, np.float64 if table.dtype.kind in "fiub" else object)
