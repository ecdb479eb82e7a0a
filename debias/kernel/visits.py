"""The kernel's second output: where each row went. Whatever is not a sum is built on it."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from debias.kernel.compiling import leaf_kernel
from debias.kernel.instructions import BLOCK_ROWS
from debias.kernel.layout import Layout
from debias.kernel.ranking import Ranking, new_ranking, rank_rows
from debias.kernel.scores import SweepMemory, WalkMemory
from debias.kernel.sweep import list_stays, make_conditions, sweep_tree
from debias.kernel.sweep_plan import Sweep
from debias.kernel.walk import Paths, follow, new_paths, settle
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


@leaf_kernel
def first_stays_by_walk(layout: Layout, memory: WalkMemory, X: Array, ends: Array) -> None:
    n_rows = uint64(len(X))
    rank_rows(layout, X, memory.ranking)
    for tree in range(uint64(len(ends))):
        for row in range(n_rows):
            memory.node[row], memory.row[row] = layout.roots[tree], row
        settle(layout, memory.ranking.ranks, memory.node, memory.row, uint64(0), n_rows)
        for row in range(n_rows):
            ends[tree, row] = memory.node[row]


@leaf_kernel
def first_stays_by_sweep(
    layout: Layout, sweep: Sweep, memory: SweepMemory, X: Array, ends: Array
) -> None:
    block, stays = memory.block, memory.stays
    for start in range(0, len(X), BLOCK_ROWS):
        rows, first_row = X[start : start + BLOCK_ROWS], uint64(start)
        n_rows = uint64(len(rows))
        rank_rows(layout, rows, block.ranking)
        may_stay = make_conditions(layout.lanes, sweep, block, n_rows)
        for index in range(len(ends)):
            tree = np.uint32(index)
            sweep_tree(sweep, tree, block, uint64(0), n_rows, may_stay)
            first_leaf = uint64(sweep.trees[tree]["first_leaf"])
            for row in range(n_rows):
                ends[tree, first_row + row] = sweep.leaf_nodes[first_leaf + block.numbers[row]]
            n_stays = list_stays(layout, sweep, tree, block, stays.node, stays.row, uint64(0))
            for stay in range(n_stays):
                ends[tree, first_row + stays.row[stay]] = stays.node[stay]


def continue_stays(layout: Layout, X: Array, ends: Array, is_leaf: Array) -> Paths:
    """The entries of `Visits` for every row that stays on a split."""
    pairs = np.flatnonzero(~is_leaf[ends])
    ranking = new_ranking(layout, len(X))
    paths, capacity, length = NO_PATHS, len(pairs), 0
    while len(pairs) and not length:
        paths = new_paths(capacity := 6 * capacity)
        first = slice(len(pairs))
        paths.node[first], paths.row[first] = ends.ravel()[pairs], pairs % len(X)
        paths.weight[first], paths.parent[first], paths.went_right[first] = 1.0, -1, False
        length = _follow_all(layout, X, ranking, paths, len(pairs))
    return Paths(*(entries[:length] for entries in paths))


@leaf_kernel
def _follow_all(layout: Layout, X: Array, ranking: Ranking, paths: Paths, n_first: int) -> uint64:
    rank_rows(layout, X, ranking)
    return follow(layout, X, ranking.ranks, paths, uint64(n_first))
