"""What a patched model needs from a data file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from debias.nodes import Inputs
from debias.patched import PatchedModel, PatchedTrees
from debias.tables import Column, Request


def request_for(
    model: PatchedModel, text: Sequence[str] = (), numbers: Sequence[str] = ()
) -> Request:
    """The model's features, and other columns to read as they stand or as numbers."""
    extra = {name: Column(name, "verbatim") for name in text} | {n: Column(n) for n in numbers}
    if isinstance(model, PatchedTrees):
        features = tree_columns(model._patch.ensemble.inputs)
    else:
        from debias.scoring.encoders import composite_columns  # which imports scikit-learn

        features = composite_columns(model)
    return Request(tuple(features), hasattr(model, "feature_names_in_"), tuple(extra.values()))


def numbered(n_features: int) -> list[str]:
    return [f"feature {position + 1}" for position in range(n_features)]


def tree_columns(inputs: Inputs) -> list[Column]:
    names = inputs.names or numbered(inputs.n_features)
    if inputs.labelled_features is None:  # it has labels, but did not record whose they are
        return [Column(name, "either") for name in names]
    labels = dict(zip(inputs.labelled_features, inputs.label_tables, strict=True))
    largest = np.inf if inputs.allows_infinity else float(np.finfo(inputs.precision).max)
    return [
        Column(name, "label", labels[i], allows_other_labels=inputs.unknown_label != "refused")
        if i in labels
        else Column(name, allows_missing=inputs.allows_nan, largest=largest)
        for i, name in enumerate(names)
    ]


def as_input(model: PatchedModel, features: pa.Table) -> Any:
    """The features in the form that the model takes."""
    if isinstance(model, PatchedTrees):
        return features
    from debias.scoring.encoders import composite_input

    return composite_input(model, features)
