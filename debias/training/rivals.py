"""The part of the pass over the training rows that finds rivals."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from debias.errors import DebiasError
from debias.inputs import Reader
from debias.kernel.training.ranges import Branching, Found, Ranges, list_rivals, widen
from debias.nodes import ZERO_BAND, Array, Ensemble, Trees
from debias.zones import Rivals
from debias.zones.gaps import rounding_of
from debias.zones.rivals import zero_is_missing

MAX_BYTES = 16 * 2**30
_BYTES_A_RIVAL = 22
_LEAVES_FOR_ROUNDING = 2000


def check_memory(wanted: Iterable[tuple[Ensemble, Rivals, bool]]) -> None:
    """For each tree model: its rivals to find, and whether its trees have bootstrap samples."""
    n_bytes = 0
    for ensemble, rivals, has_samples in wanted:
        cell = 2 * np.dtype(ensemble.inputs.precision).itemsize + 1
        n_columns, n_leaves = len(_features(ensemble, rivals)), int(ensemble.trees.is_leaf.sum())
        n_bytes += n_leaves * n_columns * cell * (2 if has_samples else 1)
        n_bytes += n_leaves * len(rivals.candidates) * _BYTES_A_RIVAL
    if n_bytes > MAX_BYTES:
        raise DebiasError(
            f"Finding rivals may take {n_bytes / 2**30:,.0f} GiB for these leaves and features, "
            f"and the limit is {MAX_BYTES // 2**30} GiB. Name fewer features that may stand in, as "
            "rivals=[...] (--rival COL), or use fewer trees, with n_iterations."
        )


def _features(ensemble: Ensemble, rivals: Rivals) -> Array:
    """The candidates, and then the other features of numeric splits."""
    own = ensemble.trees.feature[ensemble.trees.is_numeric]
    return np.append(rivals.candidates, np.setdiff1d(own, rivals.candidates)).astype(np.intp)


class RivalFinder:
    """Rows outside a tree's bootstrap sample are kept in a second group."""

    def __init__(self, ensemble: Ensemble, wanted: Rivals, reader: Reader, n_groups: int) -> None:
        self._ensemble, self._candidates = ensemble, wanted.candidates
        self._features = _features(ensemble, wanted)
        self._columns = reader.column_of(self._features)
        self._zero_is_missing = zero_is_missing(ensemble.trees)
        self._leaf_of = (np.cumsum(ensemble.trees.is_leaf) - 1).astype(np.uint32)
        shape = n_groups, int(self._leaf_of[-1]) + 1
        self.ranges = Ranges(
            np.full((*shape, 2, len(self._features)), -np.inf, ensemble.inputs.precision),
            np.zeros((*shape, len(self._features)), np.bool_),
        )

    def update(self, block: Array, leaves: Array, groups: Array) -> None:
        X = block.take(self._columns, axis=1).astype(self.ranges.extremes.dtype, copy=False)
        if self._zero_is_missing:
            X[abs(X) <= ZERO_BAND] = np.nan
        widen(*self.ranges, X, self._leaf_of[leaves], groups)

    def finish(self, *, only_sampled: bool) -> Rivals:
        trees, n_candidates = self._ensemble.trees, len(self._candidates)
        if not len(self._features):  # no split is numeric, and no feature may stand in
            return Rivals.to_find(self._candidates)
        order, own = np.argsort(self._features), np.full(trees.n_nodes, -1, np.int32)
        own_features = trees.feature[trees.is_numeric]
        own[trees.is_numeric] = order[np.searchsorted(self._features, own_features, sorter=order)]
        splits = Branching(trees.tree_start, trees.left, own)
        n_groups = 1 if only_sampled else len(self.ranges.extremes)

        def listed(room: int) -> Found:
            of_nodes = np.empty(trees.n_nodes + 1, np.int64), np.empty(trees.n_nodes, np.bool_)
            kinds = (np.int32, np.float64, np.float64, np.bool_, np.int8)
            found = Found(*of_nodes, *(np.empty(room, kind) for kind in kinds))
            list_rivals(*self.ranges, n_groups, splits, n_candidates, found)
            return found

        found = listed(room=int(listed(room=0).first[-1]))
        some_leaves = self.ranges.extremes[0, :_LEAVES_FOR_ROUNDING]
        rounding = [
            rounding_of(self._ensemble, feature, some_leaves[:, :, column].astype(np.float64))
            for column, feature in enumerate(self._candidates.tolist())
        ]
        return Rivals(self._candidates, np.array(rounding, np.float64), *found)


def merged(first: Ranges, second: Ranges) -> Ranges:
    return Ranges(
        np.maximum(first.extremes, second.extremes), first.saw_missing | second.saw_missing
    )


def count_pairs(trees: Trees, rivals: Rivals) -> Counter[tuple[int, int]]:
    """For each (feature, rival), the splits on the first at which the second stands in."""
    pairs, n_candidates = Counter[tuple[int, int]](), len(rivals.candidates)
    for root, stop in pairwise(trees.tree_start.tolist()):  # a forest's may not fit twice
        first = rivals.first[root : stop + 1]
        own = np.repeat(trees.feature[root:stop].astype(np.int64), np.diff(first))
        keys = own * n_candidates + rivals.candidate[first[0] : first[-1]]
        keys, counts = np.unique(keys, return_counts=True)
        features = (keys // n_candidates).tolist(), rivals.candidates[keys % n_candidates].tolist()
        pairs.update(dict(zip(zip(*features, strict=True), counts.tolist(), strict=True)))
    return pairs
