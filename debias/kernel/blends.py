"""A row that stays on a split gets a *blend*: the weighted mean of the leaves that it reaches."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from debias.kernel.compiling import leaf_helper
from debias.kernel.layout import Layout
from debias.kernel.walk import Paths, follow, new_paths
from debias.nodes import Array


class Stays(NamedTuple):
    """Working memory for the (split, row) pairs that stayed."""

    node: Array
    row: Array
    blends: Array
    paths: Paths


def new_stays(layout: Layout, n_pairs: int) -> Stays:
    return Stays(
        np.empty(n_pairs, np.uint32),
        np.empty(n_pairs, np.uint32),
        np.empty((n_pairs, layout.values.shape[1])),
        # Room for the usual forks, and for one row that forks at every node of the largest tree.
        new_paths(4 * n_pairs + layout.largest_tree),
    )


@leaf_helper
def blend(layout: Layout, X: Array, ranks: Array, stays: Stays, n_stays: uint64) -> None:
    paths, width = stays.paths, uint64(layout.values.shape[1])
    done, batch = uint64(0), uint64(len(paths.node) // 4)
    while done < n_stays:
        n_first = min(batch, n_stays - done)
        for i in range(n_first):
            paths.node[i], paths.row[i] = stays.node[done + i], stays.row[done + i]
            paths.weight[i], paths.parent[i] = 1.0, i
            for k in range(width):
                stays.blends[done + i, k] = 0.0
        length = follow(layout, X, ranks, paths, n_first)
        if not length:
            batch = (n_first + uint64(1)) >> uint64(1)
            continue
        for i in range(n_first, length):
            paths.parent[i] = paths.parent[uint64(paths.parent[i])]  # now its first stretch
            pair = done + uint64(paths.parent[i])
            for k in range(width):  # splits hold zeros
                stays.blends[pair, k] += paths.weight[i] * layout.values[paths.node[i], k]
        done += n_first
