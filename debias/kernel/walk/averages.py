"""Average the leaves of a row that stops at a split, by the weights of the branches to them."""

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


def new_stops(layout: Layout, capacity: int) -> Stops:
    return Stops(
        np.empty(capacity, np.uint32),
        np.empty(capacity, np.uint32),
        np.empty((capacity, layout.values.shape[1])),
        # Room for the usual forks, and for one row that forks at every node of the largest tree.
        new_paths(4 * capacity + layout.largest_tree),
    )


@leaf_helper
def average_leaves(layout: Layout, rows: RankedRows, stops: Stops, n_stops: uint64) -> None:
    """Fill `stops.averages`. If the paths overflow, it tries again with half as many stops."""
    paths, width = stops.paths, uint64(layout.values.shape[1])
    done, batch = uint64(0), uint64(len(paths.node) // 4)
    while done < n_stops:
        n_first = min(batch, n_stops - done)
        for i in range(n_first):
            paths.node[i], paths.row[i] = stops.node[done + i], stops.row[done + i]
            paths.weight[i], paths.parent[i] = 1.0, i
            for k in range(width):
                stops.averages[done + i, k] = 0.0
        length = follow_branches(layout, rows, paths, n_first)
        if not length:
            batch = (n_first + uint64(1)) >> uint64(1)
            continue
        for i in range(n_first, length):
            paths.parent[i] = paths.parent[uint64(paths.parent[i])]  # the entry of its first stop
            stop = done + uint64(paths.parent[i])
            for k in range(width):  # a split's value is zero
                stops.averages[stop, k] += paths.weight[i] * layout.values[paths.node[i], k]
        done += n_first
