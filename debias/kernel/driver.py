"""One pass through the trees: its tables, and the choice between the walk and the sweep."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from debias.kernel.compiling import compiled_for
from debias.kernel.instructions import BLOCK_ROWS
from debias.kernel.layout import categories, lanes
from debias.kernel.layout.tables import Layout, walk_nodes
from debias.kernel.sweep.forks import ForkMemory, add_with_forks, fork_memory
from debias.kernel.sweep.plan import Sweep, plan_sweep, suits_sweep
from debias.kernel.sweep.scores import SweepMemory, add_by_sweep, sweep_memory
from debias.kernel.sweep.unanimous import find_busy_splits
from debias.kernel.visits import FirstStops, Visits, first_stops_by_sweep, first_stops_by_walk
from debias.kernel.walk.scores import WalkMemory, add_by_walk, walk_memory
from debias.kernel.weights import ColumnOf, pack_rules
from debias.nodes import Array, SplitRules
from debias.nodes.trees import category_keys

_MIN_SWEEP_ROWS = 16  # fewer rows never repay the planning of a sweep
_MASKS_PER_WALK = 4  # that the sweep makes in the time of one row's walk down one tree
# One stop in the sweep costs as much as one row's ends at so many nodes, and a tree adds some.
_ENDS_PER_STOP, _ENDS_PER_TREE = 1800, 50
_PAIRS_PER_VISIT_BLOCK = 2**21
_ANY_BLOCK = np.empty((2, 2))  # it has the type of every block of rows, and of its sums


class Kernel:
    """Runs one table of split rules on blocks of C-ordered float64 rows. Threads can share it."""

    def __init__(
        self,
        rules: SplitRules,
        column_of: ColumnOf,
        watched: SplitRules | None = None,
        *,
        rows_are_float32: bool = False,
    ) -> None:
        """Lay out the tables.

        Visits report a row wherever it takes both branches, and may do so wherever rivals vote.
        With `watched` they also report it in each zone of those rules, and wherever it goes
        another way than in the source.
        """
        self._trees = trees = rules.trees
        stopping = rules if watched is None else _stopping_where_watched(rules, watched)
        busy = find_busy_splits(trees, rules.rivals if suits_sweep(trees) else None)
        compared = lanes.list_comparisons(stopping, column_of, busy.rivals)
        all_lanes, lane = lanes.assign_lanes(compared)
        if rows_are_float32 and not (suits_sweep(trees) or trees.is_categorical.any()):
            cuts, buckets = np.empty(0), np.empty(0, np.uint32)
            bounds = lanes.rank_by_bits(compared, lane)
        else:
            cuts, buckets, bounds = lanes.rank_by_cuts(stopping, compared, all_lanes, lane)
        listed = categories.find_category_splits(stopping, all_lanes, cuts, lane)
        goes_right, starts = categories.bit_table(listed.distinct, all_lanes, categories.GOES_RIGHT)
        nodes = walk_nodes(stopping, bounds, starts[listed.of_split])

        missing_can_stop, category_stops = bool(nodes["missing_stops"].any()), None
        has_zone = (nodes["n_stop"] > 0) & trees.is_numeric
        only_ties = not (watched or rules.rivals or missing_can_stop or listed.can_stop)
        only_ties = only_ties and bool(np.isnan(rules.low[has_zone]).all())
        self.weights = pack_rules(rules, column_of, slice(0 if only_ties else None))
        if listed.can_stop:
            category_stops, _ = categories.bit_table(listed.distinct, all_lanes, categories.STOPS)
        self._layout = Layout(
            lanes=all_lanes,
            cuts=cuts,
            buckets=buckets,
            nodes=nodes,
            weights=self.weights if listed.can_stop else self.weights._replace(categories=None),
            category_goes_right=goes_right if listed.distinct else None,
            category_stops=category_stops,
            missing_can_stop=missing_can_stop or None,
            values=trees.value,
            roots=trees.tree_start,
            outputs=trees.tree_output,
            largest_tree=int(np.diff(trees.tree_start).max()),
        )
        self._for_sweep = stopping.missing_weight == 1, bounds, listed, busy
        # Working memory that no thread is using. Making it anew would cost more than a small batch.
        self._spare_walks: list[WalkMemory] = []
        self._spare_sweeps: list[SweepMemory] = []
        self._spare_forks: list[ForkMemory] = []

    @cached_property
    def _sweep(self) -> Sweep | None:
        return plan_sweep(self._trees, self._layout, *self._for_sweep)

    def _should_sweep(self, n_rows: int) -> bool:
        return n_rows >= _MIN_SWEEP_ROWS and n_rows >= self._fewest_rows_to_sweep

    @cached_property
    def _fewest_rows_to_sweep(self) -> float:
        """The sweep costs as much for a few rows as for a block, and the walk pays for each row."""
        if (sweep := self._sweep) is None:
            return np.inf
        n_masks = len(sweep.steps) + len(sweep.can_stop) + len(sweep.terms) / 4
        return min(n_masks / (_MASKS_PER_WALK * self._trees.n_trees), BLOCK_ROWS)

    @cached_property
    def score_rows(self) -> int:
        """The best size of a block. The sweep keeps its rows in the cache, and the walk a tree."""
        return 2048 if suits_sweep(self._trees) else 16_384

    @property
    def visit_rows(self) -> int:
        """The size of a block whose visits take a modest amount of memory."""
        return max(1, _PAIRS_PER_VISIT_BLOCK // self._trees.n_trees)

    def add_scores(self, X: Array, sums: Array) -> None:
        """Add each row's leaves to `sums`, which is C-ordered float64 of shape (rows, outputs)."""
        if len(X) < _MIN_SWEEP_ROWS:
            memory = _take(self._spare_walks) or walk_memory(self._layout, _MIN_SWEEP_ROWS)
            if len(X):
                self._add_by_walk(self._layout, memory, X, sums)
            self._spare_walks.append(memory)
        elif not self._should_sweep(len(X)):
            self._add_by_walk(self._layout, walk_memory(self._layout, len(X)), X, sums)
        else:
            memory = self._sweep_memory()
            n_done = self._add_by_sweep(
                self._layout, self._sweep, memory, X, sums, self._most_stops
            )
            if n_done < len(X):
                self._add_with_forks(memory, X[n_done:], sums[n_done:])
            self._spare_sweeps.append(memory)

    def _add_with_forks(self, memory: SweepMemory, X: Array, sums: Array) -> None:
        assert self._sweep
        forks = _take(self._spare_forks) or fork_memory(self._layout)
        add_with_forks(self._layout, self._sweep, memory.block, forks, X, sums)
        self._spare_forks.append(forks)

    @cached_property
    def _most_stops(self) -> float:
        """The stops of a row in the first group of trees, above which forks.py is faster."""
        assert self._sweep
        layout, trees = self._layout, self._trees
        has_unseen = layout.missing_can_stop or layout.category_stops is not None
        # The walk stops at every split with rivals and the masks do not, so the bits would differ.
        if not has_unseen or trees.leaf_width > 1 or layout.weights.rivals:
            return np.inf
        n_trees = np.count_nonzero(self._sweep.groups[0] < trees.n_trees)
        return float(n_trees * (trees.n_nodes / trees.n_trees + _ENDS_PER_TREE) / _ENDS_PER_STOP)

    @cached_property
    def _add_by_walk(self) -> Callable[..., Any]:
        memory = walk_memory(self._layout, 1)
        return compiled_for(add_by_walk, self._layout, memory, _ANY_BLOCK, _ANY_BLOCK)

    @cached_property
    def _add_by_sweep(self) -> Callable[..., Any]:
        tables = self._layout, self._sweep, self._sweep_memory()
        return compiled_for(add_by_sweep, *tables, _ANY_BLOCK, _ANY_BLOCK, np.inf)

    def _sweep_memory(self) -> SweepMemory:
        assert self._sweep
        return _take(self._spare_sweeps) or sweep_memory(self._layout, self._sweep)

    def ends(self, X: Array) -> Array:
        """Return `visits(X).ends`, without following any row past its first stop."""
        return self._first_stops(X, with_ends=True)[0].ends

    def visits(self, X: Array, *, with_ends: bool = True) -> Visits:
        """Find where each row goes. `ends` takes most of the time, and can be left empty."""
        found, n_stops = self._first_stops(X, with_ends=with_ends)
        return found.follow(self._layout, X, n_stops)

    def _first_stops(self, X: Array, *, with_ends: bool) -> tuple[FirstStops, int]:
        layout, n_stops = self._layout, np.uint64(0)
        found = FirstStops.allocate(self._trees.n_trees, len(X), with_ends=with_ends)
        if self._should_sweep(len(X)):
            assert self._sweep
            memory = self._sweep_memory()
            n_stops = first_stops_by_sweep(layout, self._sweep, memory.block, X, found)
            self._spare_sweeps.append(memory)
        elif len(X):
            n_stops = first_stops_by_walk(layout, walk_memory(layout, len(X)), X, found)
        return found, int(n_stops)


def _stopping_where_watched(rules: SplitRules, watched: SplitRules) -> SplitRules:
    """Return rules whose weight is a fraction wherever visits must report a row."""
    trees, source = rules.trees, SplitRules.of_source(rules.trees)

    def unless_changed(weight: Array, in_source: Array | float) -> Array:
        return np.where(weight == in_source, weight, 0.5)

    def keys(table: SplitRules) -> Array:
        return category_keys(table.category_node, table.category_code)

    return replace(
        rules,
        # NaN is the lowest bound, which minimum keeps and fmax drops.
        left_up_to=np.minimum(watched.left_up_to, trees.native_cut),
        right_above=np.fmax(watched.right_above, trees.native_cut),
        missing_weight=unless_changed(rules.missing_weight, source.missing_weight),
        unlisted_weight=unless_changed(rules.unlisted_weight, 1.0),
        category_weight=unless_changed(rules.category_weight, ~np.isin(keys(rules), keys(source))),
    )


def _take(spares: list[Any]) -> Any:
    """Pop a spare, if there is one. Testing first would let another thread take it in between."""
    try:
        return spares.pop()
    except IndexError:
        return None
