"""What an export's columns hold: what the source takes in an array of numbers.

For XGBoost and LightGBM, that is a category's code. scikit-learn takes the label itself, so its
exports do too, except that a label which is text has to come as its code.
"""

from dataclasses import replace

import numpy as np

from debias.nodes import Array, Inputs


class ExportColumns:
    def __init__(self, source: Inputs) -> None:
        # For the features whose labels the export takes:
        self.labels = {f: np.array(table, float) for f, table in source.labels_in_arrays.items()}
        self.inputs = source  # with only the tables whose codes it takes
        if self.labels:
            tables = zip(source.labelled_features or (), source.label_tables, strict=True)
            coded = {feature: table for feature, table in tables if feature not in self.labels}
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
