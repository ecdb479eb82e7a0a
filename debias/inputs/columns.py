"""The columns that a model reads: their names, kinds and labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from debias.errors import UnsupportedModelError
from debias.inputs.names import locate_in_frame
from debias.nodes import Inputs

MAX_COLUMNS = 2**21


@dataclass(frozen=True)
class Column:
    """One column to read.

    "number" and "label" are a model's inputs. "either" is one whose type the model does not show,
    so its first cells decide. "verbatim" is passed through.
    """

    name: str
    kind: Literal["number", "label", "either", "verbatim"] = "number"
    labels: tuple[Any, ...] = ()  # the categories that the model knows
    allows_other_labels: bool = True
    allows_missing: bool = True
    largest: float = float("inf")  # the largest magnitude that the model takes
    holds_objects: bool = False  # its encoder was fitted on Python objects, and fails on numbers
    missing_is_none: bool = False  # to scikit-learn, None is a label and only NaN is missing


@dataclass(frozen=True)
class Columns:
    features: tuple[Column, ...]  # none, if the model does not say: then all columns are
    is_named: bool  # otherwise the features can only be found by position
    unused: frozenset[str] = frozenset()  # the training columns that it drops
    names_lose_spaces: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.features)

    @property
    def name_rules(self) -> dict[str, Any]:
        return {"unused": self.unused, "lose_spaces": self.names_lose_spaces}

    def locate(self, found: Sequence[Any]) -> list[int]:
        """The position of each feature among the columns of a frame."""
        names = self.names if self.is_named else None
        return locate_in_frame(found, names, len(self.features or found), **self.name_rules)


def numbered(n_features: int) -> list[str]:
    return [f"feature {position + 1}" for position in range(n_features)]


def check_table_width(inputs: Inputs) -> None:
    if inputs.n_features > MAX_COLUMNS:
        raise UnsupportedModelError(
            f"The model has {inputs.n_features:,} features, and a data file or an export holds at "
            f"most {MAX_COLUMNS:,}. In Python, pass a sparse matrix to the patched model."
        )


def columns_of_trees(inputs: Inputs) -> Columns:
    check_table_width(inputs)
    labels = dict(zip(inputs.labelled_features or (), inputs.label_tables, strict=False))
    largest = np.inf if inputs.allows_infinity else float(np.finfo(inputs.precision).max)

    def column(feature: int, name: str) -> Column:
        if inputs.labelled_features is None:  # it has labels, but did not record whose they are
            return Column(name, "either")
        if feature in labels:
            return Column(name, "label", labels[feature], inputs.unknown_label != "refused")
        return Column(name, allows_missing=inputs.allows_nan, largest=largest)

    names = inputs.names or numbered(inputs.n_features)
    features = tuple(map(column, range(len(names)), names))
    return Columns(features, inputs.names is not None, names_lose_spaces=inputs.names_lose_spaces)
