"""The tables that the walk and the sweep read. They are derived from the split rules."""

from typing import NamedTuple

import numpy as np

from debias.kernel.layout.lanes import RankBounds
from debias.kernel.weights import PackedRules
from debias.nodes import Array, SplitRules, is_fraction

EVERY_RANK = np.uint32(2**32 - 1)
MISSING_GOES_RIGHT, CATEGORICAL = 1, 2  # a node's `kind`, which is otherwise 0


class Layout(NamedTuple):
    """Where a field is None, Numba compiles a walk that does not test for it."""

    lanes: Array  # these three turn values into ranks, as lanes.py describes
    cuts: Array
    buckets: Array
    nodes: Array  # as `walk_nodes` describes
    weights: PackedRules  # for the rows that stop at a split
    category_goes_right: Array | None  # one bit for each rank of each distinct categorical split
    category_stops: Array | None
    missing_can_stop: bool | None  # True if a missing value stops at some split
    values: Array
    roots: Array  # ends with the number of nodes
    outputs: Array
    largest_tree: int  # in nodes


def walk_nodes(rules: SplitRules, bounds: RankBounds, first_category_byte: Array) -> Array:
    """Encode each node for the walk. `first_category_byte` has one entry a categorical split.

    A row goes left if its rank is below `n_left`, right if it is above `last_stop`, and otherwise
    stops. A missing value has the rank 0, and goes right if `kind` says so. Every rank stops at a
    leaf, where `left` is 0, and at a split with rivals. At a categorical split, `n_left` is where
    its bits start in the layout's tables.
    """
    trees, fields = rules.trees, [(name, np.uint32) for name in ("n_left", "last_stop", "left")]
    small_fields = [("lane", bounds.lane.dtype), ("kind", np.uint8), ("missing_stops", np.uint8)]
    nodes = np.empty(trees.n_nodes, np.dtype([*fields, *small_fields], align=True))
    left_up_to, right_above = bounds.left_up_to[: len(nodes)], bounds.right_above[: len(nodes)]
    nodes["n_left"] = (left_up_to + 1) * trees.is_numeric
    nodes["last_stop"] = right_above | EVERY_RANK * trees.is_leaf
    nodes["left"] = np.maximum(trees.left, 0)
    nodes["lane"] = bounds.lane[: len(nodes)]
    nodes["kind"] = MISSING_GOES_RIGHT * (trees.is_numeric & (rules.missing_weight == 1))
    nodes["missing_stops"] = is_fraction(rules.missing_weight) & ~trees.is_leaf
    nodes["kind"][trees.is_categorical] = CATEGORICAL
    nodes["n_left"][trees.is_categorical] = first_category_byte
    if rules.rivals:
        has_rivals = np.diff(rules.rivals.first) > 0
        for name, value in (("n_left", 0), ("last_stop", EVERY_RANK), ("kind", 0)):
            nodes[name][has_rivals] = value
    return nodes
