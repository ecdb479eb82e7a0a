"""From ties to gaps, for every tree model inside a patched one, in one reading of the rows."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from debias.engine.gaps import GapFinder, GapSummary
from debias.engine.sketch import RowSketch
from debias.errors import warn
from debias.nodes import Array
from debias.patched.interface import Patched
from debias.patched.parts import Part, deliver
from debias.zones import Evidence, find_ties


class GapSearch:
    """Searches that read different rows can be merged, as on a cluster."""

    def __init__(
        self, model: Patched, *, rows_are_in_order: bool = True, weights: Array | None = None
    ) -> None:
        """Bootstrap samples name rows by position, so they serve only if the order is kept."""
        self.model = model
        self._parts = [part for part in model.parts if not part.is_out_of_fold]
        self._finders = {}
        for patch, source, *_ in self._parts:
            has_gaps = patch.n_training_rows > 0
            ties = find_ties(patch.ensemble, patch.thresholds) if has_gaps else patch.zones
            samples = source.tree_rows if rows_are_in_order else None
            self._finders[patch] = GapFinder(patch.ensemble, ties, samples, weights)
        if rows_are_in_order and self._parts:
            self._finders[self._parts[0].patch].sketch = RowSketch()

    def read(self, batches: Iterable[Any]) -> list[GapSummary]:
        for batch in batches:
            for part, rows in deliver(self._parts, batch):
                self._finders[part.patch].update(rows)
        return [finder.summary for finder in self._finders.values()]

    def merge(self, summaries: list[GapSummary]) -> None:
        for finder, summary in zip(self._finders.values(), summaries, strict=False):
            finder.merge(summary)

    def finish(self, *, check: bool, are_fitted_rows: bool = False) -> Patched:
        def with_gaps(part: Part) -> Part:
            if (finder := self._finders.get(part.patch)) is None:
                return part
            gaps, evidence = finder.finish(check=check)
            if finder.sketch:
                finder.sketch.settle()
            patch = replace(
                part.patch,
                zones=gaps,
                n_training_rows=finder.n_rows,
                evidence=Evidence(is_confirmed=True) if are_fitted_rows else evidence,
            )
            return part._replace(
                patch=patch, source=replace(part.source, training_rows=finder.sketch)
            )

        patched = self.model.map_parts(with_gaps)
        if len(self._parts) < len(self.model.parts):
            warn(
                "The final estimator of a stack gets ties but no gaps: it was fitted on "
                "out-of-fold predictions, which X_train cannot give again."
            )
        return patched
