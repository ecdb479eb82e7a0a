"""`wrap` and `load`: from a model to a patched model."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from debias import adapters, storage
from debias.errors import DebiasError, UnsupportedModelError, warn
from debias.gaps import GapFinder
from debias.inputs import Reader, batches_of
from debias.nodes import Placement, Source
from debias.patch import Patch, check_choice
from debias.patched import PatchedModel, PatchedTrees, build
from debias.predictor import count_threads
from debias.zones import (
    METHODS,
    THRESHOLDS,
    Method,
    Thresholds,
    ZoneKind,
    find_ties,
)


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
    model
        A fitted estimator, Pipeline or Booster, or the path of a saved one. A model that is
        patched already keeps its zones and options, except those given here.
    X_train
        The rows that the model was fitted on, or an iterable of batches of them, which is read
        once. With them a split's zone is its whole gap; without them, only its tie.
    method
        What happens inside a zone: "branches" (the default), "operators", "alternate", "left",
        "right" or "native".
    thresholds
        "midpoint" or "observed", if you know where training put them and the model does not show.
    n_iterations
        Use only the first rounds, or the first trees of a forest.
    n_jobs
        Threads for prediction. None is one, and -1 is every core.
    check_train
        Refuse an `X_train` that leaves a leaf with fewer rows than it was fitted on.
    allow_pickle
        Open pickle and joblib files, which can run any code.
    """
    options = Options(method, thresholds, n_iterations, n_jobs, check_train)
    job = start_job(model, options, with_gaps=X_train is not None, allow_pickle=allow_pickle)
    if X_train is not None:
        for batch in batches_of(X_train):
            job.feed(batch)
    return finish_job(job)


def load(path: str | os.PathLike[str], *, n_jobs: int | None = None) -> PatchedModel:
    """Open a file that `save` wrote. This runs no code, and needs neither XGBoost nor LightGBM."""
    count_threads(n_jobs)
    if not storage.is_debias_file(Path(path)):
        found = "is not a .debias file" if Path(path).exists() else "does not exist"
        raise DebiasError(f"{path} {found}. Check the path; other models open with debias.wrap.")
    return build(storage.read(Path(path)), Source(path=Path(path).resolve()), n_jobs)


@dataclass(frozen=True)
class Options:
    method: Method | None
    thresholds: Thresholds
    n_iterations: int | None
    n_jobs: int | None
    check_train: bool

    def __post_init__(self) -> None:
        if self.method is not None:
            check_choice("method", self.method, METHODS)
        check_choice("thresholds", self.thresholds, THRESHOLDS)
        count_threads(self.n_jobs)
        if not isinstance(self.n_iterations, int | np.integer | None):
            raise DebiasError(f"n_iterations is {self.n_iterations!r}. Pass a whole number.")


class Job(Protocol):
    """A patch in the making. Batches are pushed in, so several trees can share one reading."""

    def feed(self, X: Any) -> None: ...

    def finish(self, notices: list[str]) -> PatchedModel: ...


def start_job(model: Any, options: Options, *, with_gaps: bool, allow_pickle: bool) -> Job:
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    if path is not None:
        is_ours = storage.is_debias_file(path)
        model = load(path) if is_ours else adapters.open_model(path, allow_pickle=allow_pickle)
    job = plan(model, options, with_gaps)
    if job is None:
        raise UnsupportedModelError(
            f"Cannot patch {type(model).__name__}: it is no tree model and holds none. Pass a "
            "scikit-learn, XGBoost, LightGBM or treelite tree model, or the path of a saved one."
        )
    if path is not None and isinstance(job, TreeJob):
        job.source = replace(job.source, path=path.resolve())
    return job


def finish_job(job: Job) -> PatchedModel:
    notices: list[str] = []
    patched = job.finish(notices)
    if notices:
        warn(notices[0])
    return patched


def plan(model: Any, options: Options, with_gaps: bool) -> Job | None:
    """The job that patches a model; None if there is no tree in it."""
    if isinstance(model, PatchedTrees) or adapters.is_tree_model(model):
        return TreeJob(model, options, with_gaps)
    from debias.composites import plan_composite

    return plan_composite(model, with_gaps, lambda part, gaps: plan(part, options, gaps))


