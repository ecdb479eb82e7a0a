"""Lanes, by which kernels compare small whole numbers in place of values.

A *lane* is one feature, with the sorted cuts that any split makes on it. A value's *rank* is one
more than the number of cuts below it, and 0 if the value is missing. Where ranks need not be small,
the bits of a float32 serve as its rank.
"""

from typing import Any, NamedTuple

import numpy as np

from debias.kernel.instructions import WINDOW
from debias.kernel.weights import ColumnOf
from debias.nodes import Array, SplitRules

_LANE = np.dtype(
    [
        # A value's bucket is (value - lowest) * scale, rounded down and kept within range.
        ("lowest", np.float64),
        ("scale", np.float64),
        ("last_bucket", np.float64),
        ("first_bucket", np.uint32),
        ("first_cut", np.uint32),
        ("first_step", np.uint32),  # of the binary search within a bucket
        ("n_ranks", np.uint32),  # counting that of a missing value; 0 to rank by bits
        ("column", np.uint32),
        ("zero_is_missing", np.uint32),
        ("is_categorical", np.uint32),
    ],
    align=True,
)
_BUCKETS_PER_CUT, _MAX_BUCKETS = 4, 2**16


class RankBounds(NamedTuple):
    """For each comparison: ranks above `left_up_to`, up to `right_above`, stop at the split."""

    lane: Array
    left_up_to: Array
    right_above: Array


class Comparisons(NamedTuple):
    """What is compared with a row's values: one entry a node, and then one for some rivals."""

    column: Array
    zero_is_missing: Array
    is_numeric: Array
    is_categorical: Array
    left_up_to: Array
    right_above: Array


def list_comparisons(rules: SplitRules, column_of: ColumnOf, chosen_rivals: Array) -> Comparisons:
    """List the comparisons of every node, and of the rivals at these positions."""
    trees, rivals = rules.trees, rules.rivals
    kinds = trees.zero_is_missing, trees.is_numeric, trees.is_categorical
    of_nodes = Comparisons(column_of(trees.feature), *kinds, rules.left_up_to, rules.right_above)
    if not (rivals and len(chosen_rivals)):
        return of_nodes
    # Outside the ends of its gap, a rival's weight is exactly 0 or 1.
    low, high = rivals.ends(chosen_rivals)
    ends = low, np.nextafter(high, -np.inf)
    column = column_of(rivals.feature)[rivals.candidate[chosen_rivals]]
    true = np.ones(len(chosen_rivals), np.bool_)
    of_rivals = Comparisons(column, true & (rivals.zero_band > 0), true, ~true, *ends)
    return Comparisons(*map(np.concatenate, zip(of_nodes, of_rivals, strict=True)))


def assign_lanes(compared: Comparisons) -> tuple[Array, Array]:
    """Return the lanes, as yet without cuts, and the lane of each comparison."""
    facts = compared.column, compared.zero_is_missing, compared.is_categorical
    shape = (int(compared.column.max()) + 1, 2, 2)
    keys, is_split = np.ravel_multi_index(facts, shape), compared.is_numeric | facts[2]
    is_used = np.bincount(keys[is_split], minlength=keys.max() + 1) > 0
    lanes = np.zeros(is_used.sum(), _LANE)
    used = np.unravel_index(np.flatnonzero(is_used), shape)
    lanes["column"], lanes["zero_is_missing"], lanes["is_categorical"] = used
    # A leaf reads some lane too, and ignores it.
    lane_of_key: Array = np.maximum(np.cumsum(is_used) - 1, 0)
    return lanes, lane_of_key.astype(np.uint16 if len(lanes) <= 2**16 else np.uint32)[keys]


def rank_by_bits(compared: Comparisons, lane: Array) -> RankBounds:
    """Rank the bounds for float32 rows, whose bits are in order already and need no search."""
    lower = bit_ranks(compared.left_up_to)
    has_no_zones = compared.right_above is compared.left_up_to
    return RankBounds(lane, lower, lower if has_no_zones else bit_ranks(compared.right_above))


