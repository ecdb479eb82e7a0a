"""Cutoffs, by which a user turns scores into decisions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from debias.engine.targets import Targets
from debias.errors import DebiasError


def read_cutoffs(cutoffs: Any) -> tuple[float, ...]:
    try:
        numbers = np.array(() if cutoffs is None else cutoffs, np.float64).ravel()
    except (TypeError, ValueError):
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all():
        raise DebiasError(f"The cutoffs are {cutoffs!r}. Pass finite numbers.")
    return tuple(dict.fromkeys(numbers.tolist()))


def check_cutoffs(targets: Targets, cutoffs: Sequence[float]) -> None:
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
