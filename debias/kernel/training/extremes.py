"""The training values nearest to each threshold, and the missing ones, found from the leaves up."""

import numpy as np
from numpy import uint64

from debias.kernel.compiling import kernel
from debias.kernel.demand import until_compiled
from debias.nodes import ZERO_BAND, Array, MissingRule, Trees

_PAIRS = 2**15  # of a tree and a row, that NumPy moves at once

# For each node, the split above it.
_EDGE = np.dtype(
    [
        ("parent", np.uint32),
        ("column", np.uint32),
        ("sign", np.float32),  # 1 at a left child and -1 at a right one, so both keep a maximum
        ("zero_band", np.float32),  # a value is missing unless it is further than this from zero
        ("nan_is_zero", np.bool_),
    ],
    align=True,
)


def climb_table(trees: Trees, columns: Array) -> Array:
    parent = np.maximum(trees.parent, 0)
    edges = np.zeros(trees.n_nodes, _EDGE)
    edges["parent"] = parent
    edges["column"] = columns[parent]
    edges["sign"] = np.where(trees.left[parent] == np.arange(trees.n_nodes), 1, -1)
    edges["zero_band"] = np.where(trees.zero_is_missing[parent], ZERO_BAND, -1)
    edges["nan_is_zero"] = trees.missing_rule[parent] == MissingRule.NAN_AS_ZERO
    return edges


@kernel
def _climb(
    edges: Array,
    roots: Array,
    X: Array,
    leaves: Array,
    groups: Array,
    extremes: Array,
    counts: Array,
    saw_missing: Array,
) -> None:
    for tree in range(len(leaves)):
        root = uint64(roots[tree])
        for row in range(uint64(len(X))):
            node, group = uint64(leaves[tree, row]), groups[tree, row]
            counts[group, node] += 1
            while node != root:
                edge = edges[node]
                x = X[row, edge["column"]] * edge["sign"]
                if not abs(x) > edge["zero_band"]:
                    saw_missing[group, edge["parent"]] = True
                    if edge["nan_is_zero"] and not extremes[group, node] >= 0:
                        extremes[group, node] = 0.0
                elif not x <= extremes[group, node]:  # few rows set a new extreme
                    extremes[group, node] = x
                node = uint64(edge["parent"])


def _seconds(edges: Array, roots: Array, X: Array, leaves: Array, *_: Array) -> float:
    return float(40e-9 * leaves.size * np.log2(len(edges) / len(leaves) + 1))


@until_compiled(_climb, _seconds)
def climb(
    edges: Array,
    roots: Array,
    X: Array,
    leaves: Array,
    groups: Array,
    extremes: Array,
    counts: Array,
    saw_missing: Array,
) -> None:
    """Count each row at its leaf, and note its value for its group at every node above."""
    is_root, n_trees = np.zeros(len(edges), np.bool_), max(1, _PAIRS // max(len(X), 1))
    is_root[roots[:-1]] = True
    for trees in (slice(first, first + n_trees) for first in range(0, len(leaves), n_trees)):
        node = leaves[trees].ravel()
        group_start = groups[trees].ravel().astype(np.intp) * len(edges)
        row_start = np.tile(np.arange(len(X)) * X.shape[1], len(leaves[trees]))
        np.add.at(counts.reshape(-1), group_start + node, 1)
        while len(kept := np.flatnonzero(~is_root.take(node))):
            if len(kept) < len(node):
                node, group_start, row_start = node[kept], group_start[kept], row_start[kept]
            edge = edges.take(node)
            x = X.take(row_start + edge["column"]) * edge["sign"]
            missing = np.flatnonzero(~(abs(x) > edge["zero_band"]))
            saw_missing.put(group_start[missing] + edge["parent"][missing], True)
            x[missing] = np.where(edge["nan_is_zero"][missing], 0.0, np.nan)
            np.fmax.at(extremes.reshape(-1), group_start + node, x)
            node = edge["parent"].astype(np.intp)
