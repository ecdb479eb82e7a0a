"""The steps before and after the trees, for which NumPy's calls cost more than one row's trees."""

import math

import numpy as np

from debias.kernel.compiling import leaf_kernel
from debias.nodes import Array

# What `tidy_row` does to a cell, as bits.
TO_FLOAT32, REFUSE_NAN, REFUSE_INFINITY, TRUNCATE = 1, 2, 4, 8
SIGMOID, SOFTMAX = 0, 1


@leaf_kernel
def tidy_row(block: Array, rules: Array, missing_value: float) -> bool:
    """Make one row what `Reader` would, in place. False if that would refuse it."""
    for column in range(len(rules)):
        x, rule = block[0, column], rules[column]
        x = np.float64(np.float32(x)) if rule & TO_FLOAT32 else x
        x = np.nan if x == missing_value else x
        if (rule & REFUSE_NAN and x != x) or (rule & REFUSE_INFINITY and abs(x) == np.inf):
            return False
        block[0, column] = np.trunc(x) if rule & TRUNCATE else x
    return True


@leaf_kernel
def to_probabilities(margins: Array, link: int, out: Array) -> None:
    """With the C library's exp, as in the source libraries. NumPy's differs between processors."""
    n_columns = margins.shape[1]
    for row in range(len(margins)):
        if link == SIGMOID:
            for k in range(n_columns):
                out[row, k] = 1 / (1 + math.exp(-margins[row, k]))
            continue
        largest, total = -np.inf, 0.0
        for k in range(n_columns):
            largest = margins[row, k] if margins[row, k] > largest else largest
        for k in range(n_columns):
            out[row, k] = math.exp(margins[row, k] - largest)
            total += out[row, k]
        for k in range(n_columns):
            out[row, k] /= total
