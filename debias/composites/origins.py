"""Which of the user's columns each feature of a Pipeline's trees came from, if from just one."""

import copy
import re
from collections.abc import Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from sklearn import compose, feature_selection, impute, pipeline, preprocessing

from debias.composites.members import branches_of, package_of_transform, steps_of
from debias.engine.features import UserColumn

_Origin: TypeAlias = UserColumn | None
# One for each column that passes between two steps, or one for all, however many they are.
_Origins: TypeAlias = list[_Origin] | _Origin

# Their outputs' names hold those of the inputs that made them. Not so a Normalizer's, for example.
_TELLING_NAMES = (
    feature_selection.SelectorMixin,
    impute.KNNImputer,
    impute.MissingIndicator,
    impute.SimpleImputer,
    preprocessing.Binarizer,
    preprocessing.KBinsDiscretizer,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.OneHotEncoder,
    preprocessing.OrdinalEncoder,
    preprocessing.PolynomialFeatures,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
    preprocessing.RobustScaler,
    preprocessing.SplineTransformer,
    preprocessing.StandardScaler,
    preprocessing.TargetEncoder,
)
_MARK = "\ue000"  # of private use, so in no label


def trace_origins(steps: Sequence[Any], trees: Any) -> list[_Origin]:
    """For each feature that the trees get from these steps."""
    first = next((step for step in steps if hasattr(step, "transform")), trees)
    names = getattr(first, "feature_names_in_", [None] * getattr(first, "n_features_in_", 0))
    given: _Origins = [
        UserColumn(position, name if isinstance(name, str) else None)
        for position, name in enumerate(names)
    ]
    return _listed(reduce(_through, steps, given), trees.n_features_in_)


def _listed(origins: _Origins, width: int) -> list[_Origin]:
    if not isinstance(origins, list):
        return [origins] * width
    return origins if len(origins) == width else [None] * width


def _through(origins: _Origins, step: Any) -> _Origins:
    if not hasattr(step, "transform") or not isinstance(origins, list):
        return origins
    if len(set(origins)) == 1:
        return origins[0]
    package = package_of_transform(step)
    if not origins or getattr(step, "n_features_in_", len(origins)) != len(origins):
        return None
    if package == "category_encoders":
        return _through_encoder(origins, step)
    if package != "sklearn":
        return None
    if isinstance(step, preprocessing.FunctionTransformer):
        is_by_cell = isinstance(step.func, np.ufunc) and step.func.signature is None
        return origins if step.func is None or is_by_cell else None
    if isinstance(step, compose.ColumnTransformer):
        return _side_by_side(origins, step)
    if isinstance(step, pipeline.FeatureUnion):
        return _united(origins, step)
    return _by_names(origins, step) if isinstance(step, _TELLING_NAMES) else None


def _side_by_side(origins: list[_Origin], transformer: Any) -> list[_Origin]:
    found = []
    for name, part, positions in branches_of(transformer):
        span = transformer.output_indices_[name]
        if width := span.stop - span.start:
            own: _Origins = [origins[position] for position in positions]
            found += _listed(reduce(_through, steps_of(part), own), width)
    return found


def _united(origins: _Origins, union: Any) -> _Origins:
    found = []
    for part in (part for _, part in union.transformer_list if part != "drop"):
        own = reduce(_through, steps_of(part), origins)
        if not isinstance(own, list):
            try:
                own = _listed(own, len(steps_of(part)[-1].get_feature_names_out()))
            except (AttributeError, TypeError, ValueError):
                return None  # without its width, no later column has a known place
        found += own
    return found


def _by_names(origins: list[_Origin], step: Any) -> _Origins:
    """Marks stand in for the real names, among which `a_b` could come from `a` or from `a_b`."""
    nameless = copy.copy(step)
    vars(nameless).pop("feature_names_in_", None)
    try:
        names = nameless.get_feature_names_out([f"{_MARK}{i}{_MARK}" for i in range(len(origins))])
    except (AttributeError, TypeError, ValueError):
        return None
    makers = [{origins[int(i)] for i in re.findall(rf"{_MARK}(\d+){_MARK}", n)} for n in names]
    return [made_by.pop() if len(made_by) == 1 else None for made_by in makers]


def _through_encoder(origins: list[_Origin], encoder: Any) -> _Origins:
    """category_encoders keeps a column's name, or lists the columns that it made of it."""
    given = list(getattr(encoder, "feature_names_in_", ()))
    if len(given) != len(origins) or hasattr(encoder, "hash_method"):  # which mixes columns
        return None
    origin_of = dict(zip(given, origins, strict=True))
    mapping = getattr(encoder, "mapping", None)
    made = {
        name: origin_of.get(entry["col"])
        for entry in (mapping if isinstance(mapping, list) else ())
        for name in getattr(entry["mapping"], "columns", ())
    }
    return [made.get(name, origin_of.get(name)) for name in encoder.get_feature_names_out()]
