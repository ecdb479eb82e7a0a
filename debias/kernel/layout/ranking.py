"""Turn the values of rows into ranks, which lanes.py defines.

A table of equal buckets gives each value a place just below its rank, and one comparison with the
next few cuts gives the rest. Only where cuts crowd into a bucket is a binary search needed. Each
value is searched by itself, because many processors run a search of many rows at once slowly.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from debias.kernel.compiling import Index, inlined, leaf_helper
from debias.kernel.instructions import BLOCK_ROWS, WINDOW, count_below
from debias.kernel.layout.lanes import bit_ranks
from debias.kernel.layout.tables import Layout
from debias.kernel.vectors import pick
from debias.nodes import ZERO_BAND, Array

_ONE = uint64(1)


class RankedRows(NamedTuple):
    X: Array
    ranks: Array  # row by row, and within a row lane by lane
    has_missing: bool
    missing_may_stop: bool  # a value is missing, and some split gives missing values a fraction


class Ranking(NamedTuple):
    """Working memory."""

    ranks: Array
    values: Array  # of one lane, for up to a block of rows
    places: Array  # the bucket of each


def new_ranking(layout: Layout, n_rows: int) -> Ranking:
    ranks = np.zeros(n_rows * len(layout.lanes) + 1, np.uint32)  # a tree of one leaf reads one
    return Ranking(ranks, np.empty(BLOCK_ROWS), np.empty(BLOCK_ROWS, np.int32))


def rank_in_numpy(layout: Layout, X: Array) -> RankedRows:
    """Give the result of `rank_rows`, with no compiling."""
    lanes, flat = layout.lanes, np.zeros(len(X) * len(layout.lanes) + 1, np.uint32)
    values, ranks = X[:, lanes["column"]], flat[:-1].reshape(len(X), len(lanes))
    if len(layout.cuts):
        for lane, (first, n_ranks) in enumerate(lanes[["first_cut", "n_ranks"]].tolist()):
            ranks[:, lane] = (
                layout.cuts[first + 1 : first + n_ranks - 1].searchsorted(values[:, lane]) + 1
            )
    else:
        ranks[:] = bit_ranks(values)
    is_missing = ~(abs(values) > np.where(lanes["zero_is_missing"], ZERO_BAND, -1.0))
    ranks[is_missing], has_missing = 0, bool(is_missing.any())
    return RankedRows(X, flat, has_missing, has_missing and bool(layout.missing_can_stop))


@inlined
def rank_rows(layout: Layout, X: Array, ranking: Ranking) -> RankedRows:
    _fill_ranks(layout, X, ranking)
    has_missing, can_stop = False, layout.missing_can_stop is not None
    for cell in range(uint64(len(X) * len(layout.lanes))):
        has_missing |= ranking.ranks[cell] == 0
    return RankedRows(X, ranking.ranks, has_missing, has_missing and can_stop)


@leaf_helper
def _fill_ranks(layout: Layout, X: Array, ranking: Ranking) -> None:
    n_lanes, start, values = uint64(len(layout.lanes)), uint64(0), ranking.values
    while start < uint64(len(X)):
        n_rows = min(uint64(BLOCK_ROWS), uint64(len(X)) - start)  # so many fit in the cache
        for lane in range(n_lanes):
            facts, out = layout.lanes[lane], ranking.ranks[start * n_lanes + lane :]
            column, band = facts["column"], ZERO_BAND if facts["zero_is_missing"] else -1.0
            for row in range(n_rows):
                values[row] = X[start + row, column]
            if facts["n_ranks"]:
                _rank_by_cuts(layout, lane, ranking, band, n_rows, out)
                continue
            for row in range(n_rows):
                bits = np.float32(values[row] + 0.0).view(np.int32)  # adding turns -0 into 0
                rank = np.uint32(bits ^ (bits >> 31 | -(2**31)))
                out[row * n_lanes] = pick(abs(values[row]) > band, rank, np.uint32(0))
        start += n_rows


@inlined
def _rank_by_cuts(
    layout: Layout, lane: Index, ranking: Ranking, band: float, n_rows: uint64, out: Array
) -> None:
    facts, values, places = layout.lanes[lane], ranking.values, ranking.places
    lowest, scale, last = facts["lowest"], facts["scale"], facts["last_bucket"]
    for row in range(n_rows):
        x = values[row]
        place = (x - lowest) * scale
        place = place if place > 1.0 else 1.0
        place = place if place < last else last
        is_present = abs(x) > band
        values[row], places[row] = x if is_present else np.nan, place if is_present else 0.0

    cuts, buckets = layout.cuts[facts["first_cut"] :], layout.buckets[facts["first_bucket"] :]
    n_lanes, first_step = uint64(len(layout.lanes)), uint64(facts["first_step"])
    for row in range(n_rows):
        x, rank, step = values[row], uint64(buckets[np.uint32(places[row])]), first_step
        while step >= uint64(WINDOW):
            rank, step = pick(cuts[rank + step - _ONE] < x, rank + step, rank), step >> _ONE
        out[row * n_lanes] = rank + count_below(cuts, rank, x)
