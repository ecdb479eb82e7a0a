"""The tables that kernels read. They are derived from the node arrays, and never stored.

Kernels compare ranks, not values. A *lane* is a feature with the sorted cuts that any node makes
on it. A value's rank is one more than the number of cuts below it, and 0 if it is missing.
Where ranks need not be small, the bits of a float32 serve instead.
"""

from typing import Any, NamedTuple

import numpy as np

from debias.nodes import Array, MissingRule, Trees
from debias.zones import Routing

EVERY_RANK = np.uint32(2**32 - 1)

LANE = np.dtype(
    [
        ("column", np.uint32),
        ("first_cut", np.uint32),
        ("search_size", np.uint32),  # a power of two, padded with infinity; 0 to rank by bits
        ("zero_is_missing", np.uint32),
    ]
)
SPLIT = np.dtype(
    [
        ("left_up_to", np.float64),
        ("right_above", np.float64),
        ("low", np.float64),
        ("high", np.float64),
        ("column", np.uint32),
        ("first_code", np.uint32),
        ("n_codes", np.uint32),
        ("is_categorical", np.bool_),
        ("missing_goes_left", np.bool_),
    ],
    align=True,
)


def _lane_type(n_lanes: int) -> type:
    return np.uint16 if n_lanes <= 2**16 else np.uint32


def _node_type(index: np.dtype[Any]) -> np.dtype[np.void]:
    """With t = rank - shift, unsigned: left if t < n_left, stay for `n_stay` more, else right.

    A shift of 1 wraps a missing value round to the far right. Leaves and categorical splits stay
    for every rank, so a walk needs no flags: it ends wherever it stops moving.
    """
    fields = [("n_left", np.uint32), ("n_stay", np.uint32), ("left", np.uint32)]
    return np.dtype([*fields, ("lane", index), ("shift", index)])


class Layout(NamedTuple):
    lanes: Array  # LANE
    cuts: Array
    nodes: Array  # `left` is 0 at a leaf
    splits: Array  # SPLIT, for the nodes where a walk stays; empty if all of those are plain ties
    codes: Array
    values: Array
    roots: Array  # ends with the number of nodes
    outputs: Array


class Ranks(NamedTuple):
    """Each node's place in its lane: ranks above `left_up_to`, up to `right_above`, stay."""

    lane: Array
    left_up_to: Array
    right_above: Array


def assign_lanes(trees: Trees, columns: Array) -> tuple[Array, Array]:
    """The lanes, as yet without cuts, and the lane of each node."""
    zero_is_missing = trees.missing_rule == MissingRule.NAN_AND_ZERO
    keys = np.ravel_multi_index((columns, zero_is_missing), (columns.max() + 1, 2))
    is_used = np.bincount(keys[~trees.is_leaf], minlength=keys.max() + 1) > 0
    lanes = np.zeros(is_used.sum(), LANE)
    lanes["column"], lanes["zero_is_missing"] = np.divmod(np.flatnonzero(is_used), 2)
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
    trees: Trees, lanes: Array, lane: Array, stay_above: Array, stay_up_to: Array
) -> tuple[Array, Ranks]:
    """All cuts, and each node's bounds as ranks among them. Fills in `lanes`."""
    splits = np.flatnonzero(~trees.is_leaf)
    splits = splits[np.argsort(lane[splits], kind="stable")]
    starts = np.searchsorted(lane[splits], np.arange(len(lanes), dtype=lane.dtype))

    ranks = Ranks(lane, *np.zeros((2, trees.n_nodes), np.uint32))
    all_cuts = [np.empty(0)]
    for index, nodes in enumerate(np.split(splits, starts)[1:]):
        numeric = nodes[trees.is_numeric[nodes]]
        bounds = np.concatenate(
            [stay_above[numeric], stay_up_to[numeric], _code_bounds(trees, nodes)]
        )
        cuts, position = np.unique(bounds, return_inverse=True)
        rank = np.where(np.isnan(bounds), 0, position + 1)[: 2 * len(numeric)]
        ranks.left_up_to[numeric], ranks.right_above[numeric] = rank.reshape(2, -1)

        cuts = cuts[~np.isnan(cuts)]
        lanes["search_size"][index] = size = 1 << len(cuts).bit_length()
        all_cuts.append(np.append(cuts, np.full(size - len(cuts), np.inf)))
    lanes["first_cut"] = np.cumsum(lanes["search_size"]) - lanes["search_size"]
    return np.concatenate(all_cuts), ranks


def _code_bounds(trees: Trees, nodes: Array) -> Array:
    """Cuts that give each listed category a rank of its own."""
    listed = [trees.categories_of(node) for node in nodes[trees.is_categorical[nodes]]]
    codes = np.unique(np.concatenate([[], *listed]))
    bounds: Array = np.nextafter(np.concatenate([codes, codes + 1]), -np.inf)
    return bounds


def walk_nodes(trees: Trees, ranks: Ranks) -> Array:
    nodes = np.empty(trees.n_nodes, _node_type(ranks.lane.dtype))
    shift = trees.is_numeric & ~trees.missing_goes_left
    nodes["n_left"] = (ranks.left_up_to + ~shift) * trees.is_numeric
    nodes["n_stay"] = (ranks.right_above - ranks.left_up_to) | EVERY_RANK * ~trees.is_numeric
    nodes["left"] = np.maximum(trees.left, 0)
    nodes["lane"] = ranks.lane
    nodes["shift"] = shift
    return nodes


def split_rules(trees: Trees, columns: Array, routing: Routing) -> Array:
    splits = np.zeros(trees.n_nodes, SPLIT)
    for name, values in routing._asdict().items():
        splits[name] = values
    splits["column"] = columns
    splits["n_codes"] = np.bincount(trees.category_node, minlength=trees.n_nodes)
    splits["first_code"] = np.cumsum(splits["n_codes"]) - splits["n_codes"]
    splits["is_categorical"] = trees.is_categorical
    splits["missing_goes_left"] = trees.missing_goes_left
    return splits
