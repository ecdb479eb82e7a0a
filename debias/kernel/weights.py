"""The weight that a split gives a row for its right branch. It is computed here and nowhere else.

`debias.nodes.SplitRules` states the rule. The walk and the sweep decide by themselves only where
the weight is surely 0 or 1. At any other split the row *stops*, and `right_weight` is asked.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from debias.kernel.compiling import Index, inlined, leaf_kernel
from debias.kernel.vectors import broadcast, if_at_most
from debias.nodes import ABSTAINS, ZERO_BAND, Array, RivalVoters, SplitRules

ColumnOf: TypeAlias = Callable[[Array], Array]  # from features to their columns in a block of rows

_NUMBERS = ("left_up_to", "right_above", "low", "high", "missing_weight")
_FLAGS = ("zero_is_missing", "is_categorical")
_RULE = np.dtype(
    [*((n, np.float64) for n in _NUMBERS), ("column", np.uint32), *((n, np.bool_) for n in _FLAGS)],
    align=True,
)


class CategoryLists(NamedTuple):
    first: Array  # for each rule, where its codes start and end; empty if no split is categorical
    end: Array
    unlisted_weight: Array
    code: Array
    weight: Array


class PackedRules(NamedTuple):
    """`SplitRules` with each split's numbers side by side, so that one read fetches them all."""

    rules: Array  # _RULE; empty if every row that stops is on a tie
    categories: CategoryLists | None  # None if no row stops because of its category
    rivals: RivalVoters | None  # with columns in place of features


def pack_rules(rules: SplitRules, column_of: ColumnOf, nodes: Any = slice(None)) -> PackedRules:
    """Pack the rules of some nodes. Rivals need all the nodes, and their arrays are not copied."""
    trees, columns = rules.trees, column_of(rules.trees.feature[nodes])
    packed = np.zeros(len(columns), _RULE)
    packed["column"] = columns
    for name in (*_NUMBERS, *_FLAGS):
        packed[name] = getattr(trees if name in _FLAGS else rules, name)[nodes]
    listed = np.arange(trees.n_nodes)[nodes] if trees.is_categorical.any() else np.empty(0, int)
    categories = CategoryLists(
        np.searchsorted(rules.category_node, listed),
        np.searchsorted(rules.category_node, listed, "right"),
        rules.unlisted_weight[listed].astype(np.float64),
        rules.category_code.astype(np.int32),
        rules.category_weight.astype(np.float64),
    )
    if rivals := rules.rivals:
        rivals = rivals._replace(feature=column_of(rivals.feature).astype(np.uint32))
    return PackedRules(packed, categories, rivals)


@inlined
def right_weight(
    packed: PackedRules, X: Array, node: Index, row: Index, votes: Array | None
) -> float:
    """Compute a split's weight for one row. If there are rivals, `votes` receives every vote."""
    if not len(packed.rules):
        return 0.5
    rule = packed.rules[node]
    x = X[row, rule["column"]]
    of_category = category_weight(packed.categories, node, x) if rule["is_categorical"] else 0.0
    own = feature_weight(rule, x, of_category)
    return _mean_vote(packed.rivals, X, node, row, own, _if_missing(rule, x, 1.0, 0.0) > 0, votes)


@inlined
def fork_weight(packed: PackedRules, X: Array, node: Index, row: Index) -> float:
    """Compute `right_weight` for rules without rivals, with a short cut for a missing value."""
    rule = packed.rules[node]
    if np.isnan(X[row, rule["column"]]):
        return float(rule["missing_weight"])
    return right_weight(packed, X, node, row, None)


@inlined
def feature_weight(rule: Any, x: Any, of_category: Any) -> Any:
    """Compute the vote of a split's own feature, for one value or for a vector of them.

    `of_category` is the result of `category_weight`, and matters only at a categorical split.
    """
    weight = of_category
    if not rule["is_categorical"]:
        weight = _zone_weight(x, rule["left_up_to"], rule["right_above"], rule["low"], rule["high"])
    return _if_missing(rule, x, rule["missing_weight"], weight)


