"""From ties to gaps, for every tree model inside a patched one, in one reading of the rows."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from debias.engine.parts import Part, deliver
from debias.errors import DataError, warn
from debias.inputs import count_rows
from debias.inputs.batches import joined
from debias.nodes import Array, Ensemble
from debias.patched.interface import Patched
from debias.training.gaps import GapFinder, GapSummary
from debias.training.replay import ReplayError, name_steps, refusal, replay
from debias.training.rivals import check_memory
from debias.training.rows import TrainingBatch, targets_as_in_fit
from debias.training.sketch import RowSketch
from debias.zones import Evidence, Patch, find_ties

_NOT_IN_MEMORY = ReplayError(
    "That needs the rows in one process: use debias.wrap(model, X_train, y_train=y_train)"
)


def find_gaps(
    model: Patched, batches: Iterable[TrainingBatch], *, check: bool, are_fitted_rows: bool = False
) -> Patched:
    """Read the training rows once, and return the model with their gaps and rivals."""
    replays = (check or are_fitted_rows) and model.needs_replay
    search = GapSearch(model, replays=replays)
    targets: list[Any] = []
    for batch in batches:
        search.read([batch.features])
        targets += [batch.targets] if replays else []
    if replays:
        has_targets = targets and all(y is not None for y in targets)
        y = targets_as_in_fit(np.concatenate(targets), model.targets) if has_targets else None
        search.replay(y)
    return search.finish(check=check, are_fitted_rows=are_fitted_rows)


class GapSearch:
    """Searches that read different rows can be merged, as on a cluster."""

    def __init__(
        self,
        model: Patched,
        *,
        rows_are_in_order: bool = True,
        weights: Array | None = None,
        replays: bool = False,
    ) -> None:
        """Bootstrap samples name rows by position, so they serve only if the order is kept.

        If it `replays`, it keeps the rows in memory for any step that gave other rows in `fit`.
        """
        self.model = model
        self._parts = [part for part in model.parts if not part.is_out_of_fold]
        self._to_replay = [part for part in self._parts if replays and part.differences]
        check_memory(
            (patch.ensemble, patch.rivals, rows_are_in_order and source.tree_rows is not None)
            for patch, source, *_ in self._parts + self._to_replay
            if patch.rivals
        )
        self._finders = {
            part.patch: _finder(part, _counting_draws(part), rows_are_in_order, weights)
            for part in self._parts
        }
        if rows_are_in_order and self._parts:
            self._finders[self._parts[0].patch].sketch = RowSketch()
        self._weights = weights
        self._held: list[Any] = []
        self._replayed: dict[Patch, GapFinder | ReplayError] = {}

    def read(self, batches: Iterable[Any]) -> list[GapSummary]:
        for batch in batches:
            if self._to_replay:
                self._held.append(batch)
            for part, rows in deliver(self._parts, batch):
                self._finders[part.patch].update(rows)
        return [finder.summary for finder in self._finders.values()]

    def merge(self, summaries: list[GapSummary]) -> None:
        for finder, summary in zip(self._finders.values(), summaries, strict=False):
            finder.merge(summary)

    def replay(self, y: Any) -> None:
        """Run the rows that were read through the steps as `fit` did. `y` may be None."""
        if not self._held:
            return
        X, self._held = joined(self._held), []
        if y is not None and len(y) != count_rows(X):
            raise DataError(
                f"y_train has {len(y):,} values, and X_train has {count_rows(X):,} rows. "
                "Pass the target of each row."
            )
        for part, rows in replay(self._to_replay, X, y):
            if isinstance(rows, ReplayError):
                self._replayed[part.patch] = rows
                continue
            weights = self._weights if count_rows(rows) == count_rows(X) else None
            finder = self._replayed[part.patch] = _finder(part, part.patch.ensemble, True, weights)
            finder.update(rows)

    def finish(self, *, check: bool, are_fitted_rows: bool = False) -> Patched:
        if not all(finder.n_rows for finder in self._finders.values()):
            raise DataError(
                "X_train holds no rows. Pass the rows that the model was fitted on; "
                "an iterator of batches can be read only once."
            )
        routed = {part.patch: part for part in self._parts}

        def with_gaps(part: Part) -> Part:
            if part.patch not in routed:
                return part
            with _hinting(routed[part.patch]):
                patch = self._finish(routed[part.patch], check, are_fitted_rows)
            if sketch := self._finders[part.patch].sketch:
                sketch.settle()
            return part._replace(patch=patch, source=replace(part.source, training_rows=sketch))

        patched = self.model.map_parts(with_gaps)
        if len(self._parts) < len(self.model.parts):
            warn(
                "The final estimator of a stack gets ties but no gaps: it was fitted on "
                "out-of-fold predictions, which X_train cannot give again."
            )
        return patched

    def _finish(self, part: Part, check: bool, are_fitted_rows: bool) -> Patch:
        if not part.differences:
            return _with_gaps(part, self._finders[part.patch], check, are_fitted_rows)
        replayed = self._replayed.get(part.patch, _NOT_IN_MEMORY)
        if isinstance(replayed, GapFinder):
            with suppress(DataError):
                return _with_gaps(part, replayed, check, are_fitted_rows)
            replayed = ReplayError(
                "Run again, the steps give rows that the trees were not fitted on. Check that "
                "X_train and y_train are exactly those of the fit, in the same order"
            )
        return self._finish_unreplayed(part, replayed, check, are_fitted_rows)

    def _finish_unreplayed(
        self, part: Part, reason: ReplayError, check: bool, are_fitted_rows: bool
    ) -> Patch:
        """With the rows that `transform` gives, where nothing speaks against them."""
        finder, kinds = self._finders[part.patch], {found.kind for found in part.differences}
        if kinds == {"drawn"}:  # more rows than a tree saw only narrow its gaps
            return _with_gaps(part, finder, check)
        doubt = (
            f"In fit, {name_steps(part)} may have given the trees other rows than transform gives "
            f"now, and debias cannot recover them. {reason}."
        )
        unconfirmed = f"{doubt} The gaps come from the rows of transform, and are unconfirmed."
        if not check:
            if are_fitted_rows:
                warn(unconfirmed)
            return _with_gaps(part, finder, check, keeps_every_row=True)
        if "certain" not in kinds:
            with suppress(DataError):
                patch = _with_gaps(part, finder, check)
                if not patch.evidence.is_confirmed:
                    warn(unconfirmed)
                return patch
        if part.patch.n_training_rows:
            warn(f"{doubt} The trees keep the gaps that they had, and get no new rivals.")
            return part.patch
        raise refusal(part, reason)


def _finder(
    part: Part, ensemble: Ensemble, rows_are_in_order: bool, weights: Array | None
) -> GapFinder:
    patch = part.patch
    ties = find_ties(patch.ensemble, patch.thresholds) if patch.n_training_rows else patch.zones
    samples = part.source.tree_rows if rows_are_in_order else None
    return GapFinder(ensemble, ties, samples, weights, patch.rivals)


def _counting_draws(part: Part) -> Ensemble:
    """Behind a sampler that draws rows, a leaf may have counted one of them many times."""
    ensemble = part.patch.ensemble
    if all(difference.kind != "drawn" for difference in part.differences):
        return ensemble
    return replace(ensemble, training=replace(ensemble.training, counts_are_rows=False))


def _with_gaps(
    part: Part,
    finder: GapFinder,
    check: bool,
    are_fitted_rows: bool = False,
    *,
    keeps_every_row: bool = False,
) -> Patch:
    gaps, evidence = finder.finish(check=check, keeps_every_row=keeps_every_row)
    if are_fitted_rows:
        evidence = Evidence(is_confirmed=True)
    rivals = finder.find_rivals(keeps_every_row=keeps_every_row)
    return replace(
        part.patch, zones=gaps, n_training_rows=finder.n_rows, evidence=evidence, rivals=rivals
    )


@contextmanager
def _hinting(part: Part) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        if hint := next((step.hint for step in part.route if step.hint), None):
            raise DataError(f"{hint} {error}") from error
        raise
