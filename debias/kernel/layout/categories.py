"""Categorical splits as sets of ranks. Splits that treat every category alike share one entry."""

from typing import NamedTuple

import numpy as np

from debias.errors import UnsupportedModelError
from debias.nodes import Array, SplitRules

MAX_TABLE_BYTES = 2**31
GOES_LEFT, STOPS, GOES_RIGHT = 0, 1, 2


class CategorySplit(NamedTuple):
    lane: int
    ranks: Array  # 0 for a missing value, and then those of the listed categories
    outcomes: Array  # of each: GOES_LEFT, STOPS or GOES_RIGHT
    unlisted_outcome: int

    def ranks_with(self, outcome: int) -> tuple[bool, Array]:
        """Return whether unlisted ranks have this outcome, and the ranks that differ from them."""
        by_default = self.unlisted_outcome == outcome
        return by_default, self.ranks[(self.outcomes == outcome) != by_default]


class CategorySplits(NamedTuple):
    distinct: list[CategorySplit]
    of_split: Array  # for each categorical split, its position in `distinct`
    can_stop: bool  # whether some category stops at some split


def find_category_splits(
    rules: SplitRules, lanes: Array, cuts: Array, lane_of: Array
) -> CategorySplits:
    positions: dict[tuple[int, bytes, bytes, int], int] = {}
    distinct: list[CategorySplit] = []
    index, nodes = [], np.flatnonzero(rules.trees.is_categorical)
    unlisted_outcomes = _outcomes(rules.unlisted_weight[nodes]).tolist()
    for node, unlisted in zip(nodes.tolist(), unlisted_outcomes, strict=True):
        lane, (codes, weights) = int(lane_of[node]), rules.categories_at(node)
        # Whether a missing value stops is kept with the node, as it is at a numeric split.
        outcomes = _outcomes(np.concatenate([[rules.missing_weight[node] == 1], weights]))
        key = lane, codes.tobytes(), outcomes.tobytes(), unlisted
        if key not in positions:
            positions[key] = len(distinct)
            start, n_ranks = lanes[lane][["first_cut", "n_ranks"]].tolist()
            ranks = np.searchsorted(cuts[start + 1 : start + n_ranks - 1], codes) + 1
            distinct.append(CategorySplit(lane, np.append(0, ranks), outcomes, unlisted))
        index.append(positions[key])
    weights = np.append(rules.category_weight, rules.unlisted_weight[nodes])
    return CategorySplits(distinct, np.array(index, np.intp), STOPS in _outcomes(weights))


def _outcomes(weights: Array) -> Array:
    return np.asarray(np.add(weights > 0, weights == 1, dtype=np.uint8))


def bit_table(splits: list[CategorySplit], lanes: Array, outcome: int) -> tuple[Array, Array]:
    """Return a bit for each rank of each split, set if it has this outcome, and the first bytes."""
    sizes = lanes["n_ranks"][[split.lane for split in splits]].astype(np.int64) // 8 + 1
    if sizes.sum() > MAX_TABLE_BYTES:
        raise UnsupportedModelError(
            f"The model's {len(splits):,} distinct categorical splits need {sizes.sum():,} bytes "
            f"of tables, and the limit is {MAX_TABLE_BYTES:,}. Use fewer rounds, with n_iterations."
        )
    starts, table = np.cumsum(sizes) - sizes, np.empty(sizes.sum(), np.uint8)
    for start, size, split in zip(starts.tolist(), sizes.tolist(), splits, strict=True):
        by_default, ranks = split.ranks_with(outcome)
        table[start : start + size] = 0xFF * by_default
        np.bitwise_xor.at(table, start + ranks // 8, (1 << ranks % 8).astype(np.uint8))
    return table, starts