@inlined
def _zone_weight(x: Any, left_up_to: float, right_above: float, low: float, high: float) -> Any:
    inside = broadcast(0.5, x)
    if left_up_to != right_above and not np.isnan(low):
        inside = (x - low) / (high - low)
    return if_at_most(x, left_up_to, 0.0, if_at_most(x, right_above, inside, 1.0))


@inlined
def _if_missing(rule: Any, x: Any, then: Any, otherwise: Any) -> Any:
    chosen = if_at_most(x, x, otherwise, then)  # only NaN fails this comparison
    if not rule["zero_is_missing"]:
        return chosen
    return if_at_most(x, ZERO_BAND, if_at_most(-ZERO_BAND, x, then, chosen), chosen)


@inlined
def category_weight(lists: CategoryLists | None, rule: Index, x: float) -> float:
    """Look up the weight of the category x, by a binary search among the split's codes."""
    if lists is None:
        return 0.0
    first, size = np.uint64(lists.first[rule]), np.uint64(lists.end[rule] - lists.first[rule])
    while size > 1:
        half = size >> np.uint64(1)
        first += half * np.uint64(lists.code[first + half] <= x)
        size -= half
    is_listed = size > 0 and lists.code[first] == np.floor(x)
    return float(lists.weight[first] if is_listed else lists.unlisted_weight[rule])


@inlined
def _mean_vote(
    rivals: RivalVoters | None,
    X: Array,
    node: Index,
    row: Index,
    own: float,
    is_missing: bool,
    votes: Array | None,
) -> float:
    if rivals is None:
        return own
    n_votes = 0 if is_missing and not rivals.saw_missing[node] else 1
    total, first = own * n_votes, np.uint64(rivals.first[node])
    if votes is not None:
        votes[0] = own if n_votes else ABSTAINS
    for rival in range(first, np.uint64(rivals.first[np.int64(node) + 1])):
        vote = _rival_vote(rivals, X, rival, row)
        if vote != ABSTAINS:
            total, n_votes = total + vote, n_votes + 1
        if votes is not None:
            votes[rival - first + np.uint64(1)] = vote
    return total / n_votes if n_votes else own


@inlined
def _rival_vote(rivals: RivalVoters, X: Array, rival: Index, row: Index) -> float:
    candidate = np.uint32(rivals.candidate[rival])
    x, low, high = X[row, rivals.feature[candidate]], rivals.low[rival], rivals.high[rival]
    # A value within rounding of an end of the gap counts as that end, as in `zones.gaps`.
    # These bounds are not kept, because a forest has millions of rivals.
    width, rounding, middle = high - low, rivals.rounding[candidate], low / 2 + high / 2
    below = low + rounding * max(abs(low), min(width, abs(high)))
    above = high - rounding * max(abs(high), min(width, abs(low)))
    if (width < np.inf) & (below < above) & (above < high):
        vote = _zone_weight(x, below, above, low, high)
    elif not low < x < high:
        vote = 0.0 if x <= low else 1.0
    else:  # the gap is too narrow to trim, so it is cut in the middle
        vote = 0.0 if x < middle else 1.0 if x > middle else 0.5
    vote = abs(rivals.high_goes_left[rival] - vote)  # an `if` would compile to a branch
    return float(vote if abs(x) > rivals.zero_band else rivals.missing_vote[rival])


@leaf_kernel
def weigh_first_row(packed: PackedRules, X: Array, node: int, votes: Array) -> tuple[float, bool]:
    """Return `right_weight` of the first row, and whether the split finds its value missing."""
    rule = packed.rules[node]
    is_missing = _if_missing(rule, X[0, rule["column"]], 1.0, 0.0) > 0
    return right_weight(packed, X, node, 0, votes), is_missing
