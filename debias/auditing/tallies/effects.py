"""How many rows are exposed, and by how much their scores change."""

import numpy as np

from debias.auditing.comparison import Comparison, Json
from debias.nodes import Array
from debias.patched.targets import CHANGED, Targets

_QUANTILES = (0.5, 0.9, 0.99)
_HALF_BINS = 20


class Effects:
    def __init__(self, targets: Targets) -> None:
        self._targets = targets
        self.n_rows = 0
        self._n_tied: int | None = None
        self._changes: list[Array] = []  # of the changed rows; signed if there is one score
        self._n_spread, self._spread_sum, self._max_spread = 0, 0.0, 0.0
        # One entry a score.
        self._change_sum, self._max_change, self._squares, self._mean, self._variation = np.zeros(
            (5, len(targets.narrow_names))
        )

    def add(self, rows: Comparison) -> None:
        if rows.is_tied is not None:
            self._n_tied = (self._n_tied or 0) + int(rows.is_tied.sum())
        changes = rows.change[:, 0] if rows.change.shape[1] == 1 else rows.size
        self._changes.append(changes[rows.is_changed])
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

    def result(self) -> Json:
        changes = np.concatenate(self._changes)
        sizes = np.quantile(abs(changes), _QUANTILES).tolist() if len(changes) else [None] * 3
        return {
            "score": self._targets.score,
            "rows_tied": self._n_tied,
            "rows_changed": len(changes),
            "max_change": float(self._max_change.max()),
            "quantiles": dict(zip(map(str, _QUANTILES), sizes, strict=True)),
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
            "histogram": self._histogram(changes),
        }

    def _histogram(self, changes: Array) -> Json:
        if not len(changes):
            return {"edges": [], "rows": []}
        top = float(abs(changes).max())
        bottom = -top if len(self._targets.narrow_names) == 1 else 0
        counts, edges = np.histogram(changes, 2 * _HALF_BINS, (bottom, top))
        return {"edges": edges.tolist(), "rows": counts.tolist()}
