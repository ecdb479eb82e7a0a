"""Fills a model's record of its columns from the training rows, an example or a signature."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw

from debias.engine.parts import Part, deliver
from debias.inputs import Column, Reader, as_frame
from debias.inputs.columns import Kind
from debias.inputs.conforming import WAS_TEXT, type_notes
from debias.inputs.frames import has_pandas, is_categorical
from debias.inputs.names import fold, name_as_text
from debias.nodes import Ensemble
from debias.patched import Patched

_KIND_IN_MLFLOW: dict[str, Kind] = {
    "string": "text",
    "datetime": "datetime",
    "boolean": "boolean",
    **dict.fromkeys(("integer", "long"), "integer"),
    **dict.fromkeys(("float", "double"), "number"),
}


def with_names(model: Patched, rows: Any) -> Patched:
    """Give a model the names and categories that it lacks, from the first batch of its rows."""
    if (frame := as_frame(rows)) is not None:
        model = _named(model, frame.columns, is_pandas=frame.implementation.is_pandas())
    lacking = [part for part in model.parts if _lacks_labels(part) and not part.is_out_of_fold]
    completed = {
        part.patch: _with_labels(part.patch.ensemble, own) for part, own in deliver(lacking, rows)
    }
    if not completed:
        return model
    return model.map_parts(
        lambda part: part.with_ensemble(completed.get(part.patch, part.patch.ensemble))
    )


def _named(model: Patched, found: Sequence[Any], *, is_pandas: bool = False) -> Patched:
    columns, names = model.columns, list(map(name_as_text, found))
    if (columns.is_named and columns.needs != "any") or tuple(names) == columns.names:
        return model
    settled = columns.among(found)
    if len(names) != len(settled.features) or columns.are_documents:
        return model
    is_numbered = list(found) == list(range(len(found)))  # as pandas names a frame of an array
    is_named = not is_numbered and len(set(map(fold, names))) == len(names)
    features = tuple(
        replace(column, name=name if is_named else column.name, key=None if key == name else key)
        for column, name, key in zip(settled.features, names, found, strict=True)
    )
    # A step that saw text as names would have kept them, so this model was fitted on an array.
    was_array = columns.needs == "all" and list(found) == names
    return model.with_columns(
        replace(
            settled,
            features=features,
            is_named=is_named,
            needs="some" if columns.needs == "any" and is_named else "all",
            container="array" if was_array else "pandas" if is_pandas else "",
        )
    )


def _lacks_labels(part: Part) -> bool:
    ensemble, inputs = part.patch.ensemble, part.patch.ensemble.inputs
    has_categories = ensemble.training.categorical_features or ensemble.trees.is_categorical.any()
    return bool(inputs.labels_are_lost and has_categories) or inputs.labelled_features is None


def _with_labels(ensemble: Ensemble, rows: Any) -> Ensemble:
    """Take labels from the training categories, whose positions are the trees' codes."""
    inputs, frame = ensemble.inputs, as_frame(rows)
    if frame is None:
        return ensemble
    series = [frame[:, position] for position in Reader(ensemble).locate(frame.columns)]
    categorical = {i: cells for i, cells in enumerate(series) if is_categorical(cells)}
    tables = dict(zip(inputs.labelled_features or (), inputs.label_tables, strict=False))
    if inputs.labelled_features is None:
        if len(categorical) != len(inputs.label_tables):
            return ensemble
        tables = dict(zip(categorical, inputs.label_tables, strict=True))
    for feature, cells in categorical.items():
        # The categories of a polars column have no order, unless it is an Enum.
        if feature not in tables and (
            cells.dtype == nw.Enum or not cells.implementation.is_polars()
        ):
            tables[feature] = tuple(cells.cat.get_categories().to_list())
    features = tuple(sorted(tables))
    labels = tuple(tables[feature] for feature in features)
    return replace(
        ensemble, inputs=replace(inputs, label_tables=labels, labelled_features=features)
    )


class ColumnObserver:
    """Watches batches on their way to a composite. Trees have no use for the types."""

    def __init__(self, model: Patched) -> None:
        self._model = model
        self._seen: dict[str, Column] = {}
        self._container: Any = model.columns.container

    def watch(self, rows: Any) -> Any:
        """Note a batch's types, and return the batch."""
        if self._model.composite is None or not has_pandas():
            return rows
        from debias.inputs import observing

        columns, frame = self._model.columns, as_frame(rows)
        was_text = frame is not None and WAS_TEXT in type_notes(frame)
        columns = columns if frame is None else columns.among(frame.columns)
        conformed = self._model.conform(rows)
        table = observing.as_pandas(conformed)
        if table is None or table.shape[1] != len(columns.features):
            return rows
        if frame is None and not columns.is_named:
            self._container = "array"
        elif not (was_text or self._container) and (own := as_frame(conformed)) is not None:
            self._container = "polars" if own.implementation.is_polars() else "pandas"
        for column, (_, cells) in zip(columns.features, table.items(), strict=True):
            cells = cells.infer_objects() if self._container == "array" else cells
            seen = observing.observe(column, cells, was_text=was_text)
            before = self._seen.get(column.name)
            self._seen[column.name] = observing.join_batches(before, seen) if before else seen
        return rows

    def record_in(self, model: Patched, *, are_all_rows: bool = True) -> Patched:
        if not self._seen:
            return model
        from debias.inputs.observing import with_observed

        features = tuple(
            with_observed(column, self._seen[column.name], are_all_rows=are_all_rows)
            if column.name in self._seen
            else column
            for column in model.columns.features
        )
        return model.with_columns(
            replace(model.columns, features=features, container=self._container)
        )


def with_example(model: Patched, rows: Any) -> Patched:
    """Record what some typed rows show, where nothing better is known."""
    model = with_names(model, rows)
    observer = ColumnObserver(model)
    observer.watch(rows)
    return observer.record_in(model, are_all_rows=False)


def with_signature(model: Patched, signature: Sequence[tuple[str, str]]) -> Patched:
    """Record the names and types of an MLflow signature, to which MLflow brings every request."""
    if not signature:
        return model
    model, types = _named(model, [name for name, _ in signature]), dict(signature)

    def typed(column: Column) -> Column:
        kind = _KIND_IN_MLFLOW.get(types.get(column.name, ""))
        if column.kind != "unknown" or not kind:
            return column
        words: Any = column.missing_words if kind == "text" else "missing"
        return replace(column, kind=kind, missing_words=words, has_padded_numbers=kind == "text")

    features = tuple(map(typed, model.columns.features))
    return model.with_columns(replace(model.columns, features=features))