class TreeJob:
    def __init__(self, model: Any, options: Options, with_gaps: bool) -> None:
        self.options = options
        self._is_new = not isinstance(model, PatchedTrees)
        if self._is_new:
            ensemble, self.source = adapters.read_model(model, options.n_iterations)
            ties = find_ties(ensemble, options.thresholds)
            self.patch = Patch(ensemble, ties, options.method or "branches", options.thresholds, 0)
        else:
            self.patch, self.source = _repatch(model._patch, options, with_gaps), model._source
            self.options = replace(options, n_jobs=options.n_jobs or model.n_jobs)

        self.finder = None
        if with_gaps:
            self.finder = GapFinder(self.patch.ensemble, self.patch.zones, self.source)
        self._start_job = None
        if self.source.start_model is not None:
            method = "operators" if self.patch.method == "alternate" else self.patch.method
            start_options = replace(options, method=method, n_iterations=None, n_jobs=None)
            self._start_job = plan(self.source.start_model, start_options, with_gaps)

    def feed(self, X: Any) -> None:
        if self.finder:
            self.finder.update(X)
        if self._start_job:
            rows = Reader(self.patch.ensemble, all_columns=True).read(X)
            for span in rows.spans(rows.n_rows):
                self._start_job.feed(rows.block(span))

    def finish(self, notices: list[str]) -> PatchedModel:
        patch, source = self.patch, self.source
        if self.finder:
            gaps = self.finder.finish(check=self.options.check_train)
            patch = replace(patch, zones=gaps, n_training_rows=self.finder.n_rows)
        elif self._is_new and patch.method != "native" and (notice := doubt_about(patch)):
            notices.append(notice)
        if self._start_job:
            source = replace(source, start_model=self._start_job.finish(notices))
        return build(patch, source, self.options.n_jobs)


def _repatch(patch: Patch, options: Options, with_gaps: bool) -> Patch:
    """The payload keeps the original thresholds, so a second patch replaces the first."""
    if options.n_iterations not in (None, patch.ensemble.origin.n_iterations):
        raise DebiasError(
            f"n_iterations is {options.n_iterations}, but the model was patched with "
            f"{patch.ensemble.origin.n_iterations}. Wrap its source again."
        )
    thresholds = patch.thresholds if options.thresholds == "auto" else options.thresholds
    if with_gaps or (thresholds != patch.thresholds and not patch.n_training_rows):
        ties = find_ties(patch.ensemble, thresholds)
        patch = replace(patch, zones=ties, thresholds=thresholds, n_training_rows=0)
    return replace(patch, method=options.method or patch.method)


def count_unsettled(patch: Patch) -> int:
    """The splits that may hide an arbitrary side, which only the training rows can show."""
    if patch.n_training_rows:
        return 0
    placement = patch.ensemble.trees.placement
    is_left_alone = (placement != Placement.NONE) & (placement != Placement.RANDOM)
    return int((is_left_alone & (patch.zones.kind == ZoneKind.NONE)).sum())


def doubt_about(patch: Patch) -> str:
    """What to tell a user who left the thresholds to us, and got no zone at some of them."""
    if patch.thresholds != "auto" or not (n_unsettled := count_unsettled(patch)):
        return ""
    trees, training = patch.ensemble.trees, patch.ensemble.training
    is_doubtful = np.isin(trees.placement, (Placement.OBSERVED, Placement.UNKNOWN))
    reason = training.doubt
    if not is_doubtful.any():
        reason = "A feature's values lie so close together that a tie could hold one of them"
    remedy = "Pass the training rows, as X_train or --train, to correct every split."
    if training.gaps_refusal:
        remedy = f"X_train cannot settle it: {training.gaps_refusal}."
    elif (trees.placement == Placement.UNKNOWN)[trees.is_numeric].mean() > 0.99:
        remedy += " If you know that the thresholds are midpoints, pass thresholds='midpoint'."
    return (
        f"{n_unsettled:,} of {trees.is_numeric.sum():,} numeric splits are left as they are. "
        f"{reason}. {remedy}"
    )
