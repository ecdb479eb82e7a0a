"""Estimators that hold other estimators: a copy, with the tree models inside it patched."""

import copy
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from sklearn import calibration, compose, ensemble, frozen, multiclass, multioutput, pipeline
from sklearn import model_selection as selection
from sklearn.base import BaseEstimator
from sklearn.model_selection._search import BaseSearchCV
from sklearn.preprocessing import TargetEncoder
from sklearn.utils import check_array

from debias import adapters
from debias.errors import DebiasError, InvalidModelError, UnsupportedModelError
from debias.meta import Debiased
from debias.patched import PatchedModel, PatchedTrees
from debias.patched_composite import PatchedComposite, select_columns

if TYPE_CHECKING:
    from debias.wrapping import Job


def _unchanged(X: Any) -> Any:
    return X


class Part(NamedTuple):
    model: Any
    # From the composite's training rows to this part's; None if they cannot be had again.
    rows: Callable[[Any], Any] | None = _unchanged


_ONE_PART = {
    BaseSearchCV: "best_estimator_",
    compose.TransformedTargetRegressor: "regressor_",
    selection.TunedThresholdClassifierCV: "estimator_",
    frozen.FrozenEstimator: "estimator",
}
_MANY_PARTS = (
    multiclass.OneVsRestClassifier,
    multiclass.OneVsOneClassifier,
    multioutput.MultiOutputClassifier,
    multioutput.MultiOutputRegressor,
    ensemble.VotingClassifier,
    ensemble.VotingRegressor,
)


def inner_parts(model: Any) -> list[Part] | None:
    """The fitted estimators whose predictions a composite uses; None if it is no composite."""
    if isinstance(model, pipeline.Pipeline):
        return [Part(model.steps[-1][1], lambda X: _transform(model, X))]
    for kind, attribute in _ONE_PART.items():
        if isinstance(model, kind):
            return [Part(getattr(model, attribute))]
    if isinstance(model, selection.FixedThresholdClassifier):
        return [Part(getattr(model, "estimator_", model.estimator))]
    if isinstance(model, calibration.CalibratedClassifierCV):
        return [Part(member.estimator) for member in model.calibrated_classifiers_]
    if isinstance(model, _MANY_PARTS):
        return [Part(member) for member in model.estimators_]
    if isinstance(model, ensemble.StackingClassifier | ensemble.StackingRegressor):
        # The final estimator was fitted on out-of-fold predictions, which were not kept.
        return [*map(Part, model.estimators_), Part(model.final_estimator_, None)]
    if isinstance(model, ensemble.BaggingClassifier | ensemble.BaggingRegressor):
        members = zip(model.estimators_, model.estimators_features_, strict=True)
        return [Part(member, _taking(columns)) for member, columns in members]
    return None


def _taking(columns: Any) -> Callable[[Any], Any]:
    def take(X: Any) -> Any:
        checked = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
        return checked[:, columns]

    return take


def _transform(model: pipeline.Pipeline, X: Any) -> Any:
    for name, step in model.steps[:-1]:
        if any(isinstance(inner, TargetEncoder) for inner in estimators_within(step)):
            raise DebiasError(
                f"The step {name!r} has a TargetEncoder, whose cross-fitted training values cannot "
                "be had from X_train. Wrap the Pipeline without X_train, or wrap its final step "
                "with the rows that fit_transform gave."
            )
        X = step.transform(X) if hasattr(step, "transform") else X
    return X


def estimators_within(value: Any, seen: set[int] | None = None) -> Iterator[Any]:
    seen = set() if seen is None else seen
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, PatchedModel) or adapters.is_tree_model(value):
        yield value
        return
    if isinstance(value, BaseEstimator):
        yield value
    if isinstance(value, list | tuple):
        children = list(value)
    elif isinstance(value, dict):
        children = list(value.values())
    else:
        is_model = hasattr(value, "fit") or hasattr(value, "predict_proba")
        children = list(getattr(value, "__dict__", {}).values()) if is_model else []
    for child in children:
        yield from estimators_within(child, seen)


def patched_parts(model: PatchedComposite) -> list[PatchedTrees]:
    """Every patched tree model inside a composite."""
    return [part for part in estimators_within(model.estimator_) if isinstance(part, PatchedTrees)]


def plan_composite(
    model: Any, with_gaps: bool, plan: Callable[[Any, bool], "Job | None"]
) -> "Job | None":
    name = type(model).__name__
    try:
        if isinstance(model, PatchedComposite):
            job = plan(model.estimator_, with_gaps)
            assert isinstance(job, CompositeJob)
            job.source = model._source_model
            return job
        if isinstance(model, Debiased):
            return plan(vars(model)["patched_"], with_gaps)
        parts = inner_parts(model)
    except (AttributeError, KeyError) as error:
        remedy = "Fit it with refit=True" if isinstance(model, BaseSearchCV) else "Fit it"
        raise InvalidModelError(
            f"This {name} holds no fitted model. {remedy}, then wrap it."
        ) from error

    if parts is None:
        inner = next(filter(adapters.is_tree_model, estimators_within(model)), None)
        if inner is not None:
            raise UnsupportedModelError(
                f"Cannot patch {name}: debias does not know how it uses the "
                f"{type(inner).__name__} inside it. Wrap that model itself."
            )
        return None
    jobs = [(part, plan(part.model, with_gaps and part.rows is not None)) for part in parts]
    with_trees = [(part, job) for part, job in jobs if job is not None]
    return CompositeJob(model, with_trees, with_gaps) if with_trees else None


class CompositeJob:
    def __init__(self, model: Any, jobs: list[tuple[Part, "Job"]], with_gaps: bool) -> None:
        self.model, self.jobs, self.with_gaps = model, jobs, with_gaps
        self.source = model

    def feed(self, X: Any) -> None:
        X = select_columns(self.model, X)
        for part, job in self.jobs:
            if part.rows is not None:
                job.feed(part.rows(X))

    def finish(self, notices: list[str]) -> PatchedModel:
        if self.with_gaps and any(part.rows is None for part, _ in self.jobs):
            notices.append(
                f"The final estimator of {type(self.model).__name__} gets ties but no gaps: it "
                "was fitted on out-of-fold predictions, which X_train cannot give again."
            )
        # Telling deepcopy that the parts are copied already replaces them wherever they are held.
        replacements = {}
        for part, job in self.jobs:
            patched = job.finish(notices)
            bare = patched.estimator_ if isinstance(patched, PatchedComposite) else patched
            replacements[id(part.model)] = bare
        return PatchedComposite(
            copy.deepcopy(self.model, replacements), patched.method, self.source
        )
