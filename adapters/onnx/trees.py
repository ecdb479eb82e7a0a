"""The node arrays as the attributes of ONNX's TreeEnsembleRegressor.

Unlike its successor, TreeEnsemble, it loads in older runtimes and takes several values at a leaf.
"""

from typing import Any

import numpy as np

from debias.nodes import Array, Trees

_MODES = np.array([b"LEAF", b"BRANCH_LEQ", b"BRANCH_EQ"], object)


def tree_attributes(trees: Trees, tree_output: Array) -> dict[str, Any]:
    """Lists of whole numbers or bytes, and arrays for what must stay float64."""
    # There is no test of membership, so a categorical split becomes a chain of equality tests.
    n_codes = np.bincount(trees.category_node, minlength=trees.n_nodes)
    # ONNX Runtime merges a chain with the next one on its feature if their leaves look alike, and
    # misjudges that. A last test that nothing passes keeps them apart, and fills an empty chain.
    right = trees.left + 1
    runs_on = trees.is_categorical[right] & (trees.feature[right] == trees.feature)
    n_entries = n_codes + ((n_codes == 0) | runs_on)
    first_entry = np.cumsum(n_entries) - n_entries
    node_id = first_entry - first_entry[trees.tree_start[trees.tree_of]]
    node = np.repeat(np.arange(trees.n_nodes), n_entries)
    link = np.arange(len(node)) - first_entry[node]

    is_leaf, tests_code = trees.is_leaf[node], link < n_codes[node]
    operand = np.where(trees.is_categorical[node], np.nan, trees.threshold[node])
    operand[tests_code] = trees.category_code
    left = trees.left[node]
    otherwise = np.where(link + 1 < n_entries[node], node_id[node] + link + 1, node_id[left + 1])
    tracks_true = trees.missing_goes_left[node] & ~is_leaf

    is_stated = (trees.value != 0) & trees.is_leaf[:, None]
    is_stated[:, 0] |= trees.is_leaf & ~is_stated.any(axis=1)
    leaf, column = np.nonzero(is_stated)
    return {
        "nodes_treeids": trees.tree_of[node].tolist(),
        "nodes_nodeids": (node_id[node] + link).tolist(),
        "nodes_modes": _MODES[np.where(is_leaf, 0, 1 + tests_code)].tolist(),
        "nodes_featureids": trees.feature[node].tolist(),
        "nodes_values_as_tensor": operand,
        "nodes_truenodeids": np.where(is_leaf, 0, node_id[left]).tolist(),
        "nodes_falsenodeids": np.where(is_leaf, 0, otherwise).tolist(),
        "nodes_missing_value_tracks_true": tracks_true.astype(int).tolist(),
        "target_treeids": trees.tree_of[leaf].tolist(),
        "target_nodeids": node_id[leaf].tolist(),
        "target_ids": (tree_output[trees.tree_of[leaf]] + column).tolist(),
        "target_weights_as_tensor": trees.value[leaf, column],
    }
