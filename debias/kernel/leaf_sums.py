"""The sweep's last step: from the leaf numbers of a group of trees to each row's total.

Where the processor can, a tree of up to 64 leaves keeps them in registers, and 32 rows look theirs
up at once. Otherwise each row looks its leaves up in memory. A blend is then one more leaf of its
tree, to which its row's number points.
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
from debias.kernel.sweep_plan import MAX_LEAVES, TOGETHER, aligned
from debias.nodes import Array

# Off a power of two, or the tables would share cache sets.
_TABLE = uint64(MAX_LEAVES + BLOCK_ROWS + 8)
_ONE, _ROWS, _QUARTERS = uint64(1), uint64(BLOCK_ROWS), uint64(4 * LOOKUP_LEAVES)


class GroupSums(NamedTuple):
    totals: Array  # the sums of one output, side by side
    first_stay: Array  # of each tree of the group
    tables: Array  # for each tree of the group: its leaves, and then its blends
    with_blends: Array


def new_group_sums() -> GroupSums:
    return GroupSums(
        aligned(BLOCK_ROWS, np.float64),
        np.zeros(TOGETHER + 1, np.uint64),
        np.empty(TOGETHER * int(_TABLE)),
        np.empty(BLOCK_ROWS),
    )


@leaf_helper
def add_group(
    trees: Array,
    leaves: tuple[Array, Array, Array],
    numbers: Array,
    stayed_rows: Array,
    blends: Array,
    memory: GroupSums,
    k: uint64,
    n_rows: uint64,
) -> None:
    """Add column k of the trees' leaves and blends to the totals."""
    facts, values, quarters = leaves
    totals, first_stay, tables, with_blends = memory
    n_slots, n_stays = uint64(len(trees)), first_stay[TOGETHER]
    looks_up = has_lookup() and len(quarters) > 0 and n_stays * uint64(4) < n_rows

    for slot in range(uint64(n_slots if n_stays or not looks_up else 0)):
        tree, table = facts[trees[slot]], slot * _TABLE
        number, first_leaf = uint64(tree["n_steps"]) + _ONE, uint64(tree["first_leaf"])
        for leaf in range(number):
            tables[table + leaf] = values[k, first_leaf + leaf]
        for stay in range(first_stay[slot], first_stay[slot + _ONE]):
            tables[table + number] = blends[stay, k]
            numbers[slot * _ROWS + stayed_rows[stay]] = number
            number += _ONE
    if not looks_up:
        for row in range(n_rows):
            totals[row] = _total(totals[row], tables, numbers, row)
        return

    # The registers hold no blends, so the few rows that have one are added by themselves.
    for stay in range(n_stays):
        with_blends[stay] = _total(
            totals[stayed_rows[stay]], tables, numbers, uint64(stayed_rows[stay])
        )
    for slot in range(n_slots):
        table = (k * uint64(len(facts)) + trees[slot]) * _QUARTERS
        for row in range(uint64(0), n_rows, uint64(LOOKUP_ROWS)):
            add_looked_up(totals, row, quarters, table, numbers, slot * _ROWS + row)
    for stay in range(n_stays):
        totals[stayed_rows[stay]] = with_blends[stay]


@inlined
def _total(total: float, tables: Array, numbers: Array, row: Index) -> float:
    for slot in range(uint64(TOGETHER)):
        total += tables[slot * _TABLE + numbers[slot * _ROWS + row]]
    return total
