"""What an export's columns hold: what the source takes in an array of numbers.

For XGBoost and LightGBM, that is a category's code. scikit-learn takes the label itself, so its
exports do too, except that a label which is text has to come as its code.
"""

from dataclasses import replace
from numbers import Real

import numpy as np

from debias.errors import UnsupportedModelError
from debias.nodes import Array, Inputs

_LARGEST_LABEL = 2**24 - 1  # beyond it, float32 mixes whole numbers up


class ExportColumns:
    def __init__(self, source: Inputs) -> None:
        self.inputs = source  # with only the tables whose codes the export takes
        self.labels: dict[int, Array] = {}  # for the features whose labels it takes
        if not source.arrays_hold_labels:
            return
        coded = {}
        for feature, table in zip(source.labelled_features or (), source.label_tables, strict=True):
            if all(isinstance(label, Real) for label in table):
                self.labels[feature] = _whole_numbers(np.array(table, np.float64), source, feature)
            else:
                coded[feature] = table
        self.inputs = replace(
            source, label_tables=tuple(coded.values()), labelled_features=tuple(coded)
        )

    def from_codes(self, block: Array) -> Array:
        """The export's rows for a block of codes. A code without a label gets an unknown one."""
        rows = block.copy()
        for feature, labels in self.labels.items():
            codes = block[:, feature]
            is_known = np.isin(codes, np.arange(len(labels)))
            rows[~np.isnan(codes), feature] = labels.max(initial=0) + 1
            rows[is_known, feature] = labels[codes[is_known].astype(np.intp)]
        return rows


def _whole_numbers(labels: Array, inputs: Inputs, feature: int) -> Array:
    is_odd = labels != np.clip(labels.round(), 0, _LARGEST_LABEL)
    if is_odd.any():
        name = repr(inputs.names[feature]) if inputs.names else feature
        raise UnsupportedModelError(
            f"Column {name} has the category {labels[is_odd][0]:g}, and an export takes categories "
            f"that are text or whole numbers from 0 to {_LARGEST_LABEL:,}. Recode the column and "
            "fit again, or serve a .debias file."
        )
    return labels
