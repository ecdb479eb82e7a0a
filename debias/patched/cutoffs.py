"""Cutoffs, by which a user turns scores into decisions. Scoring, audits and exports share them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from debias.engine.targets import Predictions, Targets
from debias.errors import DebiasError
from debias.nodes import Array


def read_cutoffs(cutoffs: Any) -> tuple[float, ...]:
    """Turn None, a number or several numbers into a tuple of distinct cutoffs."""
    try:
        numbers = np.array(() if cutoffs is None else cutoffs, np.float64).ravel()
    except (TypeError, ValueError):
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all():
        raise DebiasError(f"The cutoffs are {cutoffs!r}. Pass finite numbers.")
    return tuple(dict.fromkeys(numbers.tolist()))


def check_cutoffs(targets: Targets, cutoffs: Sequence[float]) -> None:
    """Refuse a cutoff that the model's scores cannot be compared with."""
    if cutoffs and targets.score == "vote":
        raise DebiasError(
            "A cutoff needs a score, and this classifier gives only classes. Leave the cutoff out."
        )
    for cutoff in cutoffs if targets.score == "probability" else ():
        if not 0 <= cutoff <= 1:
            raise DebiasError(
                f"The cutoff is {cutoff:g}, and a classifier's scores are probabilities. "
                "Choose one from 0 to 1."
            )


def reaches(targets: Targets, scores: Array, cutoff: float) -> Array:
    """Decide by `score >= cutoff`. Of two classes, only the second's score gets a column."""
    return targets.narrow(scores) >= cutoff


def decisions(targets: Targets, found: Predictions, cutoffs: Sequence[float]) -> Array:
    """Give a column for each decision: each score at each cutoff, or else each predicted class."""
    if not cutoffs:
        return found.labels
    return np.hstack([reaches(targets, found.scores, cutoff) for cutoff in cutoffs])


def with_labels_at(targets: Targets, found: Predictions, cutoff: float) -> Predictions:
    """Let the cutoff choose between two classes. Any other model keeps its predictions."""
    if not targets.is_binary:
        return found
    return found._replace(labels=reaches(targets, found.scores, cutoff).astype(np.intp))
