"""Add up each row's leaves by the sweep.

It makes the same additions in the same order as the walk, so both give the same bits.
"""

from typing import NamedTuple

from numpy import uint64

from debias.kernel.compiling import leaf_kernel
from debias.kernel.instructions import BLOCK_ROWS
from debias.kernel.layout.ranking import rank_rows
from debias.kernel.layout.tables import Layout
from debias.kernel.sweep.leaf_sums import GroupSums, add_group, new_group_sums
from debias.kernel.sweep.masks import (
    BlockMemory,
    list_stops,
    make_conditions,
    new_block,
    sweep_tree,
)
from debias.kernel.sweep.plan import GROUP_TREES, Sweep
from debias.kernel.walk.averages import Stops, average_leaves, new_stops
from debias.nodes import Array


class SweepMemory(NamedTuple):
    block: BlockMemory
    stops: Stops
    group_sums: GroupSums


def sweep_memory(layout: Layout, sweep: Sweep) -> SweepMemory:
    stops = new_stops(layout, GROUP_TREES * BLOCK_ROWS)
    return SweepMemory(new_block(layout, sweep), stops, new_group_sums())


@leaf_kernel
def add_by_sweep(
    layout: Layout, sweep: Sweep, memory: SweepMemory, X: Array, sums: Array, most_stops: float
) -> int:
    """Add every tree to `sums`, one group of trees at a time, and return the number of rows done.

    It gives up at a block whose rows stop more than `most_stops` times each in the first group.
    """
    block, stops, group_sums = memory
    n_groups, n_slots = sweep.groups.shape
    for start in range(0, len(X), BLOCK_ROWS):
        rows = rank_rows(layout, X[start : start + BLOCK_ROWS], block.ranking)
        block_sums = sums[start : start + BLOCK_ROWS]
        n_rows, output, totals = uint64(len(rows.X)), 0, group_sums.totals
        for row in range(n_rows):
            totals[row] = block_sums[row, 0]
        may_stop = make_conditions(layout.lanes, sweep, block, n_rows) or rows.missing_may_stop
        for group in range(n_groups):
            trees, n_stops = sweep.groups[group], uint64(0)
            for slot in range(uint64(n_slots)):
                tree = trees[slot]
                sweep_tree(sweep, tree, block, slot, rows, may_stop)
                if may_stop:
                    n_stops = list_stops(layout, sweep, tree, block, stops.node, stops.row, n_stops)
                group_sums.first_stop[slot + uint64(1)] = n_stops
            if not group and n_stops > most_stops * n_rows:
                return start
            if n_stops:
                average_leaves(layout, rows, stops, n_stops)
            for k in range(layout.values.shape[1]):
                wanted = layout.outputs[trees[0]] + k  # `totals` holds one output at a time
                for row in range(uint64(0 if wanted == output else len(rows.X))):
                    block_sums[row, uint64(output)] = totals[row]
                    totals[row] = block_sums[row, uint64(wanted)]
                output = wanted
                leaves = sweep.trees, sweep.leaf_values, sweep.leaf_quarters
                stopped = stops.row, stops.averages
                add_group(trees, leaves, block.numbers, stopped, group_sums, uint64(k), n_rows)
        for row in range(n_rows):
            block_sums[row, uint64(output)] = totals[row]
    return len(X)
