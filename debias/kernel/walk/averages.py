"""Average the leaves of a row that stops at a split, by the weights of the branches to them.

A split's value is the sum of its two branches' values, each times its weight. Two numbers have the
same sum in either order, so every kernel gets the same bits, however it finds the branches.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from debias.kernel.compiling import leaf_helper
from debias.kernel.layout.ranking import RankedRows
from debias.kernel.layout.tables import Layout
from debias.kernel.walk.steps import Paths, follow_branches, new_paths
from debias.nodes import Array


class Stops(NamedTuple):
    """Working memory, with one entry for each time that a row stopped at a split."""

    node: Array
    row: Array
    averages: Array
    paths: Paths
    values: Array  # of each entry of the paths


def new_stops(layout: Layout, capacity: int) -> Stops:
    # There is room for the usual forks, and for one row that forks at every node of a tree.
    paths = new_paths(4 * capacity + layout.largest_tree)
    return Stops(
        np.empty(capacity, np.uint32),
        np.empty(capacity, np.uint32),
        np.empty((capacity, layout.values.shape[1])),
        paths,
        np.empty(len(paths.node)),
    )


@leaf_helper
def average_leaves(layout: Layout, rows: RankedRows, stops: Stops, n_stops: uint64) -> None:
    """Fill `stops.averages`. If the paths overflow, it tries again with half as many stops."""
    paths, values, width = stops.paths, stops.values, uint64(layout.values.shape[1])
    done, batch = uint64(0), uint64(len(paths.node) // 4)
    while done < n_stops:
        n_first = min(batch, n_stops - done)
        for i in range(n_first):
            paths.node[i], paths.row[i] = stops.node[done + i], stops.row[done + i]
        length = follow_branches(layout, rows, paths, n_first)
        if not length:
            batch = (n_first + uint64(1)) >> uint64(1)
            continue
        for k in range(width):
            for i in range(length):
                values[i] = layout.values[paths.node[i], k]  # a split's is zero
            last = length
            while last > n_first:
                last -= uint64(1)
                values[np.uint32(paths.parent[last])] += paths.share[last] * values[last]
            for i in range(n_first):
                stops.averages[done + i, k] = values[i]
        done += n_first
