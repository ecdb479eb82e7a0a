"""The patched model for a Pipeline or any other composite."""

import os
from collections.abc import Callable
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from debias.errors import DataError, DebiasError, missing_package
from debias.estimators import FrozenManners
from debias.inputs import as_frame, match_names
from debias.nodes import Array
from debias.patched import PatchedModel
from debias.zones import Method

_TEXT = (nw.String, nw.Categorical, nw.Enum)


def needed_names(model: Any) -> list[str] | None:
    """The columns that a composite reads, if it knows them by name."""
    if (names := getattr(model, "feature_names_in_", None)) is None:
        return None
    first = getattr(model, "best_estimator_", model)
    while isinstance(first, Pipeline):
        first = first.steps[0][1]
    if not isinstance(first, ColumnTransformer):
        return list(names)
    # It needs none of the columns that it drops, unless it picks the others by position.
    used = [(name, columns) for name, step, columns in first.transformers_ if step != "drop"]
    if not all(isinstance(c, str) for _, columns in used for c in np.ravel(columns).tolist()):
        return list(names)
    kept = {column for _, columns in used for column in np.ravel(columns).tolist()}
    return [name for name in names if name in kept]


def select_columns(model: Any, X: Any) -> Any:
    """A frame's columns in the order of training. Anything else is left to the composite."""
    if (frame := as_frame(X)) is None:
        return X
    found, names = frame.columns, needed_names(model)
    if names is not None:
        names = [name for name in model.feature_names_in_ if name in names or name in found]
        frame = frame[:, match_names(found, names, len(names))]
        frame = frame.rename(dict(zip(frame.columns, names, strict=True)))
    if frame.implementation.is_pandas_like():
        return frame.to_native()
    texts = [c for c in frame.columns if frame[c].dtype in _TEXT and frame[c].null_count()]
    # scikit-learn's transformers know pandas and polars, but not all of them know Arrow.
    if not texts and not (frame.implementation.is_pyarrow() and nw.dependencies.get_pandas()):
        return frame.to_native()
    try:
        import pandas as pd
    except ImportError as error:
        raise missing_package("pandas", "frames", f"Missing text in {texts[0]!r}") from error
    table, null = frame.to_pandas(), _missing_text(model)
    for name in texts:
        values = [null if value is None else value for value in frame[name].to_list()]
        table[name] = pd.Series(values, dtype=object)
    return table


def _missing_text(model: Any) -> float | None:
    """Arrow and polars have one null. To scikit-learn, None is a label and only NaN is missing."""
    from debias.composites import estimators_within

    knows_none = any(
        getattr(step, "missing_values", np.nan) is None
        or any(None in labels.tolist() for labels in getattr(step, "categories_", ()))
        for step in estimators_within(model)
    )
    return None if knows_none else np.nan


def _inner_has(method: str) -> Callable[[Any], Any]:
    decorator: Callable[[Any], Any] = available_if(lambda self: hasattr(self.estimator_, method))
    return decorator


class PatchedComposite(PatchedModel, FrozenManners):
    """`estimator_` is a copy of the source in which every tree model is patched."""

    def __init__(self, estimator: Any, method: Method, source: Any = None) -> None:
        self.estimator_, self._method, self._source_model = estimator, method, source

    @property
    def method(self) -> Method:
        return self._method

    @property
    def classes_(self) -> Any:
        return self.estimator_.classes_

    @property
    def n_features_in_(self) -> Any:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        return self.estimator_.feature_names_in_

    def predict(self, X: Any) -> Array:
        return self._call("predict", X)

    @_inner_has("predict_proba")
    def predict_proba(self, X: Any) -> Array:
        return self._call("predict_proba", X)

    @_inner_has("predict_log_proba")
    def predict_log_proba(self, X: Any) -> Array:
        return self._call("predict_log_proba", X)

    @_inner_has("decision_function")
    def decision_function(self, X: Any) -> Array:
        return self._call("decision_function", X)

    @_inner_has("score")
    def score(self, X: Any, y: Any, **params: Any) -> float:
        return float(self.estimator_.score(select_columns(self.estimator_, X), y, **params))

    def _call(self, method: str, X: Any) -> Array:
        X = select_columns(self.estimator_, X)
        if np.shape(X)[:1] == (0,) if hasattr(X, "shape") else isinstance(X, list) and not X:
            return self._no_rows(method)
        try:
            result: Array = getattr(self.estimator_, method)(X)
        except DebiasError:
            raise
        except ValueError as error:
            raise DataError(
                f"The {type(self.estimator_).__name__} refuses the rows: {error}"
            ) from error
        return result

    def _no_rows(self, method: str) -> Array:
        """scikit-learn's own steps refuse an empty table."""
        classes = getattr(self, "classes_", None)
        if not isinstance(classes, np.ndarray):
            return np.empty(0)
        if method == "predict":
            return classes[:0]
        is_one_column = method == "decision_function" and len(classes) == 2
        return np.empty(0 if is_one_column else (0, len(classes)))

    def save(self, path: str | os.PathLike[str]) -> None:
        raise DebiasError(
            f"A .debias file holds only trees, and this {type(self.estimator_).__name__} holds "
            "other estimators too. Pickle the patched model, or wrap and save the tree model "
            "inside it (for a Pipeline: "
            "debias.wrap(pipeline[-1], pipeline[:-1].transform(X_train)))."
        )

    def __sklearn_clone__(self) -> Self:
        return type(self)(self.estimator_, self._method, self._source_model)

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator_)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickles name this class, so it must keep its place and these arguments.
        return type(self), (self.estimator_, self._method)

    def __repr__(self) -> str:
        return f"Patched({self.estimator_!r})"
