"""What an export wrote, and what verifying it measured."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Agreement(NamedTuple):
    """Over one set of rows, in the units of the scores."""

    n_rows: int
    scale: float  # the largest absolute score
    spread: float  # the widest range of any one output
    largest_difference: float  # between the runtime and the patched model
    mean_from_branches: float
    largest_from_branches: float
    n_other_decisions: int | None  # None if the model decides nothing


@dataclass(frozen=True)
class ExportReport:
    """What `debias.export` returns. Print it for the same in words.

    Differences are in the units of the scores: probabilities, or else predictions.

    Attributes
    ----------
    format, n_trees
        Of the file.
    n_rows, largest_difference
        The rows that were verified, and how far the runtime lies from the patched model on them.
    mean_from_branches, largest_from_branches
        How far the method lies from "branches": on `verify_on`, or else at the edges of zones.
    decisions_from_branches
        The rows of `verify_on` that the file and "branches" decide differently; None without such
        rows, or without a class or a cutoff.
    model_sha256
        The hash of the patched model, which its audit, its .debias file and this file all carry.

    Examples
    --------
    >>> debias.export(debias.wrap(tree, method="operators"), "model.onnx").n_trees
    2
    """

    format: str
    n_trees: int
    n_rows: int
    largest_difference: float
    mean_from_branches: float
    largest_from_branches: float
    lines: tuple[str, ...] = field(repr=False)
    decisions_from_branches: int | None = None
    model_sha256: str | None = None

    def __str__(self) -> str:
        return "\n".join(self.lines)
