"""Writes an ONNX model, and runs it in ONNX Runtime.

The graph reads its input as the source does, sums the trees in float64, and applies the link.
Only the sums pass through float32, which is all that the tree operator returns.
"""

import json

import numpy as np

from debias.adapters.onnx.graph import Graph
from debias.adapters.onnx.trees import tree_attributes
from debias.adapters.writing import (
    Answers,
    ExportFormat,
    PlainModel,
    Runtime,
    cannot_express,
    description,
)
from debias.nodes import ZERO_BAND, Array, Ensemble, MissingRule, Outputs

_MAX_BYTES = 2**31 - 1  # of any protocol buffer
_FLOAT32 = np.dtype(np.float32)


def write(model: PlainModel) -> bytes:
    from google.protobuf.message import EncodeError  # type: ignore[import-untyped]

    ensemble, outputs = model.ensemble, model.ensemble.outputs
    if len(ensemble.trees.linear_node):
        raise cannot_express(
            "ONNX's tree operator",
            "linear leaves (linear_tree)",
            "Export to LightGBM text instead.",
        )
    graph = Graph()
    margins = _margins(graph, _rows(graph, ensemble), ensemble)
    scores = _link(graph, margins, outputs)
    if outputs.decision == "none":
        graph.output("prediction", graph.cast(scores, np.float32), _FLOAT32, outputs.n_outputs)
    else:
        _classify(graph, margins, scores, outputs)
    for key, value in description(model).items():
        text = value if isinstance(value, str) else json.dumps(value, default=str)
        graph.model.metadata_props.add(key=key, value=text)

    try:
        if graph.model.ByteSize() <= _MAX_BYTES:
            return bytes(graph.model.SerializeToString())
    except EncodeError:
        pass
    raise cannot_express(
        "An ONNX file",
        f"{ensemble.trees.n_nodes:,} nodes, which take over 2 GB",
        "Export to treelite, or a forest with method='alternate'.",
    )


def load(content: bytes, ensemble: Ensemble) -> Runtime:
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])

    def run(rows: Array) -> Answers:
        *labels, scores = session.run(None, {"X": rows.astype(ensemble.inputs.precision)})
        scores = scores[:, -ensemble.outputs.n_outputs :]  # one output may give two classes
        return Answers(scores, labels[0].reshape(len(rows), -1) if labels else None)

    return run


def _rows(graph: Graph, ensemble: Ensemble) -> str:
    """The input in float64, with NaN for all that is missing, and categories as whole numbers."""
    trees, inputs = ensemble.trees, ensemble.inputs

    def features_of(nodes: Array) -> Array:
        return np.bincount(trees.feature[nodes], minlength=inputs.n_features) > 0

    rows = graph.cast(graph.input("X", inputs.precision, inputs.n_features), np.float64)
    if inputs.missing_value is not None:
        rows = graph.apply("Where", graph.apply("Equal", rows, inputs.missing_value), np.nan, rows)

    drops_zero = trees.is_numeric & (trees.missing_rule == MissingRule.NAN_AND_ZERO)
    if drops_zero.any():
        if (features_of(drops_zero) & features_of(~trees.is_leaf & ~drops_zero)).any():
            raise cannot_express(
                "ONNX's tree operator",
                "zero_as_missing at only some splits of a feature",
                "Export to LightGBM text instead.",
            )
        band = np.where(features_of(drops_zero), ZERO_BAND, -1.0)
        is_zero = graph.apply("LessOrEqual", graph.apply("Abs", rows), band)
        rows = graph.apply("Where", is_zero, np.nan, rows)

    if trees.is_categorical.any() and not inputs.arrays_hold_labels:
        whole = graph.apply("Floor", rows)
        if inputs.codes_round_toward_zero:
            is_negative = graph.apply("Less", rows, 0.0)
            whole = graph.apply("Where", is_negative, graph.apply("Ceil", rows), whole)
        rows = graph.apply("Where", features_of(trees.is_categorical), whole, rows)
    return rows


