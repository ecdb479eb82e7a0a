"""The training values nearest to each threshold, found by climbing from the leaves."""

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
        ("missing_rule", np.uint8),
    ],
    align=True,
)
_NAN_AND_ZERO, _NAN_AS_ZERO = int(MissingRule.NAN_AND_ZERO), int(MissingRule.NAN_AS_ZERO)


def climb_table(trees: Trees, columns: Array) -> Array:
    parent = np.maximum(trees.parent, 0)
    edges = np.zeros(trees.n_nodes, _EDGE)
    edges["parent"] = parent
    edges["column"] = columns[parent]
    edges["sign"] = np.where(trees.left[parent] == np.arange(trees.n_nodes), 1, -1)
    edges["missing_rule"] = trees.missing_rule[parent]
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
) -> None:
    """Count each row at its leaf, and update its group's extreme value at every node above."""
    for tree in range(len(leaves)):
        root = uint64(roots[tree])
        for row in range(uint64(len(X))):
            node, group = uint64(leaves[tree, row]), groups[tree, row]
            counts[group, node] += 1
            while node != root:
                edge = edges[node]
                x = X[row, edge["column"]] * edge["sign"]
                # Few rows set a new extreme, so this branch predicts well. Any NaN takes it too.
                if not x <= extremes[group, node]:
                    if np.isnan(x) and edge["missing_rule"] == _NAN_AS_ZERO:
                        x = 0.0
                    is_missing = np.isnan(x) or (
                        edge["missing_rule"] == _NAN_AND_ZERO and abs(x) <= ZERO_BAND
                    )
                    if not (is_missing or x <= extremes[group, node]):
                        extremes[group, node] = x
                node = uint64(edge["parent"])
