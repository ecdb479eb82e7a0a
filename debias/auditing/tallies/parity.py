"""The check that makes the rest worth reading: our native scores against the library's own."""

from typing import Any

import numpy as np

from debias.auditing.comparison import Json, not_run
from debias.errors import DebiasError, ignoring, warn
from debias.inputs import take
from debias.nodes import Array
from debias.patched import Patched
from debias.wrapping import WrapOptions, patch_model

# The libraries are far slower than the audit, so they get a sample that ignores the batches.
_FIRST_ROWS, _STRIDE = 10_000, 100
_TOLERANCES = {"float32": 1e-5, "float64": 1e-9}  # of the largest score
_NOT_AT_HAND = (
    "The source library's own model is not at hand: this one was saved as a patch, "
    "was built from patched parts, or is cut short by n_iterations."
)
_SOURCE_CHANGED = (
    "The source model has changed since it was wrapped, as by a refit. This audit is of the "
    "model as it was then. To audit it as it is now, wrap it again."
)


class Parity:
    def __init__(self, model: Patched) -> None:
        self._model = model
        self._tolerance = max(_TOLERANCES[p.patch.ensemble.outputs.precision] for p in model.parts)
        self._n_rows, self._difference, self._scale, self._is_sample = 0, 0.0, 0.0, False
        self._obstacle = ""

    def add(self, X: Any, native: Array, start: int) -> None:
        numbers = np.arange(start, start + len(native))
        sample = np.flatnonzero((numbers < _FIRST_ROWS) | (numbers % _STRIDE == 0))
        self._is_sample |= len(sample) < len(native)
        if self._obstacle or not len(sample):
            return
        X, ours = take(X, sample), native[sample]
        self._scale = max(self._scale, float(abs(ours).max()))
        theirs = self._source_scores(X)
        difference = _distance(ours, theirs)
        if not difference <= self._tolerance * self._scale and self._source_has_changed(X, ours):
            self._obstacle = _SOURCE_CHANGED
            warn(_SOURCE_CHANGED)
        if not self._obstacle:
            self._n_rows += len(sample)
            # Unlike max, this keeps a NaN.
            self._difference = float(np.maximum(self._difference, difference))

    def _source_scores(self, X: Any) -> Array | None:
        try:
            with ignoring(UserWarning):  # of feature names, which an array lacks
                scores = self._model.source_scores(X)
        except ImportError as error:
            self._obstacle = f"The source library, {error.name}, is not installed."
        except Exception as error:  # each library has its own, and their messages can quote rows
            self._obstacle = (
                f"The source library refuses the model or rows ({type(error).__name__})."
            )
        else:
            if scores is not None:
                return self._model.targets.narrow(scores)
            self._obstacle = _NOT_AT_HAND
        return None

    def _source_has_changed(self, X: Any, ours: Array) -> bool:
        """Reading is exact, so the same source would give the same scores again."""
        if (source := self._model.source_model) is None:
            return False
        try:
            with ignoring(UserWarning):
                again = patch_model(source, None, WrapOptions("native"))
                scores = again.targets.narrow(again.evaluate(again.prepare(X)).scores)
        except DebiasError:
            return True
        return not _distance(ours, scores) <= self._tolerance * self._scale

    def result(self) -> Json:
        tolerance = self._tolerance * self._scale
        has_passed = self._difference <= tolerance
        if self._obstacle and has_passed:
            return not_run(self._obstacle)
        sample = f"the first {_FIRST_ROWS:,} rows, and every {_STRIDE}th after them"
        return {
            "status": "pass" if has_passed else "fail",
            "max_difference": self._difference if np.isfinite(self._difference) else None,
            "tolerance": tolerance,
            "rows": self._n_rows,
            "sample": sample if self._is_sample else "all rows",
        }


def _distance(ours: Array, theirs: Array | None) -> float:
    """NaN where they cannot be compared."""
    if theirs is None or theirs.shape != ours.shape:
        return np.nan
    return float(abs(ours - theirs).max())
