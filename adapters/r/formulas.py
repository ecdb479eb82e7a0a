"""The columns that a model's formula names."""

from typing import NamedTuple

import numpy as np

from debias.adapters.r.values import RValue
from debias.errors import UnsupportedModelError


class Term(NamedTuple):
    name: str  # of the column
    label: str  # as the formula spells it, in backticks if it is no plain name
    kind: str  # "numeric", "logical", "factor", "ordered", "character" or "other"


def read_terms(terms: RValue) -> list[Term]:
    """List a formula's predictors. Refuse any that is not a plain column."""
    labels = terms.attribute("term.labels").texts()
    if not labels:
        raise UnsupportedModelError("The model's formula has no predictor, so nothing can tie.")
    variables = [value for _, value in terms.attribute("variables").pairs()][1:]  # after `list`
    kinds, uses = terms.attribute("dataClasses").texts(), terms.attribute("factors").numbers()
    found = []
    for label, used in zip(labels, uses.T, strict=True):
        first, *others = np.flatnonzero(used).tolist()
        if others or variables[first].kind != "SYM" or kinds[first].startswith("nmatrix"):
            raise UnsupportedModelError(
                f"The model's formula has the term {label!r}, which is no plain column, and debias "
                "runs no R code. Compute it as a column of its own, and fit again."
            )
        found.append(Term(variables[first].symbol, label, kinds[first]))
    return found
