"""Tables of any kind, and iterables of them."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from debias.errors import DataError
from debias.inputs.frames import as_frame
from debias.nodes import Array


def batches_of(X: Any) -> Iterator[Any]:
    """Yield X itself if it is one table, or else its items. Empty tables are left out."""
    if isinstance(X, list | tuple):
        is_one_table = not X or not _is_table(X[0], depth=2)
    else:
        is_one_table = _is_table(X) or isinstance(X, str) or not isinstance(X, Iterable)
    return (batch for batch in ([X] if is_one_table else X) if count_rows(batch) != 0)


def _is_table(X: Any, depth: int | None = None) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], list | tuple | np.ndarray)
    if hasattr(X, "shape"):
        return depth in (None, len(X.shape))
    return hasattr(X, "num_row") or as_frame(X) is not None


def count_rows(X: Any) -> int | None:
    """Count the rows of a table or a sequence. Anything else gives None."""
    return len(X) if isinstance(X, list | tuple) else next(iter(getattr(X, "shape", ())), None)


def is_sparse(X: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(X))


def to_array(X: Any) -> Array:
    try:
        array = np.asarray(X)
    except ValueError:
        raise DataError("The rows differ in length. Give each the same columns.") from None
    # NumPy would turn the numbers beside a string into strings.
    return np.asarray(X, object) if array.dtype.kind == "U" else array


def take(X: Any, rows: slice | Array) -> Any:
    """Take some rows of a table, as a table of the same kind."""
    frame = as_frame(X)
    return X[rows] if frame is None else frame[rows, :].to_native()


def copy_rows(rows: Any) -> Any:
    """Copy a table. Arrow and polars frames cannot be written to, and have no `copy`."""
    return rows.copy() if hasattr(rows, "copy") else rows


def joined(batches: Sequence[Any]) -> Any:
    """Join batches of one kind into one table."""
    if len(batches) == 1:
        return batches[0]
    if is_sparse(batches[0]):
        return sys.modules["scipy.sparse"].vstack(batches, format="csr")
    if hasattr(batches[0], "iloc"):  # whose batches may differ in their types
        return sys.modules["pandas"].concat(batches, ignore_index=True)
    if as_frame(batches[0]) is not None:
        return nw.concat([nw.from_native(batch) for batch in batches]).to_native()
    return np.concatenate(list(map(to_array, batches)))
