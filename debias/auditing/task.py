"""What a model predicts, in one shape for regressors and classifiers of any number of outputs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from debias.nodes import Array

Json: TypeAlias = dict[str, Any]

CHANGED = 1e-6
# Sums of the same leaves in another order differ by this much at most.
DRAW = 1e-12


def not_run(reason: str) -> Json:
    return {"status": "not run", "reason": reason}


@dataclass(frozen=True, eq=False)
class Task:
    """Scores have a column for each class, except that two classes need only the second's."""

    # A classifier without probabilities scores 1 for the class that it predicts.
    score: Literal["prediction", "rank", "probability", "vote"]
    n_targets: int
    classes: tuple[Array, ...] = ()  # one array a target
    knows_draws: bool = True  # whether the predicted class is the one with the largest score

    @cached_property
    def spans(self) -> list[slice]:
        """Each target's columns."""
        widths = [1 if len(c) == 2 else len(c) for c in self.classes] or [1] * self.n_targets
        return [slice(end - w, end) for w, end in zip(widths, np.cumsum(widths), strict=True)]

    @cached_property
    def target_names(self) -> list[str]:
        return [f"prediction{self._suffix(target)}" for target in range(self.n_targets)]

    @cached_property
    def score_names(self) -> list[str]:
        stem = "vote" if self.score == "vote" else "proba"
        return [
            f"{stem}{self._suffix(target)}_{label}"
            for target, labels in enumerate(self.classes)
            for label in labels[len(labels) == 2 :].tolist()
        ] or self.target_names

    def _suffix(self, target: int) -> str:
        return f"_{target}" if self.n_targets > 1 else ""

    def narrow(self, scores: Any) -> Array:
        """From a library's own scores, which may or may not include the first of two classes."""
        table = np.hstack(scores) if isinstance(scores, list) else np.asarray(scores)
        table = table.reshape(len(table), -1).astype(np.float64)
        if table.shape[1] == len(self.score_names) or not self.classes:
            return table
        return table[:, np.concatenate([np.arange(len(c)) >= (len(c) == 2) for c in self.classes])]

    def probabilities(self, scores: Array, target: int) -> Array:
        """One column for each class of a target."""
        own = scores[:, self.spans[target]]
        return np.hstack([1 - own, own]) if len(self.classes[target]) == 2 else own


class Outcome(NamedTuple):
    scores: Array  # (rows, scores)
    labels: Array  # (rows, targets), as positions among the classes; no column without classes


@dataclass(frozen=True, eq=False)
class Comparison:
    """Some rows, as the source and as the patch see them."""

    original: Outcome
    patched: Outcome
    spread: Array  # between all-left and all-right
    is_tied: Array | None

    @cached_property
    def change(self) -> Array:
        change: Array = self.patched.scores - self.original.scores
        return change

    @cached_property
    def size(self) -> Array:
        """Each row's largest absolute change."""
        size: Array = abs(self.change).max(axis=1)
        return size

    @cached_property
    def is_changed(self) -> Array:
        return self.size > CHANGED
