"""The walk: rows step down a tree until they stay, and fork where they stay on a split.

Every score and visit comes from here, or from the sweep standing in for the first stretch.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from debias.kernel.compiling import inlined, leaf_helper
from debias.kernel.instructions import pick
from debias.kernel.layout import BY_TABLE, Layout
from debias.kernel.votes import mean_vote
from debias.nodes import ZERO_BAND, Array

ABREAST = 8


class Paths(NamedTuple):
    """A work list of stretches of path, which only grows. A stretch ends at `node`."""

    node: Array
    row: Array
    weight: Array
    parent: Array  # the stretch that this one continues
    went_right: Array


def new_paths(capacity: int) -> Paths:
    size = capacity + ABREAST
    return Paths(
        np.empty(size, np.uint32),
        np.empty(size, np.uint32),
        np.empty(size),
        np.empty(size, np.int32),
        np.empty(size, np.bool_),
    )


@inlined
def _step(nodes: Array, sides: Array | None, ranks: Array, at: uint64, row_start: uint64) -> uint64:
    """No branch depends on the row, because a wrong guess would stall the other rows too."""
    node = nodes[at]
    rank, n_left = uint64(ranks[row_start + node["lane"]]), uint64(node["n_left"])
    t = rank - uint64(node["shift"])
    goes_right = uint64(t >= n_left)
    if sides is not None:
        is_listed = node["shift"] == BY_TABLE
        byte = uint64(sides[pick(is_listed, n_left + (rank >> uint64(3)), uint64(0))])
        goes_right = pick(is_listed, byte >> (rank & uint64(7)) & uint64(1), goes_right)
    return uint64(pick(t - n_left < node["n_stay"], at, uint64(node["left"]) + goes_right))


@leaf_helper
def settle(
    layout: Layout, ranks: Array, node: Array, row: Array, start: uint64, stop: uint64
) -> None:
    """Move each (node, row) down until it stays. Both arrays need ABREAST spare entries.

    Eight go abreast, so that one's wait for memory is filled with the steps of the others.
    """
    nodes, sides, n_lanes = layout.nodes, layout.sides, uint64(len(layout.lanes))
    for spare in range(stop, stop + uint64(ABREAST)):
        node[spare], row[spare] = node[stop - uint64(1)], row[stop - uint64(1)]
    while start < stop:
        at, rows = node[start:], row[start:]
        a, b, c, d = uint64(at[0]), uint64(at[1]), uint64(at[2]), uint64(at[3])
        e, f, g, h = uint64(at[4]), uint64(at[5]), uint64(at[6]), uint64(at[7])
        ra, rb, rc, rd = rows[0] * n_lanes, rows[1] * n_lanes, rows[2] * n_lanes, rows[3] * n_lanes
        re, rf, rg, rh = rows[4] * n_lanes, rows[5] * n_lanes, rows[6] * n_lanes, rows[7] * n_lanes
        before = uint64(0)
        # Children come after their parents, so the sum grows as long as any row moves.
        while True:
            a = _step(nodes, sides, ranks, a, ra)
            b = _step(nodes, sides, ranks, b, rb)
            c = _step(nodes, sides, ranks, c, rc)
            d = _step(nodes, sides, ranks, d, rd)
            e = _step(nodes, sides, ranks, e, re)
            f = _step(nodes, sides, ranks, f, rf)
            g = _step(nodes, sides, ranks, g, rg)
            h = _step(nodes, sides, ranks, h, rh)
            after = a + b + c + d + e + f + g + h
            if after == before:
                break
            before = after
        at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7] = a, b, c, d, e, f, g, h
        start += uint64(ABREAST)


@inlined
def right_share(layout: Layout, X: Array, node: int, row: int) -> float:
    """The weight of the right branch, for a row that stays on a split."""
    if not len(layout.splits):
        return 0.5
    split = layout.splits[node]
    x = X[row, split["column"]]
    is_missing = not abs(x) > (ZERO_BAND if split["zero_is_missing"] else -1.0)
    if is_missing:  # which stays only where rivals vote
        own = 0.0 if split["missing_goes_left"] else 1.0
    elif x <= split["left_up_to"]:
        own = 0.0
    elif not x <= split["right_above"]:
        own = 1.0
    else:
        own = 0.5 if np.isnan(split["low"]) else (x - split["low"]) / (split["high"] - split["low"])
    return mean_vote(layout.voters, X, node, row, own, is_missing)


@leaf_helper
def follow(layout: Layout, X: Array, ranks: Array, paths: Paths, n_first: uint64) -> uint64:
    """Continue settled stretches to their leaves. Returns the list's length; 0 if it overflows.

    The stretches of one row in one tree come in an order that no other row affects. That keeps
    sums the same to the last bit, whatever the batch.
    """
    capacity = uint64(len(paths.node) - ABREAST)
    start, stop = uint64(0), n_first
    while start < stop:
        end = stop
        for i in range(start, stop):
            left = layout.nodes[paths.node[i]]["left"]
            if not left:
                continue
            if end + uint64(2) > capacity:
                return uint64(0)
            share = right_share(layout, X, paths.node[i], paths.row[i])
            for side in range(2):
                weight = share if side else 1.0 - share
                paths.node[end], paths.row[end] = left + side, paths.row[i]
                paths.parent[end], paths.went_right[end] = i, side
                paths.weight[end] = weight * paths.weight[i]
                end += uint64(weight > 0.0)
        if end > stop:
            settle(layout, ranks, paths.node, paths.row, stop, end)
        start, stop = stop, end
    return stop
