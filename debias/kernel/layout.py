"""The tables that kernels read. They are derived from the node arrays, and never stored.

Kernels compare ranks, not values. A *lane* is a feature with the sorted cuts that any node makes
on it. A value's rank is one more than the number of cuts below it, and 0 if it is missing.
Where ranks need not be small, the bits of a float32 serve instead.
"""

from typing import Any, NamedTuple

import numpy as np

from debias.kernel.instructions import WINDOW
from debias.kernel.votes import Voters
from debias.nodes import Array, MissingRule, Trees
from debias.zones import Routing

EVERY_RANK = np.uint32(2**32 - 1)
BY_TABLE = 2

LANE = np.dtype(
    [
        # A value's bucket is (value - lowest) * scale, rounded down and kept within range.
        ("lowest", np.float64),
        ("scale", np.float64),
        ("last_bucket", np.float64),
        ("first_bucket", np.uint32),
        ("first_cut", np.uint32),
        ("first_step", np.uint32),  # of the search within a bucket
        ("n_ranks", np.uint32),  # with that of a missing value; 0 to rank by bits
        ("column", np.uint32),
        ("zero_is_missing", np.uint32),
        ("is_categorical", np.uint32),
    ],
    align=True,
)
_BUCKETS_A_CUT, _MOST_BUCKETS = 4, 2**16
SPLIT = np.dtype(
    [
        ("left_up_to", np.float64),
        ("right_above", np.float64),
        ("low", np.float64),
        ("high", np.float64),
        ("column", np.uint32),
        ("zero_is_missing", np.bool_),
        ("missing_goes_left", np.bool_),
    ],
    align=True,
)


def _lane_type(n_lanes: int) -> type:
    return np.uint16 if n_lanes <= 2**16 else np.uint32


def _node_type(index: np.dtype[Any]) -> np.dtype[np.void]:
    """With t = rank - shift, unsigned: left if t < n_left, stay for `n_stay` more, else right.

    A shift of 1 wraps a missing value round to the far right. Leaves stay for every rank, so a
    walk needs no flags: it ends wherever it stops moving. A shift of `BY_TABLE` marks a categorical
    split, whose `n_left` is where its bits start in `Layout.sides`.
    """
    fields = [("n_left", np.uint32), ("n_stay", np.uint32), ("left", np.uint32)]
    return np.dtype([*fields, ("lane", index), ("shift", index)])


class Layout(NamedTuple):
    lanes: Array  # LANE
    cuts: Array  # lane by lane, each from index 1 on, and padded with infinity
    buckets: Array  # the lowest rank of each; a lane's first is for missing values
    nodes: Array  # `left` is 0 at a leaf
    splits: Array  # SPLIT, for the nodes where a walk stays; empty if all of those are plain ties
    # For each distinct categorical split, a bit for each rank: set if it goes right. None compiles
    # a walk that does not ask.
    sides: Array | None
    values: Array
    roots: Array  # ends with the number of nodes
    outputs: Array
    largest_tree: int  # in nodes
    voters: Voters | None


class Ranks(NamedTuple):
    """Each node's place in its lane: ranks above `left_up_to`, up to `right_above`, stay."""

    lane: Array
    left_up_to: Array
    right_above: Array


class Questions(NamedTuple):
    """What is asked of a row's values: at each node, and then perhaps by some rivals."""

    column: Array
    zero_is_missing: Array
    is_numeric: Array
    is_categorical: Array
    stay_above: Array
    stay_up_to: Array

    @classmethod
    def of(cls, trees: Trees, columns: Array, stay_above: Array, stay_up_to: Array) -> "Questions":
        zero_is_missing = trees.missing_rule == MissingRule.NAN_AND_ZERO
        return cls(
            columns, zero_is_missing, trees.is_numeric, trees.is_categorical, stay_above, stay_up_to
        )

    def with_rivals(self, voters: Voters, rivals: Array) -> "Questions":
        """Outside the ends of its gap, a rival's vote is whole."""
        column, yes = voters.column[voters.candidate[rivals]], np.ones(len(rivals), np.bool_)
        ends = voters.low[rivals], np.nextafter(voters.high[rivals], -np.inf)
        more = Questions(column, yes & (voters.band > 0), yes, ~yes, *ends)
        return Questions(*map(np.concatenate, zip(self, more, strict=True)))


def assign_lanes(asked: Questions) -> tuple[Array, Array]:
    """The lanes, as yet without cuts, and the lane of each question."""
    shape = (int(asked.column.max()) + 1, 2, 2)
    keys = np.ravel_multi_index((asked.column, asked.zero_is_missing, asked.is_categorical), shape)
    is_used = (
        np.bincount(keys[asked.is_numeric | asked.is_categorical], minlength=keys.max() + 1) > 0
    )
    lanes = np.zeros(is_used.sum(), LANE)
    facts = np.unravel_index(np.flatnonzero(is_used), shape)
    lanes["column"], lanes["zero_is_missing"], lanes["is_categorical"] = facts
    # A leaf reads some lane too, and ignores it.
    lane_of_key: Array = np.maximum(np.cumsum(is_used) - 1, 0).astype(_lane_type(len(lanes)))
    return lanes, lane_of_key[keys]


def rank_by_bits(lane: Array, stay_above: Array, stay_up_to: Array) -> Ranks:
    """For float32 rows, whose bits are in order already. That spares sorting and searching."""
    lower = _bit_ranks(stay_above)
    return Ranks(lane, lower, lower if stay_up_to is stay_above else _bit_ranks(stay_up_to))


