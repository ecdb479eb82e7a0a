"""The function of one batch, which the command, Dask and Spark all run."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from debias.engine.targets import CHANGED
from debias.errors import DataError, DebiasError
from debias.patched import Patched, PatchedModel, Predictions, require_patched
from debias.patched.offsets import OffsetColumns
from debias.scoring.reasons import Explaining, ReasonColumns
from debias.tables import TableBatch

# Averaging two equal leaves can move a sum by a rounding error, which is no change.
_ROUNDING = 1e-12
_NO_OFFSETS, _NO_EXPLAINING = OffsetColumns(), Explaining()


@dataclass(frozen=True)
class Tally:
    rows: int = 0
    rows_changed: int = 0
    largest_change: float = 0.0  # in a prediction, or for a classifier in a probability

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.rows + other.rows,
            self.rows_changed + other.rows_changed,
            max(self.largest_change, other.largest_change),
        )


class Scored(NamedTuple):
    table: pa.Table
    tally: Tally


class Scorer:
    """Threads can share one, and it pickles as its patched model and its options."""

    def __init__(
        self,
        model: PatchedModel,
        keep: Sequence[str],
        with_original: bool,
        n_jobs: int | None,
        offsets: OffsetColumns = _NO_OFFSETS,
        explaining: Explaining = _NO_EXPLAINING,
    ) -> None:
        self._arguments = (model, keep, with_original, n_jobs, offsets, explaining)
        self.model = require_patched(model).map_parts(
            lambda part: part._replace(n_jobs=n_jobs or part.n_jobs)
        )
        self.offsets, self._n_kept = offsets, len(keep)
        offsets.check(self.model)
        self._original = self.model.with_method("native") if _can_differ(self.model) else None
        self._with_original = with_original
        # A composite's own members may not be safe to run twice at once on one frame.
        self._passes_overlap = n_jobs is None and self.model.final_trees is not None

        targets = self.model.targets
        self._classes = [pa.array(classes.tolist()) for classes in targets.classes]
        self._score_type = pa.from_numpy_dtype(np.dtype(targets.precision))
        self._score_names = [] if targets.score == "vote" else targets.score_names
        fields = [pa.field(n, c.type) for n, c in zip(targets.names, self._classes, strict=False)]
        fields += [pa.field(name, self._score_type) for name in self._score_names]
        originals = [field.with_name(f"original_{field.name}") for field in fields]
        fields += originals if with_original else []
        self._reasons = ReasonColumns(self.model, explaining) if explaining.is_wanted else None
        self.schema = pa.schema(fields + (self._reasons.fields if self._reasons else []))
        if clashes := [name for name in keep if name in self.schema.names]:
            raise DebiasError(
                f"The kept column {clashes[0]!r} has the name of an output column. "
                "Rename it, or leave it out."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def score(self, batch: TableBatch) -> Scored:
        """The kept columns and the scores of rows from a file, and how many of them changed."""
        n_rows, n_kept = len(batch.features), self._n_kept
        try:
            offsets = batch.extra.columns[n_kept:]
            arrays, tally = self._columns(batch.features, offsets, is_tallied=True)
        except DataError as error:
            raise DataError(f"{batch.file.name}, in a batch of {n_rows:,} rows: {error}") from error
        names = [*batch.extra.column_names[:n_kept], *self.schema.names]
        return Scored(pa.table([*batch.extra.columns[:n_kept], *arrays], names), tally)

    def scores(self, X: Any, offsets: Sequence[Any] = ()) -> pa.Table:
        """The scores alone, for a frame in memory and the columns of `offsets.names`."""
        return pa.table(self._columns(X, offsets, is_tallied=False)[0], schema=self.schema)

    def _columns(
        self, X: Any, offsets: Sequence[Any], *, is_tallied: bool
    ) -> tuple[list[pa.Array], Tally]:
        if not len(X):
            return [pa.array([], field.type) for field in self.schema], Tally()
        margins = self.offsets.margins(
            self.model, dict(zip(self.offsets.names, offsets, strict=True))
        )
        prepared, tally = self.model.prepare(X, margins), Tally(len(X))
        if self._original is not None and (is_tallied or self._with_original):
            patched, original = self._both_passes(self._original, prepared)
            tally = _compare(patched, original, len(self._score_names))
        else:
            patched = original = self.model.evaluate(prepared)
        arrays = self._to_arrow(patched)
        if self._with_original:
            arrays += self._to_arrow(original)
        if self._reasons:
            arrays += self._reasons.columns(prepared, patched.labels)
        return arrays, tally

    def _both_passes(self, original: Patched, prepared: Any) -> tuple[Predictions, Predictions]:
        if not self._passes_overlap:
            return self.model.evaluate(prepared), original.evaluate(prepared)
        with ThreadPoolExecutor(1) as beside:
            unpatched = beside.submit(original.evaluate, prepared)
            return self.model.evaluate(prepared), unpatched.result()

    def _to_arrow(self, found: Predictions) -> list[pa.Array]:
        labels = [
            classes.take(at) for classes, at in zip(self._classes, found.labels.T, strict=True)
        ]
        scores = found.scores.T[: len(self._score_names)]
        return labels + [pa.array(column).cast(self._score_type) for column in scores]


def _can_differ(model: Patched) -> bool:
    """Whether the original scores need a pass of their own."""
    return any(p.patch.method != "native" and p.patch.zones.kind.any() for p in model.parts)


def _compare(patched: Predictions, original: Predictions, n_scores: int) -> Tally:
    is_changed, largest = (patched.labels != original.labels).any(axis=1), 0.0
    for new, old in zip(patched.scores.T[:n_scores], original.scores.T, strict=False):
        with np.errstate(invalid="ignore"):  # an infinite score is no change from itself
            change = abs(new.astype(np.float64) - old)
        differs = change > _ROUNDING * np.minimum(abs(new), abs(old))
        is_changed |= differs & (change > CHANGED)
        largest = max(largest, float(change[differs].max(initial=0)))
    return Tally(len(is_changed), int(np.count_nonzero(is_changed)), largest)
