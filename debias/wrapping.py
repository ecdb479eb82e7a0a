"""`wrap` and `load`: from a model to a patched model."""

import copy
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from debias import adapters
from debias.adapters.reading import metadata_requests
from debias.engine.predictor import count_threads
from debias.errors import (
    DebiasError,
    UnsettledSplitsWarning,
    check_choice,
    warn,
)
from debias.inputs import batches_of
from debias.nodes import Ensemble, Source
from debias.patched import Part, Patched, PatchedModel, build, storage
from debias.patched.training import GapSearch
from debias.zones import METHODS, THRESHOLDS, Evidence, Method, Patch, Thresholds, find_ties


def wrap(
    model: Any,
    X_train: Any = None,
    *,
    method: Method | None = None,
    thresholds: Thresholds = "auto",
    n_iterations: int | None = None,
    n_jobs: int | None = None,
    check_train: bool = True,
    allow_pickle: bool = False,
) -> PatchedModel:
    """Patch a fitted tree model so that no arbitrary side decides a prediction.

    The source is never modified, and nothing is refitted.

    Parameters
    ----------
    model : estimator, Pipeline, Booster or path
        A model that is patched already keeps its zones and options, except those given here.
    X_train : table, or iterable of tables that is read once
        The fitted rows. With them a split's zone is its whole gap; without them, only its tie.
    method : {"branches", "operators", "alternate", "left", "right", "native"}
        What happens inside a zone. The default is "branches".
    thresholds : {"auto", "midpoint", "observed"}
        Where training put them, if you know and the model does not show.
    n_iterations : int
        Use only the first rounds, or the first trees of a forest.
    n_jobs : int
        Threads for prediction. None is one, and -1 is every core.
    check_train : bool
        Refuse an `X_train` that leaves a leaf with fewer rows than it was fitted on.
    allow_pickle : bool
        Open pickle and joblib files, which can run any code.

    Returns
    -------
    PatchedModel

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> tree = DecisionTreeRegressor().fit([[60], [80]], [0, 1])
    >>> debias.wrap(tree, [[60], [80]]).predict([[70], [75]])
    array([0.5 , 0.75])
    """
    options = WrapOptions(method, thresholds, n_iterations, n_jobs, check_train, allow_pickle)
    return patch_model(model, X_train, options)


def load(path: str | os.PathLike[str], *, n_jobs: int | None = None) -> PatchedModel:
    """Open a file that `save` wrote. This runs no code, and needs neither XGBoost nor LightGBM.

    Parameters
    ----------
    path : str or path
    n_jobs : int
        As in `debias.wrap`.

    Returns
    -------
    PatchedModel

    Examples
    --------
    >>> debias.wrap(tree).save("model.debias")
    >>> debias.load("model.debias").predict([[70]])
    array([0.5])
    """
    count_threads(n_jobs)
    if not storage.is_debias_file(Path(path)):
        found = "is not a .debias file" if Path(path).exists() else "does not exist"
        raise DebiasError(f"{path} {found}. Check the path; other models open with debias.wrap.")
    return build(storage.read(Path(path)), Source(path=Path(path).resolve()), n_jobs)


@dataclass(frozen=True)
class WrapOptions:
    method: Method | None = None
    thresholds: Thresholds = "auto"
    n_iterations: int | None = None
    n_jobs: int | None = None
    check_train: bool = True
    allow_pickle: bool = False
    exports_keep_method: bool = False  # for an audit, which judges an export by what it promises

    def __post_init__(self) -> None:
        if self.method is not None:
            check_choice("method", self.method, METHODS)
        check_choice("thresholds", self.thresholds, THRESHOLDS)
        count_threads(self.n_jobs)
        if not isinstance(self.n_iterations, int | np.integer | None):
            raise DebiasError(f"n_iterations is {self.n_iterations!r}. Pass a whole number.")


def patch_model(model: Any, X_train: Any, options: WrapOptions) -> Patched:
    """`wrap`, for callers that use the internal interface."""
    patched = patch_ties(model, options, gaps_follow=X_train is not None)
    return patched if X_train is None else add_gaps(patched, batches_of(X_train), options)


