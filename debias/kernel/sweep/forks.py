"""Add up the leaves of rows that stop at many splits, as rows with missing values do.

The sweep hands each stopped row to the walk, which is slow once most rows stop. So this kernel
first finds, for every node and row, the *end*: the leaf or the split at which the row next stops
from that node on. A row that forks then needs just one look-up for each branch.

It averages from the leaves up, as the walk does, so both give the same bits.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from debias.kernel.compiling import inlined, leaf_helper, leaf_kernel
from debias.kernel.instructions import (
    BLOCK_ROWS,
    WORDS,
    choose_ends,
    either,
    fill_ends,
    load,
    store,
)
from debias.kernel.layout.ranking import rank_rows
from debias.kernel.layout.tables import Layout
from debias.kernel.sweep.masks import BlockMemory, make_conditions
from debias.kernel.sweep.plan import Sweep, aligned
from debias.kernel.weights import fork_weight
from debias.nodes import Array

_PARENT_SHIFT, _ROW_SHIFT = uint64(32), uint64(16)
MAX_NODES = 256  # in a tree, so that an end is one byte; lists are faster for larger trees
_ONE, _WORDS, _BITS, _ROWS = uint64(1), uint64(WORDS), uint64(64), uint64(BLOCK_ROWS)


class ForkMemory(NamedTuple):
    ends: Array  # for each node of one tree, and each row; nodes are numbered within the tree
    sides: Array  # two masks for one split: the rows that go right, and those that stop unless so
    # A work list for one tree. It starts with one entry for each row, and goes on with the forks.
    forks: Array  # each packs the entry that it continues, its row and its split, for one store
    share: Array  # the weight of the branch that leads to it
    value: Array


def fork_memory(layout: Layout) -> ForkMemory:
    n_nodes = layout.largest_tree
    capacity = BLOCK_ROWS * (n_nodes // 2 + 1) + 1  # every row may fork at every split
    return ForkMemory(
        aligned(n_nodes * BLOCK_ROWS, np.uint8),
        aligned(2 * WORDS, np.uint64),
        *(np.empty(capacity, kind) for kind in (np.uint64, float, float)),
    )


@leaf_kernel
def add_with_forks(
    layout: Layout, sweep: Sweep, block: BlockMemory, memory: ForkMemory, X: Array, sums: Array
) -> None:
    """Add every tree to `sums`. Each leaf must hold a single value, and no split have rivals."""
    for start in range(0, len(X), BLOCK_ROWS):
        rows = rank_rows(layout, X[start : start + BLOCK_ROWS], block.ranking)
        block_sums, n_rows = sums[start : start + BLOCK_ROWS], uint64(len(rows.X))
        make_conditions(layout.lanes, sweep, block, n_rows)
        for tree in range(uint64(len(layout.outputs))):
            _find_ends(layout, sweep, uint64(tree), block.masks, memory, n_rows)
            _average_leaves(layout, uint64(tree), rows.X, memory)
            output = uint64(layout.outputs[tree])
            for row in range(n_rows):
                block_sums[row, output] += memory.value[row]


@inlined
def _find_ends(
    layout: Layout, sweep: Sweep, tree: uint64, masks: Array, memory: ForkMemory, n_rows: uint64
) -> None:
    """Fill `memory.ends` from the leaves up. A split's end is itself, or that of a child."""
    ends, sides, facts = memory.ends, memory.sides, sweep.trees[tree]
    root, index = uint64(layout.roots[tree]), uint64(facts["first_step"]) + facts["n_steps"]
    node, n_words = uint64(layout.roots[tree + _ONE]) - root, (n_rows + _BITS - _ONE) // _BITS
    while node:
        node -= _ONE
        left, line = uint64(layout.nodes[root + node]["left"]), node * _ROWS
        if not left:
            for word in range(n_words):
                fill_ends(ends, line + word * _BITS, node)
            continue
        index -= _ONE
        step, of_left = sweep.steps[index], (left - root) * _ROWS
        stopping = either(load(masks, step["stopping"]), load(masks, sweep.also_stopping[index]))
        store(sides, 0, either(load(masks, step["right"]), load(masks, step["also_right"])))
        store(sides, WORDS, stopping)
        for word in range(n_words):
            row = word * _BITS
            choose_ends(ends, line + row, of_left + row, node, sides[word], sides[_WORDS + word])


@leaf_helper
def _average_leaves(layout: Layout, tree: uint64, X: Array, memory: ForkMemory) -> None:
    """Fill each row's `memory.value`. A split's value is zero until its fork is added to it."""
    ends, root, n_rows = memory.ends, uint64(layout.roots[tree]), uint64(len(X))
    nodes, values, length = layout.nodes[root:], layout.values[root:].flat, n_rows
    forks, shares, sums = memory.forks, memory.share, memory.value
    for row in range(n_rows):
        end = ends[row]
        sums[row] = values[end]
        forks[length], shares[length] = row << _PARENT_SHIFT | row << _ROW_SHIFT | end, 1.0
        length += uint64(nodes[end]["left"] != 0)
    done = n_rows
    while done < length:
        at, split = uint64(np.uint16(forks[done] >> _ROW_SHIFT)), np.uint8(forks[done])
        right, value = fork_weight(layout.weights, X, root + split, at), -0.0
        of_left = (uint64(nodes[split]["left"]) - root) * _ROWS + at
        for side in range(2):
            share, end = right if side else 1.0 - right, ends[of_left + uint64(side) * _ROWS]
            value += share * values[end]
            forks[length], shares[length] = done << _PARENT_SHIFT | at << _ROW_SHIFT | end, share
            length += uint64((nodes[end]["left"] != 0) & (share > 0.0))
        sums[done], done = value, done + _ONE
    while done > n_rows:
        done -= _ONE
        sums[forks[done] >> _PARENT_SHIFT] += shares[done] * sums[done]
