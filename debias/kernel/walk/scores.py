"""Add up each row's leaves by the walk, in the order of the trees."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from debias.kernel.compiling import inlined, leaf_kernel
from debias.kernel.layout.ranking import Ranking, new_ranking, rank_rows
from debias.kernel.layout.tables import Layout
from debias.kernel.walk.averages import Stops, average_leaves, new_stops
from debias.kernel.walk.steps import ABREAST, descend
from debias.nodes import Array

_MIN_PAIRS = 512
_ONE = uint64(1)


class WalkMemory(NamedTuple):
    ranking: Ranking
    node: Array  # of each (tree, row) pair that walks at once
    row: Array
    stops: Stops


def walk_memory(layout: Layout, n_rows: int) -> WalkMemory:
    """Allocate for up to this many rows. A few rows walk down several trees at once."""
    n_pairs = max(n_rows, _MIN_PAIRS)
    return WalkMemory(
        new_ranking(layout, n_rows),
        np.empty(n_pairs + ABREAST, np.uint32),
        np.empty(n_pairs + ABREAST, np.uint32),
        new_stops(layout, n_pairs),
    )


@leaf_kernel
def add_by_walk(layout: Layout, memory: WalkMemory, X: Array, sums: Array) -> float:
    """Add every tree to `sums`. The result only keeps the preloading from being optimised away."""
    n_rows, n_trees, stops = uint64(len(X)), uint64(len(layout.outputs)), memory.stops
    trees_at_once, first, preloaded = max(uint64(_MIN_PAIRS) // n_rows, _ONE), uint64(0), 0.0
    rows = rank_rows(layout, X, memory.ranking)
    while first < n_trees:
        end, n_pairs, n_stops = min(first + trees_at_once, n_trees), uint64(0), uint64(0)
        if 16 * len(X) > layout.roots[first + _ONE] - layout.roots[first] > 256:
            preloaded += _preload(layout, first)
        for tree in range(first, end):
            for row in range(n_rows):
                memory.node[n_pairs], memory.row[n_pairs] = layout.roots[tree], row
                n_pairs += _ONE
        descend(layout, rows, memory.node, memory.row, uint64(0), n_pairs)
        for pair in range(n_pairs):
            stops.node[n_stops], stops.row[n_stops] = memory.node[pair], memory.row[pair]
            n_stops += uint64(layout.nodes[memory.node[pair]]["left"] != 0)
        if n_stops:
            average_leaves(layout, rows, stops, n_stops)
        _add_walked(layout, memory, first, end, n_stops, sums)
        first = end
    return preloaded


@inlined
def _preload(layout: Layout, tree: uint64) -> float:
    """Read a large tree once in order, which is far cheaper than a cache miss at each node."""
    total = 0.0
    for node in range(layout.roots[tree], layout.roots[tree + _ONE], 4):
        total += layout.nodes[uint64(node)]["left"] + layout.values[uint64(node), 0]
    return total


@inlined
def _add_walked(
    layout: Layout, memory: WalkMemory, first: uint64, end: uint64, n_stops: uint64, sums: Array
) -> None:
    n_rows, width, stops = uint64(len(sums)), uint64(layout.values.shape[1]), memory.stops
    if end - first == _ONE:  # a split's value is zero, so its average can be added afterwards
        for k in range(width):
            output = uint64(layout.outputs[first]) + k
            for row in range(n_rows):
                sums[row, output] += layout.values[memory.node[row], k]
            for stop in range(n_stops):
                sums[stops.row[stop], output] += stops.averages[stop, k]
        return
    pair = n_seen = uint64(0)
    for tree in range(first, end):
        for row in range(n_rows):
            node, output = memory.node[pair], uint64(layout.outputs[tree])
            stopped = layout.nodes[node]["left"] != 0
            for k in range(width):
                sums[row, output + k] += (
                    stops.averages[n_seen, k] if stopped else layout.values[node, k]
                )
            pair, n_seen = pair + _ONE, n_seen + uint64(stopped)
