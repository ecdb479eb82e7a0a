"""The kernel's second output: where each row went. Whatever is not a sum is built on it."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from debias.kernel.compiling import kernel
from debias.kernel.layout import Layout
from debias.kernel.scores import new_scratch, rank_rows
from debias.kernel.sweep import BLOCK_ROWS, Sweep, fill_columns, sweep_tree
from debias.kernel.walk import ABREAST, Paths, follow, new_paths, settle
from debias.nodes import Array

NO_PATHS = Paths(*(np.empty(0, t) for t in (np.uint32, np.uint32, np.float64, np.int32, np.bool_)))


class Visits(NamedTuple):
    """Where the rows of one block went, in every tree.

    `ends[tree, row]` is the leaf that the row reached, or the first split where it met a zone.
    The other arrays continue from those splits. Each entry is a row arriving at a leaf or at a
    split whose zone it meets, and comes after the entry that it continues.
    """

    ends: Array
    node: Array
    row: Array
    weight: Array  # the share of the row that arrives
    parent: Array  # the entry of the zone met just before; -1 for the first
    went_right: Array  # the side taken there

    def at_leaves(self, is_leaf: Array) -> tuple[Array, Array, Array]:
        """(row, leaf, weight) for every leaf reached. A row's weights in one tree add up to 1."""
        whole, forked = is_leaf[self.ends], is_leaf[self.node]
        rows = np.nonzero(whole)[1]
        return (
            np.concatenate([rows, self.row[forked]]),
            np.concatenate([self.ends[whole], self.node[forked]]),
            np.concatenate([np.ones(len(rows)), self.weight[forked]]),
        )


@kernel
def first_stays_by_walk(layout: Layout, X: Array, ends: Array) -> None:
    ranks = rank_rows(layout, X)
    at, rows = np.empty(len(X) + ABREAST, np.uint32), np.empty(len(X) + ABREAST, np.uint32)
    for tree in range(len(ends)):
        for row in range(uint64(len(X))):
            at[row], rows[row] = layout.roots[tree], row
        settle(layout, ranks, at, rows, 0, len(X))
        for row in range(uint64(len(X))):
            ends[tree, row] = at[row]


@kernel
def first_stays_by_sweep(layout: Layout, sweep: Sweep, X: Array, ends: Array) -> None:
    scratch = new_scratch(layout, sweep, False)
    positions = scratch.positions.view(np.uint8)
    for start in range(0, len(X), BLOCK_ROWS):
        rows = X[start : start + BLOCK_ROWS]
        fill_columns(layout, sweep, rows, scratch)
        for tree in range(len(ends)):
            sweep_tree(sweep, tree, len(rows), scratch)
            root, out = layout.roots[tree], ends[tree, start:]
            for row in range(uint64(len(rows))):
                out[row] = root + positions[row]


@kernel
def continue_stays(
    layout: Layout, X: Array, ends: Array, is_categorical: Array, tree_of: Array
) -> Paths:
    """Follow every row that stays on a split. Corrects `ends`, and returns the other entries."""
    n_first = 0
    for end in ends.flat:
        n_first += layout.nodes[end]["left"] != 0
    ranks = rank_rows(layout, X)
    capacity, length = 4 * n_first, -1
    while length < 0:
        paths, n = new_paths(capacity), uint64(0)
        for tree in range(len(ends)):
            for row in range(uint64(len(X))):
                paths.node[n], paths.row[n] = ends[tree, row], row
                n += uint64(layout.nodes[ends[tree, row]]["left"] != 0)
        paths.weight[:n_first] = 1.0
        length = follow(layout, X, ranks, paths, n_first)
        capacity *= 4

    # The walk also stays on categorical splits. Those are no zones, so drop them from each path.
    # `entry_of` is a stretch's latest entry: its own, or for a dropped one the zone before it.
    entries, n_entries = new_paths(length), 0
    entry_of = np.empty(length, np.int32)
    for i in range(length):
        node, row, zone_before = paths.node[i], paths.row[i], -1
        if i >= n_first:
            zone_before = entry_of[paths.parent[i]]
            if is_categorical[paths.node[paths.parent[i]]]:
                paths.went_right[i] = paths.went_right[paths.parent[i]]
        entry_of[i] = zone_before
        if is_categorical[node]:
            continue
        if zone_before < 0:
            ends[tree_of[node], row] = node
            if not layout.nodes[node]["left"]:
                continue
        entries.node[n_entries], entries.row[n_entries] = node, row
        entries.weight[n_entries], entries.parent[n_entries] = paths.weight[i], zone_before
        entries.went_right[n_entries] = zone_before >= 0 and paths.went_right[i]
        entry_of[i], n_entries = n_entries, n_entries + 1
    return Paths(
        entries.node[:n_entries],
        entries.row[:n_entries],
        entries.weight[:n_entries],
        entries.parent[:n_entries],
        entries.went_right[:n_entries],
    )
