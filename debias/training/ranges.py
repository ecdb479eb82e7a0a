"""What the search for rivals keeps of the training rows: each feature's range at each leaf.

A full forest has nearly as many leaves in each tree as there are rows, so its ranges are far larger
than the rows themselves. Rows therefore wait until they take a quarter of the ranges' memory. If
they never do, the ranges are made for a few trees at a time, and never exist all at once.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from debias.kernel.training.ranges import widen
from debias.nodes import Array

_WAITING_SHARE = 0.25


class Ranges(NamedTuple):
    """The arrays that `kernel.training.ranges` describes, for some leaves or nodes."""

    extremes: Array
    saw_missing: Array

    @classmethod
    def of_no_rows(cls, length: int, n_columns: int, dtype: Any) -> "Ranges":
        extremes = np.full((length, 2, n_columns), -np.inf, dtype)
        return cls(extremes, np.zeros((length, n_columns), np.bool_))

    def at(self, index: Any) -> "Ranges":
        return Ranges(self.extremes[index], self.saw_missing[index])

    def merged(self, other: "Ranges") -> "Ranges":
        extremes = np.maximum(self.extremes, other.extremes)
        return Ranges(extremes, self.saw_missing | other.saw_missing)


@dataclass
class LeafRanges:
    """The ranges of all leaves, each with one place for each group of rows."""

    first_leaf: Array  # of each tree; ends with the number of leaves
    n_groups: int
    n_columns: int
    dtype: str
    ranges: Ranges | None = None
    # Blocks of rows that `ranges` does not hold yet, with their places as (trees, rows).
    waiting: list[tuple[Array, Array]] = field(default_factory=list)
    n_waiting_bytes: int = 0

    def add(self, X: Array, leaves: Array, groups: Array) -> None:
        """Note some rows. `leaves` and `groups` are (trees, rows)."""
        places = leaves * np.uint32(self.n_groups) + groups
        self.waiting.append((X, places))
        self.n_waiting_bytes += X.nbytes + places.nbytes
        self._limit_waiting()

    def merged(self, other: "LeafRanges") -> "LeafRanges":
        """Combine the ranges of two sets of rows."""
        ours, theirs = self.ranges or other.ranges, other.ranges or self.ranges
        both = replace(
            self,
            ranges=ours and theirs and ours.merged(theirs),
            waiting=self.waiting + other.waiting,
            n_waiting_bytes=self.n_waiting_bytes + other.n_waiting_bytes,
        )
        both._limit_waiting()  # noqa: SLF001
        return both

    def of_trees(self, start: int, stop: int, n_groups: int) -> Ranges:
        """Return one range for each leaf of these trees, among the rows of the first groups."""
        first, end = (int(self.first_leaf[tree]) * self.n_groups for tree in (start, stop))
        if self.ranges:
            ranges = Ranges(*(array[first:end].copy() for array in self.ranges))
        else:
            ranges = Ranges.of_no_rows(end - first, self.n_columns, self.dtype)
        for X, places in self.waiting:
            widen(*ranges, X, places[start:stop] - np.uint32(first))
        first_group, last = (ranges.at(slice(g, None, self.n_groups)) for g in (0, n_groups - 1))
        return first_group.merged(last) if n_groups > 1 else first_group

    def _limit_waiting(self) -> None:
        length = int(self.first_leaf[-1]) * self.n_groups
        n_bytes = length * self.n_columns * (2 * np.dtype(self.dtype).itemsize + 1)
        if self.ranges or self.n_waiting_bytes > _WAITING_SHARE * n_bytes:
            self.ranges = self.ranges or Ranges.of_no_rows(length, self.n_columns, self.dtype)
            for X, places in self.waiting:
                widen(*self.ranges, X, places)
            self.waiting, self.n_waiting_bytes = [], 0
