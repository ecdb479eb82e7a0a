"""A patched model as MLflow's pyfunc, and its signature."""

import inspect
from functools import cache
from typing import Any

import numpy as np

from debias.errors import DataError, check_choice
from debias.inputs import Column, Columns
from debias.mlflow.fetching import require_mlflow
from debias.patched import PatchedModel, require_patched

_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")
_MISSING_TO_PANDAS = (
    "",
    "NA",
    "N/A",
    "n/a",
    "NaN",
    "nan",
    "NULL",
    "null",
    "None",
    "<NA>",
    "#N/A",
    "#NA",
)


def methods_of(model: PatchedModel) -> tuple[str, ...]:
    return tuple(method for method in _METHODS if hasattr(model, method))


class Pyfunc:
    def __init__(self, model: PatchedModel, default_method: str) -> None:
        self._model, self._default_method = model, default_method

    def get_raw_model(self) -> PatchedModel:
        return self._model

    def predict(self, data: Any, params: dict[str, Any] | None = None) -> Any:
        method = (params or {}).get("predict_method", self._default_method)
        check_choice("predict_method", method, methods_of(self._model))
        try:
            result = getattr(self._model, method)(self._as_in_training(data))
        except DataError as error:
            raise _refusal_class().invalid_parameter_value(str(error)) from error
        return np.hstack(result) if isinstance(result, list) else result

    def _as_in_training(self, data: Any) -> Any:
        """Restore the types that JSON and CSV lack, and that MLflow's signature check drops."""
        if isinstance(data, dict | list):
            data = _as_table(data)
        if not hasattr(data, "iloc"):
            return data
        patched = require_patched(self._model)
        if _is_csv_request():
            _check_text_is_whole(patched.columns, data)
        return patched.conform(data, untyped=list(data.columns))


@cache
def _refusal_class() -> Any:
    """Make a DataError that is MLflow's too, as its server shows a client no other message."""
    return type("DataError", (require_mlflow().MlflowException, DataError), {})


def _as_table(data: Any) -> Any:
    """Make a frame of a request's columns or records, which come raw without a signature."""
    import pandas as pd

    if isinstance(data, dict):
        return pd.DataFrame({name: np.atleast_1d(np.array(v, object)) for name, v in data.items()})
    return pd.DataFrame(data) if data and isinstance(data[0], dict) else data


def _is_csv_request() -> bool:
    """Say whether the request came as CSV.

    MLflow does not tell a model, so this looks up the arguments of the server's own call.
    """
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__") == "mlflow.pyfunc.scoring_server":
            return "csv" in str(frame.f_locals.get("content_type", ""))
        frame = frame.f_back
    return False


def _check_text_is_whole(columns: Columns, data: Any) -> None:
    """Refuse text that may have lost a label, as pandas reads NA in a CSV request as missing."""
    for position, column in zip(
        columns.locate(data.columns), columns.among(data.columns).features, strict=True
    ):
        cells = data.iloc[:, position]
        may_be_text = column.kind in ("text", "mixed", "verbatim") or (
            column.kind == "unknown" and (cells.dtype.kind == "O" or cells.isna().all())
        )
        words = [label for label in column.labels if label in _MISSING_TO_PANDAS]
        if may_be_text and cells.hasnans and (words or column.missing_words != "missing"):
            raise DataError(
                f"Column {column.name!r} has missing cells, and in CSV MLflow also takes labels "
                f"such as {(*words, 'NA')[0]!r} for missing. Send the request as JSON or Parquet."
            )


def _looks_like_numbers(column: Column) -> bool:
    return column.kind == "text" and column.has_padded_labels and not column.categories


def signature_of(model: PatchedModel, method: str) -> Any:
    """Make a signature whose inputs have names, and open types.

    MLflow's "double" refuses a column of integers, its "long" a missing value, and its "string" a
    pandas category. The model takes all three, and checks its rows itself. Only text such as
    "007" is a "string", since MLflow would read it from CSV as a number.
    """
    mlflow = require_mlflow()
    types, patched = mlflow.types.schema, require_patched(model)
    columns, targets = patched.columns, patched.targets
    inputs = [
        types.ColSpec(
            "string" if _looks_like_numbers(c) else types.AnyType(),
            c.name if columns.is_named else None,
            required=columns.needs == "all",
        )
        for c in (columns.features if columns.needs != "any" else ())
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
