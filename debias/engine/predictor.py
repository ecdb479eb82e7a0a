"""Runs a patch on rows: reads them in blocks, shares those among threads, and combines leaves."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from debias.engine import links
from debias.engine.threads import count_threads, share_out
from debias.errors import DataError
from debias.inputs import Reader, Rows
from debias.kernel import Kernel, Visits, small_steps
from debias.kernel.attribution import Meetings, Splits, attribute
from debias.kernel.instructions import BLOCK_ROWS
from debias.kernel.linear import LinearTerms, linear_values
from debias.kernel.votes import Voters, voters_of
from debias.nodes import Array, Trees
from debias.zones import Method, Patch, Zones, routings

_MIN_ROWS_A_THREAD = 256
_NARROW = 1024  # columns, of which so few rows are always one block


class Predictor:
    """Holds no state that a prediction changes, so threads can share one."""

    def __init__(self, patch: Patch, start_model: Any = None) -> None:
        self.patch, self.start_model = patch, start_model
        self.trees, self.outputs = patch.ensemble.trees, patch.ensemble.outputs
        # Under every method, so that one block serves them all.
        also = patch.rivals.features if patch.rivals else None
        self.reader = Reader(patch.ensemble, all_columns=start_model is not None, also=also)
        self._base = np.array([self.outputs.base], np.float64)
        self._is_plain_sum = self.outputs.combine == "sum" and not len(self.trees.linear_node)

    def with_method(self, method: Method) -> "Predictor":
        return Predictor(replace(self.patch, method=method), self.start_model)

    @cached_property
    def native(self) -> "Predictor":
        """Kept, because laying out a large forest takes a second."""
        return self.with_method("native")

    @cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        """One for each pass of the method."""
        return self._lay_out(None)

    @cached_property
    def reporting_kernels(self) -> tuple[Kernel, ...]:
        """The same passes, whose visits report every zone that a row meets."""
        return self._lay_out(self.patch.zones)

    @cached_property
    def voters(self) -> Voters | None:
        rivals = self.patch.voting_rivals
        return voters_of(self.trees, rivals, self.reader.column_of) if rivals else None

    def _lay_out(self, watched: Zones | None) -> tuple[Kernel, ...]:
        columns, is_float32 = self.reader.column_of(self.trees.feature), self.reader.is_float32
        return tuple(
            Kernel(self.trees, columns, routing, watched, self.voters, rows_are_float32=is_float32)
            for routing in self.patch.passes
        )

    def sums(self, X: Any, n_jobs: int | None = None, base_margin: Any = None) -> Array:
        """The base score plus the leaves, before the divisor and the link; (rows, outputs)."""
        block = self.reader.single_row(X) if base_margin is None else None
        if block is not None and small_steps.tidy_row(block, *self._row_rules):
            sums = self._base.copy()
            self.add_block(block, sums)
            return sums
        rows = self.reader.read(X)
        sums = np.empty((rows.n_rows, self.outputs.n_outputs))
        base_margin = rows.base_margin if base_margin is None else base_margin
        sums[:] = self._base if base_margin is None else self._check_margin(base_margin, sums.shape)

        if 0 < rows.n_rows <= _MIN_ROWS_A_THREAD and rows.width <= _NARROW:
            self.add_block(rows.block(slice(0, rows.n_rows)), sums)
            return sums
        n_threads = max(1, min(count_threads(n_jobs), rows.n_rows // _MIN_ROWS_A_THREAD))
        spans = self._spans(rows, n_threads)
        share_out(lambda span: self.add_block(rows.block(span), sums[span]), spans, n_threads)
        return sums

    @cached_property
    def _row_rules(self) -> tuple[Array, float]:
        inputs = self.reader.inputs
        rules = np.zeros(self.reader.width, np.uint8)
        rules |= small_steps.TO_FLOAT32 if self.reader.is_float32 else 0
        rules |= 0 if inputs.allows_nan else small_steps.REFUSE_NAN
        rules |= 0 if inputs.allows_infinity else small_steps.REFUSE_INFINITY
        rules[self.reader.truncated_columns] |= small_steps.TRUNCATE
        return rules, np.nan if inputs.missing_value is None else float(inputs.missing_value)

    def _check_margin(self, base_margin: Any, shape: tuple[int, ...]) -> Array:
        margin = np.asarray(base_margin, self.outputs.precision)
        if margin.shape not in (shape, (shape[0] * shape[1],)):
            raise DataError(
                f"base_margin has shape {margin.shape}. "
                f"Pass one value for each row and output: {shape}."
            )
        return margin.reshape(shape)

    def _spans(self, rows: Rows, n_threads: int) -> list[slice]:
        """Equal blocks, in a number that the threads can share evenly."""
        first = self.kernels[0]  # built here, so that the threads do not each build it
        largest = first.score_rows if self._is_plain_sum else first.visit_rows
        n_blocks = -(-rows.n_rows // (largest * n_threads)) * n_threads
        size = -(-rows.n_rows // max(n_blocks, 1))
        return rows.spans(size + -size % BLOCK_ROWS if size > BLOCK_ROWS else size)

    def add_block(self, block: Array, sums: Array) -> None:
        """Add the trees to `sums`, which holds each row's base score."""
        if self.start_model is not None:
            sums[:] = self.start_margins(block)
        if not self._is_plain_sum:
            passes = [kernel.visits(block).at_leaves(self.trees.is_leaf) for kernel in self.kernels]
            self.add_visits(block, passes, sums)
        elif len(self.kernels) == 1:
            self.kernels[0].add_scores(block, sums)
        else:
            other = sums.copy()
            self.kernels[0].add_scores(block, sums)
            self.kernels[1].add_scores(block, other)
            sums[:] = (sums + other) / 2

    def start_margins(self, block: Array) -> Array:
        model, rows = self.start_model, block.astype(np.float32)
        predictions = model.predict_proba(rows) if self.outputs.classes else model.predict(rows)
        return links.start_margins(self.outputs, predictions)

    def add_visits(
        self, block: Array, passes: list[tuple[Array, Array, Array]], sums: Array
    ) -> None:
        """For models that are no plain sum. A pass is (row, leaf, weight) for each leaf reached."""
        trees = self.trees
        if self.outputs.combine == "weighted_median":
            row, leaf, weight = (np.concatenate(part) for part in zip(*passes, strict=True))
            weight = weight * trees.tree_weight[trees.tree_of[leaf]]
            sums[:, 0] += _weighted_medians(row, trees.value[leaf, 0], weight, len(block))
            return
        totals = [
            np.bincount(
                row * sums.shape[1] + trees.tree_output[trees.tree_of[leaf]],
                weight * self.leaf_values(block, row, leaf)[:, 0],
                minlength=sums.size,
            )
            for row, leaf, weight in passes
        ]
        sums += np.mean(totals, axis=0).reshape(sums.shape)

    def leaf_values(self, block: Array, row: Array, leaf: Array) -> Array:
        """What each leaf gives its row; (visits, leaf width)."""
        if not len(self.trees.linear_node):
            values: Array = self.trees.value[leaf]
            return values
        return linear_values(self._terms, block, row.astype(np.intp), leaf.astype(np.intp))[:, None]

    def attribute(self, visits: Visits, block: Array, shifts: Array) -> Meetings:
        """Find how much of each row's change arises at each split where it meets a zone."""
        values = self.leaf_values(block, visits.row, visits.node)
        return attribute(visits, values, self._splits, block, shifts)

    @cached_property
    def _splits(self) -> Splits:
        trees = self.trees
        columns = self.reader.column_of(trees.feature)
        return Splits(columns, trees.native_cut, trees.tree_output[trees.tree_of])

    @cached_property
    def _terms(self) -> LinearTerms:
        trees = self.trees
        return LinearTerms(
            np.searchsorted(trees.linear_node, np.arange(trees.n_nodes + 1)),
            np.where(trees.linear_feature < 0, -1, self.reader.column_of(trees.linear_feature)),
            trees.linear_coefficient,
            trees.value[:, 0].copy(),
        )


def single_pass_kernel(trees: Trees, zones: Zones, method: Method, reader: Reader) -> Kernel:
    """Build the kernel of a method that goes through the trees once, for the blocks of `reader`."""
    (routing,) = routings(trees, zones, method)
    columns = reader.column_of(trees.feature)
    return Kernel(trees, columns, routing, rows_are_float32=reader.is_float32)


def _weighted_medians(row: Array, value: Array, weight: Array, n_rows: int) -> Array:
    """For each row, the smallest value at which the weights reach half of their total."""
    order = np.lexsort((value, row))
    first = np.searchsorted(row[order], np.arange(n_rows))
    place = np.arange(len(row)) - first[row[order]]
    # One line for each row, so that no row's rounding depends on another's.
    weights = np.zeros((n_rows, place.max() + 1))
    weights[row[order], place] = weight[order]
    reached = weights.cumsum(axis=1)
    medians: Array = value[order][first + (reached >= reached[:, -1:] / 2).argmax(axis=1)]
    return medians
