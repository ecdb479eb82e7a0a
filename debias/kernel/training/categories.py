"""The categories that the training rows bring to each categorical split."""

from typing import Any, NamedTuple, Self

import numpy as np

from debias.kernel.compiling import inlined, kernel, shared
from debias.kernel.demand import until_compiled
from debias.nodes import Array, Trees

NO_CODE = 2**31 - 1  # stands for a present value that no list of codes can hold
# A key holds the split, then the two bits of the row's group, and then the code.
_GROUP_SHIFT, _SPLIT_SHIFT = 31, 33


class SeenCategories(NamedTuple):
    """Each entry says that a row of this group had this code at this split."""

    split: Array
    group: Array
    code: Array

    @classmethod
    def from_keys(cls, keys: Array) -> Self:
        return cls(keys >> _SPLIT_SHIFT, keys >> _GROUP_SHIFT & 3, keys & NO_CODE)


def categorical_above(trees: Trees) -> Array:
    """Find the nearest categorical split above each node, or -1 if there is none."""
    above = np.full(trees.n_nodes, -1, np.int32)
    for splits in trees.levels:
        nearest = np.where(trees.is_categorical[splits], splits, above[splits])
        above[trees.left[splits]] = above[trees.left[splits] + 1] = nearest
    return above


@kernel
def _list_categories(above: Array, columns: Array, X: Array, leaves: Array, groups: Array) -> Array:
    keys = set()
    for tree in range(len(leaves)):
        for row in range(len(X)):
            split, group = np.int64(above[leaves[tree, row]]), np.int64(groups[tree, row])
            while split >= 0:
                x = X[row, columns[split]]
                if not np.isnan(x):
                    code = np.int64(x) if 0 <= x < NO_CODE else NO_CODE
                    # A set finds a number by its low bits, so those must depend on all of it.
                    key = _key(split, group, code)
                    keys.add(key ^ _scrambled(key))
                split = np.int64(above[split])
    found = np.empty(len(keys), np.int64)
    for index, key in enumerate(keys):
        found[index] = key ^ _scrambled(key)
    return found


@until_compiled(_list_categories, seconds=lambda _, __, X, leaves, groups: 150e-9 * leaves.size)
def list_categories(above: Array, columns: Array, X: Array, leaves: Array, groups: Array) -> Array:
    """List the distinct keys of these rows, for `SeenCategories`. `columns` has one a node."""
    found = [np.empty(0, np.int64)]
    for own_leaves, own_groups in zip(leaves, groups.astype(np.int64), strict=True):
        split, row, keys = above[own_leaves], np.arange(len(X)), [found[0]]
        while len(kept := np.flatnonzero(split >= 0)):
            split, row = split[kept].astype(np.int64), row[kept]
            x = X[row, columns[split]]
            code = np.where((x >= 0) & (x < NO_CODE), x, NO_CODE).astype(np.int64)
            keys.append(_key(split, own_groups[row], code)[~np.isnan(x)])
            split = above[split]
        found.append(np.unique(np.concatenate(keys)))
    return np.concatenate(found)


@shared
def _key(split: Any, group: Any, code: Any) -> Any:
    return split << _SPLIT_SHIFT | group << _GROUP_SHIFT | code


@inlined
def _scrambled(key: Any) -> Any:
    """Hash a key's split and group into the bits of its code. A second XOR undoes the first."""
    return (key >> _GROUP_SHIFT) * 0x2545F491 & NO_CODE
