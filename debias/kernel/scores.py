"""The kernel's first output: each row's sum of leaves, added in tree order."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from debias.kernel.compiling import helper, kernel, leaf_helper
from debias.kernel.layout import Layout
from debias.kernel.ranking import copy_to_rows, rank_lane
from debias.kernel.sweep import (
    BLOCK_ROWS,
    MAX_TREE_NODES,
    STRIDE,
    Scratch,
    Sweep,
    fill_columns,
    sweep_tree,
)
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
        np.empty((sweep.first_rank[-1] + 1) * (len(sweep.zones) > 0), np.uint32),
        np.empty(MAX_TREE_NODES, np.uint8),
    )


class Pairs(NamedTuple):
    """Scratch for (row, tree) pairs, and for those among them that stay on a split."""

    node: Array
    row: Array
    stayed_at: Array
    stayed_row: Array
    blends: Array
    paths: Paths


@helper
def _new_pairs(layout: Layout, n_pairs: int) -> Pairs:
    # Room for the usual forks, and for one row that forks at every node of the largest tree.
    largest = 0
    for tree in range(len(layout.outputs)):
        largest = max(largest, layout.roots[tree + 1] - layout.roots[tree])
    indices = np.empty((4, n_pairs + ABREAST), np.uint32)
    blends, paths = np.empty((n_pairs, layout.values.shape[1])), new_paths(4 * n_pairs + largest)
    return Pairs(indices[0], indices[1], indices[2], indices[3], blends, paths)


@leaf_helper
def _blend(layout: Layout, X: Array, ranks: Array, pairs: Pairs, n_stayed: uint64) -> None:
    """For each pair that stays on a split, the weighted mean of the leaves below."""
    paths, width = pairs.paths, uint64(layout.values.shape[1])
    done, total, batch = 0, int(np.int64(n_stayed)), len(paths.node) // 4
    while done < total:
        n_first = min(batch, total - done)
        for i in range(n_first):
            paths.node[i], paths.row[i] = pairs.stayed_at[done + i], pairs.stayed_row[done + i]
            paths.weight[i], paths.parent[i] = 1.0, i
            for k in range(width):
                pairs.blends[done + i, k] = 0.0
        length = follow(layout, X, ranks, paths, n_first)
        if length < 0:
            batch = (n_first + 1) // 2
            continue
        for i in range(uint64(n_first), uint64(length)):
            paths.parent[i] = paths.parent[uint64(paths.parent[i])]  # now its first stretch
            pair = uint64(done + paths.parent[i])
            for k in range(width):  # splits hold zeros
                pairs.blends[pair, k] += paths.weight[i] * layout.values[paths.node[i], k]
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
def _add_blends(pairs: Pairs, n_stayed: uint64, output: int, sums: Array) -> None:
    for i in range(n_stayed):
        for k in range(uint64(pairs.blends.shape[1])):
            sums[pairs.stayed_row[i], uint64(output) + k] += pairs.blends[i, k]


@leaf_helper
def _preload(layout: Layout, tree: int) -> float:
    """Reading a large tree once in order is far cheaper than missing the cache on each node."""
    total = 0.0
    for node in range(layout.roots[tree], layout.roots[tree + 1], 4):
        total += layout.nodes[uint64(node)]["left"] + layout.values[uint64(node), 0]
    return total


@leaf_helper
def _add_few_trees(
    layout: Layout, X: Array, ranks: Array, first: int, stop: int, pairs: Pairs, sums: Array
) -> None:
    """Walk every row through trees `first` to `stop`, all at once."""
    n_rows, width, n = uint64(len(X)), uint64(layout.values.shape[1]), uint64(0)
    for tree in range(uint64(first), uint64(stop)):
        for row in range(n_rows):
            pairs.node[n], pairs.row[n] = layout.roots[tree], row
            n += uint64(1)
    settle(layout, ranks, pairs.node, pairs.row, 0, (stop - first) * len(X))

    n_stayed = uint64(0)
    for pair in range(n):
        pairs.stayed_at[n_stayed], pairs.stayed_row[n_stayed] = pairs.node[pair], pairs.row[pair]
        n_stayed += uint64(layout.nodes[pairs.node[pair]]["left"] != 0)
    _blend(layout, X, ranks, pairs, n_stayed)

    if stop - first == 1:
        _add_leaves(layout.values, pairs.node, layout.outputs[first], sums)
        _add_blends(pairs, n_stayed, layout.outputs[first], sums)
        return
    i = blend = uint64(0)
    for tree in range(uint64(first), uint64(stop)):
        for row in range(n_rows):
            node, output = pairs.node[i], uint64(layout.outputs[tree])
            stayed = layout.nodes[node]["left"] != 0
            for k in range(width):
                sums[row, output + k] += (
                    pairs.blends[blend, k] if stayed else layout.values[node, k]
                )
            i, blend = i + uint64(1), blend + uint64(stayed)


@kernel
def add_by_walk(layout: Layout, X: Array, sums: Array) -> float:
    """Add every tree to `sums`. The result only keeps the preloading from being optimised away."""
    n_rows, n_trees = len(X), len(layout.outputs)
    # With few rows, several trees fill the walk's eight places.
    together = min(max(_FEW_PAIRS // n_rows, 1), n_trees)
    ranks, pairs = rank_rows(layout, X), _new_pairs(layout, together * n_rows)
    preloaded = 0.0
    for first in range(0, n_trees, together):
        if 16 * n_rows > layout.roots[first + 1] - layout.roots[first] > 256:
            preloaded += _preload(layout, first)
        _add_few_trees(layout, X, ranks, first, min(first + together, n_trees), pairs, sums)
    return preloaded


@kernel
def add_by_sweep(layout: Layout, sweep: Sweep, X: Array, sums: Array) -> None:
    """As `add_by_walk`, to the last bit."""
    scratch = new_scratch(layout, sweep, len(sweep.zones) > 0)
    pairs, positions = _new_pairs(layout, BLOCK_ROWS), scratch.positions.view(np.uint8)
    for start in range(0, len(X), BLOCK_ROWS):
        rows, block_sums = X[start : start + BLOCK_ROWS], sums[start : start + BLOCK_ROWS]
        fill_columns(layout, sweep, rows, scratch)
        for tree in range(len(layout.outputs)):
            root, output = layout.roots[tree], layout.outputs[tree]
            may_stay = sweep_tree(sweep, tree, len(rows), scratch)
            _add_leaves(layout.values[root:], positions, output, block_sums)
            if may_stay:
                n_stayed = _find_stayed(layout, root, positions[: len(rows)], pairs)
                _blend(layout, rows, scratch.ranks, pairs, n_stayed)
                _add_blends(pairs, n_stayed, output, block_sums)


@leaf_helper
def _find_stayed(layout: Layout, root: int, positions: Array, pairs: Pairs) -> uint64:
    nodes, n = layout.nodes[root:], uint64(0)
    for row in range(uint64(len(positions))):
        pairs.stayed_row[n] = row
        n += uint64(nodes[positions[row]]["left"] != 0)
    for i in range(n):
        pairs.stayed_at[i] = root + positions[pairs.stayed_row[i]]
    return n
