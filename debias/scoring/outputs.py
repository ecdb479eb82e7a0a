"""The columns that a model gives, with their names."""

from typing import Any

import numpy as np
import pyarrow as pa

from debias import links
from debias.nodes import Array
from debias.patched import PatchedModel, PatchedTrees


class OutputColumns:
    """`schema` is known before any row is scored, which Dask and Spark need."""

    def __init__(self, model: PatchedModel) -> None:
        labels: list[Array]
        if isinstance(model, PatchedTrees):
            outputs = model._outputs
            n_targets, score_type = outputs.n_outputs, np.dtype(outputs.precision)
            labels = list(outputs.classes) if outputs.decision != "none" else []
            is_multilabel = outputs.decision == "each_score"
        else:
            n_targets, labels, is_multilabel = _composite_targets(model)
            score_type = np.dtype(np.float64)

        if is_multilabel:
            types, classes = [pa.int64()] * n_targets, [str(i) for i in range(n_targets)]
        elif labels:
            types = [pa.array(target.tolist()).type for target in labels]
            prefixes = [f"{i}_" for i in range(len(labels))] if len(labels) > 1 else [""]
            classes = [
                f"{p}{c}" for p, target in zip(prefixes, labels, strict=True) for c in target
            ]
        else:
            types, classes = [pa.from_numpy_dtype(score_type)] * n_targets, []
        if not isinstance(model, PatchedTrees) and not hasattr(model, "predict_proba"):
            classes = []

        names = [f"prediction_{i}" for i in range(len(types))] if len(types) > 1 else ["prediction"]
        self.n_labels = len(types) if labels else 0  # the first columns; the others are scores
        self.schema = pa.schema(
            [*zip(names, types, strict=True)]
            + [(f"proba_{name}", pa.from_numpy_dtype(score_type)) for name in classes]
        )

    def predict(self, model: PatchedModel, X: Any) -> list[Array]:
        """One array a column, from this model or from the same one under another method."""
        if not isinstance(model, PatchedTrees):
            blocks = [model.predict(X)]
            if len(self.schema) > self.n_labels > 0:
                by_target = model.predict_proba(X)
                blocks += by_target if isinstance(by_target, list) else [by_target]
        else:
            outputs, sums = model._outputs, model._sums(X)
            blocks = [links.labels(outputs, sums)] if self.n_labels else []
            if outputs.decision in ("none", "each_score"):
                blocks.append(links.scores(outputs, sums))
            else:
                blocks += links.probabilities(outputs, sums)
        return [column for block in blocks for column in np.atleast_2d(np.asarray(block).T)]

    def to_arrow(self, columns: list[Array]) -> list[pa.Array]:
        return [
            pa.array(values).cast(field.type)
            for values, field in zip(columns, self.schema, strict=True)
        ]


def _composite_targets(model: Any) -> tuple[int, list[Array], bool]:
    """The number of targets, the classes of each, and whether they are independent labels."""
    from sklearn.multioutput import MultiOutputRegressor

    from debias.composites import estimators_within, patched_parts

    inner = list(estimators_within(model.estimator_))
    outputs = patched_parts(model)[0]._outputs
    if (classes := getattr(model, "classes_", None)) is None:
        stacks = [len(part.estimators_) for part in inner if isinstance(part, MultiOutputRegressor)]
        return (stacks[0] if stacks else outputs.n_outputs), [], False
    if any(getattr(part, "multilabel_", False) for part in inner):
        return len(classes), [classes], True
    if outputs.decision == "each_score":
        return outputs.n_outputs, [classes], True
    labels = classes if isinstance(classes, list) else [classes]
    return len(labels), labels, False
