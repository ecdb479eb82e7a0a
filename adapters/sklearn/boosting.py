"""scikit-learn's GradientBoosting and HistGradientBoosting."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor

from debias.adapters.reading import iterations_to_use, set_bits
from debias.adapters.sklearn.bins import midpoint_edges
from debias.adapters.sklearn.trees import FEATURE_THRESHOLD, label_tables, read_inputs, read_tree
from debias.errors import UnsupportedModelError
from debias.nodes import (
    Array,
    Decision,
    Ensemble,
    Link,
    Origin,
    Outputs,
    Placement,
    RawTree,
    Training,
    assemble,
)

_LINKS: dict[str, tuple[Link, float]] = {
    "IdentityLink": ("identity", 1.0),
    "LogLink": ("exp", 1.0),
    "LogitLink": ("sigmoid", 1.0),
    "HalfLogitLink": ("sigmoid", 2.0),
    "MultinomialLogit": ("softmax", 1.0),
}


def start_model(model: Any) -> Any:
    """GradientBoosting's `init`, unless it gives every row the same score."""
    init = model.init_
    is_constant = (
        isinstance(init, str)
        or type(init) is DummyRegressor
        or (type(init) is DummyClassifier and init.strategy != "stratified")
    )
    return None if is_constant else init


def read_gradient(
    model: Any, n_iterations: int | None, outputs: Outputs, origin: Origin
) -> Ensemble:
    stages = model.estimators_[: iterations_to_use(n_iterations, len(model.estimators_))]
    trees = [
        replace(read_tree(member, model.learning_rate * member.tree_.value[:, 0], {}), output=k)
        for stage in stages
        for k, member in enumerate(stage)
    ]
    base = np.zeros(stages.shape[1])
    if start_model(model) is None:
        any_row = np.zeros((1, model.n_features_in_), np.float32)
        base = model._raw_predict_init(any_row)[0]
    return Ensemble(
        assemble(trees),
        read_inputs(model),
        _outputs(model, outputs, base, "margin_not_negative"),
        Training(
            family="boosted",
            counts_are_rows=True,
            node_midpoints=True,
            smallest_gap=FEATURE_THRESHOLD,
        ),
        _origin(model, origin, len(stages), len(model.estimators_)),
    )


def read_histogram(
    model: Any, n_iterations: int | None, outputs: Outputs, origin: Origin
) -> Ensemble:
    rounds = model._predictors[: iterations_to_use(n_iterations, len(model._predictors))]
    # Inside the model, categorical columns come first.
    tables = label_tables(model)
    columns = np.array([*tables, *(i for i in range(model.n_features_in_) if i not in tables)])
    midpoints = {
        (i, edge) for i, edges in enumerate(midpoint_edges(model)) for edge in edges.tolist()
    }

    def read_predictor(predictor: Any, output: int) -> RawTree:
        nodes = predictor.nodes
        is_leaf = nodes["is_leaf"].astype(bool)
        categorical = np.flatnonzero(nodes["is_categorical"].astype(bool) & ~is_leaf)
        cuts = zip(nodes["feature_idx"].tolist(), nodes["num_threshold"].tolist(), strict=True)
        is_midpoint = [cut in midpoints for cut in cuts]
        return RawTree(
            left=np.where(is_leaf, -1, nodes["left"].astype(np.int64)),
            right=nodes["right"],
            feature=columns[nodes["feature_idx"]],
            threshold=nodes["num_threshold"],
            value=nodes["value"],
            missing_goes_left=nodes["missing_go_to_left"],
            placement=np.where(is_midpoint, Placement.MIDPOINT, Placement.UNKNOWN),
            count=nodes["count"],
            output=output,
            categories={
                node: set_bits(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]])
                for node in categorical.tolist()
            },
        )

    return Ensemble(
        assemble([read_predictor(p, k) for predictors in rounds for k, p in enumerate(predictors)]),
        read_inputs(model, precision="float64", allows_infinity=True, sparse_absent="refused"),
        _outputs(model, outputs, model._baseline_prediction.ravel(), "largest_margin"),
        Training(
            family="boosted",
            counts_are_rows=True,
            counts_zero_weights=True,
            doubt="HistGradientBoosting cuts a feature with many distinct "
            "values at quantiles, which are training values, and the model does not rule that out",
        ),
        _origin(model, origin, len(rounds), len(model._predictors)),
    )


def _outputs(model: Any, outputs: Outputs, base: Array, decision: Decision) -> Outputs:
    link_name = type(model._loss.link).__name__
    if link_name not in _LINKS:
        raise UnsupportedModelError(
            f"The model's loss has the link {link_name}. debias knows {', '.join(_LINKS)}."
        )
    link, scale = _LINKS[link_name]
    outputs = replace(outputs, base=tuple(base.tolist()), link=link, link_scale=scale)
    if outputs.role == "regressor":
        return outputs
    if len(model.classes_) < 2:
        raise UnsupportedModelError(
            "The classifier saw one class only, so it has nothing to decide. Fit it on two or more."
        )
    return replace(outputs, classes=(np.array(model.classes_),), decision=decision)


def _origin(model: Any, origin: Origin, used: int, stored: int) -> Origin:
    loss = model.loss if isinstance(model.loss, str) else type(model.loss).__name__
    return replace(origin, objective=loss, n_iterations=used, n_iterations_stored=stored)
