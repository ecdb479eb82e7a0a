"""Which of a composite's columns hold labels, as its fitted encoders show.

A text file has no types. Read as a number, the postcode 01234 would be an unknown category, and
an encoder that ignores those would score it in silence.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from debias.composites import inner_parts
from debias.errors import missing_package
from debias.nodes import Array
from debias.patched import PatchedTrees
from debias.patched_composite import needed_names
from debias.scoring.features import numbered, tree_columns
from debias.tables import Column
from debias.tables.cells import holds_text

# Transformers from these modules take only numbers, unless they have categories.
_NUMERIC_MODULES = ("sklearn.preprocessing.", "sklearn.decomposition.", "sklearn.impute.")


class _ObjectColumn(Column):
    """Its encoder was fitted on Python objects, and fails on an array of numbers."""


def composite_columns(model: Any) -> list[Column]:
    """None at all, if its first step recorded neither their names nor their number."""
    estimator = model.estimator_
    unnamed = numbered(getattr(estimator, "n_features_in_", 0))
    names = list(getattr(estimator, "feature_names_in_", unnamed))
    columns = {name: Column(name, "either") for name in needed_names(estimator) or names}
    for column in _columns_read([estimator], names):
        if column.name in columns and columns[column.name].kind != "label":
            columns[column.name] = column
    return list(columns.values())


def composite_input(model: Any, features: pa.Table) -> Any:
    """The features as a composite was fitted on them. They are in the order of its columns."""
    known = composite_columns(model) or map(Column, features.column_names)
    mended = {
        position: _as_objects(cells, column)
        for position, (cells, column) in enumerate(zip(features.columns, known, strict=True))
        if (cells.null_count if holds_text(cells.type) else isinstance(column, _ObjectColumn))
    }
    if hasattr(model, "n_features_in_") and not hasattr(model, "feature_names_in_"):
        # scikit-learn warns of names that it was not fitted with.
        columns = enumerate(features.columns)
        return np.column_stack([mended[i] if i in mended else c.to_numpy() for i, c in columns])
    if not mended:
        return features
    try:
        import pandas as pd
    except ImportError as error:
        purpose = f"Passing column {features.column_names[min(mended)]!r} as it was in training"
        raise missing_package("pandas", "frames", purpose) from error
    frame = features.to_pandas(use_threads=False)
    for position, values in mended.items():
        if frame.dtypes.iloc[position] != "category":
            frame.isetitem(position, pd.Series(values, dtype=object))
    return frame


def _as_objects(cells: pa.ChunkedArray, column: Column) -> Array:
    """Arrow has one null, but to scikit-learn None is a label and only NaN is missing."""
    values = np.array(cells.to_pylist(), object)
    values[cells.is_null(nan_is_null=True).to_numpy()] = None if None in column.labels else np.nan
    return values


def _columns_read(steps: list[Any], names: list[str]) -> Iterator[Column]:
    """What a chain of steps shows of the columns that enter it."""
    if not steps or not names:
        return
    step, later = steps[0], steps[1:]
    if isinstance(step, Pipeline):
        yield from _columns_read([*(inner for _, inner in step.steps), *later], names)
    elif _passes_through(step):
        yield from _columns_read(later, names)
    elif isinstance(step, SimpleImputer):
        # It drops a column that was empty in training, and appends its indicators.
        kept = [name for name, fill in zip(names, step.statistics_, strict=True) if fill == fill]
        yield from _columns_read(later, kept)
    elif isinstance(step, ColumnTransformer):
        for key, inner, _ in step.transformers_:
            chosen = [names[i] for i in step._transformer_to_input_indices[key]]
            yield from _columns_read([inner], chosen)
    elif isinstance(step, FeatureUnion):
        for _, inner in step.transformer_list:
            yield from _columns_read([inner], names)
    elif isinstance(step, PatchedTrees):
        # An earlier step may have filled in the missing values that the trees refuse.
        for name, column in zip(names, tree_columns(step._patch.ensemble.inputs), strict=False):
            yield replace(column, name=name, allows_missing=True)
    elif hasattr(step, "categories_"):
        allows_others = getattr(step, "handle_unknown", None) != "error"
        for name, labels in zip(names, step.categories_, strict=False):
            kind = _ObjectColumn if labels.dtype == object else Column
            yield kind(name, "label", tuple(labels.tolist()), allows_others)
    elif hasattr(step, "build_analyzer"):  # a vectorizer of free text
        yield from (Column(name, "label") for name in names)
    elif type(step).__module__.startswith(_NUMERIC_MODULES):
        if not isinstance(step, FunctionTransformer):
            yield from map(Column, names)
    elif not hasattr(step, "estimators_features_"):  # Bagging shuffles its members' columns
        for part in inner_parts(step) or ():
            if part.rows is not None:
                yield from _columns_read([part.model], names)


def _passes_through(step: Any) -> bool:
    is_identity = isinstance(step, FunctionTransformer) and step.func is None
    return is_identity or step is None or (isinstance(step, str) and step == "passthrough")
