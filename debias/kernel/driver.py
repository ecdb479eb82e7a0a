"""One pass through the trees: its tables, and the choice between the walk and the sweep."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from debias.kernel import categories, layout, scores, visits
from debias.kernel.agreement import BusySplits, busy_splits
from debias.kernel.compiling import compiled_for
from debias.kernel.instructions import BLOCK_ROWS
from debias.kernel.sweep_plan import Derived, Sweep, plan_sweep, suits
from debias.kernel.visits import FirstStays
from debias.kernel.votes import Voters
from debias.nodes import Array, Trees
from debias.zones import Routing, Zones

_MIN_SWEEP_ROWS = 16  # fewer never pay for planning the sweep
_MASKS_A_WALK = 4  # that the sweep makes in the time of one row's walk down one tree
_PAIRS_PER_VISIT_BLOCK = 2**21
_TABLE = np.empty((2, 2))  # of the type of every block, and of its sums
_NO_NODES = np.empty(0, np.intp)
_Memory = TypeVar("_Memory")


class Kernel:
    """Blocks of rows are C-ordered float64, as `Rows.block` gives them. Safe across threads."""

    def __init__(
        self,
        trees: Trees,
        columns: Array,
        routing: Routing,
        watched: Zones | None = None,
        voters: Voters | None = None,
        *,
        rows_are_float32: bool = False,
    ) -> None:
        """`columns` holds each node's column in a block.

        Visits report a row wherever it forks. With `watched` they also report it wherever it
        meets one of those zones, or goes another way than in the source. With `voters` they report
        it wherever those disagree, and may wherever they vote.
        """
        stay_above, stay_up_to = routing.left_up_to, routing.right_above
        if watched is not None:  # NaN is the lowest bound, which minimum keeps and fmax drops
            stay_above = np.minimum(watched.left_up_to, trees.native_cut)
            stay_up_to = np.fmax(watched.right_above, trees.native_cut)
        asked = layout.Questions.of(trees, columns, stay_above, stay_up_to)
        busy = BusySplits(_NO_NODES, _NO_NODES)
        if voters and suits(trees):
            busy = busy_splits(trees, voters)
            asked = asked.with_rivals(voters, busy.rivals)
        lanes, lane = layout.assign_lanes(asked)
        if rows_are_float32 and not (suits(trees) or trees.is_categorical.any()):
            cuts, buckets = np.empty(0), np.empty(0, np.uint32)
            self._ranks = layout.rank_by_bits(lane, stay_above, stay_up_to)
        else:
            cuts, buckets, self._ranks = layout.rank_by_cuts(trees, asked, lanes, lane)
        ranks = layout.Ranks(*(part[: trees.n_nodes] for part in self._ranks))
        listings, listing_of = categories.distinct_listings(trees, lanes, cuts, lane)
        sides, table_starts = categories.side_tables(listings, lanes)
        self._derived = Derived(listings, listing_of, busy)
        voted_on = np.flatnonzero(np.diff(voters.first)) if voters else _NO_NODES

        can_stay = (ranks.left_up_to != ranks.right_above) & trees.is_numeric
        only_halves = not (watched or voters) and np.isnan(routing.low[can_stay]).all()
        self._trees = trees
        self._layout = layout.Layout(
            lanes=lanes,
            cuts=cuts,
            buckets=buckets,
            nodes=layout.walk_nodes(trees, ranks, table_starts[listing_of], voted_on),
            splits=np.empty(0, layout.SPLIT)
            if only_halves
            else layout.split_rules(trees, columns, routing),
            sides=sides if listings else None,
            values=trees.value,
            roots=trees.tree_start,
            outputs=trees.tree_output,
            largest_tree=int(np.diff(trees.tree_start).max()),
            voters=voters,
        )
        # Working memory that no thread is using. Making it anew would cost more than a small batch.
        self._spare_walks: list[scores.WalkMemory] = []
        self._spare_sweeps: list[scores.SweepMemory] = []

    @cached_property
    def _sweep(self) -> Sweep | None:
        return plan_sweep(self._trees, self._layout, self._ranks, self._derived)

    def _sweeps(self, n_rows: int) -> bool:
        return n_rows >= _MIN_SWEEP_ROWS and n_rows >= self._fewest_to_sweep

    @cached_property
    def _fewest_to_sweep(self) -> float:
        """The sweep costs as much for a few rows as for a block, and the walk pays for each."""
        if (sweep := self._sweep) is None:
            return np.inf
        n_masks = len(sweep.steps) + len(sweep.is_in_zone) + len(sweep.terms) / 4
        return min(n_masks / (_MASKS_A_WALK * self._trees.n_trees), BLOCK_ROWS)

    @cached_property
    def score_rows(self) -> int:
        """The rows of a block. The sweep wants them in the cache, and the walk its tree."""
        return 2048 if suits(self._trees) else 16_384

    @property
    def visit_rows(self) -> int:
        """The rows of a block whose visits take a modest amount of memory."""
        return max(1, _PAIRS_PER_VISIT_BLOCK // self._trees.n_trees)

    def add_scores(self, X: Array, sums: Array) -> None:
        """Add each row's leaves to `sums`, C-ordered float64 with a column for each output."""
        if len(X) < _MIN_SWEEP_ROWS:
            few = _taken(self._spare_walks) or scores.walk_memory(self._layout, _MIN_SWEEP_ROWS)
            if len(X):
                self._add_by_walk(self._layout, few, X, sums)
            self._spare_walks.append(few)
        elif not self._sweeps(len(X)):
            self._add_by_walk(self._layout, scores.walk_memory(self._layout, len(X)), X, sums)
        else:
            memory = self._sweep_memory()
            self._add_by_sweep(self._layout, self._sweep, memory, X, sums)
            self._spare_sweeps.append(memory)

    @cached_property
    def _add_by_walk(self) -> Callable[..., Any]:
        memory = scores.walk_memory(self._layout, 1)
        return compiled_for(scores.add_by_walk, self._layout, memory, _TABLE, _TABLE)

    @cached_property
    def _add_by_sweep(self) -> Callable[..., Any]:
        tables = self._layout, self._sweep, self._sweep_memory()
        return compiled_for(scores.add_by_sweep, *tables, _TABLE, _TABLE)

    def _sweep_memory(self) -> scores.SweepMemory:
        assert self._sweep
        return _taken(self._spare_sweeps) or scores.sweep_memory(self._layout, self._sweep)

    def ends(self, X: Array) -> Array:
        """`visits(X).ends`, without following any row past a zone."""
        return self._first_stays(X, with_ends=True)[0].ends

    def visits(self, X: Array, *, with_ends: bool = True) -> visits.Visits:
        """`ends` takes most of the time, and can be left empty."""
        found, n_stays = self._first_stays(X, with_ends=with_ends)
        return visits.Visits(found.ends, *visits.continue_stays(self._layout, X, found, n_stays))

    def _first_stays(self, X: Array, *, with_ends: bool) -> tuple[FirstStays, int]:
        tables, n_stays = self._layout, np.uint64(0)
        found = visits.new_first_stays(self._trees.n_trees, len(X), with_ends=with_ends)
        if self._sweeps(len(X)):
            assert self._sweep
            memory = self._sweep_memory()
            n_stays = visits.first_stays_by_sweep(tables, self._sweep, memory.block, X, found)
            self._spare_sweeps.append(memory)
        elif len(X):
            n_stays = visits.first_stays_by_walk(
                tables, scores.walk_memory(tables, len(X)), X, found
            )
        return found, int(n_stays)


def _taken(spares: list[_Memory]) -> _Memory | None:
    """Asking first would let another thread take the last one in between."""
    try:
        return spares.pop()
    except IndexError:
        return None
