"""The patched model for a Pipeline or any other composite."""

import copy
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial, reduce
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, cast

import numpy as np
from sklearn import get_config

from debias import adapters, compat
from debias.adapters.reading import is_foreign, parsing
from debias.compat import get_old_tags, get_tags
from debias.composites.columns import trace_columns
from debias.composites.members import (
    FitsAndPatches,
    estimators_within,
    members_of,
    predictors_within,
    scoring_members,
    split_steps,
    unread_models,
)
from debias.composites.outputs import no_rows, predictions_of, targets_of
from debias.composites.stand_ins import from_storable, to_storable
from debias.composites.steps import (
    custom_steps,
    transform,
    transform_each_row,
    transform_with_metadata,
)
from debias.composites.tracing import Tracer, as_raw
from debias.engine.features import FinalTrees
from debias.engine.parts import ScoringTrees, Step, deliver
from debias.errors import DataError, DebiasError, UnsupportedModelError
from debias.inputs import Columns, Reader, count_rows
from debias.inputs.batches import copy_rows
from debias.inputs.conforming import conform, in_container
from debias.nodes import Array
from debias.patched import Part, Patched, Predictions, Targets, build
from debias.patched.estimators import AlreadyFitted, offered_if
from debias.patched.offsets import starting_margins
from debias.zones import Method

if TYPE_CHECKING:
    from debias.composites.type_check import TypeCheck

_TREE_KEYWORDS = ("output_margin", "raw_score", "base_margin")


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


def _run_steps(model: Any, X: Any, *, is_batch: bool) -> None:
    """Run the steps of every Pipeline inside a model, for the refusals of `transform_each_row`."""
    for member in members_of(model) or ():
        steps = [step.estimator for step in member.route if step.estimator is not None]
        if not member.is_out_of_fold:
            _run_steps(
                member.model, transform_each_row(X, steps, is_batch=is_batch), is_batch=is_batch
            )


