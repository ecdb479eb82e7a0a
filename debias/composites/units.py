"""A Pipeline's steps, undone: the features of its trees in the user's own names and units."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
from sklearn import compose, feature_selection, impute, preprocessing

from debias.composites.members import branches_of, package_of_transform, steps_of
from debias.engine.features import Feature
from debias.errors import ignoring
from debias.nodes import Array

_INCREASING_PAIRS = ((np.log, np.exp), (np.log1p, np.expm1), (np.sqrt, np.square))


def trace_features(steps: Iterable[Any], trees: Any) -> list[Feature]:
    """What the trees get from these steps."""
    return reduce(_through, steps, _Flow(None, "")).listed(trees)


@dataclass(frozen=True)
class _Flow:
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


def _through(columns: _Flow, step: Any) -> _Flow:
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
    if package_of_transform(step) != "sklearn":
        return _by_own_names(step, features)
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
    return _by_own_names(step, features, isinstance(step, impute.SimpleImputer | impute.KNNImputer))


def _by_own_names(step: Any, features: list[Feature], is_imputer: bool = False) -> _Flow:
    suffix = f" (after {type(step).__name__})"
    try:
        given = list(getattr(step, "feature_names_in_", [feature.name for feature in features]))
        names = step.get_feature_names_out(given)
    except (AttributeError, TypeError, ValueError):
        return _Flow(None, suffix)
    kept = dict(zip(given, features, strict=False)) if is_imputer else {}
    return _Flow([kept.get(name, Feature(f"{name}{suffix}")) for name in names], suffix)


def _side_by_side(transformer: Any, features: list[Feature]) -> Iterator[Feature]:
    for name, part, positions in branches_of(transformer):
        span = transformer.output_indices_[name]
        if not (width := span.stop - span.start):
            continue
        columns = _Flow([features[i] for i in positions], "")
        columns = reduce(_through, steps_of(part), columns)
        if columns.features is not None and len(columns.features) == width:
            yield from columns.features
        else:
            yield from (Feature(f"column {i} of {name}{columns.suffix}") for i in range(width))


def _unscale(scaler: Any, index: int, values: Array) -> Array:
    """Scalers treat each column alone, and let NaN through."""
    table = np.full((len(values), scaler.n_features_in_), np.nan)
    table[:, index] = values
    with ignoring(Warning):  # that the table has no column names
        return np.asarray(scaler.inverse_transform(table))[:, index]
