"""A patched model as MLflow's pyfunc, and its signature."""

from typing import Any

import numpy as np

from debias.errors import DataError, check_choice
from debias.inputs import Column
from debias.mlflow.fetching import require_mlflow
from debias.patched import Patched

_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")


def methods_of(model: Patched) -> tuple[str, ...]:
    return tuple(method for method in _METHODS if hasattr(model, method))


class Pyfunc:
    def __init__(self, model: Patched, default_method: str) -> None:
        self._model, self._default_method = model, default_method

    def get_raw_model(self) -> Patched:
        return self._model

    def predict(self, data: Any, params: dict[str, Any] | None = None) -> Any:
        method = (params or {}).get("predict_method", self._default_method)
        check_choice("predict_method", method, methods_of(self._model))
        result = getattr(self._model, method)(self._as_in_training(data))
        return np.hstack(result) if isinstance(result, list) else result

    def _as_in_training(self, data: Any) -> Any:
        """JSON has one null, and a column that holds nothing else has no type."""
        columns = self._model.columns
        if not (hasattr(data, "iloc") and columns.features):
            return data
        data = data.iloc[:, columns.locate(list(data.columns))].copy()
        for position, column in enumerate(columns.features):
            data.isetitem(position, _mended(data.iloc[:, position], column))
        is_by_position = not columns.is_named and self._model.composite is not None
        return data.to_numpy() if is_by_position else data


def _mended(cells: Any, column: Column) -> Any:
    is_missing = cells.isna()
    is_text = column.kind == "verbatim" or any(isinstance(label, str) for label in column.labels)
    if is_text and cells.dtype.kind in "iuf" and not is_missing.all():
        raise DataError(
            f"Column {column.name!r} holds numbers, and the model knows it as text. Send text."
        )
    if not is_missing.any():
        return cells
    cells = cells.astype(object).where(~is_missing, None if column.missing_is_none else np.nan)
    return cells if is_text or column.holds_objects else cells.infer_objects()


def signature_of(model: Patched, method: str) -> Any:
    """Inputs have names and no fixed types.

    MLflow's "double" refuses a column of integers, its "long" a missing value, and its "string" a
    pandas category. The model takes all three, and checks its rows itself.
    """
    mlflow = require_mlflow()
    types, columns, targets = mlflow.types.schema, model.columns, model.targets
    inputs = [
        types.ColSpec(types.AnyType(), name if columns.is_named else None) for name in columns.names
    ]
    dtype, width = np.dtype(targets.precision), len(targets.score_names)
    if method == "predict":
        dtype, width = targets.classes[0].dtype if targets.classes else dtype, targets.n_targets
        width = len(targets.narrow_names) if not hasattr(model, "fit") else width
    elif method == "decision_function":
        width = len(targets.narrow_names)
    dtype = np.dtype(str) if dtype.kind in "OU" else dtype
    return mlflow.models.ModelSignature(
        types.Schema(inputs) if inputs else None,
        types.Schema([types.TensorSpec(dtype, (-1, width) if width > 1 else (-1,))]),
        types.ParamSchema([types.ParamSpec("predict_method", "string", method)]),
    )