def _margins(graph: Graph, rows: str, ensemble: Ensemble) -> str:
    trees, outputs = ensemble.trees, ensemble.outputs
    is_sum = outputs.combine == "sum"
    attributes = tree_attributes(trees, trees.tree_output if is_sum else np.arange(trees.n_trees))
    n_targets = outputs.n_outputs if is_sum else trees.n_trees
    leaves = graph.apply("TreeEnsembleRegressor", rows, n_targets=n_targets, **attributes)
    sums = graph.cast(leaves, np.float64)
    if not is_sum:
        sums = _weighted_median(graph, sums, trees.tree_weight)
    if any(outputs.base):
        sums = graph.apply("Add", sums, outputs.base)
    # Dividing comes last, so that a forest's votes add up exactly and a draw stays a draw.
    if outputs.divisor != 1:
        sums = graph.apply("Div", sums, outputs.divisor)
    return sums if outputs.link_scale == 1 else graph.apply("Mul", sums, outputs.link_scale)


def _weighted_median(graph: Graph, by_tree: str, weights: Array) -> str:
    """The smallest value at which the weights reach half of their total."""
    values, order = graph.sort(by_tree, len(weights))
    reached = graph.apply("CumSum", graph.apply("Gather", weights, order), 1)
    half = graph.apply("Div", graph.apply("Gather", reached, [-1], axis=1), 2.0)
    is_past = graph.cast(graph.apply("GreaterOrEqual", reached, half), np.int32)
    return graph.apply("GatherElements", values, graph.apply("ArgMax", is_past, axis=1), axis=1)


def _link(graph: Graph, margins: str, outputs: Outputs) -> str:
    apply = graph.apply
    match outputs.link:
        case "identity":
            return margins
        case "sigmoid":
            return apply("Div", 1.0, apply("Add", 1.0, apply("Exp", apply("Neg", margins))))
        case "softmax":
            return apply("Softmax", margins, axis=1)
        case "exp":
            return apply("Exp", margins)
        case "softplus":  # ONNX Runtime's own is for float32 only
            tail = apply("Exp", apply("Neg", apply("Abs", margins)))
            return apply("Add", apply("Max", margins, 0.0), apply("Log", apply("Add", tail, 1.0)))
        case "signed_square":
            return apply("Mul", margins, apply("Abs", margins))
        case "step":
            return graph.cast(apply("Greater", margins, 0.0), np.float64)
        case "sorted":
            return graph.sort(margins, outputs.n_outputs)[0]


def _classify(graph: Graph, margins: str, scores: str, outputs: Outputs) -> None:
    apply, sizes = graph.apply, [len(labels) for labels in outputs.classes]
    if outputs.decision == "each_score":
        labels = graph.cast(apply("Greater", scores, 0.5), np.int64)
        graph.output("label", labels, np.dtype(np.int64), outputs.n_outputs)
        graph.output("probabilities", graph.cast(scores, np.float32), _FLOAT32, outputs.n_outputs)
        return

    if is_binary := sum(sizes) > outputs.n_outputs:
        scores = apply("Concat", apply("Sub", 1.0, scores), scores, axis=1)
        margins = apply("Concat", apply("Neg", margins), margins, axis=1)
    deciding = scores if outputs.decision == "largest_score" else margins
    last_wins_draw = int(is_binary and outputs.decision == "margin_not_negative")
    winners = []
    for start, size in zip(np.cumsum([0, *sizes]).tolist(), sizes, strict=False):
        columns = apply("Slice", deciding, [start], [start + size], [1])
        winner = apply("ArgMax", columns, axis=1, select_last_index=last_wins_draw)
        winners.append(apply("Add", winner, start))

    classes = _as_tensor(np.concatenate(outputs.classes))
    labels = apply("Gather", classes, apply("Concat", *winners, axis=1))
    if len(sizes) == 1:
        graph.output("label", apply("Squeeze", labels, [1]), classes.dtype, None)
    else:
        graph.output("label", labels, classes.dtype, len(sizes))
    graph.output("probabilities", graph.cast(scores, np.float32), _FLOAT32, sum(sizes))


def _as_tensor(classes: Array) -> Array:
    if classes.dtype.kind in "biuf":
        return classes.astype(np.int64) if classes.dtype.kind in "iu" else classes
    if not all(isinstance(label, str) for label in classes.tolist()):
        raise cannot_express(
            "ONNX",
            f"class labels such as {classes[0]!r}, which are neither text nor numbers",
            "Export to treelite, which gives only the probabilities.",
        )
    return classes.astype(object)


ONNX = ExportFormat(
    "onnx", "ONNX", ".onnx", ("onnx", "onnxruntime"), write, load, float32="results"
)
