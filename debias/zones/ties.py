"""Ties: the zones that a model shows by itself.

A value on a midpoint rarely equals the stored threshold, because both were rounded. So a tie is
the midpoint widened by rounding error, but never so far that it could hold a training value.
docs/method.md gives the rule with its reasons.
"""

from typing import Literal, TypeAlias, get_args

import numpy as np

from debias.nodes import Array, Ensemble, Placement, Training, Trees
from debias.zones.arrays import ZoneKind, Zones

Thresholds: TypeAlias = Literal["auto", "midpoint", "observed"]
THRESHOLDS: tuple[Thresholds, ...] = get_args(Thresholds)

_FLOAT32_ERROR = 2.0**-23
_FLOAT64_ERROR = 2.0**-50  # a few steps, for the arithmetic of a scaler


def placements(trees: Trees, thresholds: Thresholds) -> Array:
    """The adapter's placements, unless the user knows better."""
    if thresholds == "midpoint":
        return np.where(np.isnan(trees.centre), trees.placement, Placement.MIDPOINT)
    if thresholds == "observed":
        return np.where(trees.placement == Placement.NONE, Placement.NONE, Placement.OBSERVED)
    return trees.placement


def find_ties(ensemble: Ensemble, thresholds: Thresholds) -> Zones:
    trees = ensemble.trees
    is_midpoint = (placements(trees, thresholds) == Placement.MIDPOINT) & ~np.isnan(trees.centre)
    nodes = np.flatnonzero(is_midpoint & trees.is_numeric)
    nodes = nodes[np.argsort(trees.feature[nodes], kind="stable")]

    half_width = np.full(trees.n_nodes, np.nan)
    for group in np.split(nodes, np.flatnonzero(np.diff(trees.feature[nodes])) + 1):
        if len(group):
            centres, which = np.unique(trees.centre[group], return_inverse=True)
            with np.errstate(all="ignore"):
                widths = _half_widths(centres, ensemble.inputs.precision, ensemble.training)
            half_width[group] = widths[which]

    has_tie = ~np.isnan(half_width)
    cut = trees.native_cut
    with np.errstate(over="ignore"):
        below = np.minimum(np.nextafter(trees.centre - half_width, -np.inf), cut)
        above = np.maximum(trees.centre + half_width, cut)
    no_gap = np.full(trees.n_nodes, np.nan)
    return Zones(
        kind=np.where(has_tie, ZoneKind.TIE, ZoneKind.NONE).astype(np.uint8),
        left_up_to=np.where(has_tie, below, cut),
        right_above=np.where(has_tie, above, cut),
        low=no_gap,
        high=no_gap,
    )


def _half_widths(centres: Array, precision: str, training: Training) -> Array:
    """For one feature's distinct midpoints, in order. NaN means no tie at all."""
    size, last_bit = abs(centres), _last_bit(centres)
    is_float32 = precision == "float32" or _were_float32(size, last_bit)
    error = _FLOAT32_ERROR if is_float32 else _FLOAT64_ERROR

    # Near zero a midpoint carries the error of its larger neighbours. Their size is unknown, but
    # the feature's scale bounds it, and so does the last bit that survived their cancellation.
    inherited = np.minimum(error * size.max(), np.maximum(size / 1024, 0.4 * training.smallest_gap))
    wide = np.maximum(2 * error * size, inherited)
    narrow = np.maximum(2 * error * size, np.minimum(inherited, 4 * last_bit))

    # Arithmetic on whole numbers is exact, and dates and times leave no room for slack.
    is_exact = (centres % 0.5 == 0) & (wide > 2.0**-10)
    # A midpoint that was rounded to float32 can land on a training value.
    is_unsafe = training.rounded_midpoints & (size >= 2.0**23)
    for width in (wide, narrow):
        width = np.where(is_exact, 0.0, width)
        if not _is_crowded(centres, width, training.node_midpoints):
            return np.where(is_unsafe, np.nan, width)
    is_rounded = training.rounded_midpoints or (precision == "float64" and not is_float32)
    return np.where(is_unsafe | (is_rounded & ~is_exact), np.nan, 0.0)


def _last_bit(values: Array) -> Array:
    """The worth of each value's lowest set bit; infinite for zero."""
    fraction, exponent = np.frexp(values)
    digits = np.ldexp(abs(fraction), 53).astype(np.int64)
    return np.where(digits == 0, np.inf, np.ldexp(digits & -digits, exponent - 53))


def _were_float32(size: Array, last_bit: Array) -> bool:
    """Whether a float64 model saw float32 values: their midpoints end after about 25 bits."""
    inexact = last_bit < size * 2.0**-16
    return bool(inexact.any() and (last_bit[inexact] >= size[inexact] * 2.0**-28).mean() >= 0.75)


def _is_crowded(centres: Array, width: Array, node_midpoints: bool) -> bool:
    """Whether the thresholds show values so close together that a tie could hold one."""
    if len(centres) < 2:
        return False
    distance = np.diff(centres) / np.maximum(width[:-1], width[1:])
    # One midpoint can come out of different nodes a rounding error apart. Between two global bin
    # edges, though, there is always a training value.
    distinct = distance > (1.5 if node_midpoints else 0.0)
    return bool((distinct & (distance <= 4)).any() or (distinct & (distance <= 16)).mean() > 0.02)
