"""The values of linear leaves."""

from typing import NamedTuple

import numpy as np

from debias.kernel.compiling import kernel
from debias.nodes import Array


class LinearTerms(NamedTuple):
    first_term: Array  # where each node's terms start; ends with the number of terms
    column: Array  # -1 for the constant
    coefficient: Array
    fallback: Array  # each node's value if a feature of its terms is missing


@kernel
def linear_values(terms: LinearTerms, X: Array, rows: Array, leaves: Array) -> Array:
    values = np.empty(len(rows))
    for i in range(len(rows)):
        start, stop = terms.first_term[leaves[i]], terms.first_term[leaves[i] + 1]
        total, falls_back = 0.0, start == stop
        for term in range(start, stop):
            x = 1.0 if terms.column[term] < 0 else X[rows[i], terms.column[term]]
            total += terms.coefficient[term] * x
            falls_back |= np.isnan(x)
        values[i] = terms.fallback[leaves[i]] if falls_back else total
    return values
