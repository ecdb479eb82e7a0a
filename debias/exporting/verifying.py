"""Runs a written file in its own runtime, and compares it with the patched model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from debias.adapters.writing import Answers, ExportFormat, Runtime
from debias.engine import links
from debias.engine.predictor import Predictor
from debias.engine.targets import Targets, predictions_from
from debias.errors import DataError, ParityError
from debias.exporting.columns import ExportColumns
from debias.exporting.report import Agreement
from debias.inputs import Reader, batches_of
from debias.nodes import Array, Ensemble
from debias.patched import Patched
from debias.patched.cutoffs import decisions
from debias.zones import Patch

TOLERANCE = 1e-5  # of the output's scale
_SINGLE_ROWS = 200
_BLOCK_ROWS = 65_536
# Twice a float32's largest step, relative to its value. Errors of adding grow as a random walk.
_FLOAT32_SLACK = 2.0**-22


def given_blocks(ensemble: Ensemble, X: Any) -> Iterator[Array]:
    """The user's rows as numbers, with categories as codes."""
    reader = Reader(ensemble, all_columns=True)
    return (block for batch in _given_batches(X) for block in reader.blocks(batch, _BLOCK_ROWS))


def _given_batches(X: Any) -> Iterator[Any]:
    batches = batches_of(X)
    if (first := next(batches, None)) is None:
        raise DataError("verify_on (--verify-on) holds no rows. Pass some, or leave it out.")
    return chain([first], batches)


def compare_with_saved(patched: Patched, saved: Patched, X: Any) -> int:
    """Check that a loaded .debias file agrees to the last bit, and count the rows."""
    n_rows = 0
    for batch in _given_batches(X):
        scores = [model.evaluate(model.prepare(batch)).scores for model in (patched, saved)]
        if (difference := _differences(*scores).max(initial=0)) > 0:
            raise ParityError(
                f"Loaded again, the model gives scores that are up to {difference:.2g} off. "
                "No file was written. Please report this, with the model if you can."
            )
        n_rows += len(scores[0])
    return n_rows


