"""Whether XGBoost's thresholds are midpoints (`exact`) or training values (`hist`, `approx`).

A saved model does not record its tree method, but `exact` leaves signs in the trees. Treating a
training value as a tie would move most fitted rows, so any doubt counts against `exact`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from debias.nodes import Array, Placement, RawTree

# These objectives refit their leaves, which blurs the learning-rate sign.
_REFITTED_LEAVES = ("reg:absoluteerror", "reg:quantileerror")
# `exact` parts missing from present at the outermost value v, moved outwards by |v| plus this.
_MISSING_MARGIN = 1e-6


def place_thresholds(
    trees: Sequence[RawTree], documents: Sequence[Any], tree_method: str, objective: str
) -> str:
    """Set each tree's placement, and return the reason for those that are not midpoints."""
    shrunk = [
        None if objective in _REFITTED_LEAVES else _leaves_are_shrunk(tree, document)
        for tree, document in zip(trees, documents, strict=True)
    ]
    defaults = np.concatenate([np.asarray(t.missing_goes_left)[t.left >= 0] for t in trees])
    if tree_method != "auto":
        is_exact = tree_method == "exact"
    elif any(tree.categories or tree.value.ndim > 1 for tree in trees):
        is_exact = False
    elif any(shrunk):
        is_exact = bool(defaults.any())
    else:
        # Trees without gains were written by a converter, whose defaults show no habit.
        has_gains = any(np.any(document.get("loss_changes", 0)) for document in documents)
        is_exact = has_gains and bool(defaults.all()) and _is_no_accident(trees)

    is_certain = tree_method != "auto" or not defaults.any()
    for tree, is_shrunk in zip(trees, shrunk, strict=True):
        # Training may have been continued with another method.
        if is_exact and not (any(shrunk) and is_shrunk is False):
            tree.placement = np.where(
                _parts_missing(tree) & (not defaults.all()), Placement.NONE, Placement.MIDPOINT
            )
        else:
            tree.placement = Placement.OBSERVED if is_certain else Placement.UNKNOWN
    return (
        "XGBoost's 'hist' (its default) and 'approx' methods cut at training values, not between "
        "them" + ("" if is_certain else ", and this model shows no sure sign of 'exact'")
    )


def _leaves_are_shrunk(tree: RawTree, document: Any) -> bool | None:
    """`exact` keeps each leaf's weight from before the learning rate; the others overwrite it."""
    before = np.asarray(document.get("base_weights", ()), np.float64)
    if before.shape != tree.threshold.shape:
        return None
    splits = tree.left >= 0
    children = np.concatenate([tree.left[splits], tree.right[splits]])
    children = children[(children >= 0) & (children < len(before))]
    leaves = children[(tree.left[children] < 0) & (before[children] != 0)]
    if len(leaves) < 2:
        return None
    ratio = tree.threshold[leaves] / before[leaves]
    return bool(ratio[0] > 0 and abs(ratio[0] - 1) > 1e-4 and np.ptp(ratio) < 1e-4 * ratio[0])


def _is_no_accident(trees: Sequence[RawTree]) -> bool:
    """Whether some split defaults left although no missing value can have reached it.

    That is the habit of `exact`. The other methods default right unless missing values say so.
    """
    for tree in trees:
        splits = tree.left >= 0
        right = np.clip(tree.right[splits], 0, len(tree.left) - 1)  # not yet validated
        if (splits[right] & (tree.feature[right] == tree.feature[splits])).any():
            return True
    return False


def _parts_missing(tree: RawTree) -> Array:
    """Splits whose threshold still shows the margin: beside zero, or beside a whole number."""
    outwards = np.where(tree.missing_goes_left, -tree.threshold, tree.threshold)
    excess = outwards - np.floor(outwards)
    shows_margin: Array = (outwards >= 0) & (excess > 0) & (excess < 2 * _MISSING_MARGIN)
    return shows_margin
