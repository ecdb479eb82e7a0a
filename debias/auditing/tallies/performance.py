"""The paired change in accuracy, with bootstrap intervals."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from debias.auditing.batches import Batch
from debias.auditing.comparison import Comparison, Json, not_run
from debias.auditing.tallies.metrics import CLIP, metrics_of
from debias.engine.targets import CHANGED, Targets
from debias.errors import DataError
from debias.inputs.frames import to_numbers
from debias.inputs.labels import LabelTable
from debias.nodes import Array

# With fewer changed rows, a percentile interval excludes zero far too often.
MIN_CHANGED = 20
_RESAMPLES, _FEWER_RESAMPLES, _MANY_ROWS = 1000, 200, 100_000
_CELLS = 2**17

Track = Callable[[range], Iterable[int]]  # wraps a long loop, to show progress


class Performance:
    def __init__(self, targets: Targets, seed: int) -> None:
        self._targets, self._seed = targets, seed
        self._parts: list[tuple[Array, Array, Array]] = []
        self._weights: list[Array] = []

    def add(self, batch: Batch, rows: Comparison) -> None:
        columns = list(batch.truth.values())
        if len(columns) != self._targets.n_targets:
            raise DataError(
                f"The target has {len(columns)} columns, and the model predicts "
                f"{self._targets.n_targets}. Pass one for each, in the model's order."
            )
        truth = np.column_stack([self._read(index, column) for index, column in enumerate(columns)])
        self._parts.append((truth, rows.original.scores, rows.patched.scores))
        if batch.weight:
            self._weights.append(_read_weights(list(batch.weight.values())))

    def _read(self, target: int, column: Any) -> Array:
        """Read a target as numbers, or as positions among the classes. A missing one is NaN."""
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
        weights = np.concatenate(self._weights) if self._weights else np.ones(len(truth))
        truth[weights == 0] = np.nan
        if np.isnan(truth).all():
            return not_run("The target is missing in every row that has a weight.")
        n_resamples = _RESAMPLES if len(truth) <= _MANY_ROWS else _FEWER_RESAMPLES
        metrics: list[Json] = []
        for target in range(targets.n_targets):
            if (known := ~np.isnan(truth[:, target])).any():
                rows = truth[known, target], original[known], patched[known]
                draws = _draws(int(known.sum()), n_resamples, self._seed, track)
                metrics += self._compare(target, *rows, weights[None, known], draws)
        return {
            "status": "run",
            "resamples": n_resamples,
            "seed": self._seed,
            "is_weighted": bool(self._weights),
            "metrics": metrics,
        }

    def _compare(
        self,
        target: int,
        truth: Array,
        original: Array,
        patched: Array,
        weights: Array,
        draws: Iterator[Array],
    ) -> Iterator[Json]:
        targets = self._targets
        before, after = (list(metrics_of(targets, target, truth, s)) for s in (original, patched))
        pairs = list(zip(before, after, strict=True))
        weighted = (drawn * weights for drawn in draws) if self._weights else draws
        changes = abs(patched - original)[:, targets.spans[target]].max(axis=1)
        is_changed = changes > CHANGED
        differences = np.hstack(
            [
                [new.measure(drawn) - old.measure(drawn) for old, new in pairs]
                for drawn in (weighted if changes.any() else [weights])
            ]
        )
        for (old, new), resampled in zip(pairs, differences, strict=True):
            start, end = old.measure(weights).item(), new.measure(weights).item()
            record: Json = {
                "on": targets.names[target],
                "metric": old.name,
                "rows": len(truth),
                "rows_changed": int(is_changed.sum()),
                # One wrong probability of 0 outweighs all other rows, and a sample may hold none.
                "is_clipped": old.name == "log_loss"
                and any(
                    (targets.probabilities(scores, target) < CLIP).any()
                    for scores in (original, patched)
                ),
            }
            if np.isnan(start + end):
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


def _read_weights(columns: list[Any]) -> Array:
    weights = to_numbers(columns[0].to_numpy(), "of weights").astype(np.float64)
    is_sound = (weights >= 0) & (weights < np.inf)
    if len(columns) > 1 or not is_sound.all():
        found = (
            f"{len(columns)} columns" if len(columns) > 1 else f"the value {weights[~is_sound][0]}"
        )
        raise DataError(
            f"The weights have {found}. Pass one finite number, 0 or more, for each row."
        )
    return weights


def _draws(n_rows: int, n_resamples: int, seed: int, track: Track) -> Iterator[Array]:
    """Yield how often each row is drawn, as (resamples, rows), a few resamples at a time."""
    rng, together = np.random.default_rng(seed), max(1, _CELLS // n_rows)
    for done in track(range(0, n_resamples, together)):
        width = min(together, n_resamples - done)
        samples = rng.integers(n_rows, size=(n_rows, width)).T
        yield np.array([np.bincount(sample, minlength=n_rows) for sample in samples], np.float64)