def _bit_ranks(cuts: Array) -> Array:
    """The rank of the largest float32 that is not above each cut."""
    with np.errstate(over="ignore"):
        rounded = cuts.astype(np.float32)
    rounded += 0  # -0 becomes 0
    bits = rounded.view(np.int32)
    ranks: Array = (bits ^ (bits >> 31 | np.int32(-(2**31)))).view(np.uint32)
    ranks -= rounded > cuts
    ranks[np.isnan(cuts)] = 0
    return ranks


def rank_by_cuts(
    trees: Trees, asked: Questions, lanes: Array, lane: Array
) -> tuple[Array, Array, Ranks]:
    """All cuts and buckets, and each question's bounds as ranks among them. Fills in `lanes`."""
    splits = np.flatnonzero(asked.is_numeric | asked.is_categorical)
    splits = splits[np.argsort(lane[splits], kind="stable")]
    starts = np.searchsorted(lane[splits], np.arange(len(lanes), dtype=lane.dtype))

    ranks = Ranks(lane, *np.zeros((2, len(lane)), np.uint32))
    all_cuts, all_buckets, n_cuts, n_buckets = [np.empty(0)], [np.empty(0, np.intp)], 0, 0
    for index, nodes in enumerate(np.split(splits, starts)[1:]):
        numeric, listed = nodes[asked.is_numeric[nodes]], nodes[asked.is_categorical[nodes]]
        bounds = np.concatenate(
            [asked.stay_above[numeric], asked.stay_up_to[numeric], _code_bounds(trees, listed)]
        )
        cuts, position = np.unique(bounds, return_inverse=True)
        rank = np.where(np.isnan(bounds), 0, position + 1)[: 2 * len(numeric)]
        ranks.left_up_to[numeric], ranks.right_above[numeric] = rank.reshape(2, -1)

        cuts = cuts[~np.isnan(cuts)]
        facts = lanes[index]
        buckets = _fit_buckets(facts, cuts)
        facts["first_cut"], facts["first_bucket"], facts["n_ranks"] = (
            n_cuts,
            n_buckets,
            len(cuts) + 2,
        )
        padding = np.full(2 * int(facts["first_step"]) + WINDOW, np.inf)
        all_cuts.append(np.concatenate([[np.inf], cuts, padding]))
        all_buckets.append(buckets)
        n_cuts, n_buckets = n_cuts + len(all_cuts[-1]), n_buckets + len(buckets)
    return np.concatenate(all_cuts), np.concatenate(all_buckets).astype(np.uint32), ranks


def _fit_buckets(facts: Any, cuts: Array) -> Array:
    """The lowest rank of each bucket. Any range gives exact ranks, and a tight one fast ones.

    That is because `rank_rows` finds a value's bucket by this same arithmetic, which keeps order.
    """
    inner = cuts[1:-1] if len(cuts) > 3 else np.append(cuts, 0.0)  # an end may be a far sentinel
    n_buckets = min(_BUCKETS_A_CUT * len(cuts) + 4, _MOST_BUCKETS)
    with np.errstate(all="ignore"):
        lowest, scale = inner.min(), (n_buckets - 3) / np.ptp(inner)
        lowest, scale = (lowest - 2 / scale, scale) if 0 < scale < np.inf else (0.0, 1.0)
        places = np.fmin(np.fmax((cuts - lowest) * scale, 1), n_buckets - 1)
    counts = np.bincount(places.astype(np.intp), minlength=n_buckets)
    facts["lowest"], facts["scale"], facts["last_bucket"] = lowest, scale, n_buckets - 1
    facts["first_step"] = 1 << (int(counts.max()) - 1).bit_length() >> 1
    return np.append(0, np.cumsum(counts)[:-1] + 1)


def _code_bounds(trees: Trees, nodes: Array) -> Array:
    """Cuts that give each listed category a rank of its own."""
    listed = [trees.categories_of(node) for node in nodes]
    codes = np.unique(np.concatenate([[], *listed]))
    bounds: Array = np.nextafter(np.concatenate([codes, codes + 1]), -np.inf)
    return bounds


def walk_nodes(trees: Trees, ranks: Ranks, table_starts: Array, voted_on: Array) -> Array:
    """`table_starts` has an entry for each categorical split. All rows stay at `voted_on`."""
    nodes = np.empty(trees.n_nodes, _node_type(ranks.lane.dtype))
    shift = trees.is_numeric & ~trees.missing_goes_left
    nodes["n_left"] = (ranks.left_up_to + ~shift) * trees.is_numeric
    nodes["n_stay"] = (ranks.right_above - ranks.left_up_to) | EVERY_RANK * trees.is_leaf
    nodes["left"] = np.maximum(trees.left, 0)
    nodes["lane"] = ranks.lane
    nodes["shift"] = shift
    nodes["shift"][trees.is_categorical] = BY_TABLE
    nodes["n_left"][trees.is_categorical] = table_starts
    for name, value in (("n_left", 0), ("n_stay", EVERY_RANK), ("shift", 0)):
        nodes[name][voted_on] = value
    return nodes


def split_rules(trees: Trees, columns: Array, routing: Routing) -> Array:
    splits = np.zeros(trees.n_nodes, SPLIT)
    for name, values in routing._asdict().items():
        splits[name] = values
    splits["column"] = columns
    splits["zero_is_missing"] = trees.missing_rule == MissingRule.NAN_AND_ZERO
    splits["missing_goes_left"] = trees.missing_goes_left
    return splits
