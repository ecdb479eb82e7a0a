"""The patched model. It forwards nothing to its source, whose methods would skip the patch."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from debias import links, storage
from debias.errors import DebiasError
from debias.nodes import Array, Source
from debias.patch import Patch
from debias.predictor import Predictor
from debias.zones import Method

if TYPE_CHECKING:
    from debias.explanation import Explanation


class PatchedModel:
    """What `debias.wrap` and `debias.load` return.

    It has `predict`, and also `predict_proba`, `predict_log_proba`, `decision_function` and
    `score` where its source has them. It pickles, and threads can share it.
    """

    @property
    def method(self) -> Method:
        """What happens inside a zone."""
        raise NotImplementedError

    def predict(self, X: Any) -> Array:
        """What the source's `predict` means, with no arbitrary side."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .debias file, which `debias.load` opens without pickle or the source library."""
        raise NotImplementedError

    def explain(self, row: Any) -> "Explanation":
        """The zones that one row meets: each tree and split, its leaves, and their weights."""
        from debias.explanation import explain

        return explain(self, row)

    # Only for type checkers, since the other methods depend on the source.
    predict_proba: Any
    predict_log_proba: Any
    decision_function: Any
    score: Any


class PatchedTrees(PatchedModel):
    """One patched tree model. As it stands, it behaves as a Booster."""

    def __init__(self, patch: Patch, source: Source, n_jobs: int | None = None) -> None:
        self._patch, self._source, self.n_jobs = patch, source, n_jobs
        self._outputs = patch.ensemble.outputs
        self._predictor = Predictor(patch, source.start_model)

    @property
    def method(self) -> Method:
        return self._patch.method

    @property
    def n_features_in_(self) -> int:
        return self._patch.ensemble.inputs.n_features

    @property
    def feature_names_in_(self) -> Array:
        if (names := self._patch.ensemble.inputs.names) is None:
            raise AttributeError("The source model was fitted without feature names.")
        return np.array(names, object)

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        raw_score: bool = False,
        base_margin: Any = None,
    ) -> Array:
        """`output_margin` and `base_margin` are XGBoost's, and `raw_score` is LightGBM's."""
        outputs = self._outputs
        sums = self._sums(X, output_margin, raw_score, base_margin)
        if output_margin or raw_score:
            return links.flatten(links.margins(outputs, sums))
        if outputs.role == "classifier" and outputs.decision != "none":
            return links.flatten(links.labels(outputs, sums))
        if outputs.predicts_class_index:
            return np.asarray(sums.argmax(axis=1), outputs.precision)
        return links.flatten(links.scores(outputs, sums))

    def _sums(
        self, X: Any, output_margin: bool = False, raw_score: bool = False, base_margin: Any = None
    ) -> Array:
        if output_margin or base_margin is not None:
            self._check_keyword(
                "output_margin" if output_margin else "base_margin", "output_margin"
            )
        if raw_score:
            self._check_keyword("raw_score", "raw_score")
        return self._predictor.sums(X, self.n_jobs, base_margin)

    def _check_keyword(self, given: str, belongs_with: str) -> None:
        if (keyword := self._outputs.margin_keyword) != belongs_with:
            raise DebiasError(
                f"The source, {self._describe_source()}, has no option {given}. "
                + (f"For margins, pass {keyword}=True." if keyword else "Leave it out.")
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        if (start_model := self._source.start_model) is not None:
            raise DebiasError(
                f"The model starts from a {type(start_model).__name__}, and a .debias file holds "
                "only trees. Pickle the patched model instead."
            )
        source = self._source.path
        if Path(path).resolve() == source and not storage.is_debias_file(Path(path)):
            raise DebiasError(f"{path} is the source model's own file. Choose another name.")
        storage.save(self._patch, Path(path))

    def __reduce__(self) -> tuple[Any, ...]:
        extras = {"n_jobs": self.n_jobs, "start_model": self._source.start_model}
        return restore, (*storage.to_payload(self._patch), extras)

    def _describe_source(self) -> str:
        origin = self._patch.ensemble.origin
        return f"{origin.library} {origin.name}"

    def __repr__(self) -> str:
        n_trees = self._patch.ensemble.trees.n_trees
        return (
            f"Patched({self._describe_source()}, {n_trees} tree{'s' * (n_trees != 1)}, "
            f"zones={'gaps' if self._patch.n_training_rows else 'ties'}, method={self.method!r})"
        )


def build(patch: Patch, source: Source, n_jobs: int | None) -> PatchedTrees:
    if patch.ensemble.outputs.role == "booster":
        return PatchedTrees(patch, source, n_jobs)
    from debias.estimators import ESTIMATORS  # scikit-learn takes a second to import

    return ESTIMATORS[patch.ensemble.outputs.role](patch, source, n_jobs)


def restore(
    header: dict[str, Any], arrays: dict[str, Array], extras: dict[str, Any]
) -> PatchedTrees:
    """Pickles name this function, so it must keep its place and its arguments."""
    patch = storage.from_payload(header, arrays)
    return build(patch, Source(start_model=extras["start_model"]), extras["n_jobs"])
