"""What an export wrote, and what verifying it measured."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Comparison(NamedTuple):
    """Over one set of rows, in the units of the scores."""

    n_rows: int
    scale: float  # the largest absolute score
    spread: float  # the widest range of any one output
    largest_difference: float  # between the runtime and the patched model
    mean_from_branches: float
    largest_from_branches: float


@dataclass(frozen=True)
class ExportReport:
    """What `debias.export` returns. Print it for the same in words.

    Differences are in the units of the scores: probabilities, or else predictions.
    """

    format: str
    n_trees: int
    n_rows: int  # that were verified
    largest_difference: float  # between the runtime and the patched model
    mean_from_branches: float  # on `verify_on` if given, and else on the rows at zone edges
    largest_from_branches: float
    lines: tuple[str, ...] = field(repr=False)

    def __str__(self) -> str:
        return "\n".join(self.lines)
