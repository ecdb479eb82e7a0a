"""Scores rows with and without the patch: through the trees, or through a composite's methods."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from debias import links
from debias.auditing.attribution import Meetings, Splits, attribute
from debias.auditing.causes import Causes
from debias.auditing.task import Comparison, Outcome, Task
from debias.explanation import predictor_for, watch
from debias.inputs.labels import LabelTable
from debias.nodes import Array, Outputs
from debias.patched import PatchedModel, PatchedTrees
from debias.predictor import Predictor, count_threads
from debias.units import Ending
from debias.wrapping import wrap

_BLOCK_ROWS = 16_384


def parts_of(model: Any) -> list[PatchedTrees]:
    """Every patched tree model in a model."""
    if not isinstance(model, PatchedTrees):
        from debias.composites import patched_parts

        return [inner for part in patched_parts(model) for inner in parts_of(part)]
    start = model._source.start_model
    return [model, *(parts_of(start) if isinstance(start, PatchedModel) else [])]


class TreeComparer:
    """A row that meets no zone keeps its score, so only the others are scored a second time."""

    def __init__(self, ending: Ending) -> None:
        model = ending.model
        self._ending, self._predictor = ending, model._predictor
        trees, outputs = self._predictor.trees, self._predictor.outputs
        self.task, self.causes = _task_of(outputs), Causes(ending)
        self._outputs = replace(outputs, classes=tuple(np.arange(len(c)) for c in outputs.classes))
        self._watch = watch(model) if model._patch.zones.kind.any() else None
        self._splits = Splits(
            self._predictor.reader.column_of(trees.feature),
            trees.native_cut,
            trees.tree_output[trees.tree_of],
        )
        self._visits_show_sides = model.method == "branches" and outputs.combine == "sum"

    def compare(self, X: Any) -> Comparison:
        rows = self._predictor.reader.read(self._ending.transform(X))
        n_threads = count_threads(self._ending.model.n_jobs)
        spans = rows.spans(min(_BLOCK_ROWS, self._predictor.kernels[0].visit_rows))
        sums, is_tied = np.empty((4, rows.n_rows, self._outputs.n_outputs)), []
        with ThreadPoolExecutor(n_threads) as pool:
            results = (pool.map if n_threads > 1 else map)(
                lambda span: self._compare_block(rows.block(span), sums[:, span]), spans
            )
            for block, met, tied in results:
                self.causes.add(block, met)
                is_tied.append(tied)
        original, patched, left, right = sums
        spread = abs(self._scores(left) - self._scores(right)).max(axis=1)
        return Comparison(
            self._outcome(original), self._outcome(patched), spread, np.concatenate(is_tied)
        )

    def _compare_block(self, block: Array, sums: Array) -> tuple[Array, list[Meetings], Array]:
        """Fills `sums` with the original, the patched, the all-left and the all-right sums."""
        sums[:] = _sums(self._predictor, block)
        is_tied = np.zeros(len(block), np.bool_)
        if self._watch is None:
            return block, [], is_tied
        shifts, passes = np.zeros(sums[2:].shape), []
        for kernel in self._watch.kernels:
            visits = kernel.visits(block)
            values = self._predictor.leaf_values(block, visits.row, visits.node)
            passes.append(attribute(visits, values, self._splits, block, shifts))
            self._subtract_source_leaves(block, passes[-1])
        is_tied[passes[0].row] = True
        if is_tied.any():
            tied = block[is_tied]
            sums[0, is_tied] = _sums(self._watch.native, tied)
            if self._visits_show_sides:
                sums[2:] += shifts
            else:
                sums[2:, is_tied] = [_sums(side, tied) for side in self._sides]
        return block, passes, is_tied

    def _subtract_source_leaves(self, block: Array, met: Meetings) -> None:
        if self._watch and met.is_parting.any():
            nodes, rows = met.node[met.is_parting], met.row[met.is_parting]
            distinct, which = np.unique(rows, return_inverse=True)
            ends = self._watch.native.kernels[0].ends(block[distinct])
            leaves = ends[self._predictor.trees.tree_of[nodes], which]
            met.effect[met.is_parting] -= self._predictor.leaf_values(block, rows, leaves)

    @cached_property
    def _sides(self) -> list[Predictor]:
        return [predictor_for(self._ending.model, side) for side in ("left", "right")]

    def _scores(self, sums: Array) -> Array:
        return self.task.narrow(links.scores(self._outputs, sums))

    def _outcome(self, sums: Array) -> Outcome:
        labels = links.labels(self._outputs, sums) if self.task.classes else sums[:, :0]
        return Outcome(self._scores(sums), labels.astype(np.intp))


def _sums(predictor: Predictor, block: Array) -> Array:
    sums = np.tile(np.array(predictor.outputs.base, np.float64), (len(block), 1))
    predictor.add_block(block, sums)
    return sums


def _task_of(outputs: Outputs) -> Task:
    if outputs.decision == "none":
        return Task("rank" if outputs.role == "ranker" else "prediction", outputs.n_outputs)
    if outputs.decision == "each_score":
        return Task("probability", outputs.n_outputs, (np.arange(2),) * outputs.n_outputs)
    return Task("probability", len(outputs.classes), outputs.classes)


class OuterComparer:
    """For a composite, whose trees do not decide alone."""

    causes = None

    def __init__(self, model: PatchedModel, first_row: Any) -> None:
        self._patched = model
        self._native, self._left, self._right = (
            wrap(model, method=method) for method in ("native", "left", "right")
        )
        self.task = _outer_task(model, first_row)

    def compare(self, X: Any) -> Comparison:
        left, right = (outer_scores(side, self.task, X) for side in (self._left, self._right))
        original, patched = (
            Outcome(outer_scores(model, self.task, X), _outer_labels(model, self.task, X))
            for model in (self._native, self._patched)
        )
        return Comparison(original, patched, abs(left - right).max(axis=1), None)


def outer_scores(model: Any, task: Task, X: Any) -> Array:
    if task.score != "vote":
        return task.narrow(model.predict_proba(X) if task.classes else model.predict(X))
    by_target = zip(_outer_labels(model, task, X).T, task.classes, strict=True)
    return task.narrow([np.eye(len(classes))[labels] for labels, classes in by_target])


def _outer_labels(model: Any, task: Task, X: Any) -> Array:
    if not task.classes:
        return np.empty((np.shape(X)[0], 0), np.intp)
    columns = _dense(model.predict(X)).reshape(-1, task.n_targets).T
    return np.column_stack(
        [
            LabelTable(classes.tolist(), refuses_unknown=True).encode(column, "prediction")
            for column, classes in zip(columns, task.classes, strict=True)
        ]
    ).astype(np.intp)


def _dense(predictions: Any) -> Array:
    return np.asarray(predictions.toarray() if hasattr(predictions, "toarray") else predictions)


def _outer_task(model: Any, row: Any) -> Task:
    from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

    from debias.composites import estimators_within

    n_targets = _dense(model.predict(row)).size
    if (classes := getattr(model, "classes_", None)) is None:
        return Task("prediction", n_targets)
    if not isinstance(classes, list):  # several targets and one array: they are yes-or-no labels
        classes = [classes] if n_targets == 1 else [np.arange(2)] * n_targets
    if not hasattr(model, "predict_proba"):
        return Task("vote", n_targets, tuple(classes), knows_draws=False)
    has_own_cutoff = any(
        isinstance(part, FixedThresholdClassifier | TunedThresholdClassifierCV)
        for part in estimators_within(getattr(model, "estimator_", None))
    )
    return Task("probability", n_targets, tuple(classes), knows_draws=not has_own_cutoff)