def patch_ties(model: Any, options: WrapOptions, *, gaps_follow: bool) -> Patched:
    """The first half, which says what columns the training rows need."""
    path = None
    if isinstance(model, str | os.PathLike):
        member, path = adapters.find_model(Path(model)), Path(model).resolve()
        if storage.starts_debias_file(member.start):
            model = build(storage.read(Path(model), member.read()), Source(path=path), None)
        else:
            model = adapters.open_model(member, allow_pickle=options.allow_pickle)
    patcher = _TiePatcher(options, path, gaps_follow)
    if (patched := patcher.patch(model)) is None:
        from debias.composites import refusal

        raise refusal(model)
    if patcher.notice:
        warn(patcher.notice, UnsettledSplitsWarning)
    if patched.unexamined:
        warn(describe_unexamined(patched), UnsettledSplitsWarning)
    return patched


def add_gaps(patched: Patched, batches: Iterable[Any], options: WrapOptions) -> Patched:
    search = GapSearch(patched)
    search.read(batches)
    return search.finish(check=options.check_train)


def describe_unexamined(patched: Patched) -> str:
    return (
        f"Not examined, and left as it is: {', '.join(patched.unexamined)}. debias corrects only "
        "the trees of scikit-learn, XGBoost and LightGBM, and none inside a transformer."
    )


def _default_method(ensemble: Ensemble, options: WrapOptions) -> Method:
    own = ensemble.correction.method if options.exports_keep_method else ""
    return next((method for method in METHODS if method == own != "native"), "branches")


@dataclass
class _TiePatcher:
    options: WrapOptions
    path: Path | None
    gaps_follow: bool
    notice: str = ""  # of the first tree model with unsettled splits

    def patch(self, model: Any) -> Patched | None:
        """None if there is no tree in the model."""
        if isinstance(model, Patched):
            return model.map_parts(self._patch_again)
        if adapters.is_tree_model(model):
            return self._patch_trees(model)
        from debias.composites import patch_composite  # scikit-learn takes a second to import

        return patch_composite(model, self.patch)

    def _patch_trees(self, model: Any) -> Patched:
        options = self.options
        ensemble, source = adapters.read_model(model, options.n_iterations)
        ties = find_ties(ensemble, options.thresholds)
        method = options.method or _default_method(ensemble, options)
        patch = Patch(ensemble, ties, method, options.thresholds, 0)
        if not (self.notice or self.gaps_follow or patch.method == "native"):
            self.notice = patch.describe_unsettled()
        if (start := source.start_model) is not None:
            patcher = replace(self, options=replace(options, n_iterations=None, n_jobs=None))
            # A copy, since a refit of the source would refit it too.
            source = replace(source, start_model=patcher.patch(start) or copy.deepcopy(start))
            self.notice = patcher.notice
        is_whole = options.n_iterations is None
        source = replace(
            source,
            path=self.path,
            model=model if is_whole else None,
            requests=metadata_requests(model),
        )
        return build(patch, source, options.n_jobs)

    def _patch_again(self, part: Part) -> Part:
        """A patch keeps the original thresholds, so a second one replaces the first."""
        options, patch = self.options, part.patch
        if options.n_iterations not in (None, patch.ensemble.origin.n_iterations):
            raise DebiasError(
                f"n_iterations is {options.n_iterations}, but the model was patched with "
                f"{patch.ensemble.origin.n_iterations}. Wrap its source again."
            )
        keeps_gaps = patch.n_training_rows and not self.gaps_follow
        if options.thresholds not in ("auto", patch.thresholds) and not keeps_gaps:
            ties = find_ties(patch.ensemble, options.thresholds)
            patch = replace(
                patch,
                zones=ties,
                thresholds=options.thresholds,
                n_training_rows=0,
                evidence=Evidence(),
            )
        if options.method and options.method != patch.method:
            patch = replace(patch, method=options.method)
        source = replace(part.source, came_patched=(part.patch.method, part.patch.n_training_rows))
        return part._replace(patch=patch, source=source, n_jobs=options.n_jobs or part.n_jobs)
