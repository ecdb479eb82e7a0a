"""Rows against the counts that a model stored, as exact as its adapter says that they are."""

import numpy as np

from debias.errors import DataError
from debias.nodes import Array, Ensemble, Trees
from debias.nodes.assembly import by_feature
from debias.zones.ties import were_float32

_ROUNDING, _PART_OF_A_ROW = 1e-5, 0.01  # what float32 hessians may be off by
_MOST_MISPLACED = 0.01
_SKIPPING = (
    "check_train=False (--no-check-train) skips this check, but gaps from other rows can make "
    "the model worse."
)


def _sum_by_tree(trees: Trees, at_nodes: Array) -> Array:
    return np.asarray(np.add.reduceat(np.where(trees.is_leaf, at_nodes, 0), trees.tree_start[:-1]))


def matches_counts(ensemble: Ensemble, found: Array) -> Array:
    """For each tree, whether the rows found at its leaves are the very ones that it counted."""
    trees = ensemble.trees
    n_differing = _sum_by_tree(trees, found != trees.count)
    # A misplaced row changes two leaves.
    return np.asarray(
        n_differing <= 2 * ensemble.training.count_slack * _sum_by_tree(trees, trees.is_leaf)
    )


def confirms_counts(ensemble: Ensemble, found: Array, n_rows: int) -> bool:
    """Whether the rows are the fitted ones. Hessians show it only in the first tree."""
    trees, training, n_fitted = ensemble.trees, ensemble.training, ensemble.n_fitted_rows
    if n_fitted is None or abs(n_rows - n_fitted) > _ROUNDING * n_rows + _PART_OF_A_ROW:
        return False
    if training.counts_are_rows:
        n_misplaced = _sum_by_tree(trees, abs(found - trees.count))[: training.n_counted_trees] / 2
        return bool((n_misplaced <= min(training.count_slack, _MOST_MISPLACED) * n_rows).all())
    leaves = np.flatnonzero(trees.is_leaf[: trees.tree_start[1]])
    stored = trees.count[leaves] * n_rows / trees.count[leaves].sum()
    return len(leaves) > 1 and np.allclose(stored, found[leaves], _ROUNDING, _PART_OF_A_ROW)


def check_counts(ensemble: Ensemble, found: Array, n_rows: int, extremes: Array) -> None:
    """Refuse rows that cannot be the fitted ones. More rows than a tree saw are normal."""
    trees, training = ensemble.trees, ensemble.training
    stored = np.nan_to_num(trees.count)
    n_counted = training.n_counted_trees if training.counts_are_rows else 0
    is_counted = trees.tree_of < (trees.n_trees if n_counted is None else n_counted)
    # Any other count only shows that the leaf had a row.
    needed = np.where(is_counted, stored, np.sign(stored))
    lacking = np.where(trees.is_leaf, np.maximum(needed - found, 0), 0)
    fails = _sum_by_tree(trees, lacking) > training.count_slack * _sum_by_tree(trees, needed)
    n_fitted = _sum_by_tree(trees, stored)[0] if training.counts_are_rows else 0

    if fails.any():
        leaf = np.flatnonzero((lacking > 0) & fails[trees.tree_of])[0]
        fault = (
            f"{np.count_nonzero(lacking):,} of {trees.is_leaf.sum():,} leaves get too few of its "
            f"{n_rows:,} rows. One in tree {trees.tree_of[leaf]} gets {found[leaf]:,} and was "
            f"fitted on {f'{stored[leaf]:,.0f}' if is_counted[leaf] else 'some'}"
        )
    elif n_rows < n_fitted * (1 - training.count_slack):
        fault = f"it has {n_rows:,} rows, and the first tree was fitted on {n_fitted:,.0f}"
    else:
        return
    weights = "with" if training.counts_zero_weights else "without"
    remedy = (
        f"Pass all the fitted rows ({weights} those of zero weight), with the same columns and at "
        "full precision."
    )
    if n_rows >= n_fitted and _lost_float32(ensemble, extremes):
        remedy = (
            "The model was fitted on float32 values and these rows hold others, as they do after a "
            "float32 frame is saved as CSV. Pass X_train.astype('float32'), or save it as Parquet."
        )
    raise DataError(f"X_train is not what the model was fitted on: {fault}. {remedy} {_SKIPPING}")


def _lost_float32(ensemble: Ensemble, extremes: Array) -> bool:
    trees, splits = ensemble.trees, np.flatnonzero(ensemble.trees.is_numeric)
    for group in by_feature(trees.feature[splits]):
        values = extremes[:, trees.left[splits[group]]]
        values = values[abs(values) < np.finfo(np.float32).max]
        is_finer = (values.astype(np.float32) != values) & (values % 1 != 0)
        if is_finer.any() and were_float32(trees.centre[splits[group]]):
            return True
    return False
