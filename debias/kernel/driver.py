"""One pass through the trees: its tables, and the choice between the walk and the sweep."""

from functools import cached_property

import numpy as np

from debias.kernel import layout, scores, sweep, visits
from debias.nodes import Array, Trees
from debias.zones import Routing, Zones

# Below this many rows, the sweep's fixed cost at each split outweighs its speed.
_MIN_SWEEP_ROWS = 24
_PAIRS_PER_VISIT_BLOCK = 2**21


class Kernel:
    """Blocks of rows are C-ordered float64, as `Rows.block` gives them. Safe across threads."""

    def __init__(
        self,
        trees: Trees,
        columns: Array,
        routing: Routing,
        watched: Zones | None = None,
        *,
        rows_are_float32: bool = False,
    ) -> None:
        """`columns` holds each node's column in a block.

        Visits report a row wherever it forks. With `watched` they also report it wherever it
        meets one of those zones, or goes another way than in the source.
        """
        stay_above, stay_up_to = routing.left_up_to, routing.right_above
        if watched is not None:  # NaN is the lowest bound, which minimum keeps and fmax drops
            stay_above = np.minimum(watched.left_up_to, trees.native_cut)
            stay_up_to = np.fmax(watched.right_above, trees.native_cut)
        lanes, lane = layout.assign_lanes(trees, columns)
        if rows_are_float32 and not sweep.suits(trees):
            cuts, self._ranks = np.empty(0), layout.rank_by_bits(lane, stay_above, stay_up_to)
        else:
            cuts, self._ranks = layout.rank_by_cuts(trees, lanes, lane, stay_above, stay_up_to)

        can_stay = (self._ranks.left_up_to != self._ranks.right_above) & trees.is_numeric
        only_halves = watched is None and np.isnan(routing.low[can_stay]).all()
        self._has_categories = bool(trees.is_categorical.any())
        needs_rules = self._has_categories or not only_halves
        self._trees = trees
        self._can_stay = bool(can_stay.any())
        self._layout = layout.Layout(
            lanes=lanes,
            cuts=cuts,
            nodes=layout.walk_nodes(trees, self._ranks),
            splits=layout.split_rules(trees, columns, routing)
            if needs_rules
            else np.empty(0, layout.SPLIT),
            codes=trees.category_code,
            values=trees.value,
            roots=trees.tree_start,
            outputs=trees.tree_output,
        )

    @cached_property
    def _sweep(self) -> sweep.Sweep | None:
        return sweep.plan_sweep(self._trees, self._layout, self._ranks)

    @property
    def visit_rows(self) -> int:
        """The rows of a block whose visits take a modest amount of memory."""
        return max(1, _PAIRS_PER_VISIT_BLOCK // self._trees.n_trees)

    def add_scores(self, X: Array, sums: Array) -> None:
        """Add each row's leaves to `sums`, which has a column for each output."""
        if len(X) >= _MIN_SWEEP_ROWS and self._sweep is not None:
            scores.add_by_sweep(self._layout, self._sweep, X, sums)
        elif len(X):
            scores.add_by_walk(self._layout, X, sums)

    def ends(self, X: Array) -> Array:
        """`visits(X).ends`, without following any row past a zone."""
        return self.visits(X).ends if self._has_categories else self._first_stays(X)

    def visits(self, X: Array) -> visits.Visits:
        ends = self._first_stays(X)
        if not len(X) or not (self._can_stay or self._has_categories):
            return visits.Visits(ends, *visits.NO_PATHS)
        entries = visits.continue_stays(
            self._layout, X, ends, self._trees.is_categorical, self._trees.tree_of
        )
        return visits.Visits(ends, *entries)

    def _first_stays(self, X: Array) -> Array:
        ends = np.empty((self._trees.n_trees, len(X)), np.uint32)
        if len(X) >= _MIN_SWEEP_ROWS and self._sweep is not None:
            visits.first_stays_by_sweep(self._layout, self._sweep, X, ends)
        elif len(X):
            visits.first_stays_by_walk(self._layout, X, ends)
        return ends
