"""The rows inside an `xgboost.DMatrix`."""

from typing import Any, NamedTuple

from debias.errors import DataError
from debias.nodes import Array, Label


class Unpacked(NamedTuple):
    values: Any  # CSR; an absent entry is missing
    names: list[str] | None
    labels: dict[int, list[Label]]  # what the codes of a categorical column stand for
    base_margin: Array | None


def is_dmatrix(X: Any) -> bool:
    return any(
        cls.__name__ == "DMatrix" and cls.__module__.startswith("xgboost")
        for cls in type(X).__mro__
    )


def unpack(matrix: Any) -> Unpacked:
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
    return Unpacked(
        matrix.get_data(), matrix.feature_names, labels, base_margin if base_margin.size else None
    )
