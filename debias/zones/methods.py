"""What each method does inside a zone."""

from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from debias.errors import DebiasError
from debias.nodes import Array, Ensemble, Trees
from debias.zones.arrays import Zones

Method: TypeAlias = Literal["branches", "operators", "alternate", "left", "right", "native"]
METHODS: tuple[Method, ...] = get_args(Method)


class Routing(NamedTuple):
    """One pass through the trees. The fields mean what they do in `Zones`."""

    left_up_to: Array
    right_above: Array
    low: Array
    high: Array


def check_method(method: Method, ensemble: Ensemble) -> None:
    is_forest = ensemble.training.family == "forest" or ensemble.correction.method == "alternate"
    if method == "alternate" and not is_forest:
        kind = "single tree" if ensemble.trees.n_trees == 1 else "boosted model"
        raise DebiasError(
            f"method='alternate' needs a forest, whose trees stand in for one another, and this "
            f"is a {kind}. Use 'branches' or 'operators'."
        )


def routings(
    trees: Trees, zones: Zones, method: Method, twin_sides: tuple[int, ...] = ()
) -> tuple[Routing, ...]:
    """The passes whose mean is the method's result. Only "branches" ever takes both sides."""

    def cut_at(cut: Array) -> Routing:
        return Routing(cut, cut, zones.low, zones.high)

    match method:
        case "branches":
            return (Routing(zones.left_up_to, zones.right_above, zones.low, zones.high),)
        case "operators" if twin_sides:  # in an export, a tree and its twin are the two passes
            side = np.array(twin_sides)[trees.tree_of]
            return (
                cut_at(np.where(side > 0, zones.left_up_to, zones.right_above)),
                cut_at(np.where(side < 0, zones.right_above, zones.left_up_to)),
            )
        case "operators":
            return cut_at(zones.right_above), cut_at(zones.left_up_to)
        case "alternate":
            goes_left = (_turn_in_output(trees) % 2 == 0)[trees.tree_of]
            return (cut_at(np.where(goes_left, zones.right_above, zones.left_up_to)),)
        case "left":
            return (cut_at(zones.right_above),)
        case "right":
            return (cut_at(zones.left_up_to),)
        case "native":
            return (cut_at(trees.native_cut),)


def _turn_in_output(trees: Trees) -> Array:
    """Each tree's position among those of its output, so that every class gets both sides."""
    order = np.argsort(trees.tree_output, kind="stable")
    outputs = trees.tree_output[order]
    turn = np.empty(trees.n_trees, np.int64)
    turn[order] = np.arange(trees.n_trees) - np.searchsorted(outputs, outputs)
    return turn
