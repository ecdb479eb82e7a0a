"""The sweep: for small trees, visit every split once and move all rows with vector instructions.

A row's position in a tree is one byte, and so is each rank, so one instruction serves 32 or 64
rows. That beats the walk although most rows are not at the split being visited.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import int8, uint64

from debias.kernel.compiling import leaf_helper
from debias.kernel.instructions import WIDTH, above, add, both, equal, load, repeat, store, subtract
from debias.kernel.layout import Layout, Ranks
from debias.kernel.ranking import copy_to_rows, rank_lane
from debias.nodes import Array, Trees

MAX_TREE_NODES = 255
MAX_COLUMNS = 8192
BLOCK_ROWS = 16 * WIDTH
STRIDE = BLOCK_ROWS + 64  # off a power of two, or the columns would share cache sets
_WINDOW = 255
_KEY_RANGES = (2**31 - 1, 2, 2**30, 2)

# A numeric column holds a window of one lane's ranks: rank - start, clamped to a signed byte.
# A categorical one holds, for eight splits, a bit that says whether the row goes right.
COLUMN = np.dtype(
    [("start", np.int32), ("missing", np.int32), ("table", np.int32)]  # table is -1 if numeric
)
_PLAIN, _ZONE, _CATEGORICAL = 0, 1, 2
STEP = np.dtype(
    [
        ("low_column", np.uint32),  # where it starts among the block's columns
        ("high_column", np.uint32),
        ("low", np.int8),  # left up to here; or the bit of a categorical split
        ("high", np.int8),  # right above here
        ("position", np.int8),
        ("to_left", np.int8),  # from `position` to the left child
        ("kind", np.uint8),
    ],
    align=True,
)


class Sweep(NamedTuple):
    columns: Array  # COLUMN, lane by lane
    first_column: Array  # of each lane
    tables: Array  # bits by rank, for categorical columns
    steps: Array  # STEP, tree by tree and breadth-first
    first_step: Array  # of each tree
    zones: Array  # (step, its lowest rank, the rank above it), with all lanes' ranks end to end
    first_zone: Array  # of each tree
    first_rank: Array  # of each lane


class _ColumnKey(NamedTuple):
    """What tells the columns apart. Packed into one number, keys sort in this order."""

    lane: Any
    is_categorical: Any
    window: Any  # of ranks; or the group of eight categorical splits
    missing_goes_right: Any

    def pack(self) -> Array:
        return np.asarray(np.ravel_multi_index(np.broadcast_arrays(*self), _KEY_RANGES))

    @classmethod
    def unpack(cls, keys: Array) -> "_ColumnKey":
        return cls(*np.unravel_index(keys, _KEY_RANGES))


def suits(trees: Trees) -> bool:
    return bool(1 < np.diff(trees.tree_start).max() <= MAX_TREE_NODES)


def plan_sweep(trees: Trees, layout: Layout, ranks: Ranks) -> Sweep | None:
    """The sweep's tables, or None if the model does not suit it."""
    if not suits(trees):
        return None
    splits = np.flatnonzero(~trees.is_leaf)
    roots = trees.tree_start[trees.tree_of[splits]]
    is_numeric = trees.is_numeric[splits]
    numeric, categorical = splits[is_numeric], splits[~is_numeric]
    if len(categorical) > 8 * MAX_COLUMNS:
        return None

    bounds = np.stack([ranks.left_up_to[numeric], ranks.right_above[numeric]]).astype(np.int64)
    window, within = np.divmod(bounds, _WINDOW)
    lane = ranks.lane.astype(np.int64)
    turn, listings = _distinct_listings(trees, ranks, categorical)
    group, bit = np.divmod(turn, 8)
    numeric_keys = _ColumnKey(lane[numeric], 0, window, ~trees.missing_goes_left[numeric]).pack()
    categorical_keys = _ColumnKey(lane[categorical], 1, group, 0).pack()
    keys, column_of = np.unique(np.append(numeric_keys, categorical_keys), return_inverse=True)
    key = _ColumnKey.unpack(keys)
    bound_columns, category_columns = np.split(column_of, [bounds.size])
    if len(keys) > MAX_COLUMNS:
        return None

    steps = np.zeros(len(splits), STEP)
    steps["position"] = (splits - roots).astype(int8)
    steps["to_left"] = (trees.left[splits] - splits).astype(int8)
    steps["kind"] = np.where(ranks.left_up_to == ranks.right_above, _PLAIN, _ZONE)[splits]
    steps["kind"][~is_numeric] = _CATEGORICAL
    for side, (column, bound) in enumerate((("low_column", "low"), ("high_column", "high"))):
        steps[column][is_numeric] = STRIDE * bound_columns.reshape(2, -1)[side]
        steps[bound][is_numeric] = within[side] - 128
    steps["low_column"][~is_numeric] = STRIDE * category_columns
    steps["low"][~is_numeric] = (1 << bit).astype(int8)

    columns = np.zeros(len(keys), COLUMN)
    columns["start"] = key.window * _WINDOW
    columns["missing"] = np.where(key.missing_goes_right, 255, 0)
    sizes = np.where(key.is_categorical, layout.lanes["search_size"][key.lane] + 1, 0).astype(int)
    if sizes.sum() > 2**26:
        return None
    columns["table"] = np.where(sizes, np.cumsum(sizes) - sizes, -1)
    tables = np.full(sizes.sum(), 0xFF, np.uint8)
    for index in listings:
        node, column = categorical[index], category_columns[index]
        going_left = _ranks_going_left(trees, layout, ranks.lane[node], node)
        tables[columns["table"][column] + going_left] &= ~np.uint8(1 << bit[index])

    first_rank = np.cumsum(np.append(0, layout.lanes["search_size"] + 1), dtype=np.int64)
    zones = np.flatnonzero(steps["kind"] == _ZONE)
    below = first_rank[lane[splits[zones]]] + 1
    return Sweep(
        columns,
        np.searchsorted(key.lane, np.arange(len(layout.lanes) + 1)),
        tables,
        steps,
        np.searchsorted(splits, trees.tree_start),
        np.column_stack([zones, *(below + bound[splits[zones]] for bound in ranks[1:])]),
        np.searchsorted(splits[zones], trees.tree_start),
        first_rank,
    )


