"""The rows inside an `xgboost.DMatrix`."""

from typing import Any

from debias.adapters.adapter import UnpackedRows
from debias.errors import DataError


def unpack(matrix: Any) -> UnpackedRows:
    if not hasattr(matrix, "num_row"):
        raise DataError(
            f"X is an XGBoost {type(matrix).__name__}, and rows are needed. Pass a table."
        )
    if "Quantile" in type(matrix).__name__:
        raise DataError(
            f"A {type(matrix).__name__} holds bins, not values, so it cannot show where a row "
            "lies in a zone. Pass the array or frame itself, or a plain DMatrix."
        )
    labels = {}
    if "c" in (matrix.feature_types or ()) and hasattr(matrix, "get_categories"):
        categories = matrix.get_categories(export_to_arrow=True)
        if not categories.empty():
            columns = enumerate(column for _, column in categories.to_arrow())
            labels = {i: column.to_pylist() for i, column in columns if column is not None}
    base_margin = matrix.get_base_margin()
    return UnpackedRows(
        matrix.get_data(), matrix.feature_names, labels, base_margin if base_margin.size else None
    )
