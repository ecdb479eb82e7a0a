"""The check that makes the rest worth reading: our native scores against the library's own."""

import warnings
from typing import Any

import numpy as np

from debias.auditing.batches import take
from debias.auditing.comparing import outer_scores, parts_of
from debias.auditing.task import Json, Task, not_run
from debias.inputs import Reader, as_frame, match_names
from debias.inputs.frames import is_categorical
from debias.nodes import Array, Ensemble
from debias.patched import PatchedModel, PatchedTrees
from debias.wrapping import wrap

# The libraries are far slower than the audit, so they get a sample that ignores the batches.
_FIRST_ROWS, _STRIDE = 10_000, 100
_TOLERANCES = {"float32": 1e-5, "float64": 1e-9}  # of the largest score


class Parity:
    def __init__(self, model: PatchedModel, parts: list[PatchedTrees], task: Task) -> None:
        self._model, self._task = model, task
        self._tolerance = max(_TOLERANCES[part._outputs.precision] for part in parts)
        self._n_rows, self._difference, self._scale, self._is_sample = 0, 0.0, 0.0, False
        is_bare = isinstance(model, PatchedTrees)
        self._source = parts[0]._source.scores if is_bare else getattr(model, "_source_model", None)
        self._obstacle = ""
        if self._source is None or not (is_bare or _is_unpatched_twin(self._source, parts)):
            self._obstacle = (
                "The source library's own model is not at hand: this one was saved as a patch, "
                "was built from patched parts, or is cut short by n_iterations."
            )

    def add(self, X: Any, native: Array, start: int) -> None:
        numbers = np.arange(start, start + len(native))
        sample = np.flatnonzero((numbers < _FIRST_ROWS) | (numbers % _STRIDE == 0))
        self._is_sample |= len(sample) < len(native)
        if self._obstacle or not len(sample):
            return
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "X (does not have valid|has) feature names")
                theirs = self._source_scores(take(X, sample))
        except ImportError as error:
            self._obstacle = f"The source library, {error.name}, is not installed."
            return
        except Exception as error:  # each library has its own, and their messages can quote rows
            self._obstacle = (
                f"The source library refuses the model or rows ({type(error).__name__})."
            )
            return
        self._n_rows += len(sample)
        ours = native[sample]
        theirs = theirs if theirs.shape == ours.shape else np.full(ours.shape, np.nan)
        self._scale = max(self._scale, float(abs(ours).max()))
        # Unlike max, this keeps a NaN.
        self._difference = float(np.maximum(self._difference, abs(ours - theirs).max()))

    def _source_scores(self, X: Any) -> Array:
        if isinstance(self._model, PatchedTrees):
            assert self._source is not None
            return self._task.narrow(self._source(_for_library(self._model._patch.ensemble, X)))
        from debias.patched_composite import select_columns

        return outer_scores(self._source, self._task, select_columns(self._source, X))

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


def _is_unpatched_twin(composite: Any, parts: list[PatchedTrees]) -> bool:
    """Whether the source composite predicts with the same trees, and with no patch of its own."""
    from debias.composites import estimators_within

    inner = list(estimators_within(composite))
    if any(isinstance(estimator, PatchedModel) for estimator in inner):
        return False
    origins = [part._patch.ensemble.origin for part in parts]
    if all(origin.n_iterations == origin.n_iterations_stored for origin in origins):
        return True
    # Early stopping also leaves rounds unused, but then the source leaves out the same ones.
    whole = parts_of(wrap(composite, method="native"))
    return origins == [part._patch.ensemble.origin for part in whole]


def _for_library(ensemble: Ensemble, X: Any) -> Any:
    """The user's own rows where the library takes them, so that our reading is checked too."""
    inputs, frame = ensemble.inputs, as_frame(X)
    if frame is None and (X.dtype.kind in "fiub" or inputs.arrays_hold_labels):
        return X
    if frame is not None and frame.implementation.is_pandas():
        positions = match_names(
            frame.columns,
            inputs.names,
            inputs.n_features,
            names_lose_spaces=inputs.names_lose_spaces,
        )
        series = [frame.get_column(frame.columns[position]) for position in positions]
        labelled = [column for column in series if not column.dtype.is_numeric()]
        if len(labelled) == len(inputs.label_tables) > 0 and all(map(is_categorical, labelled)):
            return X.iloc[:, positions]

    rows = Reader(ensemble, all_columns=True).read(X)
    numbers = rows.block(slice(0, rows.n_rows))
    if not (inputs.arrays_hold_labels and inputs.label_tables):
        return numbers
    decoded = numbers.astype(object)
    for feature, labels in zip(inputs.labelled_features or (), inputs.label_tables, strict=False):
        codes = np.nan_to_num(numbers[:, feature], nan=-1).astype(np.intp)
        decoded[:, feature] = np.array([*labels, np.nan], object)[codes]
    return decoded