def _has_custom_steps(model: Any) -> bool:
    members = (member for inner in predictors_within(model) for member in members_of(inner) or ())
    steps = (step.estimator for member in members for step in member.route)
    return any(custom_steps(step) for step in steps if hasattr(step, "fit"))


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

    def __init__(
        self,
        estimator: Any,
        method: Method | None = None,
        columns: Columns | str | None = None,
        *,
        source: Any = None,
    ) -> None:
        """Pickles pass `method`, which the trees inside know too, and `columns` as JSON."""
        self.estimator_ = self.composite = estimator
        self.source_model = source
        # None while the record holds only what the fitted steps show.
        with parsing("record of the model's columns"):
            self._recorded = Columns.from_json(columns) if isinstance(columns, str) else columns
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
        return float(self.estimator_.score(self.conform(X), y, **params))

    def _call(self, method: str, X: Any, params: dict[str, Any]) -> Array:
        if count_rows(X) == 0:
            self.conform(X)
            is_margin = params.get("output_margin") or params.get("raw_score")
            return cast(Array, no_rows("decision_function" if is_margin else method, self.targets))
        offset, exposure = params.pop("offset", None), params.pop("exposure", None)
        if (margins := starting_margins(self, offset, exposure)) is not None:
            return cast(Array, self._call_with_margins(method, X, margins, params))
        with self._naming_the_step(X):
            result = getattr(self.estimator_, method)(self.conform(X), **params)
            n_rows = count_rows(result[0] if isinstance(result, list) else result)
            if count_rows(X) not in (None, n_rows):
                raise ValueError(f"it gives {n_rows} results for {count_rows(X)} rows")
        return cast(Array, result)

    def _call_with_margins(
        self, method: str, X: Any, margins: Array, params: dict[str, Any]
    ) -> Any:
        """Call the trees directly, since a search would not pass the margins on."""
        assert self._last
        own = {name: params.pop(name) for name in _TREE_KEYWORDS if name in params}
        if params and get_config().get("enable_metadata_routing"):
            X, rest, params = transform_with_metadata(
                self.estimator_, method, self.conform(X), params
            )
            X = transform_each_row(X, split_steps(rest)[0], is_batch=False)
            prepared = self._last.prepare(X, margins)
        else:
            prepared = self.prepare(X, margins, is_batch=False)
        return getattr(self._last, method)(prepared, **own, **params)

    @contextmanager
    def _naming_the_step(self, X: Any = None) -> Iterator[None]:
        """If the estimator fails on X, run its steps one by one to find the one that did."""
        try:
            yield
        except DebiasError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            if X is not None and (self._is_custom or isinstance(error, ValueError)):
                _run_steps(self.estimator_, self.conform(X), is_batch=False)
            if not isinstance(error, ValueError):
                raise
            name = type(self.estimator_).__name__
            raise DataError(f"The {name} refuses the rows: {error}") from error

    def __getitem__(self, key: Any) -> Any:
        """As for a Pipeline. Whatever holds the trees is a patched model too."""
        found = self.estimator_[key]
        holds_trees = not _as_patched(found) and any(map(_as_patched, estimators_within(found)))
        return type(self)(found) if holds_trees and members_of(found) else found

    @cached_property
    def columns(self) -> Columns:
        return self._recorded or trace_columns(self.estimator_)

    def with_columns(self, columns: Columns) -> Self:
        return type(self)(self.estimator_, columns=columns, source=self.source_model)

    def conform(self, X: Any, untyped: Collection[Any] = ()) -> Any:
        check_types = self._check_types if self._is_custom else None
        libraries = compat.FRAME_LIBRARIES
        rows = conform(self.columns, X, untyped, libraries=libraries, check_types=check_types)
        # The source may write into its rows. debias runs it more than once, so they must stay.
        return copy_rows(rows) if self._may_write_to_rows else rows

    @cached_property
    def _is_custom(self) -> bool:
        return _has_custom_steps(self.estimator_)

    @cached_property
    def _may_write_to_rows(self) -> bool:
        steps = estimators_within(self.estimator_)
        return self._is_custom or any(getattr(step, "copy", True) is False for step in steps)

    def _check_types(self, table: Any, positions: list[int]) -> None:
        self._type_check.check(table, positions)

    @cached_property
    def _type_check(self) -> "TypeCheck":
        from debias.composites.type_check import TypeCheck  # which needs pandas

        return TypeCheck(self._features_of_all_trees)

    def _features_of_all_trees(self, table: Any) -> Array:
        rows = in_container(self.columns.among(table.columns), table)
        parts = [part for part in _parts_of(self.estimator_) if not part.is_out_of_fold]
        readers = ((Reader(part.patch.ensemble), own) for part, own in deliver(parts, rows))
        return np.hstack([np.vstack(list(reader.blocks(own))) for reader, own in readers])

    def check_batch(self, X: Any) -> None:
        if self._is_custom:
            _run_steps(self.estimator_, self.conform(X), is_batch=True)

    @cached_property
    def targets(self) -> Targets:
        if self._last:
            return replace(self._last.targets, precision="float64")
        return targets_of(self.estimator_, self._trees[0].targets)

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        # One frozen model can stand behind several calibrators.
        distinct = {part.patch: part for part in _parts_of(self.estimator_)}
        route = (Step(self.conform),)
        return tuple(part.behind(route) for part in distinct.values())

    @cached_property
    def final_trees(self) -> FinalTrees | None:
        if not (self._last and (final := self._last.final_trees)):
            return None
        return self._behind_steps(final, self._steps, self._last)

    @cached_property
    def scoring_trees(self) -> tuple[ScoringTrees, ...]:
        if self._last:
            return super().scoring_trees
        found = {}  # one frozen model can stand behind several calibrators
        for steps, member in scoring_members(self._rest):
            if not ((trees := _as_patched(member)) and (final := trees.final_trees)):
                return ()
            final = self._behind_steps(final, self._steps + steps, trees)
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

    def _behind_steps(self, final: FinalTrees, steps: list[Any], trees: Patched) -> FinalTrees:
        columns = self.columns
        # The record has the names that a model without any got from its training rows.
        is_whole = columns.is_named and columns.needs == "all" and not columns.unused
        traced = Tracer().features(steps, trees, as_raw(columns.names) if is_whole else None)
        origins = [column.origin for column in traced]
        return replace(final, traced=[column.feature for column in traced], origins=lambda: origins)

    def features_of(self, part: Part) -> FinalTrees:
        steps = [step.estimator for step in part.route if step.estimator is not None]
        trees = build(part.patch, part.source, None)
        return self._behind_steps(FinalTrees(trees.predictor), steps, trees)

    def map_parts(self, change: Callable[[Part], Part]) -> Self:
        copies = {id(trees): trees.map_parts(change) for trees in self._trees}
        estimator = copy.deepcopy(self.estimator_, copies)
        return type(self)(estimator, columns=self._recorded, source=self.source_model)

    def prepare(self, X: Any, margins: Array | None = None, *, is_batch: bool = True) -> Any:
        transformed = transform_each_row(self.conform(X), self._steps, is_batch=is_batch)
        if self._last:
            return self._last.prepare(transformed, margins)
        if _has_custom_steps(self._rest):
            _run_steps(self._rest, copy_rows(transformed), is_batch=is_batch)
        return transformed

    def evaluate(self, prepared: Any) -> Predictions:
        if self._last:
            return self._last.evaluate(prepared)
        with self._naming_the_step():
            return predictions_of(
                self._rest, self.targets, prepared, copies=self._may_write_to_rows
            )

    def source_scores(self, X: Any) -> Any:
        if self.source_model is None:
            return None
        X = self.conform(X)
        if self.targets.score == "probability":
            return self.source_model.predict_proba(X)
        return predictions_of(
            self.source_model, self.targets, X, copies=self._may_write_to_rows
        ).scores

    def get_metadata_routing(self) -> Any:
        return self.estimator_.get_metadata_routing()

    def __sklearn_clone__(self) -> Self:
        return type(self)(self.estimator_, columns=self._recorded, source=self.source_model)

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator_)

    def _more_tags(self) -> dict[str, Any]:
        return get_old_tags(self.estimator_)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return type(self), (self.estimator_, self.method, self._stored_columns())

    def __getstate__(self) -> dict[str, Any]:
        """For skops, which asks for this where pickle asks for `__reduce_ex__`."""
        return {"estimator": to_storable(self.estimator_), "columns": self._stored_columns()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        PatchedComposite.__init__(
            self, from_storable(state["estimator"]), None, state.get("columns")
        )

    def _stored_columns(self) -> str | None:
        return self._recorded.to_json() if self._recorded else None

    def __repr__(self) -> str:
        origins = dict.fromkeys(str(part.patch.ensemble.origin) for part in self.parts)
        inside = [type(step).__name__ for step in self._steps if not isinstance(step, str | None)]
        return self.describe_as(
            f"{type(self.estimator_).__name__}[{', '.join([*inside, *origins])}]"
        )
