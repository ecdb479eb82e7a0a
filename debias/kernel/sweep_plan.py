"""The tables of the sweep. Offsets count words in the block's array of masks, which holds:

* one empty mask;
* for each lane, the rows whose value is missing, and then for each rank r, the rows above r;
  in a categorical lane, the rows of each rank;
* the derived masks, each made of earlier ones. A split of any kind can be one of those;
* for each node of the tree being swept, the rows that reach it.
"""

from typing import NamedTuple

import numpy as np

from debias.kernel.agreement import BusySplits, terms_of_agreement
from debias.kernel.categories import Listing
from debias.kernel.instructions import LOOKUP_LEAVES, WORDS
from debias.kernel.layout import Layout, Ranks
from debias.nodes import Array, Trees

# Beyond these, the walk is as fast.
MAX_LEAVES, MAX_MASKS, MAX_LEAF_WIDTH = 1024, 2**19, 256
_MAX_LOOKUP_WIDTH = 16
TOGETHER = 8  # trees whose leaves are added in one pass

STEP = np.dtype(
    [
        ("arriving", np.uint32),  # the rows at the split
        ("not_left", np.uint32),  # the rows that go right, or stay in its zone
        ("right", np.uint32),
        ("also_right", np.uint32),  # the missing rows, if they go right
    ]
)
TREE = np.dtype(
    [
        *((name, np.uint32) for name in ("first_step", "n_steps", "first_leaf", "first_plane")),
        ("n_planes", np.uint32),
        ("has_zones", np.uint32),
    ]
)


class Sweep(NamedTuple):
    first_mask: Array  # of each lane; ends with the first derived mask
    first_node_mask: int
    n_agreements: int  # the first derived masks, whose fours are joined by AND
    is_in_zone: Array  # for each of the lanes' masks: whether its lowest rank is inside some zone
    trees: Array  # TREE; ends with one that adds nothing
    steps: Array  # STEP, tree by tree and breadth-first
    step_nodes: Array
    # Lists of masks to be joined by XOR, in fours: those of derived masks, then those of planes.
    terms: Array
    first_term: Array
    leaf_nodes: Array  # tree by tree, from left to right
    leaf_values: Array  # (leaf width, leaves), in that order
    leaf_quarters: Array  # the same for `add_looked_up`; empty if a tree is too large for it
    groups: Array  # (groups, TOGETHER): trees of one output in their order, padded with the last


def suits(trees: Trees) -> bool:
    n_leaves = np.diff(trees.tree_start).max() // 2 + 1
    return bool(1 < n_leaves <= MAX_LEAVES and trees.leaf_width <= MAX_LEAF_WIDTH)


class Derived(NamedTuple):
    """The splits whose conditions are derived masks."""

    listings: list[Listing]
    listing_of: Array  # each categorical split's
    busy: BusySplits


def plan_sweep(trees: Trees, layout: Layout, ranks: Ranks, derived: Derived) -> Sweep | None:
    """None if the model does not suit it."""
    listings, listing_of, busy = derived
    first_mask = np.cumsum(np.append(1, layout.lanes["n_ranks"]), dtype=np.int64)
    # For each busy split the rows that go left, those that go right, and all but the first.
    agreed = first_mask[-1] + np.arange(3 * len(busy.nodes)).reshape(3, -1)
    n_derived = agreed.size + len(listings)
    first_node_mask = int(first_mask[-1]) + n_derived
    if not suits(trees) or first_node_mask > MAX_MASKS:
        return None
    splits = np.flatnonzero(~trees.is_leaf)
    node_mask = first_node_mask + np.arange(trees.n_nodes) - trees.tree_start[trees.tree_of]
    missing = first_mask[ranks.lane[splits]]

    steps = np.zeros(len(splits), STEP)
    steps["arriving"] = node_mask[splits]
    steps["not_left"] = missing + 1 + ranks.left_up_to[splits]
    steps["right"] = missing + 1 + ranks.right_above[splits]
    steps["also_right"] = missing * ~trees.missing_goes_left[splits]
    is_listed = trees.is_categorical[splits]
    steps["not_left"][is_listed] = first_mask[-1] + agreed.size + listing_of
    steps["right"][is_listed], steps["also_right"][is_listed] = steps["not_left"][is_listed], 0
    opened, closed = (
        np.bincount(steps[end], minlength=first_node_mask) for end in ("not_left", "right")
    )
    is_in_zone = np.cumsum(opened - closed) > 0

    lists = [np.array([first_node_mask, left]) for left in agreed[0]]
    # Right go all the rows at the root, but for those of the listed ranks.
    lists += [np.append(first_mask[lane] + listed, first_node_mask) for lane, listed in listings]
    sizes = list(map(len, lists))
    if voters := layout.voters:
        fours, n_voters = terms_of_agreement(trees, voters, busy, ranks, first_mask)
        lists, sizes, is_in_zone[:] = [fours.ravel(), *lists], [*(4 * n_voters), *sizes], True
        is_voted_on, at = np.diff(voters.first)[splits] > 0, np.searchsorted(splits, busy.nodes)
        steps["not_left"][is_voted_on] = first_node_mask
        steps["right"][is_voted_on] = steps["also_right"][is_voted_on] = 0
        steps["right"][at], steps["not_left"][at] = agreed[1:]
    steps.view(np.uint32)[:] *= WORDS

    facts, first_step = np.zeros(trees.n_trees, TREE), np.searchsorted(splits, trees.tree_start)
    facts["first_step"], facts["n_steps"] = first_step[:-1], np.diff(first_step)
    facts["first_leaf"] = first_step[:-1] + np.arange(trees.n_trees)
    facts["n_planes"] = np.frexp(facts["n_steps"])[1]  # the bits of the last leaf's number
    facts["first_plane"] = n_derived + np.cumsum(facts["n_planes"]) - facts["n_planes"]
    facts["has_zones"][trees.tree_of[splits[steps["not_left"] != steps["right"]]]] = 1

    number = _first_leaf_below(trees)
    leaves = np.flatnonzero(trees.is_leaf)
    leaves = leaves[np.argsort(facts["first_leaf"][trees.tree_of[leaves]] + number[leaves])]
    plane, right_child = _terms_of_planes(trees, facts, number)
    all_sizes = np.bincount(plane, minlength=n_derived + int(facts["n_planes"].sum()))
    all_sizes[:n_derived] = sizes
    nothing = np.zeros(1, TREE)  # its one leaf holds -0.0, whose addition changes no bit
    nothing["first_leaf"] = len(leaves)
    facts = np.append(facts, nothing)
    values = np.vstack([trees.value[leaves], np.full(trees.leaf_width, -0.0)]).T.copy()
    return Sweep(
        (first_mask * WORDS).astype(np.uint32),
        first_node_mask * WORDS,
        2 * len(busy.nodes),
        is_in_zone,
        facts,
        steps,
        splits.astype(np.uint32),
        *_in_fours(np.concatenate([*lists, node_mask[right_child]]) * WORDS, all_sizes),
        leaves.astype(np.uint32),
        values,
        _in_quarters(values, facts),
        _groups(trees),
    )


