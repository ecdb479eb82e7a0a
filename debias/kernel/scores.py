"""The kernel's first output: each row's sum of leaves, added in tree order."""

import numpy as np
from numpy import uint64

from debias.kernel.compiling import helper, kernel, leaf_helper
from debias.kernel.layout import Layout
from debias.kernel.ranking import copy_to_rows, rank_lane
from debias.kernel.sweep import BLOCK_ROWS, STRIDE, Scratch, Sweep, fill_columns, sweep_tree
from debias.kernel.walk import ABREAST, Paths, follow, new_paths, settle
from debias.nodes import Array

_RANKED_TOGETHER = 1024
_FEW_PAIRS = 512


@helper
def rank_rows(layout: Layout, X: Array) -> Array:
    n_lanes, size = len(layout.lanes), min(len(X), _RANKED_TOGETHER)
    ranks = np.empty(len(X) * n_lanes + 1, np.uint32)
    ranks[0] = 0  # what the leaves read in a model without a split
    values, lane_ranks = np.empty(size), np.empty(size, np.uint32)
    for start in range(0, len(X), size):
        rows = X[start : start + size]
        for lane in range(n_lanes):
            rank_lane(layout, lane, rows, values, lane_ranks)
            copy_to_rows(lane_ranks, len(rows), lane, n_lanes, ranks[start * n_lanes :])
    return ranks


@helper
def new_scratch(layout: Layout, sweep: Sweep, keeps_ranks: bool) -> Scratch:
    return Scratch(
        np.empty(BLOCK_ROWS),
        np.empty(BLOCK_ROWS, np.uint32),
        np.empty(BLOCK_ROWS * len(layout.lanes) * keeps_ranks, np.uint32),
        np.empty((len(sweep.columns), STRIDE), np.int8),
        np.empty(BLOCK_ROWS, np.int8),
    )


@helper
def _paths_for(layout: Layout, n_pairs: int) -> Paths:
    """Room for the usual forks, and for one row that forks at every node of the largest tree."""
    largest = 0
    for tree in range(len(layout.outputs)):
        largest = max(largest, layout.roots[tree + 1] - layout.roots[tree])
    return new_paths(4 * n_pairs + largest)


