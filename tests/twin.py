"""Slow and obvious twins of the kernels: one row, one tree and one node at a time."""

import math
from collections import defaultdict

import numpy as np

from debias.nodes import ZERO_BAND, MissingRule


def is_missing(trees, node, x):
    zero_is_missing = trees.missing_rule[node] == MissingRule.NAN_AND_ZERO
    return math.isnan(x) or (zero_is_missing and abs(x) <= ZERO_BAND)


def native_side(trees, node, x):
    """0 for left and 1 for right, as the source library decides."""
    if is_missing(trees, node, x):
        return 0 if trees.missing_goes_left[node] else 1
    if trees.is_categorical[node]:
        return 0 if np.floor(x) in trees.categories_of(node).tolist() else 1
    if x == trees.threshold[node]:
        return 0 if trees.equal_goes_left[node] else 1
    return 0 if x < trees.threshold[node] else 1


def right_share(trees, zones, node, x, inside):
    if inside == "native" or trees.is_categorical[node] or is_missing(trees, node, x):
        return native_side(trees, node, x)
    if x <= zones.left_up_to[node]:
        return 0
    if not x <= zones.right_above[node]:
        return 1
    if inside != "branches":
        return ("left", "right").index(inside)
    low, high = zones.low[node], zones.high[node]
    return 0.5 if math.isnan(low) else (x - low) / (high - low)


def leaves(trees, zones, node, row, inside):
    """{leaf: weight} below a node."""
    if trees.left[node] < 0:
        return {node: 1.0}
    share = right_share(trees, zones, node, row[trees.feature[node]], inside)
    found = {}
    for child, weight in ((trees.left[node], 1 - share), (trees.left[node] + 1, share)):
        if weight:
            below = leaves(trees, zones, child, row, inside)
            found |= {leaf: weight * part for leaf, part in below.items()}
    return found


def tree_leaves(trees, zones, tree, row, method):
    root = trees.tree_start[tree]
    if method == "operators":
        found = defaultdict(float)
        for side in ("left", "right"):
            (leaf,) = leaves(trees, zones, root, row, side)
            found[leaf] += 0.5
        return found
    if method == "alternate":
        turn = (trees.tree_output[:tree] == trees.tree_output[tree]).sum()
        method = ("left", "right")[turn % 2]
    return leaves(trees, zones, root, row, method)


def sums(trees, zones, X, method, n_outputs):
    result = np.zeros((len(X), n_outputs))
    for index, row in enumerate(X):
        for tree, output in enumerate(trees.tree_output):
            for leaf, weight in tree_leaves(trees, zones, tree, row, method).items():
                result[index, output : output + trees.leaf_width] += weight * trees.value[leaf]
    return result


def rows_at_nodes(trees, tree, X):
    """{node: indices of the rows that the source sends through it}."""
    through = defaultdict(list)
    for index, row in enumerate(X):
        node = trees.tree_start[tree]
        through[node].append(index)
        while trees.left[node] >= 0:
            node = trees.left[node] + native_side(trees, node, row[trees.feature[node]])
            through[node].append(index)
    return through


def gap_ends(trees, tree, X):
    """{split: (largest value that went left, smallest that went right)}; NaN if there is none."""
    through, ends = rows_at_nodes(trees, tree, X), {}
    for node in [node for node in through if trees.is_numeric[node]]:
        sides = []
        for child in (trees.left[node], trees.left[node] + 1):
            values = X[through[child], trees.feature[node]]
            if trees.missing_rule[node] == MissingRule.NAN_AS_ZERO:
                values = np.nan_to_num(values)
            sides.append([x for x in values if not is_missing(trees, node, x)])
        ends[node] = max(sides[0], default=math.nan), min(sides[1], default=math.nan)
    return ends
