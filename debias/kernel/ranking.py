"""From values to ranks."""

import numpy as np
from numpy import uint64

from debias.kernel.compiling import leaf_helper
from debias.kernel.layout import Layout
from debias.nodes import ZERO_BAND, Array


@leaf_helper
def rank_lane(layout: Layout, lane: int, X: Array, values: Array, ranks: Array) -> None:
    """Rank one feature of X into `ranks`. `values` is scratch."""
    n_rows = uint64(len(X))
    column = layout.lanes[lane]["column"]
    for row in range(n_rows):
        values[row] = X[row, column]
        ranks[row] = 0

    # A binary search without branches. All rows take each step together, so their loads overlap.
    first_cut = layout.lanes[lane]["first_cut"]
    step = uint64(layout.lanes[lane]["search_size"]) >> uint64(1)
    while step:
        cuts = layout.cuts[first_cut + step - uint64(1) :]
        for row in range(n_rows):
            ranks[row] += step * uint64(cuts[ranks[row]] < values[row])
        step >>= uint64(1)

    band = ZERO_BAND if layout.lanes[lane]["zero_is_missing"] else -1.0
    for row in range(n_rows):
        ranks[row] = ranks[row] + np.uint32(1) if abs(values[row]) > band else np.uint32(0)


@leaf_helper
def copy_to_rows(lane_ranks: Array, n_rows: int, lane: int, n_lanes: int, ranks: Array) -> None:
    """The walk reads a row's ranks side by side."""
    for row in range(uint64(n_rows)):
        ranks[row * uint64(n_lanes) + uint64(lane)] = lane_ranks[row]
