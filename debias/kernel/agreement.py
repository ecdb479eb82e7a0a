"""Splits with rivals that many rows reach, as where a column is there twice.

If all those rows stayed, the sweep would gain nothing. So it lets a row pass wherever the split and
all its rivals send it the same way, which is an AND of one condition for each voter.
"""

from typing import NamedTuple

import numpy as np

from debias.kernel.layout import Ranks
from debias.kernel.votes import Voters
from debias.nodes import Array, Trees
from debias.zones.rivals import ABSTAINS

_VOTERS_A_STAY = 2000  # whose conditions cost as much as if all rows stayed on one split


class BusySplits(NamedTuple):
    nodes: Array
    rivals: Array  # theirs, in order


def busy_splits(trees: Trees, voters: Voters) -> BusySplits:
    weight = np.where(trees.is_leaf, np.nan_to_num(trees.count, nan=1.0), 0)
    for splits in reversed(trees.levels):
        weight[splits] = weight[trees.left[splits]] + weight[trees.left[splits] + 1]
    n_rivals, at_root = np.diff(voters.first), weight[trees.tree_start[trees.tree_of]]
    is_busy = (n_rivals > 0) & (weight * _VOTERS_A_STAY >= at_root * (n_rivals + 1))
    return BusySplits(np.flatnonzero(is_busy), np.flatnonzero(np.repeat(is_busy, n_rivals)))


def terms_of_agreement(
    trees: Trees, voters: Voters, busy: BusySplits, ranks: Ranks, first_mask: Array
) -> tuple[Array, Array]:
    """Four masks for each voter, whose XOR is the rows that it surely sends to one side.

    They come as a list for each node's left side, and then for each node's right. Returns the
    fours, and how many each list has. `ranks` has the nodes, and then `busy.rivals`.
    """
    nodes, rivals = busy
    n_rivals = np.diff(voters.first)[nodes]
    questions = np.append(nodes, trees.n_nodes + np.arange(len(rivals)))
    order = np.argsort(np.append(nodes, np.repeat(nodes, n_rivals)), kind="stable")
    own_vote = np.where(voters.saw_missing[nodes], ~trees.missing_goes_left[nodes], ABSTAINS)
    missing_vote = np.append(own_vote, voters.missing_vote[rivals])
    high_side = np.append(np.ones(len(nodes), np.bool_), ~voters.high_goes_left[rivals])

    missing, nothing = first_mask[ranks.lane[questions]], np.zeros(len(questions), np.int64)
    low = np.stack([missing + 1, missing + 1 + ranks.left_up_to[questions]])
    high = np.stack([nothing, missing + 1 + ranks.right_above[questions]])
    fours = [
        np.vstack(
            [np.where(high_side == side, high, low), missing * (missing_vote == side), nothing]
        )
        for side in (0, 1)
    ]
    return np.vstack([terms.T[order] for terms in fours]), np.tile(n_rivals + 1, 2)
