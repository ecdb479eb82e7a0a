"""The range of every feature among the rows of every leaf, from which rivals are found.

An entry holds the largest value and the largest negated one, so that both merge by a maximum. It is
minus infinity twice until a present value comes.
"""

import numpy as np
from numpy import uint64

from debias.kernel.compiling import leaf_kernel
from debias.kernel.demand import until_compiled
from debias.nodes import Array

_CELLS = 2**17  # that NumPy handles at once


@leaf_kernel
def _widen(extremes: Array, saw_missing: Array, X: Array, places: Array) -> None:
    for tree in range(len(places)):
        for row in range(uint64(len(X))):
            own, own_missing = extremes[places[tree, row]], saw_missing[places[tree, row]]
            for column in range(uint64(X.shape[1])):
                x, largest, negated = X[row, column], own[0, column], own[1, column]
                own[0, column] = x if x > largest else largest
                own[1, column] = -x if -x > negated else negated
                own_missing[column] |= x != x


@until_compiled(_widen, seconds=lambda _, __, X, places: 15e-9 * len(places) * X.size)
def widen(extremes: Array, saw_missing: Array, X: Array, places: Array) -> None:
    """Widen the ranges at `places[tree, row]`, so that they hold each row.

    `extremes` is (places, 2, columns), and `saw_missing` is (places, columns).
    """
    n_rows, width = max(1, _CELLS // (2 * X.shape[1] + 1)), X.shape[1]
    for rows in (slice(start, start + n_rows) for start in range(0, len(X), n_rows)):
        values, (row, column) = (
            np.hstack([X[rows], -X[rows]]).ravel(),
            np.nonzero(np.isnan(X[rows])),
        )
        for own in places[:, rows].astype(np.intp):
            cells = own[:, None] * 2 * width + np.arange(2 * width)
            np.fmax.at(extremes.reshape(-1), cells.ravel(), values)
            saw_missing[own[row], column] = True
