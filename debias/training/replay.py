"""The rows that trees were fitted on, where the steps before them give other rows now."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from debias.engine.parts import Part, Step
from debias.errors import DataError
from debias.inputs import batches_of
from debias.inputs.batches import joined


class ReplayError(Exception):
    """Why a step's rows cannot be had again: a sentence that names it."""


def replay(
    parts: Sequence[Part], X: Any, y: Any, depth: int = 0
) -> Iterator[tuple[Part, Any | ReplayError]]:
    """As `deliver`, but with all the rows at once, and each step doing what it did in `fit`."""
    for steps, sharing in groupby(parts, lambda part: part.route[depth : depth + 1]):
        group = list(sharing)
        if not steps:
            yield from ((part, X) for part in group)
            continue
        try:
            rows, targets = _as_fitted(steps[0], X, y)
        except ReplayError as error:
            yield from ((part, error) for part in group)
        else:
            yield from replay(group, rows, targets, depth + 1)


def _as_fitted(step: Step, X: Any, y: Any) -> tuple[Any, Any]:
    if not step.as_fitted:
        return (joined(list(batches_of(step.forward(X)))) if step.forward else X), y
    try:
        return step.as_fitted(X, y)
    except ReplayError:
        raise
    except Exception as error:  # the step is the user's, and may raise anything
        name = step.difference.step if step.difference else "The estimator around the Pipeline"
        if y is None:
            raise ReplayError(
                f"{name} cannot be run again without the targets ({type(error).__name__}). "
                "Pass them as y_train (--train-target COL)"
            ) from error
        raise ReplayError(
            f"{name} cannot be run again ({type(error).__name__}: {str(error)[:200]})"
        ) from error


def name_steps(part: Part) -> str:
    return " and ".join(dict.fromkeys(difference.step for difference in part.differences))


def refusal(part: Part, reason: ReplayError) -> DataError:
    kind = "Classifier" if part.patch.ensemble.outputs.classes else "Regressor"
    return DataError(
        f"In fit, {name_steps(part)} gave the trees other rows than transform gives now, and "
        f"debias cannot recover them. {reason}. There are two other ways on: make "
        f"debias.Debiased{kind} the final step at the next fit, or pass check_train=False "
        "(--no-check-train) now. That takes the rows of transform, keeps every prediction on "
        "X_train as it is, and counts as unconfirmed."
    )
