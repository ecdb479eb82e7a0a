"""Patched models with scikit-learn's manners."""

from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from debias.engine import links
from debias.errors import DebiasError
from debias.nodes import Array
from debias.patched.public import holding, require_patched
from debias.patched.trees import PatchedTrees

_Method = TypeVar("_Method")


class AlreadyFitted(BaseEstimator):  # type: ignore[misc]
    """An estimator that is fitted already, and stays as it is."""

    def fit(self, X: Any = None, y: Any = None, **fit_params: Any) -> Self:
        """Change nothing. To refit in cross-validation, use a Debiased meta-estimator."""
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {}

    def set_params(self, **params: Any) -> Self:
        if params:
            raise DebiasError(
                f"A patched model is frozen, so {', '.join(params)} cannot be set. Wrap the source "
                "again, or search over DebiasedRegressor or DebiasedClassifier."
            )
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True


def offered_if(condition: Callable[[Any], bool]) -> Callable[[_Method], _Method]:
    """Offer a method only under a condition, as scikit-learn's `available_if` does."""
    return cast(Callable[[_Method], _Method], available_if(condition))


def _source_has(method: str) -> Callable[[_Method], _Method]:
    return offered_if(
        lambda model: method in require_patched(model).parts[0].patch.ensemble.outputs.methods
    )


class PatchedEstimator(PatchedTrees, AlreadyFitted):
    def __sklearn_clone__(self) -> Self:
        return holding(self, self._model)

    def get_metadata_routing(self) -> Any:
        """Give the source's requests for metadata, unless this model was given its own."""
        routing = super().get_metadata_routing()
        for method, requests in self._model.source.requests.items():
            own = getattr(routing, method).requests
            own.update({name: alias for name, alias in requests.items() if own.get(name) is None})
        return routing

    def _more_tags(self) -> dict[str, Any]:
        """Give the tags to scikit-learn before 1.6."""
        allows_nan = self._model.patch.ensemble.inputs.allows_nan
        return {"allow_nan": allows_nan, "multioutput": self._model.targets.n_targets > 1}

    def __sklearn_tags__(self) -> Any:
        tags, ensemble = super().__sklearn_tags__(), self._model.patch.ensemble
        tags.input_tags.allow_nan = ensemble.inputs.allows_nan
        tags.input_tags.sparse = ensemble.inputs.sparse_absent != "refused"
        tags.input_tags.categorical = bool(ensemble.inputs.label_tables)
        tags.target_tags.multi_output = self._model.targets.n_targets > 1
        return tags


class PatchedRegressor(RegressorMixin, PatchedEstimator):  # type: ignore[misc]
    pass


class PatchedClassifier(ClassifierMixin, PatchedEstimator):  # type: ignore[misc]
    @property
    def classes_(self) -> Any:
        classes = [labels.copy() for labels in self._model.outputs.classes]
        return classes if len(classes) > 1 else classes[0]

    def predict_proba(  # type: ignore[override]
        self,
        X: Any,
        *,
        raw_score: bool = False,
        base_margin: Any = None,
        offset: Any = None,
        exposure: Any = None,
    ) -> Any:
        if offset is not None or exposure is not None:
            X = self._with_offset(X, offset, exposure, base_margin)
        if raw_score or self._model.outputs.decision == "none":
            return self.predict(X, raw_score=raw_score)
        by_target = links.probabilities(self._model.outputs, self._sums(X, base_margin=base_margin))
        return by_target if len(by_target) > 1 else by_target[0]

    @_source_has("predict_log_proba")
    def predict_log_proba(self, X: Any) -> Any:
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            if isinstance(probabilities, list):
                return [np.log(columns) for columns in probabilities]
            return np.asarray(np.log(probabilities))

    @_source_has("decision_function")
    def decision_function(self, X: Any) -> Array:
        return links.flatten(links.margins(self._model.outputs, self._sums(X)))


ESTIMATORS: dict[str, type[PatchedEstimator]] = {
    "regressor": PatchedRegressor,
    "classifier": PatchedClassifier,
    "ranker": PatchedEstimator,
}
