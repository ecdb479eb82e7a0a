"""The sweep's last step: from the leaf numbers of a group of trees to each row's total.

Where the processor can, a tree of up to 64 leaves keeps them in registers, and 32 rows look theirs
up at once. Otherwise each row looks its leaves up in memory. The average of a row that stopped at a
split then counts as one more leaf of its tree, and the row gets that leaf's number.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from debias.kernel.compiling import Index, inlined, leaf_helper
from debias.kernel.instructions import (
    BLOCK_ROWS,
    LOOKUP_LEAVES,
    LOOKUP_ROWS,
    add_looked_up,
    has_lookup,
)
from debias.kernel.sweep.plan import GROUP_TREES, MAX_LEAVES, aligned
from debias.nodes import Array

# The size is no power of two, because the tables would then compete for the same cache sets.
_TABLE = uint64(MAX_LEAVES + BLOCK_ROWS + 8)
_ONE, _ROWS, _QUARTERS = uint64(1), uint64(BLOCK_ROWS), uint64(4 * LOOKUP_LEAVES)


class GroupSums(NamedTuple):
    totals: Array  # of each row, for one output
    first_stop: Array  # where each tree's entries start among the stopped rows
    tables: Array  # for each tree of the group: its leaves, and then its averages
    with_averages: Array  # the new total of each stopped row


def new_group_sums() -> GroupSums:
    return GroupSums(
        aligned(BLOCK_ROWS, np.float64),
        np.zeros(GROUP_TREES + 1, np.uint64),
        np.empty(GROUP_TREES * int(_TABLE)),
        np.empty(BLOCK_ROWS),
    )


@leaf_helper
def add_group(
    trees: Array,
    leaves: tuple[Array, Array, Array],
    numbers: Array,
    stopped: tuple[Array, Array],
    memory: GroupSums,
    k: uint64,
    n_rows: uint64,
) -> None:
    """Add column k of the trees' leaves and averages to the totals."""
    (facts, values, quarters), (stopped_rows, averages) = leaves, stopped
    totals, first_stop, tables, with_averages = memory
    n_slots, n_stops = uint64(len(trees)), first_stop[GROUP_TREES]
    looks_up = has_lookup() and len(quarters) > 0 and n_stops * uint64(4) < n_rows

    for slot in range(uint64(n_slots if n_stops or not looks_up else 0)):
        tree, table = facts[trees[slot]], slot * _TABLE
        number, first_leaf = uint64(tree["n_steps"]) + _ONE, uint64(tree["first_leaf"])
        for leaf in range(number):
            tables[table + leaf] = values[k, first_leaf + leaf]
        for stop in range(first_stop[slot], first_stop[slot + _ONE]):
            tables[table + number] = averages[stop, k]
            numbers[slot * _ROWS + stopped_rows[stop]] = number
            number += _ONE
    if not looks_up:
        for row in range(n_rows):
            totals[row] = _total(totals[row], tables, numbers, row)
        return

    # The registers hold no averages, so the few rows that have one are added by themselves.
    for stop in range(n_stops):
        stopped_row = uint64(stopped_rows[stop])
        with_averages[stop] = _total(totals[stopped_row], tables, numbers, stopped_row)
    for slot in range(n_slots):
        table = (k * uint64(len(facts)) + trees[slot]) * _QUARTERS
        for row in range(uint64(0), n_rows, uint64(LOOKUP_ROWS)):
            add_looked_up(totals, row, quarters, table, numbers, slot * _ROWS + row)
    for stop in range(n_stops):
        totals[stopped_rows[stop]] = with_averages[stop]


@inlined
def _total(total: float, tables: Array, numbers: Array, row: Index) -> float:
    for slot in range(uint64(GROUP_TREES)):
        total += tables[slot * _TABLE + numbers[slot * _ROWS + row]]
    return total
