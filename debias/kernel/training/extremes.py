"""The training values nearest to each threshold, and the missing ones, found from the leaves up."""

import numpy as np
from numpy import uint64

from debias.kernel.compiling import kernel
from debias.nodes import ZERO_BAND, Array, MissingRule, Trees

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
