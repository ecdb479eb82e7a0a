"""Finds the training rows that can be read back from a patch's rivals.

Each gap ends at a training value. Where a leaf holds a single row, the gaps of the split above it
all end at that row's values, so a split with many rivals spells the row out.
"""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from debias.engine.features import FinalTrees, UserColumn
from debias.engine.parts import Part
from debias.errors import DebiasError
from debias.nodes import Array
from debias.text import count
from debias.zones import Patch, Rivals

# Counting stops at this many leaves, which keeps a refusal quick for a large forest.
_MAX_LEAVES = 20_000
# The largest hessian that one unweighted row can add to a cover, under each link.
_MAX_HESSIAN = {"identity": 1.0, "sigmoid": 0.25, "softmax": 0.5}
_COVER_ERROR = 0.01  # of one row's hessian, since covers are sums in float32
_MISSING = np.inf  # stands for a cell that is known to be missing; NaN is a cell that is not shown


class HasParts(Protocol):
    """What this module needs of a patched model."""

    @property
    def parts(self) -> tuple[Part, ...]: ...

    def features_of(self, part: Part) -> FinalTrees: ...


def check_no_training_rows(model: HasParts, *, allow_training_rows: bool) -> None:
    """Refuse to write a model whose rivals show training rows, unless the user allows that."""
    if not allow_training_rows and (disclosure := describe_disclosure(model)):
        raise DebiasError(
            f"{disclosure} Go without rivals or name fewer, or fit larger leaves. To write the "
            "rows anyway, pass allow_training_rows=True (--allow-training-rows)."
        )


def describe_disclosure(model: HasParts) -> str:
    """Say in a sentence how many training rows the rivals show. It is empty if they show none."""
    n_rows, part = max(
        ((count_shown_rows(model, part), part) for part in model.parts), key=lambda found: found[0]
    )
    if not n_rows:
        return ""
    rows = f"half or more of the features of at least {count(n_rows, 'training row')}"
    if _max_count_of_one_row(part) < np.inf:
        return f"The model's rivals show {rows}."
    return f"The model's rivals may show {rows}: its weighted counts cannot rule that out."


def count_shown_rows(model: HasParts, part: Part) -> int:
    """Count the rows of which one tree model shows half or more. The count is a lower bound."""
    if not (rivals := part.patch.rivals) or not len(rivals.candidate):
        return 0
    trees, columns = part.patch.ensemble.trees, _column_numbers(model.features_of(part))
    n_columns = int(columns.max()) + 1
    n_voters = np.diff(rivals.first) + 1
    splits = rivals.nodes[2 * n_voters[rivals.nodes] >= n_columns]
    splits = splits[np.argsort(-n_voters[splits], kind="stable")]
    children = np.column_stack([trees.left[splits], trees.left[splits] + 1]).ravel()
    holds_several = trees.count[children] > _max_count_of_one_row(part)  # False for NaN
    leaves = children[trees.is_leaf[children] & ~holds_several]
    rows = []
    for features, values in _shown_cells(part.patch, rivals, leaves, np.bincount(columns)[columns]):
        if 2 * len(set(columns[features].tolist())) >= n_columns:
            rows.append((features, values))
            if len(rows) == _MAX_LEAVES:
                break
    return _count_different(rows) if rows else 0


def _column_numbers(features: FinalTrees) -> Array:
    """Number each feature by the user's column that it came from, as one-hot features share one."""
    numbers: dict[UserColumn | int, int] = {}
    origins = [column or index for index, column in enumerate(features.user_columns())]
    return np.array([numbers.setdefault(origin, len(numbers)) for origin in origins])


def _max_count_of_one_row(part: Part) -> float:
    """The largest count that a leaf of one row can have. It is infinite if weights hide that."""
    ensemble = part.patch.ensemble
    if any(difference.kind == "drawn" for difference in part.differences):
        return np.inf  # a sampler may have repeated a row any number of times
    if ensemble.training.counts_are_rows:
        return 1.0
    # Covers bound the number of rows if the first tree shows that no row had a weight.
    trees, n_fitted = ensemble.trees, ensemble.n_fitted_rows
    if not n_fitted or round(n_fitted) > part.patch.n_training_rows:
        return np.inf
    covers = trees.count[np.flatnonzero(trees.is_leaf[: trees.tree_start[1]])]
    n_rows = covers * n_fitted / covers.sum()
    is_booster = ensemble.training.family == "boosted" and ensemble.outputs.combine == "sum"
    if not (is_booster and np.allclose(n_rows, n_rows.round(), 1e-5, _COVER_ERROR)):
        return np.inf
    largest = ensemble.training.max_row_cover or _MAX_HESSIAN.get(ensemble.outputs.link, np.inf)
    return largest * (1 + _COVER_ERROR)


def _shown_cells(
    patch: Patch, rivals: Rivals, leaves: Array, n_siblings: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield for each leaf the features that the split above it shows of its row, and their values.

    `n_siblings` has, for each feature, the number of features that came from its column.
    """
    trees, zones = patch.ensemble.trees, patch.zones
    for leaf, split in zip(leaves.tolist(), trees.parent[leaves].tolist(), strict=True):
        is_right, own = leaf != trees.left[split], slice(*rivals.first[split : split + 2])
        is_high = rivals.high_goes_left[own] != is_right
        values = np.where(is_high, rivals.high[own], rivals.low[own])
        values[rivals.missing_vote[own] == is_right] = _MISSING
        features = np.append(rivals.candidates[rivals.candidate[own]], trees.feature[split])
        values = np.append(values, (zones.high if is_right else zones.low)[split])
        # The low end of one among many one-hot features only says which label the row lacks.
        is_shown = ~np.isnan(values) & (np.append(is_high, is_right) | (n_siblings[features] <= 2))
        yield features[is_shown], values[is_shown]


def _count_different(rows: Sequence[tuple[Array, Array]]) -> int:
    """Count rows that all contradict one another, since several trees may show the same row."""
    features = np.concatenate([row[0] for row in rows])
    places = (np.cumsum(np.bincount(features) > 0) - 1)[features]  # among those that are shown
    row_numbers = np.repeat(np.arange(len(rows)), [len(row[0]) for row in rows])
    table = np.full((places.max() + 1, len(rows)), np.nan)
    table[places, row_numbers] = np.concatenate([row[1] for row in rows])
    n_different, is_new = 0, np.ones(len(rows), np.bool_)
    while len(agreeing := np.flatnonzero(is_new)):
        n_different, first = n_different + 1, agreeing[0]
        for values in (table[place] for place in np.flatnonzero(~np.isnan(table[:, first]))):
            agreeing = agreeing[(values[agreeing] == values[first]) | np.isnan(values[agreeing])]
            if len(agreeing) == 1:  # a row always agrees with itself
                break
        is_new[agreeing] = False
    return n_different