def bit_ranks(cuts: Array) -> Array:
    """Return the rank of the largest float32 that is not above each cut."""
    with np.errstate(over="ignore"):
        rounded = cuts.astype(np.float32)
    rounded += 0  # -0 becomes 0
    bits = rounded.view(np.int32)
    ranks: Array = (bits ^ (bits >> 31 | np.int32(-(2**31)))).view(np.uint32)
    ranks -= rounded > cuts
    ranks[np.isnan(cuts)] = 0
    return ranks


def rank_by_cuts(
    rules: SplitRules, compared: Comparisons, lanes: Array, lane: Array
) -> tuple[Array, Array, RankBounds]:
    """Fill in `lanes`, and return their cuts, their buckets, and the bounds as ranks.

    Each lane's cuts start at its index 1, and are padded with infinity.
    """
    splits = np.flatnonzero(compared.is_numeric)
    splits = splits[np.argsort(lane[splits], kind="stable")]
    starts = np.searchsorted(lane[splits], np.arange(len(lanes), dtype=lane.dtype))
    lane_of_code = lane[rules.category_node]

    ranks = RankBounds(lane, *np.zeros((2, len(lane)), np.uint32))
    all_cuts, all_buckets, n_cuts, n_buckets = [np.empty(0)], [np.empty(0, np.intp)], 0, 0
    for index, (facts, own) in enumerate(zip(lanes, np.split(splits, starts)[1:], strict=True)):
        bounds = np.append(compared.left_up_to[own], compared.right_above[own])
        if facts["is_categorical"]:  # these cuts give each listed category a rank of its own
            codes = np.unique(rules.category_code[lane_of_code == index]).astype(np.float64)
            bounds = np.nextafter(np.append(codes, codes + 1), -np.inf)
        cuts, position = np.unique(bounds, return_inverse=True)
        rank = np.where(np.isnan(bounds), 0, position + 1)[: 2 * len(own)]
        ranks.left_up_to[own], ranks.right_above[own] = rank.reshape(2, -1)

        cuts = cuts[~np.isnan(cuts)]
        all_buckets.append(_fit_buckets(facts, cuts))
        facts["first_cut"], facts["first_bucket"] = n_cuts, n_buckets
        facts["n_ranks"] = len(cuts) + 2
        padding = np.full(2 * int(facts["first_step"]) + WINDOW, np.inf)
        all_cuts.append(np.concatenate([[np.inf], cuts, padding]))
        n_cuts, n_buckets = n_cuts + len(all_cuts[-1]), n_buckets + len(all_buckets[-1])
    return np.concatenate(all_cuts), np.concatenate(all_buckets).astype(np.uint32), ranks


def _fit_buckets(facts: Any, cuts: Array) -> Array:
    """Divide a lane into equal buckets, and return the lowest rank of each. The first is for NaN.

    Any range of buckets gives exact ranks, because `rank_rows` finds a value's bucket by this same
    arithmetic, which keeps order. A tight range only makes it faster.
    """
    inner = cuts[1:-1] if len(cuts) > 3 else np.append(cuts, 0.0)  # an end may be a far sentinel
    n_buckets = min(_BUCKETS_PER_CUT * len(cuts) + 4, _MAX_BUCKETS)
    with np.errstate(all="ignore"):
        lowest, scale = inner.min(), (n_buckets - 3) / np.ptp(inner)
        lowest, scale = (lowest - 2 / scale, scale) if 0 < scale < np.inf else (0.0, 1.0)
        places = np.fmin(np.fmax((cuts - lowest) * scale, 1), n_buckets - 1)
    counts = np.bincount(places.astype(np.intp), minlength=n_buckets)
    facts["lowest"], facts["scale"], facts["last_bucket"] = lowest, scale, n_buckets - 1
    facts["first_step"] = 1 << (int(counts.max()) - 1).bit_length() >> 1
    return np.append(0, np.cumsum(counts)[:-1] + 1)
