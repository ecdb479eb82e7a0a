"""The part of the pass over the training rows that finds rivals."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from debias.engine.parts import Part
from debias.errors import DebiasError
from debias.inputs import Reader
from debias.kernel.training.ranges import Branching, Found, Ranges, list_rivals, widen
from debias.nodes import ZERO_BAND, Array, Ensemble, Trees
from debias.zones import Patch, Rivals
from debias.zones.gaps import rounding_of
from debias.zones.rivals import zero_is_missing

MAX_BYTES = 16 * 2**30
_BYTES_PER_RIVAL = 22
_LEAVES_FOR_ROUNDING = 2000


def check_memory(parts: Iterable[Part], wanted: dict[Patch, Array]) -> None:
    """Refuse a search that may not fit in memory. `wanted` holds each patch's candidates."""
    n_bytes = 0
    for part in (part for part in parts if part.patch in wanted):
        ensemble, candidates = part.patch.ensemble, wanted[part.patch]
        # Rows outside a tree's sample are kept apart, and so are the rows of a replay.
        n_copies = (2 if part.source.tree_rows else 1) * (2 if part.differences else 1)
        cell = 2 * np.dtype(ensemble.inputs.precision).itemsize + 1
        n_columns = len(_features(ensemble, candidates))
        n_leaves = int(ensemble.trees.is_leaf.sum())
        n_bytes += n_leaves * n_columns * cell * n_copies
        n_bytes += n_leaves * len(candidates) * _BYTES_PER_RIVAL
    if n_bytes > MAX_BYTES:
        raise DebiasError(
            f"Finding rivals may take {n_bytes / 2**30:,.0f} GiB for these leaves and features, "
            f"and the limit is {MAX_BYTES // 2**30} GiB. Name fewer features that may stand in, as "
            "rivals=[...] (--rival COL), or use fewer trees, with n_iterations."
        )


def _features(ensemble: Ensemble, candidates: Array) -> Array:
    """List the candidates, and then the other features of numeric splits."""
    own = ensemble.trees.feature[ensemble.trees.is_numeric]
    return np.append(candidates, np.setdiff1d(own, candidates)).astype(np.intp)


class RivalFinder:
    """Keeps the range of each feature at each leaf, and finds the rivals from those ranges."""

    def __init__(self, ensemble: Ensemble, candidates: Array, reader: Reader) -> None:
        self._ensemble, self._candidates = ensemble, candidates.astype(np.int32)
        self._features = _features(ensemble, candidates)
        self._columns = reader.column_of(self._features)
        self._zero_is_missing = zero_is_missing(ensemble.trees)
        self._leaf_of = (np.cumsum(ensemble.trees.is_leaf) - 1).astype(np.uint32)

    def no_ranges(self, n_groups: int) -> Ranges:
        """Make the ranges of no rows. A second group holds the rows outside a tree's sample."""
        shape = n_groups, int(self._leaf_of[-1]) + 1
        return Ranges(
            np.full((*shape, 2, len(self._features)), -np.inf, self._ensemble.inputs.precision),
            np.zeros((*shape, len(self._features)), np.bool_),
        )

    def update(self, ranges: Ranges, block: Array, leaves: Array, groups: Array) -> None:
        """Widen the ranges so that they hold these rows."""
        X = block.take(self._columns, axis=1).astype(ranges.extremes.dtype, copy=False)
        if self._zero_is_missing:
            X[abs(X) <= ZERO_BAND] = np.nan
        widen(*ranges, X, self._leaf_of[leaves], groups)

    def finish(self, ranges: Ranges, *, only_sampled: bool) -> Rivals:
        """List each split's rivals. `only_sampled` ignores the rows outside a tree's sample."""
        trees, n_candidates = self._ensemble.trees, len(self._candidates)
        if not len(self._features):  # no split is numeric, and no feature may stand in
            return Rivals(self._candidates, np.empty(0), *_room_for(trees, 0))
        order, own = np.argsort(self._features), np.full(trees.n_nodes, -1, np.int32)
        own_features = trees.feature[trees.is_numeric]
        own[trees.is_numeric] = order[np.searchsorted(self._features, own_features, sorter=order)]
        splits = Branching(trees.tree_start, trees.left, own)
        n_groups = 1 if only_sampled else len(ranges.extremes)

        def listed(room: int) -> Found:
            found = _room_for(trees, room)
            list_rivals(*ranges, n_groups, splits, n_candidates, found)
            return found

        found = listed(room=int(listed(room=0).first[-1]))
        some_leaves = ranges.extremes[0, :_LEAVES_FOR_ROUNDING]
        rounding = [
            rounding_of(self._ensemble, feature, some_leaves[:, :, column].astype(np.float64))
            for column, feature in enumerate(self._candidates.tolist())
        ]
        return Rivals(self._candidates, np.array(rounding, np.float64), *found)


def _room_for(trees: Trees, n_rivals: int) -> Found:
    of_nodes = np.zeros(trees.n_nodes + 1, np.int64), np.zeros(trees.n_nodes, np.bool_)
    kinds = (np.int32, np.float64, np.float64, np.bool_, np.int8)
    return Found(*of_nodes, *(np.empty(n_rivals, kind) for kind in kinds))


def merged(first: Ranges, second: Ranges) -> Ranges:
    return Ranges(
        np.maximum(first.extremes, second.extremes), first.saw_missing | second.saw_missing
    )


def count_pairs(trees: Trees, rivals: Rivals) -> Counter[tuple[int, int]]:
    """Count, for each (feature, rival), the splits on the first that the second stands in at."""
    pairs, n_candidates = Counter[tuple[int, int]](), len(rivals.candidates)
    for root, stop in pairwise(trees.tree_start.tolist()):  # tree by tree, to bound the memory
        first = rivals.first[root : stop + 1]
        own = np.repeat(trees.feature[root:stop].astype(np.int64), np.diff(first))
        keys = own * n_candidates + rivals.candidate[first[0] : first[-1]]
        keys, counts = np.unique(keys, return_counts=True)
        features = (keys // n_candidates).tolist(), rivals.candidates[keys % n_candidates].tolist()
        pairs.update(dict(zip(zip(*features, strict=True), counts.tolist(), strict=True)))
    return pairs
