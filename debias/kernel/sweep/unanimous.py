"""Let rows pass a split with rivals wherever all its voters send them the same way.

In the walk, every row stops at such a split. The sweep would gain nothing if that held at *busy*
splits, which many rows reach. So there it computes an AND of one condition for each voter.
"""

from typing import NamedTuple

import numpy as np

from debias.kernel.layout.lanes import RankBounds
from debias.nodes import ABSTAINS, Array, RivalVoters, Trees

_MAX_CONDITIONS_PER_STOP = 2000  # so many conditions cost as much as all rows stopping once
_MAX_BUSY_RIVALS = 2**18  # with more, most rows stop anyway, and planning takes seconds


class BusySplits(NamedTuple):
    nodes: Array
    rivals: Array  # the positions of their rivals, in order


def find_busy_splits(trees: Trees, rivals: RivalVoters | None) -> BusySplits:
    if rivals is None:
        return BusySplits(np.empty(0, np.intp), np.empty(0, np.intp))
    n_rows = trees.sum_over_leaves(np.nan_to_num(trees.count, nan=1.0))
    n_rivals, at_root = np.diff(rivals.first), n_rows[trees.tree_start[trees.tree_of]]
    is_busy = (n_rivals > 0) & (n_rows * _MAX_CONDITIONS_PER_STOP >= at_root * (n_rivals + 1))
    is_busy &= n_rivals[is_busy].sum() <= _MAX_BUSY_RIVALS
    return BusySplits(np.flatnonzero(is_busy), np.flatnonzero(np.repeat(is_busy, n_rivals)))


def unanimous_terms(
    rivals: RivalVoters, busy: BusySplits, own_missing: Array, bounds: RankBounds, first_mask: Array
) -> tuple[Array, Array]:
    """Return four masks for each voter, whose XOR is the rows that it surely sends to one side.

    There is one list of voters for each busy split's left side, and then one for each right side.
    The second result is the length of each list. `own_missing` is each busy split's own weight for
    a missing value, and `bounds` holds all the nodes and then `busy.rivals`.
    """
    nodes, chosen = busy
    n_rivals = np.diff(rivals.first)[nodes]
    voters = np.append(nodes, len(rivals.saw_missing) + np.arange(len(chosen)))
    order = np.argsort(np.append(nodes, np.repeat(nodes, n_rivals)), kind="stable")
    own_vote = np.where(rivals.saw_missing[nodes], own_missing, ABSTAINS)
    missing_vote = np.append(own_vote, rivals.missing_vote[chosen])
    high_side = np.append(np.ones(len(nodes), np.bool_), ~rivals.high_goes_left[chosen])

    missing, nothing = first_mask[bounds.lane[voters]], np.zeros(len(voters), np.int64)
    low = np.stack([missing + 1, missing + 1 + bounds.left_up_to[voters]])
    high = np.stack([nothing, missing + 1 + bounds.right_above[voters]])
    fours = []
    for side in (0, 1):
        present = np.where(high_side == side, high, low)
        fours.append(np.vstack([present, missing * (missing_vote == side), nothing]).T[order])
    return np.vstack(fours), np.tile(n_rivals + 1, 2)