@leaf_helper
def _blend(
    layout: Layout, X: Array, ranks: Array, node: Array, row: Array, paths: Paths, blends: Array
) -> None:
    """For each (node, row) that stays on a split, the weighted mean of the leaves below."""
    width = uint64(layout.values.shape[1])
    done, batch = 0, min(len(node), len(paths.node) // 4)
    while done < len(node):
        n_first = min(batch, len(node) - done)
        for i in range(n_first):
            paths.node[i], paths.row[i], paths.weight[i] = node[done + i], row[done + i], 1.0
            paths.parent[i] = i
            blends[done + i] = 0.0
        length = follow(layout, X, ranks, paths, n_first)
        if length < 0:
            batch = (n_first + 1) // 2
            continue
        for i in range(uint64(n_first), uint64(length)):
            paths.parent[i] = paths.parent[uint64(paths.parent[i])]  # now its first stretch
            pair = uint64(done + paths.parent[i])
            for k in range(width):  # splits hold zeros
                blends[pair, k] += paths.weight[i] * layout.values[paths.node[i], k]
        done += n_first


@leaf_helper
def _add_leaves(values: Array, ends: Array, output: int, sums: Array) -> None:
    """Splits hold zeros, so a row that stays on one gets nothing yet."""
    if values.shape[1] == 1 and sums.shape[1] == 1:
        for row in range(uint64(len(sums))):
            sums.flat[row] += values.flat[ends[row]]
    elif values.shape[1] == 1:
        for row in range(uint64(len(sums))):
            sums[row, uint64(output)] += values.flat[ends[row]]
    else:
        for row in range(uint64(len(sums))):
            for k in range(uint64(values.shape[1])):
                sums[row, uint64(output) + k] += values[ends[row], k]


@leaf_helper
def _add_blends(blends: Array, rows: Array, output: int, sums: Array) -> None:
    for i in range(uint64(len(rows))):
        for k in range(uint64(blends.shape[1])):
            sums[rows[i], uint64(output) + k] += blends[i, k]


@leaf_helper
def _preload(layout: Layout, tree: int) -> float:
    """Reading a large tree once in order is far cheaper than missing the cache on each node."""
    total = 0.0
    for node in range(layout.roots[tree], layout.roots[tree + 1], 4):
        total += layout.nodes[uint64(node)]["left"] + layout.values[uint64(node), 0]
    return total


@kernel
def add_by_walk(layout: Layout, X: Array, sums: Array) -> float:
    """Add every tree to `sums`. The result only keeps the preloading from being optimised away."""
    n_rows, n_trees = len(X), len(layout.outputs)
    # With few rows, several trees fill the walk's eight places.
    together = min(max(_FEW_PAIRS // n_rows, 1), n_trees)
    size = together * n_rows + ABREAST
    ranks, paths = rank_rows(layout, X), _paths_for(layout, size)
    ends, rows = np.empty(size, np.uint32), np.empty(size, np.uint32)
    stayed_at, stayed_rows = np.empty(size, np.uint32), np.empty(size, np.uint32)
    stayed_before = np.zeros(together + 1, np.int64)
    blends = np.empty((size, layout.values.shape[1]))

    preloaded = 0.0
    for first in range(0, n_trees, together):
        n_here = min(together, n_trees - first)
        if 16 * n_rows > layout.roots[first + 1] - layout.roots[first] > 256:
            preloaded += _preload(layout, first)
        for i in range(n_here):
            for row in range(n_rows):
                pair = uint64(i * n_rows + row)
                ends[pair], rows[pair] = layout.roots[first + i], row
        settle(layout, ranks, ends, rows, 0, n_here * n_rows)

        n = uint64(0)
        for i in range(n_here):
            for pair in range(uint64(i * n_rows), uint64((i + 1) * n_rows)):
                stayed_at[n], stayed_rows[n] = ends[pair], rows[pair]
                n += uint64(layout.nodes[ends[pair]]["left"] != 0)
            stayed_before[i + 1] = n
        _blend(layout, X, ranks, stayed_at[:n], stayed_rows[:n], paths, blends)

        for i in range(n_here):
            output, start, stop = layout.outputs[first + i], stayed_before[i], stayed_before[i + 1]
            _add_leaves(layout.values, ends[i * n_rows :], output, sums)
            if start < stop:
                _add_blends(blends[start:stop], stayed_rows[start:stop], output, sums)
    return preloaded


@kernel
def add_by_sweep(layout: Layout, sweep: Sweep, X: Array, sums: Array) -> None:
    """As `add_by_walk`, to the last bit."""
    scratch = new_scratch(layout, sweep, sweep.can_stay.any())
    paths = _paths_for(layout, BLOCK_ROWS)
    stayed_at, stayed_rows = np.empty(BLOCK_ROWS, np.uint32), np.empty(BLOCK_ROWS, np.uint32)
    blends = np.empty((BLOCK_ROWS, layout.values.shape[1]))
    positions = scratch.positions.view(np.uint8)

    for start in range(0, len(X), BLOCK_ROWS):
        rows, block_sums = X[start : start + BLOCK_ROWS], sums[start : start + BLOCK_ROWS]
        fill_columns(layout, sweep, rows, scratch)
        for tree in range(len(layout.outputs)):
            root, output = layout.roots[tree], layout.outputs[tree]
            sweep_tree(sweep, tree, len(rows), scratch.columns, scratch.positions)
            _add_leaves(layout.values[root:], positions, output, block_sums)
            if not sweep.can_stay[tree]:
                continue
            nodes, n = layout.nodes[root:], uint64(0)
            for row in range(uint64(len(rows))):
                stayed_rows[n] = row
                n += uint64(nodes[positions[row]]["left"] != 0)
            for i in range(n):
                stayed_at[i] = root + positions[stayed_rows[i]]
            _blend(layout, rows, scratch.ranks, stayed_at[:n], stayed_rows[:n], paths, blends)
            _add_blends(blends[:n], stayed_rows[:n], output, block_sums)
