"""The sweep: visit every split once, and move a block of 512 rows with one bit for each.

1. *Conditions.* Each cut of each feature gets the mask of the rows above it. Splits share these.
2. *Trees.* A node's mask holds the rows that reach it, so a child's is an AND with a condition.
   A row whose weight may be a fraction reaches neither child: it stops, and the walk takes it on.
3. *Leaf numbers.* Count the leaves from the left. Going right changes the number of the first leaf
   below by a fixed XOR. So bit j of every row's number, a *plane*, is the XOR of a fixed list of
   right children's masks.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from debias.kernel.compiling import Index, inlined, leaf_helper
from debias.kernel.instructions import (
    BLOCK_ROWS,
    WORDS,
    both,
    either,
    load,
    lowest_bit,
    no_rows,
    occupied_words,
    prefetch,
    shift_in,
    store,
    store_numbers,
    toggled,
    without,
    zero_bytes,
)
from debias.kernel.layout.ranking import RankedRows, Ranking, new_ranking
from debias.kernel.layout.tables import Layout
from debias.kernel.sweep.plan import GROUP_TREES, MAX_LEAVES, Sweep, aligned
from debias.nodes import Array

_ONE, _WORDS, _BITS = uint64(1), uint64(WORDS), uint64(64)


class BlockMemory(NamedTuple):
    """Working memory for one block of rows."""

    ranking: Ranking
    masks: Array  # as plan.py describes
    at_rank: Array  # for one lane, the rows of each rank; empty between uses
    planes: Array
    stop_words: Array  # a byte for each split of one tree: which words hold a stopped row
    stop_words_by_8: Array  # the same memory
    numbers: Array  # of each row's leaf, for GROUP_TREES trees


def new_block(layout: Layout, sweep: Sweep) -> BlockMemory:
    stop_words = np.zeros(MAX_LEAVES, np.uint8)
    return BlockMemory(
        new_ranking(layout, BLOCK_ROWS),
        aligned(sweep.first_node_mask + layout.largest_tree * WORDS, np.uint64),
        aligned(int(layout.lanes["n_ranks"].max()) * WORDS, np.uint64),
        aligned(16 * WORDS, np.uint64),
        stop_words,
        stop_words.view("<u8"),
        aligned(GROUP_TREES * BLOCK_ROWS, np.uint16),
    )


@leaf_helper
def make_conditions(lanes: Array, sweep: Sweep, block: BlockMemory, n_rows: uint64) -> bool:
    """Make the masks of all conditions, and tell whether any present value may stop its row.

    The ranks beyond `n_rows` are left over from an earlier block, and reach no node.
    """
    masks, at_rank, n_lanes = block.masks, block.at_rank, uint64(len(sweep.first_mask) - 1)
    n_words = (n_rows + _BITS - _ONE) // _BITS
    stopping = no_rows()
    for lane in range(n_lanes):
        # Word by word, so that rows of one rank do not wait for each other's stores.
        for bit in range(_BITS):
            for word in range(n_words):
                rank = block.ranking.ranks[(word * _BITS + bit) * n_lanes + lane]
                at_rank[rank * _WORDS + word] |= _ONE << bit
        first, above = uint64(sweep.first_mask[lane]), no_rows()
        at = uint64(sweep.first_mask[lane + _ONE]) - first
        is_ordered = not lanes[lane]["is_categorical"]
        while at:  # from the highest rank down to the missing rows
            at -= _WORDS
            rows = load(at_rank, at)
            above = either(above, rows) if at and is_ordered else rows
            can_stop = sweep.can_stop[(first + at) // _WORDS]
            stopping = either(stopping, rows) if can_stop else stopping
            store(masks, first + at, above)
            store(at_rank, at, no_rows())

    root, first = uint64(sweep.first_node_mask), uint64(sweep.first_mask[n_lanes])
    store(masks, root, no_rows())
    for word in range(n_words):
        masks[root + word] = ~uint64(0) >> (_BITS - min(n_rows - word * _BITS, _BITS))
    for index in range(uint64(sweep.n_unanimous)):
        unanimous = load(masks, root)
        for four in range(sweep.first_term[index], sweep.first_term[index + _ONE]):
            unanimous = both(unanimous, _xor_of_four(sweep.terms, masks, four))
        store(masks, first + index * _WORDS, unanimous)
    for index in range(uint64(sweep.n_unanimous), (root - first) // _WORDS):
        store(masks, first + index * _WORDS, _xor_of_list(sweep, masks, index))
    return bool(occupied_words(both(stopping, load(masks, root))))


@inlined
def _xor_of_list(sweep: Sweep, masks: Array, index: Index) -> Any:
    joined = no_rows()
    for four in range(sweep.first_term[index], sweep.first_term[index + _ONE]):
        joined = toggled(joined, _xor_of_four(sweep.terms, masks, four))
    return joined


@inlined
def _xor_of_four(terms: Array, masks: Array, four: Index) -> Any:
    first = toggled(load(masks, terms[four, 0]), load(masks, terms[four, 1]))
    return toggled(first, toggled(load(masks, terms[four, 2]), load(masks, terms[four, 3])))


@inlined
def sweep_tree(
    sweep: Sweep, tree: np.uint32, block: BlockMemory, slot: Index, rows: RankedRows, may_stop: bool
) -> None:
    """Write each row's leaf number to a slot of `numbers`. It is arbitrary for a stopped row."""
    facts, masks, planes = sweep.trees[tree], block.masks, block.planes
    first_step, child = uint64(facts["first_step"]), uint64(sweep.first_node_mask) + _WORDS
    has_stops = (may_stop and facts["has_zones"] != 0) or rows.missing_may_stop
    for index in range(uint64(facts["n_steps"])):
        step = sweep.steps[first_step + index]
        arriving, missing = load(masks, step["arriving"]), load(masks, step["also_right"])
        right = both(arriving, either(load(masks, step["right"]), missing))
        left = without(arriving, right)
        if has_stops:
            stopping = load(masks, step["stopping"])
            if rows.missing_may_stop:
                stopping = either(stopping, load(masks, sweep.also_stopping[first_step + index]))
            inside = both(left, stopping)
            left, block.stop_words[index] = without(left, inside), occupied_words(inside)
        store(masks, child, left)
        store(masks, child + _WORDS, right)
        child += _WORDS + _WORDS

    n_planes = uint64(facts["n_planes"])
    for plane in range(n_planes):
        store(planes, plane * _WORDS, _xor_of_list(sweep, masks, facts["first_plane"] + plane))
    for word in range((uint64(len(rows.X)) + _BITS - _ONE) // _BITS):
        high, low, bit = zero_bytes(), zero_bytes(), n_planes
        while bit > uint64(8):
            bit -= _ONE
            high = shift_in(high, planes[bit * _WORDS + word])
        while bit:
            bit -= _ONE
            low = shift_in(low, planes[bit * _WORDS + word])
        store_numbers(block.numbers, slot * uint64(BLOCK_ROWS) + word * _BITS, high, low)


@inlined
def list_stops(
    layout: Layout,
    sweep: Sweep,
    tree: np.uint32,
    block: BlockMemory,
    nodes: Array,
    rows: Array,
    n: uint64,
) -> uint64:
    """After `sweep_tree`, append each row that stopped, and its split. Returns the new length."""
    facts, masks = sweep.trees[tree], block.masks
    for eight in range((uint64(facts["n_steps"]) + uint64(7)) >> uint64(3)):
        stop_words, block.stop_words_by_8[eight] = block.stop_words_by_8[eight], 0
        while stop_words:
            place = eight * _BITS + lowest_bit(stop_words)
            stop_words &= stop_words - _ONE
            index, word = place // _WORDS, place % _WORDS
            step = facts["first_step"] + index
            left = uint64(sweep.first_node_mask) + (index + index + _ONE) * _WORDS + word
            arriving = masks[sweep.steps[step]["arriving"] + word]
            inside = arriving ^ masks[left] ^ masks[left + _WORDS]
            node, child = sweep.step_nodes[step], uint64(layout.roots[tree]) + index + index + _ONE
            # The walk will soon want these, and the sweep has pushed them out of the cache.
            prefetch(layout.weights.rules, node)
            prefetch(layout.nodes, node)
            prefetch(layout.nodes, child)
            prefetch(layout.values, child * uint64(layout.values.shape[1]))
            while inside:
                nodes[n], rows[n] = node, word * _BITS + lowest_bit(inside)
                inside, n = inside & (inside - _ONE), n + _ONE
    return n
