"""From values to ranks."""

import numpy as np
from numpy import uint64

from debias.kernel.compiling import leaf_helper
from debias.kernel.layout import Layout
from debias.nodes import ZERO_BAND, Array


@leaf_helper
def rank_lane(layout: Layout, lane: int, X: Array, values: Array, ranks: Array) -> None:
    """Rank one feature of X into `ranks`. `values` is scratch."""
    n_rows, facts = uint64(len(X)), layout.lanes[lane]
    for row in range(n_rows):
        values[row] = X[row, facts["column"]]
        ranks[row] = 1 if facts["search_size"] else _ordered_bits(values[row])

    # A binary search without branches. All rows take each step together, so their loads overlap.
    step = uint64(facts["search_size"]) >> uint64(1)
    while step:
        before = facts["first_cut"] + step - uint64(2)
        for row in range(n_rows):
            ranks[row] += step * uint64(layout.cuts[before + ranks[row]] < values[row])
        step >>= uint64(1)

    band = ZERO_BAND if facts["zero_is_missing"] else -1.0
    for row in range(n_rows):
        ranks[row] = ranks[row] if abs(values[row]) > band else np.uint32(0)


@leaf_helper
def _ordered_bits(value: float) -> np.uint32:
    bits = np.float32(value + 0.0).view(np.int32)  # adding turns -0 into 0
    return np.uint32(bits ^ (bits >> 31 | -(2**31)))


@leaf_helper
def copy_to_rows(lane_ranks: Array, n_rows: int, lane: int, n_lanes: int, ranks: Array) -> None:
    """The walk reads a row's ranks side by side."""
    for row in range(uint64(n_rows)):
        ranks[row * uint64(n_lanes) + uint64(lane)] = lane_ranks[row]
