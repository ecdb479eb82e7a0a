"""The function of one batch, which the command, Dask and Spark all run."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from debias.errors import DataError, DebiasError
from debias.nodes import Array
from debias.patched import PatchedModel, PatchedTrees
from debias.scoring.features import as_input
from debias.scoring.outputs import OutputColumns
from debias.tables import TableBatch
from debias.wrapping import wrap

# Averaging two equal leaves can move a sum by a rounding error, which is no change.
_ROUNDING = 1e-12
# As in an audit, so that both count the same rows.
_SMALLEST_COUNTED = 1e-6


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
        self, model: PatchedModel, keep: Sequence[str], with_original: bool, n_jobs: int | None
    ) -> None:
        if not isinstance(model, PatchedModel):
            raise DebiasError(
                f"The model is a {type(model).__name__}, and a patched one is needed. "
                "Pass debias.wrap(model)."
            )
        self._arguments = (model, keep, with_original, n_jobs)
        self.model = wrap(model, n_jobs=n_jobs)
        self._original = wrap(self.model, method="native") if _can_differ(model) else None
        self._outputs, self._with_original = OutputColumns(model), with_original
        # A composite's own steps may not be safe to run twice at once on one frame.
        self._passes_overlap = n_jobs is None and isinstance(model, PatchedTrees)

        fields = list(self._outputs.schema)
        originals = [field.with_name(f"original_{field.name}") for field in fields]
        self.schema = pa.schema(fields + originals if with_original else fields)
        if clashes := [name for name in keep if name in self.schema.names]:
            raise DebiasError(
                f"The kept column {clashes[0]!r} has the name of an output column. "
                "Rename it, or leave it out."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def score(self, batch: TableBatch) -> Scored:
        """The kept columns and the scores of rows from a file, and how many of them changed."""
        X, n_rows = as_input(self.model, batch.features), len(batch.features)
        try:
            arrays, tally = self._columns(X, n_rows, is_tallied=True)
        except DataError as error:
            raise DataError(f"{batch.file.name}, in a batch of {n_rows:,} rows: {error}") from error
        names = [*batch.extra.column_names, *self.schema.names]
        return Scored(pa.table([*batch.extra.columns, *arrays], names), tally)

    def scores(self, X: Any) -> pa.Table:
        """The scores alone, for a frame that is in memory."""
        return pa.table(self._columns(X, len(X), is_tallied=False)[0], schema=self.schema)

    def _columns(self, X: Any, n_rows: int, *, is_tallied: bool) -> tuple[list[pa.Array], Tally]:
        if not n_rows:
            return [pa.array([], field.type) for field in self.schema], Tally()
        outputs, tally = self._outputs, Tally(n_rows)
        if self._original is not None and (is_tallied or self._with_original):
            patched, original = self._both_passes(self._original, X)
            tally = _compare(patched, original, outputs.n_labels)
        else:
            patched = original = outputs.predict(self.model, X)
        arrays = outputs.to_arrow(patched)
        return arrays + outputs.to_arrow(original) if self._with_original else arrays, tally

    def _both_passes(self, original: PatchedModel, X: Any) -> tuple[list[Array], list[Array]]:
        predict = self._outputs.predict
        if not self._passes_overlap:
            return predict(self.model, X), predict(original, X)
        with ThreadPoolExecutor(1) as beside:
            unpatched = beside.submit(predict, original, X)
            return predict(self.model, X), unpatched.result()


def _can_differ(model: PatchedModel) -> bool:
    """Whether the original scores need a pass of their own."""
    if isinstance(model, PatchedTrees) and model._source.start_model is None:
        return model.method != "native" and bool(model._patch.zones.kind.any())
    return True


def _compare(patched: list[Array], original: list[Array], n_labels: int) -> Tally:
    is_changed, largest = np.zeros(len(patched[0]), bool), 0.0
    for new, old in zip(patched[:n_labels], original, strict=False):
        is_changed |= new != old
    for new, old in zip(patched[n_labels:], original[n_labels:], strict=True):
        with np.errstate(invalid="ignore"):  # an infinite score is no change from itself
            change = abs(new.astype(np.float64) - old)
        differs = change > _ROUNDING * np.minimum(abs(new), abs(old))
        is_changed |= differs & (change > _SMALLEST_COUNTED)
        largest = max(largest, float(change[differs].max(initial=0)))
    return Tally(len(is_changed), int(is_changed.sum()), largest)
