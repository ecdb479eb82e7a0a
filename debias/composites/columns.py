"""A composite's columns, as its fitted steps show them, and frames in the form of its training.

A text file has no types. Read as a number, the postcode 01234 would be an unknown category, and
an encoder that ignores those would score it in silence.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import FunctionTransformer

from debias import compat
from debias.composites.members import (
    branches_of,
    estimators_within,
    members_of,
    split_steps,
    steps_of,
)
from debias.errors import missing_package
from debias.inputs import Column, Columns, as_frame
from debias.inputs.columns import numbered
from debias.inputs.frames import Series, is_categorical, to_objects
from debias.nodes import Array
from debias.patched.trees import PatchedTrees

# Transformers from these modules take only numbers, unless they have categories.
_NUMERIC_MODULES = ("sklearn.preprocessing.", "sklearn.decomposition.", "sklearn.impute.")
_MADE_BY_A_STEP = "\0"  # the name of a column that is not the user's


class CompositeInput:
    def __init__(self, model: Any) -> None:
        self._model = model
        is_named = hasattr(model, "feature_names_in_")
        n_features = getattr(model, "n_features_in_", 0)
        self._names = list(model.feature_names_in_) if is_named else numbered(n_features)
        steps, _ = split_steps(model)
        unused = frozenset(_dropped(steps[0], self._names) if steps and is_named else ())
        self._by_name = Columns(self._named(unused), is_named, unused)
        self._takes_documents = not self._names and _takes_documents(model)

    def _named(self, without: frozenset[str]) -> tuple[Column, ...]:
        return tuple(Column(name, "either") for name in self._names if name not in without)

    @cached_property
    def columns(self) -> Columns:
        """With their kinds and labels, which a pandas frame does not need."""
        if self._takes_documents:
            return Columns((Column("text", "verbatim"),), is_named=False)
        found = {name: replace(self._untraced, name=name) for name in self._by_name.names}
        for column in _columns_read([self._model], self._names):
            if column.name in found and found[column.name].kind != "label":
                found[column.name] = column
        return replace(self._by_name, features=tuple(found.values()))

    @cached_property
    def _untraced(self) -> Column:
        """Where no step shows what a column is, any step that knows None speaks for it."""
        knows_none = any(map(_knows_none, estimators_within(self._model)))
        return Column("", "either", missing_is_none=knows_none)

    def conform(self, X: Any) -> Any:
        """A frame's columns in the order and form of training. The rest is left to the model."""
        frame = as_frame(X)
        if self._takes_documents:  # a vectorizer would take a frame's names for the documents
            if frame is None:
                return X[:, 0] if isinstance(X, np.ndarray) and X.shape[1:] == (1,) else X
            (position,) = self.columns.locate(frame.columns)
            return to_objects(frame.get_column(frame.columns[position]), np.nan)
        if frame is None:
            return X
        columns = self._by_name
        if columns.unused:  # kept if they are there, for a step that cannot see this frame's names
            absent = columns.unused.difference(frame.columns)
            columns = replace(columns, features=self._named(absent), unused=absent)
        if columns.features and tuple(frame.columns) != columns.names:
            frame = frame[:, columns.locate(frame.columns)]
            if columns.is_named:
                frame = frame.rename(dict(zip(frame.columns, columns.names, strict=True)))
        if frame.implementation.is_pandas_like():
            return frame.to_native()

        series = list(map(frame.get_column, frame.columns))
        traced = {column.name: column for column in self.columns.features}
        known = [traced.get(name, self._untraced) for name in columns.names or frame.columns]
        mended = {
            i: to_objects(cells, None if column.missing_is_none else np.nan)
            for i, (cells, column) in enumerate(zip(series, known, strict=True))
            if _needs_objects(cells, column)
        }
        is_arrow = frame.implementation.is_pyarrow()
        if is_arrow and columns.features and not columns.is_named:
            # scikit-learn warns of names that it was not fitted with.
            arrays = [mended[i] if i in mended else c.to_numpy() for i, c in enumerate(series)]
            return np.column_stack(arrays)
        # scikit-learn's transformers know pandas and polars, but not all of them know Arrow.
        is_known = (
            compat.TAKES_ARROW and not nw.dependencies.get_pandas()
            if is_arrow
            else compat.TAKES_POLARS
        )
        if mended or not is_known:
            return _to_pandas(frame, mended, known)
        return frame.to_native()