def _in_quarters(values: Array, facts: Array) -> Array:
    """(leaf width, trees, 4, LOOKUP_LEAVES), from the lowest bits of a leaf to the highest."""
    if facts["n_steps"].max() >= LOOKUP_LEAVES or len(values) > _MAX_LOOKUP_WIDTH:
        return np.empty(0, np.uint16)
    leaves = facts["first_leaf"][:, None] + np.arange(LOOKUP_LEAVES)
    quarters = values.take(leaves, axis=1, mode="clip")[..., None].view(np.uint16).swapaxes(2, 3)
    table = aligned(quarters.size, np.uint16)
    table[:] = quarters.ravel()
    return table


def aligned(size: int, dtype: type) -> Array:
    """Zeros that start on a cache line. A vector that straddled two would cost twice."""
    spare: Array = np.zeros(size + 64, dtype)
    start = -spare.ctypes.data % 64 // spare.itemsize
    return spare[start : start + size]


def _in_fours(terms: Array, sizes: Array) -> tuple[Array, Array]:
    """Lists of these sizes, each padded with the empty mask, and the four at which each starts."""
    first_four = np.cumsum(np.append(0, -(-sizes // 4)))
    padded = np.zeros(4 * first_four[-1], np.uint32)
    shifts = 4 * first_four[:-1] - (np.cumsum(sizes) - sizes)
    padded[np.arange(len(terms)) + np.repeat(shifts, sizes)] = terms
    return padded.reshape(-1, 4), first_four.astype(np.uint64)


def _first_leaf_below(trees: Trees) -> Array:
    """With each tree's leaves numbered from left to right."""
    n_leaves, number = np.ones(trees.n_nodes, np.int64), np.zeros(trees.n_nodes, np.int64)
    levels = [(splits, trees.left[splits]) for splits in trees.levels]
    for splits, left in reversed(levels):
        n_leaves[splits] = n_leaves[left] + n_leaves[left + 1]
    for splits, left in levels:
        number[left], number[left + 1] = number[splits], number[splits] + n_leaves[left]
    return number


def _terms_of_planes(trees: Trees, facts: Array, number: Array) -> tuple[Array, Array]:
    """(plane, right child) for each bit of the number that going right flips, in plane order."""
    splits = np.flatnonzero(~trees.is_leaf)
    right = trees.left[splits] + 1
    flipped = number[splits] ^ number[right]
    split, bit = np.nonzero(flipped[:, None] >> np.arange(MAX_LEAVES.bit_length()) & 1)
    plane = facts["first_plane"][trees.tree_of[splits[split]]] + bit
    order = np.argsort(plane, kind="stable")
    return plane[order], right[split[order]]


def _groups(trees: Trees) -> Array:
    """Every output gets its trees in their own order, so that its sum is the walk's."""
    order = np.arange(trees.n_trees)
    if trees.leaf_width == 1:  # wider leaves may overlap in their outputs
        order = np.argsort(trees.tree_output, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(trees.tree_output[order])) + 1)
    padded = [np.append(run, [trees.n_trees] * (-len(run) % TOGETHER)) for run in runs]
    return np.concatenate(padded).astype(np.uint32).reshape(-1, TOGETHER)
