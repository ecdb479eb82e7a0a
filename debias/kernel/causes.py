"""For the audit: add up the effects of meetings by their cause, such as a feature or a zone."""

import numpy as np

from debias.kernel.compiling import kernel
from debias.kernel.demand import until_compiled
from debias.nodes import Array


@kernel
def _order_by_row(rows: Array, starts: Array) -> Array:
    order, places = np.empty(len(rows), np.intp), starts.copy()
    for i, row in enumerate(rows):
        order[places[row]] = i
        places[row] += 1
    return order


@until_compiled(_order_by_row, seconds=lambda rows, _: 60e-9 * len(rows))
def order_by_row(rows: Array, starts: Array) -> Array:
    """Sort stably. `starts` says where each row starts in the result, so the kernel just counts."""
    return np.argsort(rows, kind="stable")


@kernel
def _add_by_cause(
    starts: Array, causes: Array, outputs: Array, effects: Array, n_outputs: int, totals: Array
) -> None:
    most, slot_of = 0, np.zeros(len(totals), np.int32)  # counted from 1; 0 for none
    for row in range(len(starts) - 1):
        most = max(most, starts[row + 1] - starts[row])
    nets, cause_at = np.empty((most + 1, n_outputs)), np.empty(most + 1, np.int32)
    for row in range(len(starts) - 1):
        n_slots = 0
        for i in range(starts[row], starts[row + 1]):
            if not slot_of[causes[i]]:
                n_slots += 1
                slot_of[causes[i]], cause_at[n_slots] = n_slots, causes[i]
                for output in range(n_outputs):
                    nets[n_slots, output] = 0.0
            for k in range(effects.shape[1]):
                nets[slot_of[causes[i]], outputs[i] + k] += effects[i, k]
        for slot in range(1, n_slots + 1):
            largest = 0.0
            for output in range(n_outputs):
                largest = max(largest, abs(nets[slot, output]))
            totals[cause_at[slot], 0] += 1
            totals[cause_at[slot], 1] += largest
            slot_of[cause_at[slot]] = 0


def _seconds(
    _: Array, causes: Array, __: Array, ___: Array, n_outputs: int, totals: Array
) -> float:
    return (80e-9 + 10e-9 * n_outputs) * len(causes)


@until_compiled(_add_by_cause, _seconds)
def add_by_cause(
    starts: Array, causes: Array, outputs: Array, effects: Array, n_outputs: int, totals: Array
) -> None:
    """Add meetings in row order to `totals[cause]`: the number of rows, and their net effects.

    Trees that pull a row in opposite directions cancel, so the absolute value is taken last.
    """
    rows = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    pairs, pair = np.unique(rows * len(totals) + causes, return_inverse=True)
    cells = (outputs[:, None] + np.arange(effects.shape[1])) * len(pairs) + pair[:, None]
    nets = np.bincount(cells.ravel(), effects.ravel(), n_outputs * len(pairs))
    np.add.at(totals[:, 0], pairs % len(totals), 1.0)
    np.add.at(totals[:, 1], pairs % len(totals), abs(nets).reshape(n_outputs, -1).max(axis=0))
