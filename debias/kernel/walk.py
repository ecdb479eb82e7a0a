"""The walk: rows step down a tree until they stay, and fork where they stay on a split.

Every result of this package comes from here, or from the sweep standing in for the first stretch.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from debias.kernel.compiling import helper, leaf_helper
from debias.kernel.instructions import pick
from debias.kernel.layout import Layout
from debias.nodes import Array

ABREAST = 8


class Paths(NamedTuple):
    """A work list of stretches of path, which only grows. A stretch ends at `node`."""

    node: Array
    row: Array
    weight: Array
    parent: Array  # the stretch that this one continues
    went_right: Array


@helper
def new_paths(capacity: int) -> Paths:
    size = capacity + ABREAST
    return Paths(
        np.empty(size, np.uint32),
        np.empty(size, np.uint32),
        np.empty(size),
        np.empty(size, np.int32),
        np.empty(size, np.bool_),
    )


@leaf_helper
def _step(nodes: Array, ranks: Array, at: uint64, row_start: uint64) -> uint64:
    node = nodes[at]
    t = uint64(ranks[row_start + node["lane"]]) - uint64(node["shift"])
    child = uint64(node["left"]) + uint64(t >= node["n_left"])
    # No branch, because the side is unpredictable and a wrong guess would stall the other rows.
    return uint64(pick(t - uint64(node["n_left"]) < node["n_stay"], at, child))


@leaf_helper
def settle(layout: Layout, ranks: Array, node: Array, row: Array, start: int, stop: int) -> None:
    """Move each (node, row) down until it stays. Both arrays need ABREAST spare entries.

    Eight go abreast, so that one's wait for memory is filled with the steps of the others.
    """
    nodes, n_lanes = layout.nodes, uint64(len(layout.lanes))
    for spare in range(stop, stop + ABREAST):
        node[spare], row[spare] = node[stop - 1], row[stop - 1]
    for i in range(start, stop, ABREAST):
        at, rows = node[uint64(i) :], row[uint64(i) :]
        a, b, c, d = uint64(at[0]), uint64(at[1]), uint64(at[2]), uint64(at[3])
        e, f, g, h = uint64(at[4]), uint64(at[5]), uint64(at[6]), uint64(at[7])
        before = uint64(0)
        # Children come after their parents, so the sum grows as long as any row moves.
        while True:
            a = _step(nodes, ranks, a, rows[0] * n_lanes)
            b = _step(nodes, ranks, b, rows[1] * n_lanes)
            c = _step(nodes, ranks, c, rows[2] * n_lanes)
            d = _step(nodes, ranks, d, rows[3] * n_lanes)
            e = _step(nodes, ranks, e, rows[4] * n_lanes)
            f = _step(nodes, ranks, f, rows[5] * n_lanes)
            g = _step(nodes, ranks, g, rows[6] * n_lanes)
            h = _step(nodes, ranks, h, rows[7] * n_lanes)
            after = a + b + c + d + e + f + g + h
            if after == before:
                break
            before = after
        at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7] = a, b, c, d, e, f, g, h


@leaf_helper
def right_share(layout: Layout, X: Array, node: int, row: int) -> float:
    """The weight of the right branch, for a row that stays on a split."""
    if not len(layout.splits):
        return 0.5
    split = layout.splits[node]
    x = X[row, split["column"]]
    if split["is_categorical"]:
        if np.isnan(x):
            return 0.0 if split["missing_goes_left"] else 1.0
        first, size = uint64(split["first_code"]), uint64(split["n_codes"])
        while size > 1:
            half = size >> uint64(1)
            first += half * uint64(layout.codes[first + half] <= x)
            size -= half
        return 0.0 if size and layout.codes[first] == np.floor(x) else 1.0
    if x <= split["left_up_to"]:
        return 0.0
    if not x <= split["right_above"]:
        return 1.0
    if np.isnan(split["low"]):
        return 0.5
    return float((x - split["low"]) / (split["high"] - split["low"]))


@leaf_helper
def follow(layout: Layout, X: Array, ranks: Array, paths: Paths, n_first: int) -> int:
    """Continue settled stretches to their leaves. Returns the list's length; -1 if it overflows.

    The stretches of one row in one tree come in an order that no other row affects. That keeps
    sums the same to the last bit, whatever the batch.
    """
    capacity = len(paths.node) - ABREAST
    start, stop = 0, n_first
    while start < stop:
        end = stop
        for i in range(uint64(start), uint64(stop)):
            left = layout.nodes[paths.node[i]]["left"]
            if not left:
                continue
            if end + 2 > capacity:
                return -1
            share = right_share(layout, X, paths.node[i], paths.row[i])
            for side in range(2):
                at, weight = uint64(end), share if side else 1.0 - share
                paths.node[at], paths.row[at] = left + side, paths.row[i]
                paths.parent[at], paths.went_right[at] = i, side
                paths.weight[at] = weight * paths.weight[i]
                end += weight > 0.0
        if end > stop:
            settle(layout, ranks, paths.node, paths.row, stop, end)
        start, stop = stop, end
    return stop
