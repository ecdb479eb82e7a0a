"""Some rows with and without the patch, which is what every tally is shown."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from debias.engine.targets import CHANGED
from debias.nodes import Array
from debias.patched import Patched, Predictions, Targets

Json: TypeAlias = dict[str, Any]
SCHEMA_VERSION = 1  # of the JSON report

# Sums of the same leaves in another order differ by this much at most.
DRAW = 1e-12


def not_run(reason: str) -> Json:
    return {"status": "not run", "reason": reason}


def narrowed(targets: Targets, found: Predictions) -> Predictions:
    return Predictions(targets.narrow(found.scores), found.labels)


def evaluate(model: Patched, prepared: Any) -> Predictions:
    return narrowed(model.targets, model.evaluate(prepared))


@dataclass(frozen=True, eq=False)
class Comparison:
    """Some rows, as the source and as the patch see them. Their scores are narrowed."""

    original: Predictions
    patched: Predictions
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
