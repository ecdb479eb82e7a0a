"""What a patched model offers its users, and what it offers the rest of debias."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from debias.engine.disclosure import check_no_training_rows
from debias.engine.features import FinalTrees
from debias.engine.parts import Part, ScoringTrees
from debias.engine.predictor import Predictor
from debias.engine.targets import Predictions, Targets
from debias.errors import DebiasError, UnsupportedModelError, warn
from debias.explaining.contributions import Contributions, Explainer
from debias.explaining.explanation import Explanation, as_one_row, explain
from debias.files import check_replaceable
from debias.inputs import Columns, count_rows
from debias.nodes import Array
from debias.patched import storage
from debias.patched.offsets import starting_margins
from debias.text import count
from debias.zones import Method, Patch


class PatchedModel(ABC):
    """What `debias.wrap` and `debias.load` return.

    It has `predict`, and the other methods and attributes below where its source has them.
    Nothing else is forwarded, as that would skip the patch. It pickles, and threads can share it.

    Attributes
    ----------
    method : str
        What happens inside a zone.
    classes_, n_features_in_, feature_names_in_
        As in the source.
    predict_proba, predict_log_proba, decision_function, score
        The source's methods, with the patch. Several targets give a list of arrays, as there.

    Examples
    --------
    >>> debias.wrap(tree)
    Patched(scikit-learn DecisionTreeRegressor, 1 tree, zones=ties, method='branches')
    """

    @property
    @abstractmethod
    def method(self) -> Method: ...

    @abstractmethod
    def predict(self, X: Any, **params: Any) -> Array:
        """What the source's `predict` means, with no arbitrary side.

        Parameters
        ----------
        X : array, sparse matrix or frame
            A frame's columns are matched by name.
        **params
            For XGBoost and LightGBM: `offset`, each row's starting margin, or `exposure`, whose
            logarithm that is. Also XGBoost's `output_margin` and `base_margin`, and LightGBM's
            `raw_score`.

        Returns
        -------
        ndarray
            One prediction for each row, in the source's shape.

        Examples
        --------
        >>> debias.wrap(tree).predict([[69], [70], [71]])
        array([0. , 0.5, 1. ])
        """

    @abstractmethod
    def save(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        allow_training_rows: bool = False,
    ) -> None:
        """Write a .debias file, which `debias.load` opens without pickle, XGBoost or LightGBM.

        A composite's other steps are stored with skops, and need this release of scikit-learn.

        Parameters
        ----------
        path : str or path
            A new file, or a .debias file to replace.
        overwrite : bool
            Replace any other file too, except the source model's own.
        allow_training_rows : bool
            Save rivals from which half or more of a training row's features can be read.

        Examples
        --------
        >>> debias.wrap(tree).save("model.debias")
        """

    @abstractmethod
    def explain(self, row: Any) -> Explanation:
        """The zones that one row meets: each tree and split, its leaves, and their weights.

        Parameters
        ----------
        row : list, array, Series, dict or table of one row

        Returns
        -------
        Explanation
            Print it, or read its `original`, `patched` and `forks`.

        Examples
        --------
        >>> [leaf.weight for leaf in debias.wrap(tree).explain([70]).forks[0].leaves]
        [0.5, 0.5]
        """

    @abstractmethod
    def contributions(self, X: Any, *, offset: Any = None, exposure: Any = None) -> Contributions:
        """Exact path-dependent SHAP values of the patched model, in the units of the source's own.

        Behind a calibrator they explain the trees' score, with a warning. A model that is no sum
        of constant leaves is refused.

        Parameters
        ----------
        X : array, sparse matrix or frame
        offset, exposure : array
            As in `predict`. They become part of the base values.

        Returns
        -------
        Contributions
            Read its `values`, `base_values` and `feature_names`, or plot its `to_shap()`.

        Examples
        --------
        >>> debias.wrap(tree).contributions([[69], [70], [71]]).values.ravel()
        array([-0.5,  0. ,  0.5])
        """

    if TYPE_CHECKING:  # whether they exist depends on the source

        @property
        def classes_(self) -> Array: ...
        @property
        def n_features_in_(self) -> int: ...
        @property
        def feature_names_in_(self) -> Array: ...
        def predict_proba(self, X: Any, **params: Any) -> Array: ...
        def predict_log_proba(self, X: Any) -> Array: ...
        def decision_function(self, X: Any) -> Array: ...
        def score(self, X: Any, y: Any, sample_weight: Any = None) -> float: ...


class Patched(PatchedModel):
    """The internal interface. Whoever uses it need not know a bare model from a composite."""

    composite: Any = None  # the estimator around the trees
    source_model: Any = None  # what was wrapped, if at hand and equal to method="native"

    @property
    @abstractmethod
    def columns(self) -> Columns:
        """What it reads."""

    @property
    @abstractmethod
    def targets(self) -> Targets:
        """What it predicts."""

    @property
    @abstractmethod
    def parts(self) -> tuple[Part, ...]:
        """The tree models inside, in an order that every copy shares."""

    @property
    @abstractmethod
    def final_trees(self) -> FinalTrees | None:
        """None unless the leaves of one tree model alone make the predictions."""

    @property
    def scoring_trees(self) -> tuple[ScoringTrees, ...]:
        """The final trees, or those behind a calibrator or a threshold; none for other models."""
        return (ScoringTrees(self.final_trees, lambda rows: rows),) if self.final_trees else ()

    @property
    def wrappers(self) -> tuple[str, ...]:
        """The names of what changes or combines the trees' scores, the outermost first."""
        return ()

    @cached_property
    def explainer(self) -> Explainer:
        """Built on first use, which refuses a model that has no exact contributions."""
        return Explainer(self)

    @property
    @abstractmethod
    def unexamined(self) -> tuple[str, ...]:
        """The names of models inside that have a say in predictions, and may hold unread trees."""

    @abstractmethod
    def map_parts(self, change: Callable[[Part], Part]) -> Self:
        """A copy in which each tree model is changed."""

    @abstractmethod
    def with_columns(self, columns: Columns) -> Self:
        """Make a copy that has this record of its columns."""

    @abstractmethod
    def conform(self, X: Any, untyped: Collection[Any] = ()) -> Any:
        """Bring a batch to the record. `untyped` names the columns that lost their type."""

    def check_batch(self, X: Any) -> None:
        """Refuse a step whose result for a row depends on the other rows of its batch."""
        return

    @abstractmethod
    def prepare(self, X: Any, margins: Array | None = None, *, is_batch: bool = True) -> Any:
        """Match and transform rows once, for any method. `final_trees` get them as `Rows`.

        `margins` come from `starting_margins`, and replace the base score. X `is_batch` unless it
        is the whole table that the user passed.
        """

    @abstractmethod
    def evaluate(self, prepared: Any) -> Predictions:
        """Labels and scores together."""

    @abstractmethod
    def source_scores(self, X: Any) -> Any:
        """The source library's own scores; None if its model is not at hand."""

    @property
    def method(self) -> Method:
        return self.parts[-1].patch.method

    @property
    def needs_replay(self) -> bool:
        """Whether some step gave its trees other rows in `fit` than it gives now, or may have."""
        return any(part.differences for part in self.parts)

    @property
    def has_rivals(self) -> bool:
        """Whether they were asked for."""
        return any(part.patch.rivals for part in self.parts)

    def features_of(self, part: Part) -> FinalTrees:
        """The names of a part's features, and the columns that they came from."""
        return FinalTrees(Predictor(part.patch))

    def with_method(self, method: Method) -> Self:
        return self.map_parts(lambda part: part._replace(patch=replace(part.patch, method=method)))

    def describe_as(self, name: str) -> str:
        patches = [part.patch for part in self.parts]
        n_trees = sum(patch.ensemble.trees.n_trees for patch in patches)
        zones = " and ".join(sorted(set(map(_name_zones, patches))))
        zones += ", rivals" if self.has_rivals else ""
        return f"Patched({name}, {count(n_trees, 'tree')}, zones={zones}, method={self.method!r})"

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        allow_training_rows: bool = False,
    ) -> None:
        if types := self.write(
            Path(path), overwrite=overwrite, allow_training_rows=allow_training_rows
        ):
            warn(
                f"{path} holds types beyond debias's fixed list. Load it with trusted={types} "
                "(--trust NAME for each)."
            )

    def write(
        self, path: Path, *, overwrite: bool = False, allow_training_rows: bool = False
    ) -> list[str]:
        """Save it, and return the types that must be named as trusted to load it."""
        check_no_training_rows(self, allow_training_rows=allow_training_rows)
        # A .debias file may be patched again in place.
        inputs = [] if storage.is_debias_file(path) else [part.source.path for part in self.parts]
        check_replaceable(path, inputs, overwrite=overwrite, kind=storage.DEBIAS_FILE)
        if self.composite is not None or self.parts[0].source.start_model is not None:
            return storage.save_composite(self, path)
        storage.save(self.parts[0].patch, path)
        return []

    def explain(self, row: Any) -> Explanation:
        if self.final_trees is None:
            raise UnsupportedModelError(
                "explain is not run for this model, which combines its trees with another model. "
                "It covers a tree model, or a Pipeline that ends in one. Wrap that part by itself."
            )
        return explain(self.final_trees, self.prepare(as_one_row(row), is_batch=False))

    def contributions(self, X: Any, *, offset: Any = None, exposure: Any = None) -> Contributions:
        explainer, margins = self.explainer, starting_margins(self, offset, exposure)
        explainer.warn_of_wrappers()
        is_empty = self.composite is not None and count_rows(X) == 0
        rows = (
            explainer.no_rows()
            if is_empty
            else explainer.read(self.prepare(X, margins, is_batch=False))
        )
        return explainer.contributions(X, rows, self.parts[0].n_jobs)


def _name_zones(patch: Patch) -> str:
    if not patch.zones.kind.any():
        return "none"
    return "gaps" if patch.n_training_rows else "ties"


def require_patched(model: Any, call: str = "debias.wrap(model)") -> Patched:
    if isinstance(model, Patched):
        return model
    remedy = "its patched_ attribute" if hasattr(model, "patched_") else call
    raise DebiasError(
        f"The model is a {type(model).__name__}, and a patched one is needed. Pass {remedy}."
    )