def _distinct_listings(trees: Trees, ranks: Ranks, nodes: Array) -> tuple[Array, list[int]]:
    """Number each lane's distinct categorical splits, and pick one node for each."""
    seen: dict[int, dict[tuple[bytes, bool], int]] = {}
    turns, firsts = [], []
    for index, node in enumerate(nodes):
        in_lane = seen.setdefault(ranks.lane[node], {})
        listing = trees.categories_of(node).tobytes(), trees.missing_goes_left[node]
        if listing not in in_lane:
            in_lane[listing] = len(in_lane)
            firsts.append(index)
        turns.append(in_lane[listing])
    return np.array(turns, np.int64), firsts


def _ranks_going_left(trees: Trees, layout: Layout, lane: int, node: int) -> Array:
    start, size = layout.lanes[lane][["first_cut", "search_size"]].tolist()
    cuts, codes = layout.cuts[start : start + size], trees.categories_of(node).astype(np.float64)
    # A feature can have numeric splits too, whose cuts may divide a category into several ranks.
    firsts = np.searchsorted(cuts, codes) + 1
    counts = np.searchsorted(cuts, np.nextafter(codes + 1, -np.inf)) + 2 - firsts
    listed = np.repeat(firsts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    return np.append(listed, 0) if trees.missing_goes_left[node] else listed


class Scratch(NamedTuple):
    values: Array
    lane_ranks: Array
    ranks: Array  # row by row, for the walk; empty if no tree has a zone
    columns: Array
    positions: Array
    held_below: Array  # for each rank, how many ranks below it some row of the block holds
    kinds: Array  # of the steps of one tree, for this block


@leaf_helper
def fill_columns(layout: Layout, sweep: Sweep, X: Array, scratch: Scratch) -> None:
    n_rows, ranks = len(X), scratch.lane_ranks
    scratch.held_below[:] = 0
    for lane in range(len(layout.lanes)):
        rank_lane(layout, lane, X, scratch.values, ranks)
        if len(scratch.ranks):
            copy_to_rows(ranks, n_rows, lane, len(layout.lanes), scratch.ranks)
        if len(sweep.zones):
            is_held = scratch.held_below[sweep.first_rank[lane] + 1 :]
            for row in range(uint64(n_rows)):
                is_held[ranks[row]] = 1
        for index in range(sweep.first_column[lane], sweep.first_column[lane + 1]):
            column, out = sweep.columns[index], scratch.columns[index]
            start, missing = column["start"], column["missing"]
            if column["table"] >= 0:
                table = sweep.tables[column["table"] :]
                for row in range(uint64(n_rows)):
                    out[row] = table[ranks[row]]
            else:
                for row in range(uint64(n_rows)):
                    clamped = min(max(np.int32(ranks[row] - start), np.int32(0)), np.int32(255))
                    out[row] = (clamped if ranks[row] else missing) - 128
    for rank in range(1, len(scratch.held_below)):
        scratch.held_below[rank] += scratch.held_below[rank - 1]


@leaf_helper
def sweep_tree(sweep: Sweep, tree: int, n_rows: int, scratch: Scratch) -> bool:
    """Leave in `positions` the node, counted from the root, where each row stays.

    Returns whether any row may have stayed on a split.
    """
    first, kinds, columns = sweep.first_step[tree], scratch.kinds, scratch.columns
    steps, may_stay = sweep.steps[first : sweep.first_step[tree + 1]], False
    for index in range(uint64(len(steps))):
        kinds[index] = steps[index]["kind"]
    # Most zones hold no row of the block, and then cost no more than a plain split.
    for zone in range(uint64(sweep.first_zone[tree]), uint64(sweep.first_zone[tree + 1])):
        lowest, beyond = uint64(sweep.zones[zone, 1]), uint64(sweep.zones[zone, 2])
        is_held = scratch.held_below[lowest] != scratch.held_below[beyond]
        kinds[uint64(sweep.zones[zone, 0] - first)] = _ZONE if is_held else _PLAIN
        may_stay |= is_held

    for start in range(0, n_rows, WIDTH):
        at = repeat(0)
        for index in range(uint64(len(steps))):
            step = steps[index]
            lows, low = load(columns, step["low_column"] + start), repeat(step["low"])
            to_left = repeat(step["to_left"])
            # Each branch ends in a distance: a comparison that outlives its branch is scalarised.
            if kinds[index] == _PLAIN:
                move = subtract(to_left, above(lows, low))
            elif kinds[index] == _ZONE:
                is_right = above(load(columns, step["high_column"] + start), repeat(step["high"]))
                move = both(subtract(to_left, is_right), equal(above(lows, low), is_right))
            else:
                is_left = equal(both(lows, low), repeat(0))
                move = add(add(to_left, repeat(1)), is_left)
            at = add(at, both(move, equal(at, repeat(step["position"]))))
        store(scratch.positions, start, at)
    return may_stay
