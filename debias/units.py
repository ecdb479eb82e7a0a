"""The trees at the end of a Pipeline, and their features in the user's own names and units."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from debias.errors import DataError, DebiasError
from debias.nodes import Array
from debias.patched import PatchedModel, PatchedTrees

_INCREASING_PAIRS = ((np.log, np.exp), (np.log1p, np.expm1), (np.sqrt, np.square))


@dataclass(frozen=True)
class Feature:
    name: str
    # Increasing functions that undo the steps, the last step first.
    inverses: tuple[Callable[[Array], Array], ...] = ()

    def restore(self, values: Array) -> Array:
        for inverse in self.inverses:
            values = inverse(values)
        return values

    def bounds(self, values: Array, precision: str) -> tuple[Array, Array]:
        """The range of user's values that the trees, with their rounding, would read as these."""
        error = np.finfo(precision).eps * (1 if precision == "float32" else 8)
        slack = error * np.maximum(abs(values), 1 if self.inverses else 0)
        return self.restore(values - slack), self.restore(values + slack)

    def show(self, value: float, precision: str, slack: float = 0.0) -> float:
        """The number as the user would write it: 35, and not 34.9999996."""
        if not np.isfinite(value) or (value % 0.5 == 0 and not self.inverses):
            return float(value)
        (low, _), (_, high) = self.bounds(np.array([value - slack, value + slack]), precision)
        exact = float(self.restore(np.array([value], np.float64))[0])
        candidates = (0.0, *(float(f"{exact:.{digits}e}") for digits in range(17)))
        return next((number for number in candidates if low <= number <= high), exact)


class Ending:
    """A bare model, or the model that ends a Pipeline, with the steps before it."""

    def __init__(self, model: PatchedTrees, pipeline: Any = None) -> None:
        self.model, self._pipeline = model, pipeline
        self._inputs = model._patch.ensemble.inputs

    def transform(self, X: Any) -> Any:
        """The rows as the trees get them."""
        if self._pipeline is None:
            return X
        from debias.patched_composite import select_columns

        X = select_columns(self._pipeline, X)
        try:
            for step in list(_steps(self._pipeline))[:-1]:
                X = step.transform(X) if hasattr(step, "transform") else X
        except DebiasError:
            raise
        except ValueError as error:
            raise DataError(f"The Pipeline refuses the rows: {error}") from error
        return X

    def feature(self, index: int) -> Feature:
        if self._traced is not None:
            return self._traced[index]
        return Feature(self._inputs.names[index] if self._inputs.names else f"column {index}")

    def show(self, index: int, value: float, slack: float = 0.0) -> float:
        return self.feature(index).show(value, self._inputs.precision, slack)

    @cached_property
    def _traced(self) -> list[Feature] | None:
        if self._pipeline is None:
            return None
        features = _Columns(None, "")
        for step in list(_steps(self._pipeline))[:-1]:
            features = _through(step, features)
        return features.listed(self.model)


def ending_of(model: PatchedModel) -> Ending | None:
    """None if the predictions are not those of one tree model, read off its own leaves."""
    pipeline = None
    if not isinstance(model, PatchedTrees):
        pipeline = getattr(model, "estimator_", None)
        *_, model = _steps(pipeline)
    if not isinstance(model, PatchedTrees) or isinstance(model._source.start_model, PatchedModel):
        return None
    return Ending(model, pipeline)


def _steps(estimator: Any) -> Iterator[Any]:
    from sklearn.pipeline import Pipeline

    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps:
            yield from _steps(step)
    else:
        yield estimator


@dataclass(frozen=True)
class _Columns:
    """What passes between two steps. Where nothing is known, the next step tells the number."""

    features: list[Feature] | None
    suffix: str  # names the step that could not be undone

    def listed(self, consumer: Any) -> list[Feature]:
        n_features = getattr(consumer, "n_features_in_", None)
        if self.features is not None and n_features in (None, len(self.features)):
            return self.features
        numbered = [f"column {index}" for index in range(n_features or 0)]
        names = getattr(consumer, "feature_names_in_", numbered)
        return [Feature(f"{name}{self.suffix}") for name in names]


def _through(step: Any, columns: _Columns) -> _Columns:
    from sklearn import compose, feature_selection, impute, preprocessing

    scalers = (
        preprocessing.MaxAbsScaler,
        preprocessing.MinMaxScaler,
        preprocessing.PowerTransformer,
        preprocessing.QuantileTransformer,
        preprocessing.RobustScaler,
        preprocessing.StandardScaler,
    )
    if not hasattr(step, "transform"):
        return columns
    features = columns.listed(step)
    inverses: list[Any] = []
    if isinstance(step, scalers):
        inverses = [partial(_unscale, step, index) for index in range(len(features))]
    elif isinstance(step, preprocessing.FunctionTransformer):
        if step.func is None:
            return replace(columns, features=features)
        inverses = [undo for do, undo in _INCREASING_PAIRS if step.func is do] * len(features)
    elif isinstance(step, feature_selection.SelectorMixin):
        return replace(columns, features=[features[i] for i in step.get_support(indices=True)])
    elif isinstance(step, compose.ColumnTransformer) and not step.transformer_weights:
        return replace(columns, features=list(_side_by_side(step, features)))
    if inverses:
        pairs = zip(features, inverses, strict=True)
        return replace(columns, features=[Feature(f.name, (i, *f.inverses)) for f, i in pairs])

    suffix = f" (after {type(step).__name__})"
    try:
        given = list(getattr(step, "feature_names_in_", [feature.name for feature in features]))
        names = step.get_feature_names_out(given)
    except (AttributeError, TypeError, ValueError):
        return _Columns(None, suffix)
    is_imputer = isinstance(step, impute.SimpleImputer | impute.KNNImputer)
    kept = dict(zip(given, features, strict=False)) if is_imputer else {}
    return _Columns([kept.get(name, Feature(f"{name}{suffix}")) for name in names], suffix)


def _side_by_side(transformer: Any, features: list[Feature]) -> Iterator[Feature]:
    for name, part, _ in transformer.transformers_:
        span = transformer.output_indices_[name]
        if not (width := span.stop - span.start):
            continue
        columns = _Columns(
            [features[i] for i in transformer._transformer_to_input_indices[name]], ""
        )
        for step in _steps(part):
            columns = _through(step, columns)
        if columns.features is not None and len(columns.features) == width:
            yield from columns.features
        else:
            yield from (Feature(f"column {i} of {name}{columns.suffix}") for i in range(width))


def _unscale(scaler: Any, index: int, values: Array) -> Array:
    """Scalers treat each column alone, and let NaN through."""
    table = np.full((len(values), scaler.n_features_in_), np.nan)
    table[:, index] = values
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the table has no column names
        return np.asarray(scaler.inverse_transform(table))[:, index]
