"""One pass over the training rows, for the ends of every gap."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from debias.engine.predictor import single_pass_kernel
from debias.errors import DebiasError
from debias.inputs import Reader
from debias.kernel.training.extremes import climb, climb_table
from debias.kernel.training.ranges import Ranges
from debias.nodes import Array, Ensemble, Placement, Trees
from debias.training import rivals
from debias.training.counts import check_counts, confirms_counts, matches_counts
from debias.training.sketch import RowSketch
from debias.zones import Evidence, Rivals, Zones, find_ties
from debias.zones.gaps import gap_zones

# Bits of a row's group in one tree: it meets a tie; it is outside the bootstrap sample.
_TIED_BIT, _UNSAMPLED_BIT = 0, 1


class GapSummary(NamedTuple):
    """All that a finder keeps of the rows that it has read."""

    extremes: Array
    counts: Array
    n_rows: int
    ranges: Ranges | None = None  # for rivals

    def merged(self, other: "GapSummary") -> "GapSummary":
        extremes = np.fmax(self.extremes, other.extremes)
        ranges = rivals.merged(self.ranges, other.ranges) if self.ranges and other.ranges else None
        return GapSummary(extremes, self.counts + other.counts, self.n_rows + other.n_rows, ranges)


class GapFinder:
    """Reads training rows in batches, and keeps for each node only an extreme value and a count.

    Rows are kept apart in groups, because which ones a tree was fitted on shows only at the end.
    Finders that read different parts of the rows can be merged.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        ties: Zones,
        tree_rows: Callable[[], list[Array]] | None,
        weights: Array | None = None,
        wanted: Rivals | None = None,
    ) -> None:
        """`tree_rows` gives each tree's bootstrap sample, and `weights` each row's weight."""
        if ensemble.training.gaps_refusal:
            raise DebiasError(
                f"X_train cannot be used: {ensemble.training.gaps_refusal}. "
                "Wrap the model without it, or train with the 'basic' method."
            )
        trees = ensemble.trees
        self.ensemble, self.ties, self.n_rows = ensemble, ties, 0
        self._reader = Reader(ensemble, also=wanted.candidates if wanted else None)
        columns = self._reader.column_of(trees.feature)

        self._native = single_pass_kernel(trees, ties, "native", self._reader)
        has_ties = ensemble.training.node_midpoints and ties.kind.any()
        self._tied = single_pass_kernel(trees, ties, "branches", self._reader) if has_ties else None
        samples = tree_rows() if tree_rows else []
        self._samples = _as_bits(samples) if len(samples) == trees.n_trees else None
        # A sampler's trees count a row as often as it was drawn.
        has_draws = self._samples is not None and not ensemble.training.counts_are_rows
        self._draws = list(map(np.sort, samples)) if has_draws else []
        self._drawn_counts = np.zeros(trees.n_nodes if has_draws else 0, np.int64)
        self._weights = None if ensemble.training.counts_zero_weights else weights
        self._table = climb_table(trees, columns)
        self.sketch: RowSketch | None = None  # if set, it is shown every row

        self._rivals = None
        if wanted:
            n_kept_apart = 1 if self._samples is None else 2
            self._rivals = rivals.RivalFinder(ensemble, wanted, self._reader, n_kept_apart)

        n_groups = 4 if self._samples is not None else 2 if self._tied else 1
        # At a left child, the largest value that its parent sent there. At a right child, the
        # smallest, negated. NaN until a present value comes.
        self.extremes = np.full((n_groups, trees.n_nodes), np.nan)
        self.counts = np.zeros((n_groups, trees.n_nodes), np.int64)

    def update(self, X: Any) -> None:
        """Read the next batch."""
        for block in self._reader.blocks(X, self._native.visit_rows):
            self._update(block)
            if self.sketch:
                self.sketch.add(self._reader.without_also(block))

    def _update(self, rows: Array) -> None:
        leaves = self._native.ends(rows)
        groups = np.zeros(leaves.shape, np.uint8)
        if self._tied:
            groups |= (self._tied.ends(rows) != leaves).view(np.uint8) << _TIED_BIT
        if self._samples is not None:
            is_unsampled = ~_bits_at(self._samples, self.n_rows, len(rows))
            groups |= is_unsampled.view(np.uint8) << _UNSAMPLED_BIT
        start, self.n_rows = self.n_rows, self.n_rows + len(rows)
        for at_leaves, draws in zip(leaves, self._draws, strict=False):
            first, end = np.searchsorted(draws, [start, self.n_rows])
            np.add.at(self._drawn_counts, at_leaves[draws[first:end] - start], 1)
        if self._weights is not None:  # the model learnt nothing from a row without weight
            kept = np.flatnonzero(self._weights[start : self.n_rows])
            rows, leaves, groups = rows[kept], leaves.take(kept, axis=1), groups.take(kept, axis=1)
        if self._rivals:
            self._rivals.update(rows, leaves, groups >> _UNSAMPLED_BIT)
        climb(
            self._table,
            self.ensemble.trees.tree_start,
            rows,
            leaves,
            groups,
            self.extremes,
            self.counts,
        )

    @property
    def summary(self) -> GapSummary:
        ranges = self._rivals.ranges if self._rivals else None
        return GapSummary(self.extremes, self.counts, self.n_rows, ranges)

    def merge(self, other: GapSummary) -> None:
        """Add what another finder for the same model has read."""
        self.extremes, self.counts, self.n_rows, ranges = self.summary.merged(other)
        if self._rivals and ranges:
            self._rivals.ranges = ranges

    def find_rivals(self, *, keeps_every_row: bool = False) -> Rivals | None:
        """None unless they are wanted. More rows than a tree saw only give it fewer."""
        if not self._rivals:
            return None
        return self._rivals.finish(only_sampled=self._samples_match() and not keeps_every_row)

    def finish(self, *, check: bool, keeps_every_row: bool = False) -> tuple[Zones, Evidence]:
        """`keeps_every_row` leaves no row in a zone, even if a tree cannot have seen it."""
        if check:
            check_counts(self.ensemble, self.counts.sum(axis=0), self.n_rows, self.extremes)
        trees = self.ensemble.trees
        extremes, has_rows = np.full(trees.n_nodes, np.nan), np.zeros(trees.n_nodes, np.bool_)
        for group, by_tree in enumerate(self._fitted_groups() | keeps_every_row):
            if by_tree.any():
                is_used = by_tree.all() or by_tree[trees.tree_of]
                np.fmax(extremes, self.extremes[group], out=extremes, where=is_used)
                has_rows |= (self.counts[group] > 0) & is_used
        # A split with a side that no row reached keeps its tie.
        splits, is_reached = np.flatnonzero(trees.is_numeric), _reached(trees, has_rows)
        unreached = splits[:0]
        if not is_reached.all():
            has_sides = is_reached[trees.left[splits]] & is_reached[trees.left[splits] + 1]
            splits, unreached = splits[has_sides], splits[~has_sides]
        left = trees.left[splits].astype(np.intp)
        ties = find_ties(self.ensemble, "observed") if keeps_every_row else self.ties
        zones = gap_zones(self.ensemble, ties, splits, extremes[left], -extremes[left + 1])
        if not check:
            n_unreached = np.count_nonzero(trees.placement[unreached] != Placement.NONE)
            return zones, Evidence(is_confirmed=False, n_unreached=int(n_unreached))
        in_sample = self.counts[: 1 << _UNSAMPLED_BIT].sum(axis=0)
        if self._draws:
            return zones, Evidence(self._samples_match())
        return zones, Evidence(confirms_counts(self.ensemble, in_sample, self.n_rows))

    def _samples_match(self) -> bool:
        """A small tree can match by chance, so the samples count only if all trees match."""
        if self._samples is None:
            return False
        found = (
            self._drawn_counts if self._draws else self.counts[: 1 << _UNSAMPLED_BIT].sum(axis=0)
        )
        return bool(matches_counts(self.ensemble, found).all())

    def _fitted_groups(self) -> Array:
        """For each group and tree, whether the tree may have been fitted on those rows."""
        trees = self.ensemble.trees
        group = np.arange(len(self.counts))
        if self._samples_match():
            return np.repeat((group & (1 << _UNSAMPLED_BIT) == 0)[:, None], trees.n_trees, axis=1)
        # A tree that saw an unknown subset did not see a row that lies on one of its midpoints.
        saw_all = matches_counts(self.ensemble, self.counts.sum(axis=0))
        used: Array = (group & (1 << _TIED_BIT) == 0)[:, None] | saw_all
        return used


def _as_bits(samples: list[Array]) -> Array:
    size = max(int(sample.max()) for sample in samples) + 1
    return np.array([np.packbits(np.bincount(sample, minlength=size) > 0) for sample in samples])


def _bits_at(bits: Array, start: int, length: int) -> Array:
    """Bits beyond the end are false."""
    window = np.zeros((len(bits), length // 8 + 2), np.uint8)
    stored = bits[:, start // 8 :][:, : window.shape[1]]
    window[:, : stored.shape[1]] = stored
    return np.unpackbits(window, axis=1)[:, start % 8 :][:, :length].view(np.bool_)


def _reached(trees: Trees, leaf_has_rows: Array) -> Array:
    is_reached, empty = (
        leaf_has_rows | ~trees.is_leaf,
        np.flatnonzero(trees.is_leaf & ~leaf_has_rows),
    )
    while len(empty):
        parents = trees.parent[empty]
        parents = np.unique(parents[parents >= 0])
        empty = parents[~is_reached[trees.left[parents]] & ~is_reached[trees.left[parents] + 1]]
        is_reached[empty] = False
    return is_reached
