"""The decisions that flip: at each cutoff, or else the predicted class."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from debias.auditing.comparison import DRAW, Comparison, Json, not_run
from debias.engine.targets import Predictions, Targets
from debias.nodes import Array
from debias.patched.cutoffs import check_cutoffs, reaches


@dataclass
class _Rule:
    """Counts the flips of one decision."""

    targets: Targets
    index: int  # of the score that a cutoff applies to, or of the target whose class is predicted
    cutoff: float | None
    moves: Counter[tuple[int, int]] = field(default_factory=Counter)
    n_draws: int = 0

    def add(self, rows: Comparison) -> Array:
        before, after = self._decide(rows.original), self._decide(rows.patched)
        flips: Array = before != after
        self.moves.update(zip(before[flips].tolist(), after[flips].tolist(), strict=True))
        draws = [self._is_draw(outcome.scores[flips]) for outcome in (rows.original, rows.patched)]
        self.n_draws += int(np.logical_or(*draws).sum())
        return flips

    def _decide(self, outcome: Predictions) -> Array:
        if self.cutoff is None:
            return outcome.labels[:, self.index]
        return reaches(self.targets, outcome.scores, self.cutoff)[:, self.index].astype(np.intp)

    def _is_draw(self, scores: Array) -> Array:
        if self.cutoff is not None:
            return np.isclose(scores[:, self.index], self.cutoff, rtol=DRAW, atol=0)
        ranked = np.sort(self.targets.probabilities(scores, self.index), axis=1)
        is_draw: Array = (ranked >= ranked[:, -1:] - DRAW).sum(axis=1) > 1
        return is_draw

    def result(self, n_rows: int) -> Json:
        targets, is_class = self.targets, self.cutoff is None
        sides = list(map(str, targets.classes[self.index].tolist())) if is_class else []
        sides = sides or ["below", "at or above"]
        moves = [(0, 1), (1, 0)] if len(sides) == 2 else sorted(self.moves)
        return {
            "on": (targets.names if is_class else targets.narrow_names)[self.index],
            "cutoff": self.cutoff,
            "flipped": self.moves.total(),
            "flip_rate": self.moves.total() / n_rows,
            "on_a_draw": self.n_draws if targets.largest_wins or not is_class else None,
            "directions": [
                {"from": sides[start], "to": sides[end], "rows": self.moves[start, end]}
                for start, end in moves
            ],
        }


class Decisions:
    def __init__(self, targets: Targets, cutoffs: Sequence[float]) -> None:
        check_cutoffs(targets, cutoffs)
        scores = range(len(targets.narrow_names))
        self._rules = [_Rule(targets, index, cutoff) for cutoff in cutoffs for index in scores]
        self._rules = self._rules or [_Rule(targets, i, None) for i in range(len(targets.classes))]
        self.n_flipped = 0 if self._rules else None

    def add(self, rows: Comparison) -> Array | None:
        """Count a batch. Returns which rows have a flipped decision, if the model decides."""
        if self.n_flipped is None:
            return None
        is_flipped: Array = np.any([rule.add(rows) for rule in self._rules], axis=0)
        self.n_flipped += int(is_flipped.sum())
        return is_flipped

    def result(self, n_rows: int) -> Json:
        if not self._rules:
            return not_run("The model predicts no class, and no cutoff was given.")
        return {"status": "run", "rules": [rule.result(n_rows) for rule in self._rules]}
