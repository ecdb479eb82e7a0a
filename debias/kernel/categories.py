"""Categorical splits as sets of ranks. Splits that list the same categories share one set."""

from typing import NamedTuple

import numpy as np

from debias.errors import UnsupportedModelError
from debias.nodes import Array, Trees

MAX_TABLE_BYTES = 2**31


class Listing(NamedTuple):
    lane: int
    going_left: Array  # ranks, in order; 0 is that of a missing value


def distinct_listings(
    trees: Trees, lanes: Array, cuts: Array, lane_of: Array
) -> tuple[list[Listing], Array]:
    """The listings, and which of them each categorical split has."""
    numbers: dict[tuple[int, bytes, bool], int] = {}
    listings: list[Listing] = []
    listing_of = []
    for node in np.flatnonzero(trees.is_categorical).tolist():
        lane, codes = int(lane_of[node]), trees.categories_of(node)
        key = lane, codes.tobytes(), bool(trees.missing_goes_left[node])
        if key not in numbers:
            numbers[key] = len(listings)
            start, n_ranks = lanes[lane][["first_cut", "n_ranks"]].tolist()
            ranks = np.searchsorted(cuts[start + 1 : start + n_ranks - 1], codes) + 1
            listings.append(Listing(lane, np.append(0, ranks) if key[2] else ranks))
        listing_of.append(numbers[key])
    return listings, np.array(listing_of, np.intp)


def side_tables(listings: list[Listing], lanes: Array) -> tuple[Array, Array]:
    """`Layout.sides`, and the byte at which each listing's bits start."""
    sizes = lanes["n_ranks"][[listing.lane for listing in listings]].astype(np.int64) // 8 + 1
    if sizes.sum() > MAX_TABLE_BYTES:
        raise UnsupportedModelError(
            f"The model's {len(listings):,} distinct categorical splits need {sizes.sum():,} bytes "
            f"of tables, and the limit is {MAX_TABLE_BYTES:,}. Use fewer rounds, with n_iterations."
        )
    starts, sides = np.cumsum(sizes) - sizes, np.full(sizes.sum(), 0xFF, np.uint8)
    for start, (_, ranks) in zip(starts.tolist(), listings, strict=True):
        np.bitwise_xor.at(sides, start + ranks // 8, (1 << ranks % 8).astype(np.uint8))
    return sides, starts
