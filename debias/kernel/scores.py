"""The kernel's first output: each row's sum of leaves and blends, added in tree order.

The walk and the sweep make the same additions in the same order, so they give the same bits.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from debias.kernel.blends import Stays, blend, new_stays
from debias.kernel.compiling import inlined, leaf_kernel
from debias.kernel.instructions import BLOCK_ROWS
from debias.kernel.layout import Layout
from debias.kernel.leaf_sums import GroupSums, add_group, new_group_sums
from debias.kernel.ranking import Ranking, new_ranking, rank_rows
from debias.kernel.sweep import BlockMemory, list_stays, make_conditions, new_block, sweep_tree
from debias.kernel.sweep_plan import TOGETHER, Sweep
from debias.kernel.walk import ABREAST, settle
from debias.nodes import Array

_FEW_PAIRS = 512
_ONE = uint64(1)


class WalkMemory(NamedTuple):
    ranking: Ranking
    node: Array  # of each (tree, row) pair that walks at once
    row: Array
    stays: Stays


def walk_memory(layout: Layout, n_rows: int) -> WalkMemory:
    """For this many rows or fewer. With few rows, several trees fill the walk's eight places."""
    n_pairs = max(n_rows, _FEW_PAIRS)
    return WalkMemory(
        new_ranking(layout, n_rows),
        np.empty(n_pairs + ABREAST, np.uint32),
        np.empty(n_pairs + ABREAST, np.uint32),
        new_stays(layout, n_pairs),
    )


@leaf_kernel
def add_by_walk(layout: Layout, memory: WalkMemory, X: Array, sums: Array) -> float:
    """Add every tree to `sums`. The result only keeps the preloading from being optimised away."""
    n_rows, n_trees, stays = uint64(len(X)), uint64(len(layout.outputs)), memory.stays
    together, first, preloaded = max(uint64(_FEW_PAIRS) // n_rows, _ONE), uint64(0), 0.0
    rank_rows(layout, X, memory.ranking)
    while first < n_trees:
        stop, n_pairs, n_stays = min(first + together, n_trees), uint64(0), uint64(0)
        if 16 * len(X) > layout.roots[first + _ONE] - layout.roots[first] > 256:
            preloaded += _preload(layout, first)
        for tree in range(first, stop):
            for row in range(n_rows):
                memory.node[n_pairs], memory.row[n_pairs] = layout.roots[tree], row
                n_pairs += _ONE
        settle(layout, memory.ranking.ranks, memory.node, memory.row, uint64(0), n_pairs)
        for pair in range(n_pairs):
            stays.node[n_stays], stays.row[n_stays] = memory.node[pair], memory.row[pair]
            n_stays += uint64(layout.nodes[memory.node[pair]]["left"] != 0)
        if n_stays:
            blend(layout, X, memory.ranking.ranks, stays, n_stays)
        _add_walked(layout, memory, first, stop, n_stays, sums)
        first = stop
    return preloaded


@inlined
def _preload(layout: Layout, tree: uint64) -> float:
    """Reading a large tree once in order is far cheaper than missing the cache on each node."""
    total = 0.0
    for node in range(layout.roots[tree], layout.roots[tree + _ONE], 4):
        total += layout.nodes[uint64(node)]["left"] + layout.values[uint64(node), 0]
    return total


@inlined
def _add_walked(
    layout: Layout, memory: WalkMemory, first: uint64, stop: uint64, n_stays: uint64, sums: Array
) -> None:
    n_rows, width, stays = uint64(len(sums)), uint64(layout.values.shape[1]), memory.stays
    if stop - first == _ONE:  # a split holds zeros, so its blend can come afterwards
        for k in range(width):
            output = uint64(layout.outputs[first]) + k
            for row in range(n_rows):
                sums[row, output] += layout.values[memory.node[row], k]
            for stay in range(n_stays):
                sums[stays.row[stay], output] += stays.blends[stay, k]
        return
    pair = n_seen = uint64(0)
    for tree in range(first, stop):
        for row in range(n_rows):
            node, output = memory.node[pair], uint64(layout.outputs[tree])
            stayed = layout.nodes[node]["left"] != 0
            for k in range(width):
                sums[row, output + k] += (
                    stays.blends[n_seen, k] if stayed else layout.values[node, k]
                )
            pair, n_seen = pair + _ONE, n_seen + uint64(stayed)


class SweepMemory(NamedTuple):
    block: BlockMemory
    stays: Stays
    group_sums: GroupSums


def sweep_memory(layout: Layout, sweep: Sweep) -> SweepMemory:
    stays = new_stays(layout, TOGETHER * BLOCK_ROWS)
    return SweepMemory(new_block(layout, sweep), stays, new_group_sums())


@leaf_kernel
def add_by_sweep(layout: Layout, sweep: Sweep, memory: SweepMemory, X: Array, sums: Array) -> None:
    """As `add_by_walk`, to the last bit."""
    block, stays, group_sums = memory
    n_groups, n_slots = sweep.groups.shape
    for start in range(0, len(X), BLOCK_ROWS):
        rows, block_sums = X[start : start + BLOCK_ROWS], sums[start : start + BLOCK_ROWS]
        n_rows, output, totals = uint64(len(rows)), 0, group_sums.totals
        for row in range(n_rows):
            totals[row] = block_sums[row, 0]
        rank_rows(layout, rows, block.ranking)
        may_stay = make_conditions(layout.lanes, sweep, block, n_rows)
        for group in range(n_groups):
            trees, n_stays = sweep.groups[group], uint64(0)
            for slot in range(uint64(n_slots)):
                sweep_tree(sweep, trees[slot], block, slot, n_rows, may_stay)
                if may_stay:
                    n_stays = list_stays(
                        layout, sweep, trees[slot], block, stays.node, stays.row, n_stays
                    )
                group_sums.first_stay[slot + _ONE] = n_stays
            if n_stays:
                blend(layout, rows, block.ranking.ranks, stays, n_stays)
            for k in range(layout.values.shape[1]):
                wanted = layout.outputs[trees[0]] + k
                for row in range(uint64(0 if wanted == output else len(rows))):
                    block_sums[row, uint64(output)] = totals[row]
                    totals[row] = block_sums[row, uint64(wanted)]
                output = wanted
                leaves = sweep.trees, sweep.leaf_values, sweep.leaf_quarters
                add_group(
                    trees,
                    leaves,
                    block.numbers,
                    stays.row,
                    stays.blends,
                    group_sums,
                    uint64(k),
                    n_rows,
                )
        for row in range(n_rows):
            block_sums[row, uint64(output)] = totals[row]
