"""Finding rivals, from the range of every feature at every leaf.

Ranges merge up a tree as they do across batches and machines. A feature is a rival where its ranges
in the two children do not overlap. An entry holds the largest value and the largest negated one, so
that both merge by a maximum, and is minus infinity twice until a present value comes.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from debias.kernel.compiling import kernel, leaf_kernel
from debias.nodes import ABSTAINS, Array


class Ranges(NamedTuple):
    """Kernels take these arrays one by one, since Numba 0.59 confuses tuples of two float types."""

    extremes: Array  # (groups, leaves, 2, columns)
    saw_missing: Array  # (groups, leaves, columns)


@leaf_kernel
def widen(
    leaf_extremes: Array, leaf_missing: Array, X: Array, leaves: Array, groups: Array
) -> None:
    """Widen the ranges of each row's leaf in every tree. Leaves are numbered across all trees."""
    for tree in range(len(leaves)):
        for row in range(uint64(len(X))):
            group, leaf = groups[tree, row], leaves[tree, row]
            extremes, saw_missing = leaf_extremes[group, leaf], leaf_missing[group, leaf]
            for column in range(uint64(X.shape[1])):
                x, largest, negated = X[row, column], extremes[0, column], extremes[1, column]
                extremes[0, column] = x if x > largest else largest
                extremes[1, column] = -x if -x > negated else negated
                saw_missing[column] |= x != x


class Branching(NamedTuple):
    roots: Array
    left: Array
    own_column: Array  # -1 unless the split is numeric


class Found(NamedTuple):
    """The arrays of `Rivals`."""

    first: Array
    saw_missing: Array
    candidate: Array
    low: Array
    high: Array
    high_goes_left: Array
    missing_vote: Array


@kernel
def list_rivals(
    leaf_extremes: Array,
    leaf_missing: Array,
    n_groups: int,
    splits: Branching,
    n_candidates: int,
    found: Found,
) -> None:
    """Count the rivals in `found.first`, and list as many as fit. Candidate columns come first."""
    n_columns, largest_tree = leaf_missing.shape[2], np.diff(splits.roots).max()
    extremes = np.empty((largest_tree, 2, n_columns), leaf_extremes.dtype)
    saw_missing = np.empty((largest_tree, n_columns), np.bool_)
    has_rows = np.empty(largest_tree, np.bool_)
    n_leaves = n_rivals = 0
    for tree in range(len(splits.roots) - 1):
        root, n_nodes = splits.roots[tree], splits.roots[tree + 1] - splits.roots[tree]
        leaf = n_leaves = n_leaves + n_nodes // 2 + 1
        for node in range(n_nodes - 1, -1, -1):
            left = splits.left[root + node] - root
            if left < 0:
                leaf -= 1
                # With one group, it is merged with itself.
                a, b = leaf_extremes[0, leaf], leaf_extremes[n_groups - 1, leaf]
                c, d = leaf_missing[0, leaf], leaf_missing[n_groups - 1, leaf]
            else:
                a, b = extremes[left], extremes[left + 1]
                c, d = saw_missing[left], saw_missing[left + 1]
            for column in range(uint64(n_columns)):
                extremes[node, 0, column] = max(a[0, column], b[0, column])
                extremes[node, 1, column] = max(a[1, column], b[1, column])
                saw_missing[node, column] = c[column] | d[column]
            has_rows[node] = saw_missing[node, 0] or extremes[node, 0, 0] >= -extremes[node, 1, 0]

        for node in range(n_nodes):
            own, left = splits.own_column[root + node], splits.left[root + node] - root
            found.first[root + node] = n_rivals
            found.saw_missing[root + node] = own >= 0 and saw_missing[node, own]
            right = left + 1
            if own < 0 or not (has_rows[left] and has_rows[right]):
                continue
            for column in range(n_candidates):
                left_high, left_low = extremes[left, 0, column], -extremes[left, 1, column]
                right_high, right_low = extremes[right, 0, column], -extremes[right, 1, column]
                lacks_left, lacks_right = saw_missing[left, column], saw_missing[right, column]
                has_left, has_right = left_low <= left_high, right_low <= right_high
                is_apart = left_high < right_low or right_high < left_low or has_left != has_right
                if column == own or (lacks_left and lacks_right) or not is_apart:
                    continue
                if n_rivals < len(found.candidate):
                    if has_left and has_right:
                        goes_left = right_high < left_low
                        low, high = (right_high, left_low) if goes_left else (left_high, right_low)
                        found.low[n_rivals], found.high[n_rivals] = low, high
                    else:
                        goes_left = has_left
                        found.low[n_rivals] = found.high[n_rivals] = np.nan
                    found.candidate[n_rivals], found.high_goes_left[n_rivals] = column, goes_left
                    vote = 0 if lacks_left else 1 if lacks_right else ABSTAINS
                    found.missing_vote[n_rivals] = vote
                n_rivals += 1
    found.first[-1] = n_rivals
