"""For the audit: which split caused how much of the change in a row's score.

Follow the path that the source takes through a tree. Each zone on it is charged with the patched
value at that split, less the patched value of the source's branch. These add up to the change.
"""

from typing import NamedTuple

import numpy as np

from debias.kernel.compiling import kernel, leaf_helper
from debias.kernel.visits import Visits
from debias.kernel.weights import PackedRules, right_weight
from debias.nodes import Array


class Meetings(NamedTuple):
    """One entry each time that a row meets a zone."""

    node: Array
    row: Array
    effect: Array  # (meetings, leaf width); zero off the source's path
    # The patch does not go the source's way here, so the source's leaf is yet to be subtracted.
    is_parting: Array


# Flags of a visit: which of three paths it lies on, and where the source goes from there.
_SOURCE, _ALL_LEFT, _ALL_RIGHT, _SOURCE_GOES_RIGHT = 1, 2, 4, 8


@kernel
def attribute(
    visits: Visits, values: Array, source: PackedRules, outputs: Array, X: Array, shifts: Array
) -> Meetings:
    """Compute the effect of each meeting.

    `values` holds each visit's leaf, or zero, and is overwritten. `outputs` has each node's output.
    If the visits took both branches of every zone, `shifts[0]` and `shifts[1]` receive what always
    going left, and always going right, would add to each row's sums.
    """
    n_entries, width = values.shape
    n_children = np.zeros(n_entries, np.uint8)
    n_meetings = 0
    for i in range(n_entries - 1, -1, -1):
        n_meetings += n_children[i] > 0
        parent = visits.parent[i]
        if parent >= 0:
            n_children[parent] += 1
            share = visits.weight[i] / visits.weight[parent] if visits.weight[i] else 0.0
            for k in range(width):
                values[parent, k] += share * values[i, k]

    met = Meetings(
        np.empty(n_meetings, np.uint32),
        np.empty(n_meetings, np.uint32),
        np.zeros((n_meetings, width)),
        np.zeros(n_meetings, np.bool_),
    )
    paths, meeting_of, n = np.empty(n_entries, np.uint8), np.empty(n_entries, np.int32), 0
    for i in range(n_entries):
        node, row, parent = visits.node[i], visits.row[i], visits.parent[i]
        on = _SOURCE | _ALL_LEFT | _ALL_RIGHT
        if parent >= 0:
            on &= paths[parent]
            if n_children[parent] == 2:
                on &= ~(_ALL_LEFT if visits.went_right[i] else _ALL_RIGHT)
            if visits.went_right[i] != bool(paths[parent] & _SOURCE_GOES_RIGHT):
                on &= ~_SOURCE
            if on & _SOURCE:
                met.is_parting[meeting_of[parent]] = False
                for k in range(width):
                    met.effect[meeting_of[parent], k] -= values[i, k]
        if parent < 0 or not n_children[i]:
            sign, output = -1.0 if parent < 0 else 1.0, outputs[node]
            for side in range(2):
                if on & (_ALL_LEFT << side):
                    for k in range(width):
                        shifts[side, row, output + k] += sign * values[i, k]
        if n_children[i]:
            met.node[n], met.row[n], meeting_of[i] = node, row, n
            if on & _SOURCE:
                met.is_parting[n] = True
                for k in range(width):
                    met.effect[n, k] = values[i, k]
                if right_weight(source, X, node, row, None) > 0:
                    on |= _SOURCE_GOES_RIGHT
            n += 1
        paths[i] = on
    return met


@kernel
def order_by_row(rows: Array, n_rows: int) -> tuple[Array, Array]:
    """Sort by counting. Returns the order, and where each row starts in it."""
    starts = np.zeros(n_rows + 2, np.int64)
    for row in rows:
        starts[row + 2] += 1
    starts = np.cumsum(starts)
    order = np.empty(len(rows), np.uint32)
    for i, row in enumerate(rows):
        order[starts[row + 1]] = i
        starts[row + 1] += 1
    return order, starts[:-1]


@kernel
def add_by_cause(
    starts: Array, causes: Array, outputs: Array, effects: Array, n_outputs: int, totals: Array
) -> None:
    """Add meetings in row order to `totals[cause]`: the number of rows, and their net effects.

    Trees that pull a row in opposite directions cancel, so the absolute value is taken last.
    """
    most = np.diff(starts).max()
    nets, cause_at = np.empty((most, n_outputs)), np.empty(most, np.int32)
    slot_of = np.full(len(totals), -1, np.int32)
    for row in range(len(starts) - 1):
        n_slots = 0
        for i in range(starts[row], starts[row + 1]):
            if slot_of[causes[i]] < 0:
                slot_of[causes[i]], cause_at[n_slots] = n_slots, causes[i]
                for output in range(n_outputs):
                    nets[n_slots, output] = 0.0
                n_slots += 1
            for k in range(effects.shape[1]):
                nets[slot_of[causes[i]], outputs[i] + k] += effects[i, k]
        for slot in range(n_slots):
            largest = 0.0
            for output in range(n_outputs):
                largest = max(largest, abs(nets[slot, output]))
            totals[cause_at[slot], 0] += 1
            totals[cause_at[slot], 1] += largest
            slot_of[cause_at[slot]] = -1


@kernel
def mark_fractions(packed: PackedRules, parent: Array, X: Array, leaves: Array) -> Array:
    """Tell which cells of X get a fraction at a split above one of their row's leaves."""
    is_marked = np.zeros(X.shape, np.bool_)
    _mark_fractions(packed, parent, X, leaves, is_marked)
    return is_marked


@leaf_helper
def _mark_fractions(
    packed: PackedRules, parent: Array, X: Array, leaves: Array, is_marked: Array
) -> None:
    for tree in range(len(leaves)):
        for row in range(len(X)):
            split = parent[leaves[tree, row]]
            while split >= 0:
                weight = right_weight(packed, X, split, row, None)
                is_marked[row, packed.rules[split]["column"]] |= (weight > 0) & (weight < 1)
                split = parent[split]
