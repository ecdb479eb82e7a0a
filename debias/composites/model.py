"""The patched model for a Pipeline or any other composite."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial, reduce
from operator import attrgetter
from typing import Any, Self, SupportsIndex, cast

from debias import adapters
from debias.adapters.reading import is_foreign
from debias.compat import get_old_tags, get_tags
from debias.composites.columns import CompositeInput
from debias.composites.fitting import transform
from debias.composites.members import (
    FitsAndPatches,
    estimators_within,
    members_of,
    predictors_within,
    scoring_members,
    split_steps,
    unread_models,
)
from debias.composites.origins import trace_origins
from debias.composites.outputs import no_rows, predictions_of, targets_of
from debias.composites.stand_ins import from_storable, to_storable
from debias.composites.units import trace_features
from debias.engine.features import FinalTrees
from debias.engine.parts import ScoringTrees, Step
from debias.errors import DataError, DebiasError, UnsupportedModelError
from debias.inputs import Columns, count_rows
from debias.nodes import Array
from debias.patched import Part, Patched, Predictions, Targets, build
from debias.patched.estimators import AlreadyFitted, offered_if
from debias.patched.offsets import starting_margins
from debias.zones import Method


def patch_composite(model: Any, patch: Callable[[Any], Patched | None]) -> Patched | None:
    """A copy in which `patch` has replaced each member that holds trees; None if none does."""
    if (members := members_of(model)) is None:
        if inner := list(filter(adapters.is_tree_model, estimators_within(model))):
            raise UnsupportedModelError(
                f"Cannot patch {type(model).__name__}: debias does not know how it uses the "
                f"{type(inner[0]).__name__} inside it. Wrap that model itself."
            )
        return None
    if isinstance(model, FitsAndPatches):
        return patch(model.patched_)
    pairs = [(member.model, new) for member in members if (new := patch(member.model))]
    if not pairs:
        return None
    is_plain = all(new.source_model is old for old, new in pairs)
    # Telling deepcopy that the members are copied already replaces them wherever they are held.
    copies = {id(old): new if new.composite is None else new.composite for old, new in pairs}
    return PatchedComposite(copy.deepcopy(model, copies), source=model if is_plain else None)


def refusal(model: Any) -> UnsupportedModelError:
    """The error for a model in which `patch_composite` found no trees."""
    found = "it is no tree model and holds none"
    for inner in predictors_within(model):
        if is_foreign(inner):
            package = type(inner).__module__.partition(".")[0]
            subject = "it" if inner is model else f"its {type(inner).__name__}"
            found = f"{subject} comes from {package}, whose models debias does not read"
    return UnsupportedModelError(
        f"Cannot patch {type(model).__name__}: {found}. Pass a scikit-learn, XGBoost, LightGBM or "
        "treelite tree model, or the path of a saved one."
    )


def _as_patched(estimator: Any) -> Patched | None:
    return estimator if isinstance(estimator, Patched) else None


def _parts_of(estimator: Any) -> list[Part]:
    if patched := _as_patched(estimator):
        return list(patched.parts)
    members = members_of(estimator) or ()
    return [
        part.behind(member.route, is_out_of_fold=member.is_out_of_fold)
        for member in members
        for part in _parts_of(member.model)
    ]


def _behind_steps(final: FinalTrees, steps: list[Any], trees: Patched) -> FinalTrees:
    origins = partial(trace_origins, steps, trees)
    return replace(final, traced=trace_features(steps, trees), origins=origins)


def _read_for(trees: Patched, steps: list[Any], X: Any) -> Any:
    return trees.prepare(reduce(transform, steps, X))


class PatchedComposite(Patched, AlreadyFitted):
    """`estimator_` is a copy of the source in which every tree model is patched."""

    __module__ = "debias.patched_composite"  # which pickles name

    _estimator_type = property(attrgetter("estimator_._estimator_type"))  # before scikit-learn 1.6
    classes_ = property(attrgetter("estimator_.classes_"))
    n_features_in_ = property(attrgetter("estimator_.n_features_in_"))
    feature_names_in_ = property(attrgetter("estimator_.feature_names_in_"))
    steps = property(attrgetter("estimator_.steps"))
    named_steps = property(attrgetter("estimator_.named_steps"))

    def __init__(self, estimator: Any, method: Method | None = None, *, source: Any = None) -> None:
        """Pickles pass `method`, which the trees inside know too."""
        self.estimator_ = self.composite = estimator
        self.source_model = source
        self._input = CompositeInput(estimator)
        self._steps, self._rest = split_steps(estimator)
        self._last = _as_patched(self._rest)  # if it is a Pipeline that ends in trees
        self._trees = list(filter(None, map(_as_patched, predictors_within(estimator))))

    def predict(self, X: Any, **params: Any) -> Array:
        return self._call("predict", X, params)

    @offered_if(lambda self: hasattr(self.estimator_, "predict_proba"))
    def predict_proba(self, X: Any, **params: Any) -> Array:
        return self._call("predict_proba", X, params)

    @offered_if(lambda self: hasattr(self.estimator_, "predict_log_proba"))
    def predict_log_proba(self, X: Any, **params: Any) -> Array:
        return self._call("predict_log_proba", X, params)

    @offered_if(lambda self: hasattr(self.estimator_, "decision_function"))
    def decision_function(self, X: Any, **params: Any) -> Array:
        return self._call("decision_function", X, params)

    @offered_if(lambda self: hasattr(self.estimator_, "score"))
    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        return float(self.estimator_.score(self._input.conform(X), y, **params))

    def _call(self, method: str, X: Any, params: dict[str, Any]) -> Array:
        X = self._input.conform(X)
        if count_rows(X) == 0:
            is_margin = params.get("output_margin") or params.get("raw_score")
            return cast(Array, no_rows("decision_function" if is_margin else method, self.targets))
        with self._blaming_rows():
            if "offset" in params or "exposure" in params:
                result = self._call_with_offset(method, X, params)
            else:
                result = getattr(self.estimator_, method)(X, **params)
        self._check_rows(X, result[0] if isinstance(result, list) else result)
        return cast(Array, result)

    def _call_with_offset(self, method: str, X: Any, params: dict[str, Any]) -> Any:
        """Straight to the trees, since a search would not pass it on."""
        offset, exposure = params.pop("offset", None), params.pop("exposure", None)
        if (margins := starting_margins(self, offset, exposure)) is None:
            return getattr(self.estimator_, method)(X, **params)
        return getattr(self._last, method)(self.prepare(X, margins), **params)

    def _check_rows(self, given: Any, result: Any) -> None:
        n_given, n_found = count_rows(given), count_rows(result)
        if n_given is not None and n_found is not None and n_given != n_found:
            raise DataError(
                f"The {type(self.estimator_).__name__} turns {n_given:,} rows into {n_found:,}, so "
                "its results belong to no row. If its first step takes one column and not a "
                "table, pass that column to predict, or select it in a ColumnTransformer."
            )

    @contextmanager
    def _blaming_rows(self) -> Iterator[None]:
        try:
            yield
        except DebiasError:
            raise
        except ValueError as error:
            name = type(self.estimator_).__name__
            raise DataError(f"The {name} refuses the rows: {error}") from error

    def __getitem__(self, key: Any) -> Any:
        """As for a Pipeline. Whatever holds the trees is a patched model too."""
        found = self.estimator_[key]
        holds_trees = not _as_patched(found) and any(map(_as_patched, estimators_within(found)))
        return type(self)(found) if holds_trees and members_of(found) else found

    @cached_property
    def columns(self) -> Columns:
        return self._input.columns

    @cached_property
    def targets(self) -> Targets:
        if self._last:
            return replace(self._last.targets, precision="float64")
        return targets_of(self.estimator_, self._trees[0].targets)

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        # One frozen model can stand behind several calibrators.
        distinct = {part.patch: part for part in _parts_of(self.estimator_)}
        route = (Step(self._input.conform),)
        return tuple(part.behind(route) for part in distinct.values())

    @cached_property
    def final_trees(self) -> FinalTrees | None:
        if not (self._last and (final := self._last.final_trees)):
            return None
        return _behind_steps(final, self._steps, self._last)

    @cached_property
    def scoring_trees(self) -> tuple[ScoringTrees, ...]:
        if self._last:
            return super().scoring_trees
        found = {}  # one frozen model can stand behind several calibrators
        for steps, member in scoring_members(self._rest):
            if not ((trees := _as_patched(member)) and (final := trees.final_trees)):
                return ()
            final = _behind_steps(final, self._steps + steps, trees)
            found[id(trees)] = ScoringTrees(final, partial(_read_for, trees, steps))
        return tuple(found.values())

    @cached_property
    def wrappers(self) -> tuple[str, ...]:
        rests = (split_steps(model)[1] for model in predictors_within(self._rest))
        return tuple(dict.fromkeys(type(rest).__name__ for rest in rests if members_of(rest)))

    @cached_property
    def unexamined(self) -> tuple[str, ...]:
        names = [type(model).__name__ for model in unread_models(self.estimator_)]
        return tuple(dict.fromkeys(names + [n for trees in self._trees for n in trees.unexamined]))

    def features_of(self, part: Part) -> FinalTrees:
        steps = [step.estimator for step in part.route if step.estimator is not None]
        trees = build(part.patch, part.source, None)
        return _behind_steps(FinalTrees(trees.predictor), steps, trees)

    def map_parts(self, change: Callable[[Part], Part]) -> Self:
        copies = {id(trees): trees.map_parts(change) for trees in self._trees}
        return type(self)(copy.deepcopy(self.estimator_, copies), source=self.source_model)

    def prepare(self, X: Any, margins: Array | None = None) -> Any:
        with self._blaming_rows():
            transformed = reduce(transform, self._steps, self._input.conform(X))
        self._check_rows(X, transformed)
        return self._last.prepare(transformed, margins) if self._last else transformed

    def evaluate(self, prepared: Any) -> Predictions:
        if self._last:
            return self._last.evaluate(prepared)
        with self._blaming_rows():
            found = predictions_of(self._rest, self.targets, prepared)
        self._check_rows(prepared, found.scores)
        return found

    def source_scores(self, X: Any) -> Any:
        if self.source_model is None:
            return None
        X = self._input.conform(X)
        if self.targets.score == "probability":
            return self.source_model.predict_proba(X)
        return predictions_of(self.source_model, self.targets, X).scores

    def get_metadata_routing(self) -> Any:
        return self.estimator_.get_metadata_routing()

    def __sklearn_clone__(self) -> Self:
        return type(self)(self.estimator_, source=self.source_model)

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator_)

    def _more_tags(self) -> dict[str, Any]:
        return get_old_tags(self.estimator_)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return type(self), (self.estimator_, self.method)

    def __getstate__(self) -> dict[str, Any]:
        """For skops, which asks for this where pickle asks for `__reduce_ex__`."""
        return {"estimator": to_storable(self.estimator_)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        PatchedComposite.__init__(self, from_storable(state["estimator"]))

    def __repr__(self) -> str:
        origins = dict.fromkeys(str(part.patch.ensemble.origin) for part in self.parts)
        inside = [type(step).__name__ for step in self._steps if not isinstance(step, str | None)]
        return self.describe_as(
            f"{type(self.estimator_).__name__}[{', '.join([*inside, *origins])}]"
        )
