"""Whether HistGradientBoosting's bin edges are midpoints.

They are for a feature with at most `max_bins` distinct values. Otherwise they are quantiles,
which are mostly training values. The model does not record which, and repeated quantiles are
dropped, so a short list of edges proves nothing: a mostly-zero amount has a short one too.
"""

from typing import Any

import numpy as np

from debias.nodes import Array, Placement

_BINNING_SAMPLE = 200_000


def edge_placements(model: Any) -> Array:
    """One placement for each of the model's internal columns."""
    nodes = np.concatenate([p.nodes for predictors in model._predictors for p in predictors])
    n_rows = int(nodes["count"][0])
    above_last = _most_rows_above_last_edge(model)
    return np.array(
        [
            Placement.MIDPOINT
            if _are_midpoints(edges, model.max_bins, n_rows, above_last[column])
            else Placement.UNKNOWN
            for column, edges in enumerate(model._bin_mapper.bin_thresholds_)
        ]
    )


def _most_rows_above_last_edge(model: Any) -> Array:
    last_edge = np.array([len(edges) - 1 for edges in model._bin_mapper.bin_thresholds_])
    most = np.zeros(len(last_edge), np.int64)
    for predictors in model._predictors:
        for nodes in (predictor.nodes for predictor in predictors):
            splits = nodes[(nodes["is_leaf"] == 0) & (nodes["missing_go_to_left"] == 1)]
            splits = splits[splits["bin_threshold"] == last_edge[splits["feature_idx"]]]
            np.maximum.at(most, splits["feature_idx"], nodes["count"][splits["right"]])
    return most


def _are_midpoints(edges: Array, max_bins: int, n_rows: int, rows_above_last: int) -> bool:
    if n_rows <= max_bins or not len(edges):
        return True
    if len(edges) == max_bins - 1 and not _are_half_integers(edges):
        return False
    if not _values_can_exist(edges):
        return False

    # Each test shows that the edges cannot be quantiles of over `max_bins` distinct values.
    # Between two quantiles, and beyond the outer ones, lie at most this many rows:
    between = -(-min(n_rows, _BINNING_SAMPLE) // max_bins)
    too_few_rows = len(edges) + (len(edges) + 1) * between <= max_bins
    last_bin_too_full = rows_above_last > 2 * -(-n_rows // max_bins)
    lattice_too_short = _lattice_points(edges) + 2 * between <= max_bins
    return too_few_rows or last_bin_too_full or lattice_too_short or _are_half_integers(edges)


def _are_half_integers(edges: Array) -> bool:
    """Quantiles of whole numbers are whole, and most of their midpoints are not."""
    return bool((edges % 0.5 == 0).all() and (edges % 1 == 0.5).mean() > 0.5)


def _values_can_exist(edges: Array) -> bool:
    """Whether some increasing values have exactly these midpoints."""
    # Half the gap around one edge fixes the next: the two add up to the edges' distance.
    low, high = 0.0, np.inf
    slack = 1e-6 * abs(edges).max()
    for distance in np.diff(edges).tolist():
        low, high = max(distance - high, 0.0), distance - low
        if high - low <= min(slack, distance / 1000):
            return False
    return True


def _lattice_points(edges: Array) -> float:
    """How many values fit between the outer edges, if these show a lattice; else infinity."""
    distances = np.diff(edges)
    if len(distances) < 3:
        return np.inf
    half_steps = 2 * distances / distances.min()
    if abs(half_steps - half_steps.round()).max() > 0.01:
        return np.inf
    return float(half_steps.sum() / 2 + 1)
