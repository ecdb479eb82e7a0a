"""The sweep: visit every split once, and move a block of 512 rows with one bit for each.

1. *Conditions.* For each cut of each lane, the mask of the rows above it. Many splits share one.
2. *Trees.* A node's mask holds the rows that reach it, so a child's is an AND with a condition.
   The rows inside a zone reach neither child: they stay, and the walk takes them on.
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
    held_words,
    load,
    lowest_bit,
    no_rows,
    prefetch,
    shift_in,
    store,
    store_numbers,
    toggled,
    without,
    zero_bytes,
)
from debias.kernel.layout import Layout
from debias.kernel.ranking import Ranking, new_ranking
from debias.kernel.sweep_plan import MAX_LEAVES, TOGETHER, Sweep, aligned
from debias.nodes import Array

_ONE, _WORDS, _BITS = uint64(1), uint64(WORDS), uint64(64)


class BlockMemory(NamedTuple):
    """Working memory for one block of rows."""

    ranking: Ranking
    masks: Array  # as sweep_plan.py describes
    at_rank: Array  # for one lane, the rows of each rank; empty between uses
    planes: Array
    held: Array  # for each split of one tree, a byte: which words hold a row inside its zone
    held_by_eight: Array  # the same memory
    numbers: Array  # of each row's leaf, for TOGETHER trees


def new_block(layout: Layout, sweep: Sweep) -> BlockMemory:
    held = np.zeros(MAX_LEAVES, np.uint8)
    return BlockMemory(
        new_ranking(layout, BLOCK_ROWS),
        aligned(sweep.first_node_mask + layout.largest_tree * WORDS, np.uint64),
        aligned(int(layout.lanes["n_ranks"].max()) * WORDS, np.uint64),
        aligned(16 * WORDS, np.uint64),
        held,
        held.view("<u8"),
        aligned(TOGETHER * BLOCK_ROWS, np.uint16),
    )


@leaf_helper
def make_conditions(lanes: Array, sweep: Sweep, block: BlockMemory, n_rows: uint64) -> bool:
    """From the block's ranks. Returns whether any row has a value inside any zone.

    The ranks beyond `n_rows` are an earlier block's, and reach no node.
    """
    masks, at_rank, n_lanes = block.masks, block.at_rank, uint64(len(sweep.first_mask) - 1)
    n_words = (n_rows + _BITS - _ONE) // _BITS
    in_zones = no_rows()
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
            in_zones = (
                either(in_zones, rows) if sweep.is_in_zone[(first + at) // _WORDS] else in_zones
            )
            store(masks, first + at, above)
            store(at_rank, at, no_rows())

    root, first = uint64(sweep.first_node_mask), uint64(sweep.first_mask[n_lanes])
    store(masks, root, no_rows())
    for word in range(n_words):
        masks[root + word] = ~uint64(0) >> (_BITS - min(n_rows - word * _BITS, _BITS))
    for index in range(uint64(sweep.n_agreements)):
        agreed = load(masks, root)
        for four in range(sweep.first_term[index], sweep.first_term[index + _ONE]):
            agreed = both(agreed, _four(sweep.terms, masks, four))
        store(masks, first + index * _WORDS, agreed)
    for index in range(uint64(sweep.n_agreements), (root - first) // _WORDS):
        _join(sweep.terms, sweep.first_term, masks, index, masks, first + index * _WORDS)
    return bool(held_words(both(in_zones, load(masks, root))))


@inlined
def _join(
    terms: Array, first_term: Array, masks: Array, index: Index, out: Array, start: Index
) -> None:
    joined = no_rows()
    for four in range(first_term[index], first_term[index + _ONE]):
        joined = toggled(joined, _four(terms, masks, four))
    store(out, start, joined)


@inlined
def _four(terms: Array, masks: Array, four: Index) -> Any:
    first = toggled(load(masks, terms[four, 0]), load(masks, terms[four, 1]))
    return toggled(first, toggled(load(masks, terms[four, 2]), load(masks, terms[four, 3])))


@inlined
def sweep_tree(
    sweep: Sweep, tree: np.uint32, block: BlockMemory, slot: Index, n_rows: uint64, may_stay: bool
) -> None:
    """Write each row's leaf number to a slot of `numbers`. It is arbitrary if the row stays."""
    facts, masks, planes = sweep.trees[tree], block.masks, block.planes
    first_step, child = uint64(facts["first_step"]), uint64(sweep.first_node_mask) + _WORDS
    has_zones = may_stay and facts["has_zones"] != 0
    for index in range(uint64(facts["n_steps"])):
        step = sweep.steps[first_step + index]
        arriving, missing = load(masks, step["arriving"]), load(masks, step["also_right"])
        right = both(arriving, either(load(masks, step["right"]), missing))
        left = without(arriving, right)
        if has_zones:
            inside = both(left, load(masks, step["not_left"]))
            left, block.held[index] = without(left, inside), held_words(inside)
        store(masks, child, left)
        store(masks, child + _WORDS, right)
        child += _WORDS + _WORDS

    n_planes = uint64(facts["n_planes"])
    for plane in range(n_planes):
        _join(
            sweep.terms,
            sweep.first_term,
            masks,
            facts["first_plane"] + plane,
            planes,
            plane * _WORDS,
        )
    for word in range((n_rows + _BITS - _ONE) // _BITS):
        high, low, bit = zero_bytes(), zero_bytes(), n_planes
        while bit > uint64(8):
            bit -= _ONE
            high = shift_in(high, planes[bit * _WORDS + word])
        while bit:
            bit -= _ONE
            low = shift_in(low, planes[bit * _WORDS + word])
        store_numbers(block.numbers, slot * uint64(BLOCK_ROWS) + word * _BITS, high, low)


@inlined
def list_stays(
    layout: Layout,
    sweep: Sweep,
    tree: np.uint32,
    block: BlockMemory,
    nodes: Array,
    rows: Array,
    n: uint64,
) -> uint64:
    """After `sweep_tree`, append each row that stayed, with its split. Returns the new length."""
    facts, masks = sweep.trees[tree], block.masks
    for eight in range((uint64(facts["n_steps"]) + uint64(7)) >> uint64(3)):
        held, block.held_by_eight[eight] = block.held_by_eight[eight], 0
        while held:
            place = eight * _BITS + lowest_bit(held)
            held &= held - _ONE
            index, word = place // _WORDS, place % _WORDS
            step = facts["first_step"] + index
            left = uint64(sweep.first_node_mask) + (index + index + _ONE) * _WORDS + word
            inside = (
                masks[sweep.steps[step]["arriving"] + word] ^ masks[left] ^ masks[left + _WORDS]
            )
            node, child = sweep.step_nodes[step], uint64(layout.roots[tree]) + index + index + _ONE
            # The walk will soon want these, and the sweep has pushed them out of the cache.
            prefetch(layout.splits, node)
            prefetch(layout.nodes, node)
            prefetch(layout.nodes, child)
            prefetch(layout.values, child * uint64(layout.values.shape[1]))
            while inside:
                nodes[n], rows[n] = node, word * _BITS + lowest_bit(inside)
                inside, n = inside & (inside - _ONE), n + _ONE
    return n
