"""The votes of rivals. Every row stays on a split that has some, and is weighed there."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from debias.kernel.compiling import Index, inlined, leaf_kernel
from debias.kernel.instructions import pick
from debias.nodes import ZERO_BAND, Array, Trees
from debias.zones.rivals import ABSTAINS, Rivals, zero_is_missing


class Voters(NamedTuple):
    """The arrays of `Rivals` themselves, which may be too large to copy."""

    column: Array  # of each candidate
    rounding: Array
    first: Array
    saw_missing: Array
    candidate: Array
    low: Array
    high: Array
    high_goes_left: Array
    missing_vote: Array
    band: float  # a value is present if it is further than this from zero


def voters_of(trees: Trees, rivals: Rivals, column_of: Callable[[Array], Array]) -> Voters:
    stored = (getattr(rivals, name) for name in Voters._fields[1:-1])
    band = ZERO_BAND if zero_is_missing(trees) else -1.0
    return Voters._make([column_of(rivals.candidates).astype(np.uint32), *stored, band])


@inlined
def vote(voters: Voters, X: Array, rival: Index, row: Index | np.uint32) -> float:
    """One rival's weight for the right branch, or ABSTAINS."""
    candidate = np.uint32(voters.candidate[rival])
    x, low, high = X[row, voters.column[candidate]], voters.low[rival], voters.high[rival]
    # As in `gap_zones`, a value within rounding of an end counts as that end.
    width, rounding, middle = high - low, voters.rounding[candidate], low / 2 + high / 2
    below = low + rounding * max(abs(low), min(width, abs(high)))
    above = high - rounding * max(abs(high), min(width, abs(low)))
    if (width < np.inf) & (below < above) & (above < high):
        share = pick(x <= below, 0.0, pick(x > above, 1.0, (x - low) / width))
    elif not low < x < high:
        share = 0.0 if x <= low else 1.0
    else:  # too narrow to trim
        share = 0.0 if x < middle else 1.0 if x > middle else 0.5
    share = abs(voters.high_goes_left[rival] - share)  # a choice would compile to a branch
    return float(share if abs(x) > voters.band else voters.missing_vote[rival])


@inlined
def mean_vote(
    voters: Voters | None, X: Array, node: int, row: int, own: float, is_missing: bool
) -> float:
    """With the split's `own` weight, which is the source's side if its value `is_missing`."""
    if voters is None:
        return own
    n_votes = 0 if is_missing and not voters.saw_missing[node] else 1
    total = own * n_votes
    for rival in range(np.uint64(voters.first[node]), np.uint64(voters.first[node + 1])):
        share = vote(voters, X, rival, row)
        if share != ABSTAINS:
            total, n_votes = total + share, n_votes + 1
    return total / n_votes if n_votes else own


@leaf_kernel
def list_votes(voters: Voters, X: Array, node: int, votes: Array) -> None:
    """Those of a node's rivals, for the first row."""
    for index in range(len(votes)):
        votes[index] = vote(voters, X, np.uint64(voters.first[node] + index), np.uint32(0))