def _takes_documents(model: Any) -> bool:
    """Whether its rows go straight to a vectorizer of free text, as one sequence of strings."""
    first = next((step for step in steps_of(model) if not _passes_through(step)), None)
    if isinstance(first, FeatureUnion):
        return any(_takes_documents(inner) for _, inner in first.transformer_list)
    members = members_of(first) or ()
    return hasattr(first, "build_analyzer") or any(_takes_documents(m.model) for m in members)


def _needs_objects(cells: Series, column: Column) -> bool:
    """Arrow and polars have one null, and scikit-learn tells None from NaN."""
    is_text = cells.dtype == nw.String or is_categorical(cells)
    return cells.null_count() > 0 if is_text else column.holds_objects


def _to_pandas(frame: Any, mended: dict[int, Array], known: Sequence[Column]) -> Any:
    try:
        import pandas as pd
    except ImportError as error:
        purpose = "Passing a table to this release of scikit-learn"
        if mended:
            purpose = f"Passing column {frame.columns[min(mended)]!r} as it was in training"
        raise missing_package("pandas", purpose) from error
    table = frame.to_pandas()
    for position, values in mended.items():
        if table.dtypes.iloc[position] != "category" or known[position].missing_is_none:
            table.isetitem(position, pd.Series(values, table.index, object))
    return table


def _knows_none(step: Any) -> bool:
    has_label = any(None in labels.tolist() for labels in getattr(step, "categories_", ()))
    return has_label or getattr(step, "missing_values", np.nan) is None


def _dropped(first: Any, names: list[str]) -> set[str]:
    """A ColumnTransformer needs no column that it drops, unless it picks others by position."""
    if not isinstance(first, ColumnTransformer):
        return set()
    used = [np.ravel(chosen).tolist() for _, step, chosen in first.transformers_ if step != "drop"]
    kept = {column for chosen in used for column in chosen}
    return set(names) - kept if all(isinstance(column, str) for column in kept) else set()


def _columns_read(chain: list[Any], names: list[str]) -> Iterator[Column]:
    """What a chain of steps shows of the columns that enter it."""
    steps = [step for link in chain for step in steps_of(link) if not _passes_through(step)]
    if not steps or not names:
        return
    step, *later = steps
    names = names + [_MADE_BY_A_STEP] * (getattr(step, "n_features_in_", 0) - len(names))
    if isinstance(step, SimpleImputer):
        # It drops a column that was empty in training, and appends its indicators.
        kept = [name for name, fill in zip(names, step.statistics_, strict=True) if fill == fill]
        for column in _columns_read(later, kept):
            yield replace(column, missing_is_none=True) if _knows_none(step) else column
    elif isinstance(step, ColumnTransformer):
        for _, inner, positions in branches_of(step):
            yield from _columns_read([inner], [names[i] for i in positions])
    elif isinstance(step, FeatureUnion):
        for _, inner in step.transformer_list:
            yield from _columns_read([inner], names)
    elif isinstance(step, PatchedTrees):
        # An earlier step may have filled in the missing values that the trees refuse.
        for name, column in zip(names, step.columns.features, strict=False):
            yield replace(column, name=name, allows_missing=True)
    elif members := members_of(step):
        # Bagging shuffles its members' columns, and a stack's last member gets none of them.
        for member in members:
            if not any(step.forward for step in member.route):
                yield from _columns_read([member.model], names)
    elif hasattr(step, "categories_"):
        allows_others = getattr(step, "handle_unknown", None) != "error"
        for name, categories in zip(names, step.categories_, strict=False):
            labels = tuple(categories.tolist())
            column = Column(name, "label", labels, allows_others, missing_is_none=None in labels)
            yield replace(column, holds_objects=categories.dtype == object)
    elif hasattr(step, "build_analyzer"):  # a vectorizer of free text
        yield from (Column(name, "label") for name in names)
    elif _takes_only_numbers(step):
        yield from map(Column, names)


def _takes_only_numbers(step: Any) -> bool:
    is_custom = isinstance(step, FunctionTransformer)
    return type(step).__module__.startswith(_NUMERIC_MODULES) and not is_custom


def _passes_through(step: Any) -> bool:
    is_identity = isinstance(step, FunctionTransformer) and step.func is None
    return is_identity or step is None or (isinstance(step, str) and step == "passthrough")
