"""The paired change in accuracy, with bootstrap intervals."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from debias.auditing.comparison import Comparison, Json, not_run
from debias.errors import DataError
from debias.inputs.frames import to_numbers
from debias.inputs.labels import LabelTable
from debias.nodes import Array
from debias.patched.targets import CHANGED, Targets

# With fewer changed rows, a percentile interval excludes zero far too often.
MIN_CHANGED = 20
_RESAMPLES, _FEWER_RESAMPLES, _MANY_ROWS = 1000, 200, 100_000
_CELLS = 2**17
_CLIP = np.finfo(np.float64).eps

# From how often each row was drawn, a column a resample, to a metric; NaN where it is undefined.
Measure = Callable[[Array], Array]
Track = Callable[[range], Iterable[int]]  # wraps a long loop, to show progress


class Metric(NamedTuple):
    name: str
    higher_is_better: bool
    measure: Measure


class Performance:
    def __init__(self, targets: Targets, seed: int) -> None:
        self._targets, self._seed = targets, seed
        self._parts: list[tuple[Array, Array, Array]] = []

    def add(self, columns: Sequence[Any], rows: Comparison) -> None:
        if len(columns) != self._targets.n_targets:
            raise DataError(
                f"The target has {len(columns)} columns, and the model predicts "
                f"{self._targets.n_targets}. Pass one for each, in the model's order."
            )
        truth = np.column_stack([self._read(index, column) for index, column in enumerate(columns)])
        self._parts.append((truth, rows.original.scores, rows.patched.scores))

    def _read(self, target: int, column: Any) -> Array:
        """Numbers, or positions among the classes; NaN where the target is missing."""
        if self._targets.classes:
            encoded = column.combine_chunks().dictionary_encode()
            classes = self._targets.classes[target].tolist()
            labels = [
                None if label == "" and "" not in classes else label
                for label in encoded.dictionary.to_pylist()
            ]
            indices = encoded.indices.cast("int64").fill_null(-1).to_numpy()
            return LabelTable(classes, refuses_unknown=True).recode(indices, labels, "of targets")
        numbers = to_numbers(column.to_numpy(), "of targets").astype(np.float64)
        if np.isinf(numbers).any():
            raise DataError("The target holds infinity. Pass finite numbers or missing values.")
        return numbers

    def result(self, track: Track) -> Json:
        targets = self._targets
        if not self._parts:
            return not_run("No target was given.")
        truth, original, patched = (np.concatenate(part) for part in zip(*self._parts, strict=True))
        if targets.score == "rank":
            return not_run("A ranker's scores do not estimate its target.")
        if targets.score == "vote" or (
            targets.classes and abs(original - 0.5).max() > 0.5 + CHANGED
        ):
            return not_run("The classifier gives no probabilities.")
        if np.isnan(truth).all():
            return not_run("The target is missing in every row.")
        n_resamples = _RESAMPLES if len(truth) <= _MANY_ROWS else _FEWER_RESAMPLES
        metrics: list[Json] = []
        for target in range(targets.n_targets):
            if (known := ~np.isnan(truth[:, target])).any():
                rows = truth[known, target], original[known], patched[known]
                draws = _draws(int(known.sum()), n_resamples, self._seed, track)
                metrics += self._compare(target, *rows, draws)
        return {"status": "run", "resamples": n_resamples, "seed": self._seed, "metrics": metrics}

    def _compare(
        self, target: int, truth: Array, original: Array, patched: Array, draws: Iterator[Array]
    ) -> Iterator[Json]:
        targets = self._targets
        before, after = (list(self._metrics(target, truth, s)) for s in (original, patched))
        pairs, everyone = list(zip(before, after, strict=True)), np.ones((len(truth), 1))
        changes = abs(patched - original)[:, targets.spans[target]].max(axis=1)
        is_changed = changes > CHANGED
        differences = np.hstack(
            [
                [new.measure(drawn) - old.measure(drawn) for old, new in pairs]
                for drawn in (draws if changes.any() else [everyone])
            ]
        )
        for (old, new), resampled in zip(pairs, differences, strict=True):
            start, end = old.measure(everyone).item(), new.measure(everyone).item()
            record: Json = {
                "on": targets.names[target],
                "metric": old.name,
                "rows": len(truth),
                "rows_changed": int(is_changed.sum()),
                # One row that is sure and wrong outweighs all others, and a sample may hold none.
                "is_clipped": old.name == "log_loss"
                and any(
                    (targets.probabilities(scores, target) < _CLIP).any()
                    for scores in (original, patched)
                ),
            }
            if np.isnan(start):
                empty = dict.fromkeys(("original", "patched", "change", "interval"))
                yield record | empty | {"finding": "undefined"}
                continue
            low, high = np.nanquantile(resampled, [0.025, 0.975]).tolist()
            is_clear = not low <= 0 <= high and record["rows_changed"] >= MIN_CHANGED
            direction = "better" if (low > 0) == old.higher_is_better else "worse"
            yield record | {
                "original": start,
                "patched": end,
                "change": end - start,
                "interval": [low, high],
                "finding": direction if is_clear else "undetectable",
            }

    def _metrics(self, target: int, truth: Array, scores: Array) -> Iterator[Metric]:
        if not self._targets.classes:
            error = _mean((scores[:, target] - truth) ** 2)
            yield Metric("rmse", False, lambda drawn: error(drawn) ** 0.5)
            yield Metric("r2", True, _r2(truth, error))
            return
        probabilities = self._targets.probabilities(scores, target)
        is_class = truth[:, None] == np.arange(probabilities.shape[1])
        scored = slice(1, None) if probabilities.shape[1] == 2 else slice(None)
        of_truth = np.clip(probabilities[is_class], _CLIP, None)
        yield Metric("auc", True, _auc(is_class[:, scored], probabilities[:, scored]))
        yield Metric("log_loss", False, _mean(-np.log(of_truth)))
        yield Metric(
            "brier", False, _mean(((probabilities - is_class)[:, scored] ** 2).sum(axis=1))
        )


def _draws(n_rows: int, n_resamples: int, seed: int, track: Track) -> Iterator[Array]:
    rng, together = np.random.default_rng(seed), max(1, _CELLS // n_rows)
    for done in track(range(0, n_resamples, together)):
        width = min(together, n_resamples - done)
        cells = rng.integers(n_rows, size=(n_rows, width)) * width + np.arange(width)
        yield np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape).astype(float)


def _mean(values: Array) -> Measure:
    # Not a matrix product, whose threads would make the last digits depend on the machine.
    return lambda drawn: np.einsum("i,ij->j", values, drawn) / len(values)


def _ratio(above: Array, below: Array, is_defined: Array) -> Array:
    return np.asarray(above / np.where(is_defined, below, np.nan))


def _r2(truth: Array, error: Measure) -> Measure:
    centred = truth - np.median(truth)
    mean, mean_square = _mean(centred), _mean(centred**2)

    def measure(drawn: Array) -> Array:
        square = mean_square(drawn)
        variance = square - mean(drawn) ** 2
        return 1 - _ratio(error(drawn), variance, variance > 1e-12 * square)

    return measure


def _auc(is_class: Array, probabilities: Array) -> Measure:
    """Each class against the rest, averaged. Sorting once makes every resample a linear pass."""
    counters, rows = [], np.arange(len(is_class))
    for column, is_member in zip(probabilities.T, is_class.T, strict=True):
        levels, level = np.unique(column, return_inverse=True)
        entries = np.ones(len(rows)), (np.where(is_member, level + len(levels), level), rows)
        counters.append(sparse.csr_array(entries, (2 * len(levels), len(rows))))

    def measure(drawn: Array) -> Array:
        total, n_classes = np.zeros((2, drawn.shape[1]))
        for counter in counters:
            others, members = np.split(counter @ drawn, 2)
            n_pairs = others.sum(axis=0) * members.sum(axis=0)
            n_in_order = np.einsum("ij,ij->j", members, others.cumsum(axis=0) - others / 2)
            total += n_in_order / np.maximum(n_pairs, 1)
            n_classes[n_pairs > 0] += 1
        return _ratio(total, n_classes, n_classes > 0)

    return measure
