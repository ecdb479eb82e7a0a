"""How many rows are exposed, and by how much their scores change."""

from typing import Any

import numpy as np

from debias.auditing.comparison import Comparison, Json
from debias.engine.targets import CHANGED, Targets
from debias.nodes import Array

_QUANTILES = (0.5, 0.9, 0.99)
_HALF_BINS = 20
_MAX_EXACT = 2**20
_TEN_BITS = np.uint64(2**64 - 2**42)  # the sign, the exponent and ten bits of the fraction


class Effects:
    def __init__(self, targets: Targets) -> None:
        self._targets = targets
        self.n_rows = 0
        self.n_tied: int | None = None
        self._changes = _Changes()  # of the changed rows; signed if there is one score
        self._size_sum = self._max_size = 0.0
        self._n_spread, self._spread_sum, self._max_spread = 0, 0.0, 0.0
        # One entry a score.
        self._change_sum, self._max_change, self._squares, self._mean, self._variation = np.zeros(
            (5, len(targets.narrow_names))
        )

    def add(self, rows: Comparison) -> None:
        if rows.is_tied is not None:
            self.n_tied = (self.n_tied or 0) + int(rows.is_tied.sum())
        changes = rows.change[:, 0] if rows.change.shape[1] == 1 else rows.size
        self._changes.add(changes[rows.is_changed])
        self._size_sum += float(rows.size.sum())
        self._max_size = max(self._max_size, float(rows.size.max()))
        self._change_sum += rows.change.sum(axis=0)
        self._squares += (rows.change**2).sum(axis=0)
        self._max_change = np.maximum(self._max_change, abs(rows.change).max(axis=0))
        self._n_spread += int((rows.spread > CHANGED).sum())
        self._spread_sum += float(rows.spread.sum())
        self._max_spread = max(self._max_spread, float(rows.spread.max()))

        # Chan's update, because a plain sum of squares loses a small variance around a large mean.
        scores, n_before = rows.original.scores, self.n_rows
        self.n_rows += len(scores)
        step, share = scores.mean(axis=0) - self._mean, len(scores) / self.n_rows
        self._variation += len(scores) * scores.var(axis=0) + step**2 * n_before * share
        self._mean += step * share

    def totals(self) -> Json:
        return {
            "rows_changed": self._changes.n_all,
            "max_change": self._max_size,
            "mean_absolute_change": self._size_sum / self.n_rows,
        }

    def result(self) -> Json:
        changes, counts = self._changes.counted()
        return {
            "score": self._targets.score,
            "quantiles": dict(
                zip(map(str, _QUANTILES), _quantiles(abs(changes), counts), strict=True)
            ),
            "scores": [
                {
                    "name": name,
                    "mean_change": float(self._change_sum[index] / self.n_rows),
                    "rms_change": float(np.sqrt(self._squares[index] / self.n_rows)),
                    "max_change": float(self._max_change[index]),
                    "standard_deviation": float(np.sqrt(self._variation[index] / self.n_rows)),
                }
                for index, name in enumerate(self._targets.narrow_names)
            ],
            "spread": {
                "rows": self._n_spread,
                "mean": self._spread_sum / self.n_rows,
                "max": self._max_spread,
            },
            "histogram": self._histogram(changes, counts),
        }

    def _histogram(self, changes: Array, counts: Array) -> Json:
        if not len(changes):
            return {"edges": [], "rows": []}
        top = float(abs(changes).max())
        bottom = -top if len(self._targets.narrow_names) == 1 else 0
        counts, edges = np.histogram(changes, 2 * _HALF_BINS, (bottom, top), weights=counts)
        return {"edges": edges.tolist(), "rows": counts.tolist()}


class _Changes:
    """Keeps the changes for quantiles. Beyond a million, it cuts them to three digits."""

    def __init__(self) -> None:
        self._values, self._counts = np.empty(0), np.empty(0, np.int64)
        self._waiting: list[Array] = []
        self.n_all = 0

    def add(self, changes: Array) -> None:
        self._waiting.append(changes)
        self.n_all += len(changes)
        if sum(map(len, self._waiting)) > _MAX_EXACT:
            self.counted()

    def counted(self) -> tuple[Array, Array]:
        """The distinct changes, and how often each came."""
        values = np.concatenate([self._values, *self._waiting])
        if self.n_all > _MAX_EXACT:
            values = (values.view(np.uint64) & _TEN_BITS).view(np.float64)
        counts = np.append(self._counts, np.ones(len(values) - len(self._counts)))
        self._values, which = np.unique(values, return_inverse=True)
        self._counts = np.bincount(which, counts.astype(float)).astype(np.int64)
        self._waiting.clear()
        return self._values, self._counts


def _quantiles(sizes: Array, counts: Array) -> list[Any]:
    """Compute `np.quantile` of the sizes, with each one repeated by its count."""
    if not len(sizes):
        return [None] * len(_QUANTILES)
    order = np.argsort(sizes)
    ends = np.cumsum(counts[order])
    places = np.array(_QUANTILES) * (ends[-1] - 1)
    below, above = (
        sizes[order[np.searchsorted(ends, place, "right")]]
        for place in (np.floor(places), np.ceil(places))
    )
    return list((below + (above - below) * (places % 1)).tolist())
