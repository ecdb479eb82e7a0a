"""The compiled ways through one pass's trees, each with its kernels and its working memory."""

from functools import cached_property
from typing import Any

import numpy as np

from debias.kernel.demand import OnDemand, on_demand
from debias.kernel.instructions import BLOCK_ROWS
from debias.kernel.layout.tables import Layout
from debias.kernel.sweep.forks import ForkMemory, add_with_forks, fork_memory
from debias.kernel.sweep.plan import Sweep
from debias.kernel.sweep.scores import SweepMemory, add_by_sweep, sweep_memory
from debias.kernel.visits import FirstStops, first_stops_by_sweep, first_stops_by_walk
from debias.kernel.walk.scores import WalkMemory, add_by_walk, walk_memory
from debias.nodes import Array

FEW_ROWS = 16  # fewer rows are always walked, and never repay the planning of another way
_MASKS_PER_WALK = 4  # that the sweep makes in the time of one row's walk down one tree
# One stop in the sweep costs as much as one row's ends at so many nodes, and a tree adds some.
_ENDS_PER_STOP, _ENDS_PER_TREE = 1800, 50
_SECONDS_PER_FORKING_PAIR = 50e-9  # that the sweep takes for a row in a tree, if most rows stop

# These have the types of every block of rows or of sums, and of every list of first stops.
ANY_BLOCK = np.empty((2, 2))
_ANY_STOPS = FirstStops.allocate(2, 2, with_ends=True)


class Walker:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        # Working memory that no thread is using. Making it anew would cost more than a small batch.
        self._spares: list[WalkMemory] = []

    @cached_property
    def scoring(self) -> OnDemand:
        memory = walk_memory(self._layout, 1)
        return on_demand(add_by_walk, self._layout, memory, ANY_BLOCK, ANY_BLOCK)

    @cached_property
    def stopping(self) -> OnDemand:
        memory = walk_memory(self._layout, 1)
        return on_demand(first_stops_by_walk, self._layout, memory, ANY_BLOCK, _ANY_STOPS)

    def add_scores(self, X: Array, sums: Array) -> None:
        if len(X) >= FEW_ROWS:
            self.scoring.run(self._layout, walk_memory(self._layout, len(X)), X, sums)
        elif len(X):
            memory = _take(self._spares) or walk_memory(self._layout, FEW_ROWS)
            self.scoring.run(self._layout, memory, X, sums)
            self._spares.append(memory)

    def first_stops(self, X: Array, found: FirstStops) -> int:
        return int(self.stopping.run(self._layout, walk_memory(self._layout, len(X)), X, found))


class Sweeper:
    def __init__(self, layout: Layout, sweep: Sweep) -> None:
        self._layout, self._sweep = layout, sweep
        self._spares: list[SweepMemory] = [sweep_memory(layout, sweep)]
        self._spare_forks: list[ForkMemory] = []
        self._any_memory = self._spares[0]  # for its type
        n_trees, n_nodes = len(layout.outputs), len(layout.nodes)

        # The sweep costs as much for a few rows as for a block, and the walk pays for each row.
        n_masks = len(sweep.steps) + len(sweep.can_stop) + len(sweep.terms) / 4
        self.fewest_rows = min(n_masks / (_MASKS_PER_WALK * n_trees), BLOCK_ROWS)

        has_unseen = layout.missing_can_stop or layout.category_stops is not None
        self.may_fork = has_unseen and layout.values.shape[1] == 1 and not layout.weights.rivals
        # The stops of a row in the first group of trees, above which forks.py is faster.
        n_first = np.count_nonzero(sweep.groups[0] < n_trees)
        most_stops = n_first * (n_nodes / n_trees + _ENDS_PER_TREE) / _ENDS_PER_STOP
        self._most_stops = float(most_stops if self.may_fork else np.inf)

    @cached_property
    def scoring(self) -> OnDemand:
        tables = self._layout, self._sweep, self._any_memory
        return on_demand(add_by_sweep, *tables, ANY_BLOCK, ANY_BLOCK, np.inf)

    @cached_property
    def forking(self) -> OnDemand:
        tables = self._layout, self._sweep, self._any_memory.block, fork_memory(self._layout)
        return on_demand(add_with_forks, *tables, ANY_BLOCK, ANY_BLOCK)

    @cached_property
    def stopping(self) -> OnDemand:
        tables = self._layout, self._sweep, self._any_memory.block
        return on_demand(first_stops_by_sweep, *tables, ANY_BLOCK, _ANY_STOPS)

    def add_scores(self, X: Array, sums: Array) -> None:
        layout, sweep = self._layout, self._sweep
        memory = _take(self._spares) or sweep_memory(layout, sweep)
        n_done = self.scoring.run(layout, sweep, memory, X, sums, self._most_stops)
        if n_done < len(X):
            X, sums = X[n_done:], sums[n_done:]
            if self.forking.is_due(len(X) * len(layout.outputs) * _SECONDS_PER_FORKING_PAIR):
                forks = _take(self._spare_forks) or fork_memory(layout)
                self.forking.run(layout, sweep, memory.block, forks, X, sums)
                self._spare_forks.append(forks)
            else:
                self.scoring.run(layout, sweep, memory, X, sums, np.inf)
        self._spares.append(memory)

    def first_stops(self, X: Array, found: FirstStops) -> int:
        memory = _take(self._spares) or sweep_memory(self._layout, self._sweep)
        n_stops = self.stopping.run(self._layout, self._sweep, memory.block, X, found)
        self._spares.append(memory)
        return int(n_stops)


def _take(spares: list[Any]) -> Any:
    """Pop a spare, if there is one. Testing first would let another thread take it in between."""
    try:
        return spares.pop()
    except IndexError:
        return None
