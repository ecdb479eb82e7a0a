"""The kernel's second output: where each row went. Whatever is not a sum is built on it."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from debias.kernel.compiling import leaf_kernel
from debias.kernel.instructions import BLOCK_ROWS
from debias.kernel.layout import Layout
from debias.kernel.ranking import Ranking, new_ranking, rank_rows
from debias.kernel.scores import WalkMemory
from debias.kernel.sweep import BlockMemory, list_stays, make_conditions, sweep_tree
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


class FirstStays(NamedTuple):
    """Where the next two kernels write. Each returns the number of rows that stayed on a split."""

    ends: Array  # as in `Visits`; without trees if it is not wanted
    node: Array  # of each such stay, with one row's in the order of the trees
    row: Array


def new_first_stays(n_trees: int, n_rows: int, *, with_ends: bool) -> FirstStays:
    """Memory that is never written costs nothing."""
    ends = np.empty((n_trees if with_ends else 0, n_rows), np.uint32)
    return FirstStays(ends, *np.empty((2, n_trees * n_rows + 1), np.uint32))


@leaf_kernel
def first_stays_by_walk(layout: Layout, memory: WalkMemory, X: Array, found: FirstStays) -> uint64:
    n_rows, n_stays = uint64(len(X)), uint64(0)
    rank_rows(layout, X, memory.ranking)
    for tree in range(uint64(len(layout.outputs))):
        for row in range(n_rows):
            memory.node[row], memory.row[row] = layout.roots[tree], row
        settle(layout, memory.ranking.ranks, memory.node, memory.row, uint64(0), n_rows)
        for row in range(n_rows):
            found.node[n_stays], found.row[n_stays] = memory.node[row], row
            n_stays += uint64(layout.nodes[memory.node[row]]["left"] != 0)
        for row in range(n_rows if len(found.ends) else uint64(0)):
            found.ends[tree, row] = memory.node[row]
    return n_stays


@leaf_kernel
def first_stays_by_sweep(
    layout: Layout, sweep: Sweep, block: BlockMemory, X: Array, found: FirstStays
) -> uint64:
    ends, n_stays = found.ends, uint64(0)
    for start in range(0, len(X), BLOCK_ROWS):
        rows, first_row = X[start : start + BLOCK_ROWS], uint64(start)
        n_rows = uint64(len(rows))
        rank_rows(layout, rows, block.ranking)
        may_stay = make_conditions(layout.lanes, sweep, block, n_rows)
        for index in range(len(layout.outputs) if may_stay or len(ends) else 0):
            tree, first_stay = np.uint32(index), n_stays
            sweep_tree(sweep, tree, block, uint64(0), n_rows, may_stay)
            n_stays = list_stays(layout, sweep, tree, block, found.node, found.row, n_stays)
            for stay in range(first_stay, n_stays):
                found.row[stay] += first_row
            if len(ends):
                first_leaf = uint64(sweep.trees[tree]["first_leaf"])
                for row in range(n_rows):
                    ends[tree, first_row + row] = sweep.leaf_nodes[first_leaf + block.numbers[row]]
                for stay in range(first_stay, n_stays):
                    ends[tree, found.row[stay]] = found.node[stay]
    return n_stays


def continue_stays(layout: Layout, X: Array, found: FirstStays, n_stays: int) -> Paths:
    """The entries of `Visits` for every row that stays on a split."""
    ranking, first = new_ranking(layout, len(X)), slice(n_stays)
    paths, capacity, length = NO_PATHS, n_stays, 0
    while n_stays and not length:
        paths = new_paths(capacity := 6 * capacity)
        paths.node[first], paths.row[first] = found.node[first], found.row[first]
        paths.weight[first], paths.parent[first], paths.went_right[first] = 1.0, -1, False
        length = int(_follow_all(layout, X, ranking, paths, n_stays))
    return Paths(*(entries[:length] for entries in paths))


@leaf_kernel
def _follow_all(layout: Layout, X: Array, ranking: Ranking, paths: Paths, n_first: int) -> uint64:
    rank_rows(layout, X, ranking)
    return follow(layout, X, ranking.ranks, paths, uint64(n_first))