class Verifier:
    def __init__(
        self,
        patch: Patch,
        columns: ExportColumns,
        form: ExportFormat,
        runtime: Runtime,
        n_trees: int,
        n_jobs: int | None,
        cutoffs: tuple[float, ...],
    ) -> None:
        self._targets, self._cutoffs = Targets.of(patch.ensemble.outputs), cutoffs
        self._columns, self._form, self._runtime = columns, form, runtime
        self._outputs, self._n_jobs = patch.ensemble.outputs, n_jobs
        self._n_roundings = {"sums": n_trees, "results": 1, None: 0}[form.float32]
        self._scale = np.zeros(self._outputs.n_outputs)

        # The patched model, as it reads the very numbers that the runtime gets.
        inputs = replace(
            patch.ensemble.inputs,
            label_tables=tuple(tuple(labels.tolist()) for labels in columns.labels.values()),
            labelled_features=tuple(columns.labels),
            allows_nan=True,
        )
        patch = replace(patch, ensemble=replace(patch.ensemble, inputs=inputs))
        self._patch, self._patched = patch, Predictor(replace(patch, unseen=None))

    def compare(
        self, blocks: Iterable[Array], where: str, *, counts_unseen: bool = False
    ) -> Agreement:
        """Raise ParityError at the first row that differs, in a batch or on its own.

        With `counts_unseen`, the distance from "branches" includes what unseen values add.
        """
        unseen = self._patch.unseen if counts_unseen else None
        with_branches = Predictor(replace(self._patch, method="branches", unseen=unseen))
        n_rows, difference, total_distance, distance = 0, 0.0, 0.0, 0.0
        low, high, n_other_decisions = np.inf, -np.inf, 0
        for block in blocks:
            rows = self._columns.from_codes(block)
            sums = self._patched.sums(rows, self._n_jobs)
            expected = self._scores(sums)
            finite = np.where(np.isfinite(expected), expected, 0.0)
            self._scale = np.maximum(self._scale, abs(finite).max(axis=0))
            allowed = np.maximum(TOLERANCE * self._scale, self._float32_slack(sums, expected))

            numbers = n_rows + np.arange(len(rows))
            answers = self._runtime(rows)
            found = self._check(answers, sums, allowed, numbers, where)
            difference = max(difference, found)
            # Runtimes take another path for a single row, and XGBoost's has stricter rules.
            if (n_singles := min(len(rows), _SINGLE_ROWS - n_rows)) > 0:
                picks = np.linspace(0, len(rows) - 1, n_singles).astype(np.intp)
                singles = _joined([self._runtime(rows[pick : pick + 1]) for pick in picks])
                alone = f"{where}, passed alone,"
                found = self._check(singles, sums[picks], allowed[picks], numbers[picks], alone)
                difference = max(difference, found)

            branches_sums = with_branches.sums(rows, self._n_jobs)
            branches = self._scores(branches_sums)
            differs = self._decide(answers.scores, sums) != self._decide(branches, branches_sums)
            n_other_decisions += int(differs.any(axis=1).sum())
            distances = _differences(expected, branches).max(axis=1)
            total_distance += distances.sum()
            distance = max(distance, distances.max())
            low, high = np.minimum(low, finite.min(axis=0)), np.maximum(high, finite.max(axis=0))
            n_rows += len(rows)
        return Agreement(
            n_rows=n_rows,
            scale=float(np.max(np.maximum(abs(low), abs(high)))),
            spread=float(np.max(high - low)),
            largest_difference=difference,
            mean_from_branches=float(total_distance / n_rows),
            largest_from_branches=float(distance),
            n_other_decisions=n_other_decisions if self._cutoffs or self._targets.classes else None,
        )

    def _decide(self, scores: Array, sums: Array) -> Array:
        """Give a column for each decision, as an audit makes them."""
        with np.errstate(all="ignore"):
            found = predictions_from(self._outputs, sums)._replace(scores=scores)
        return decisions(self._targets, found, self._cutoffs)

    def _scores(self, sums: Array) -> Array:
        with np.errstate(all="ignore"):
            return links.scores(self._outputs, sums).astype(np.float64)

    def _float32_slack(self, sums: Array, expected: Array) -> Array:
        """How far a score moves when its margin is off by what the runtime's rounding can do.

        This exceeds the tolerance only after a steep link, or a few thousand float32 additions.
        """
        size = abs(np.where(np.isfinite(sums), sums, 0.0)).max(axis=0)
        error = _FLOAT32_SLACK * np.sqrt(self._n_roundings) * size
        if self._outputs.link == "softmax":
            scaled = error.max() * self._outputs.link_scale / self._outputs.divisor
            return np.asarray(2 * scaled * expected * (1 - expected))
        moved = [_differences(self._scores(sums + shift), expected) for shift in (error, -error)]
        return np.where(np.isfinite(np.maximum(*moved)), np.maximum(*moved), 0.0)

    def _check(
        self, answers: Answers, sums: Array, allowed: Array, numbers: Array, where: str
    ) -> float:
        expected = self._scores(sums)
        if answers.scores.shape != expected.shape:
            found = f"scores of shape {answers.scores.shape} instead of {expected.shape}"
            raise self._mismatch(found)
        differences = _differences(answers.scores, expected)
        if (is_off := differences > allowed).any():
            row, output = np.argwhere(is_off)[np.argmax(differences[is_off])]
            raise self._mismatch(
                f"{answers.scores[row, output]:.9g} for row {numbers[row]:,} of {where} instead "
                f"of {expected[row, output]:.9g}. That is {differences[row, output]:.2g} off, "
                f"where {allowed[row, output]:.2g} is allowed",
                is_out_of_range=np.isinf(answers.scores[row, output])
                or 0 < self._scale[output] < np.finfo(np.float32).tiny,
            )
        if answers.labels is not None:
            labels = links.labels(self._outputs, sums)
            is_off = (answers.labels.astype(labels.dtype) != labels).any(axis=1)
            if (is_off := is_off & ~self._is_near_draw(sums)).any():
                row = is_off.argmax()
                raise self._mismatch(
                    f"the label {answers.labels[row].tolist()} for row {numbers[row]:,} of {where} "
                    f"instead of {labels[row].tolist()}"
                )
        return float(differences.max())

    def _is_near_draw(self, sums: Array) -> Array:
        """Find the rows whose label could change within the tolerance."""
        if self._outputs.decision == "each_score":
            return np.asarray((abs(self._scores(sums) - 0.5) <= TOLERANCE).any(axis=1))
        is_near = np.zeros(len(sums), np.bool_)
        for columns in links.probabilities(self._outputs, sums):
            is_near |= (columns >= columns.max(axis=1, keepdims=True) - TOLERANCE).sum(axis=1) > 1
        return is_near

    def _mismatch(self, found: str, *, is_out_of_range: bool = False) -> ParityError:
        form = self._form
        remedy = "Please report this, with the model if you can."
        if is_out_of_range and form.float32 and self._outputs.precision == "float64":
            remedy = (
                f"{form.title} gives float32 results, whose range cannot hold those of this "
                "float64 model. A treelite checkpoint (.tl) keeps float64."
            )
        return ParityError(
            f"As {form.title} in {form.runtime_version()}, the model gives {found}. "
            f"No file was written. {remedy}"
        )


def _joined(parts: list[Answers]) -> Answers:
    labels = [part.labels for part in parts if part.labels is not None]
    return Answers(
        np.vstack([part.scores for part in parts]), np.vstack(labels) if labels else None
    )


def _differences(found: Array, expected: Array) -> Array:
    """Give the absolute differences, which are infinite where only one side is a number."""
    is_same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    with np.errstate(invalid="ignore"):
        distance = abs(found - expected)
    return np.where(is_same, 0.0, np.where(np.isnan(distance), np.inf, distance))
