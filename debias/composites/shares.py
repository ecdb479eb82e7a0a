"""Which rows and targets an ensemble gave to each of its members in `fit`."""

from collections.abc import Callable
from functools import cache, partial
from itertools import combinations, islice
from typing import Any, NamedTuple

import numpy as np
from sklearn import calibration, compose, ensemble, multiclass, multioutput
from sklearn.model_selection import check_cv

from debias import compat
from debias.composites.fitting import take_rows
from debias.engine.parts import Difference, Step
from debias.training.replay import RowSubset

_FITTED_BEFORE = (
    "The model inside was fitted before it was calibrated or frozen, so X_train must be the rows "
    "of that first fit, and not those of the calibration."
)


class ColumnSample(NamedTuple):
    """Bagging's choice of columns for one member, as a step."""

    positions: Any

    def transform(self, X: Any) -> Any:
        return compat.as_matrix(X)[:, self.positions]


def shares_of(model: Any) -> Callable[[int], Step]:
    """Return a function from a member's position to the step that gives that member its rows."""
    if isinstance(model, compat.FrozenEstimator) or _is_prefit(model):
        return lambda _: Step(hint=_FITTED_BEFORE)
    if isinstance(model, ensemble.BaggingClassifier | ensemble.BaggingRegressor):
        samples = cache(lambda: model.estimators_samples_)  # each access draws them all again
        return lambda index: RowSubset(
            ColumnSample(model.estimators_features_[index]).transform,
            partial(_bag, model, samples, index),
            Difference(type(model).__name__, "drawn"),
            estimator=ColumnSample(model.estimators_features_[index]),
        )
    takes_some = isinstance(model, multiclass.OneVsOneClassifier) or _has_folds(model)
    return lambda index: (RowSubset if takes_some else Step)(None, partial(_share, model, index))


def _has_folds(model: Any) -> bool:
    """Tell whether a calibrator fitted each of its members on a fold of the rows."""
    return isinstance(model, calibration.CalibratedClassifierCV) and (
        len(model.calibrated_classifiers_) > 1 or model.ensemble is True
    )


def _is_prefit(model: Any) -> bool:
    return isinstance(cv := getattr(model, "cv", None), str) and cv == "prefit"


def _bag(model: Any, samples: Callable[[], Any], index: int, X: Any, y: Any) -> tuple[Any, Any]:
    columns = ColumnSample(model.estimators_features_[index]).transform(X)
    return take_rows(samples()[index], columns, _class_positions(model, y))


def _class_positions(model: Any, y: Any) -> Any:
    """Replace each class by its position, which is what a classifier's members learn."""
    is_coded = y is not None and y.ndim == 1 and hasattr(model, "classes_")
    return np.searchsorted(model.classes_, y) if is_coded else y


def _share(model: Any, index: int, X: Any, y: Any) -> tuple[Any, Any]:
    """Return the rows and targets that one member was fitted on."""
    if _has_folds(model):
        folds = check_cv(model.cv, y, classifier=True).split(X, y)
        return take_rows(next(islice(folds, index, None))[0], X, y)
    if isinstance(model, multiclass.OneVsOneClassifier):
        first, second = list(combinations(model.classes_, 2))[index]
        return take_rows(np.flatnonzero((y == first) | (y == second)), X, (y == second).astype(int))
    if y is None:
        return X, y
    if isinstance(model, multiclass.OneVsRestClassifier):
        return X, model.label_binarizer_.transform(y).toarray()[:, index]
    if isinstance(model, multioutput.MultiOutputClassifier | multioutput.MultiOutputRegressor):
        return X, y[:, index]
    if isinstance(model, compose.TransformedTargetRegressor):
        transformed = model.transformer_.transform(y.reshape(len(y), -1))
        return X, np.asarray(transformed).reshape(y.shape)
    if isinstance(model, ensemble.VotingClassifier | ensemble.StackingClassifier):
        return X, _class_positions(model, y)
    return X, y
