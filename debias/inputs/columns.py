"""The record of a model's columns: their names, types and labels."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from debias.errors import DebiasError, UnsupportedModelError
from debias.inputs.labels import is_missing, is_padded_number, is_plain_number
from debias.inputs.names import absent_columns, locate_in_frame, match_names, name_as_text
from debias.nodes import Ensemble, Inputs

MAX_COLUMNS = 2**21

Kind: TypeAlias = Literal[
    "unknown",  # nothing shows the type, so each batch keeps its own
    "number",
    "integer",
    "boolean",
    "text",
    "mixed",  # text beside numbers or booleans
    "datetime",
    "duration",
    "verbatim",  # text in which no cell means missing, such as a document or a kept ID
]
NUMERIC_KINDS = ("number", "integer", "boolean")
_KIND_OF_LABEL: dict[type, Kind] = {bool: "boolean", int: "integer", float: "number", str: "text"}


@dataclass(frozen=True)
class Column:
    """What is known of one column. The defaults describe plain numbers."""

    name: str
    kind: Kind = "number"
    dtype: str = ""  # its pandas type in training, or "date" for date objects; empty if not known
    categories: tuple[Any, ...] = ()  # in the order of their codes, if the type is a category

    labels: tuple[Any, ...] = ()
    # What the model does with any other label. "unlisted" means that `labels` is only a part.
    other_labels: Literal["unlisted", "unknown", "refused"] = "unlisted"
    has_spaces: bool = False  # training had text that begins or ends with a space
    has_plain_numbers: bool = False  # training had text such as "90210"
    has_padded_numbers: bool = False  # training had text such as "007", which a number cannot spell

    # How training spelled a missing value. To scikit-learn, None is a label and NaN is missing.
    missing: Literal["refused", "not seen", "nan", "none", "both"] = "not seen"
    # What words such as NA mean in a text file, unless they are among `labels`.
    missing_words: Literal["missing", "text", "unclear"] = "missing"

    largest: float = float("inf")  # the largest magnitude that the model takes
    key: Any = None  # its name in the training frame, if that was a number or a tuple

    @property
    def has_padded_labels(self) -> bool:
        return self.has_padded_numbers or any(map(is_padded_number, self.labels))

    @property
    def numbers_spell_labels(self) -> bool:
        """Whether a number stands for the label with its digits, and not for a code or "007"."""
        has_digits = self.has_plain_numbers or any(map(is_plain_number, self.labels))
        return has_digits and not self.has_padded_labels

    @classmethod
    def unknown(cls, name: str) -> Self:
        return cls(name, "unknown", missing_words="unclear")

    @classmethod
    def of_labels(cls, name: str, labels: Iterable[Any], *, refuses_others: bool = False) -> Self:
        """Describe a column by the whole list of its labels."""
        labels = list(labels)
        present = [_plain(label) for label in labels if not is_missing(label)]
        missing = {label is None for label in labels if is_missing(label)}
        spelling: Any = "both" if len(missing) > 1 else "none" if True in missing else "not seen"
        kinds = {_KIND_OF_LABEL.get(type(label), "unknown") for label in present}
        if not kinds or "unknown" in kinds:
            return replace(cls.unknown(name), missing=spelling)
        kind = next(iter(kinds)) if len(kinds) == 1 else "mixed" if "text" in kinds else "number"
        other_labels: Any = "refused" if refuses_others else "unknown"
        return cls(name, kind, labels=tuple(present), other_labels=other_labels, missing=spelling)


@dataclass(frozen=True)
class Columns:
    """The columns that a model reads, in the order of training."""

    features: tuple[Column, ...]
    is_named: bool  # otherwise the features can only be found by position
    unused: frozenset[str] = frozenset()  # the training columns that the model drops
    names_lose_spaces: bool = False  # the model spells "unit price" as "unit_price"
    # A first step of the user's own may not show which columns it needs. Then it gets "some" of
    # the features, namely those that a batch has, or "any" column, if training was never seen.
    needs: Literal["all", "some", "any"] = "all"
    container: Literal["", "pandas", "polars", "array"] = ""  # what the training rows came in

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.features)

    @property
    def are_documents(self) -> bool:
        """Whether the model takes one sequence of text, and not a table."""
        return not self.is_named and [column.kind for column in self.features] == ["verbatim"]

    @property
    def name_rules(self) -> dict[str, Any]:
        return {"unused": self.unused, "lose_spaces": self.names_lose_spaces}

    def among(self, found: Sequence[Any]) -> Self:
        """Settle which columns the model gets from a batch that has these."""
        if self.needs == "all":
            return self
        spelled = list(map(name_as_text, found))
        positions = match_names(self.names, spelled, "the rows") if self.is_named else {}
        if self.needs == "some":
            features = tuple(column for column in self.features if column.name in positions)
            return replace(self, features=features or self.features, needs="all")
        if absent := [name for name in self.names if name not in positions]:
            raise absent_columns(absent, spelled, "the rows", "Check --text and --date")
        known = {positions[column.name]: column for column in self.features}
        features = tuple(
            replace(known.get(position) or Column.unknown(name), name=name)
            for position, name in enumerate(spelled)
        )
        return replace(self, features=features, is_named=True, needs="all")

    def locate(self, found: Sequence[Any]) -> list[int]:
        """Find the position of each feature among the columns of a frame."""
        settled = self.among(found)
        names = settled.names if settled.is_named else None
        return locate_in_frame(found, names, len(settled.features), **self.name_rules)

    def declaring(self, text: Sequence[str], dates: Sequence[str]) -> Self:
        """Add what the user said with --text and --date."""
        features = list(self.features)
        if both := set(text) & set(dates):
            raise DebiasError(f"--text and --date both name {min(both)!r}. Leave one out.")
        for flag, name in [*(("--text", n) for n in text), *(("--date", n) for n in dates)]:
            if self.needs == "any" and name not in (column.name for column in features):
                features.append(Column.unknown(name))
            if name not in self.unused:
                position = self._position_of(name, [column.name for column in features], flag)
                features[position] = _declared(features[position], flag)
        is_named = self.is_named or (self.needs == "any" and bool(features))
        return replace(self, features=tuple(features), is_named=is_named)

    def _position_of(self, name: str, names: list[str], flag: str) -> int:
        found = match_names([name], names, "the model", lose_spaces=self.names_lose_spaces)
        if name in found:
            return found[name]
        if name.isdecimal() and 1 <= int(name) <= len(names):
            return int(name) - 1
        remedy = "Check the name" if self.is_named else "Give the feature's number, from 1"
        raise absent_columns([name], names, "the model", f"{flag} names it. {remedy}")

    def to_json(self) -> str:
        return json.dumps(asdict(self) | {"unused": sorted(self.unused)})

    @classmethod
    def from_json(cls, text: str) -> Self:
        stored = json.loads(text)
        features = tuple(Column(**_with_tuples(fields)) for fields in stored["features"])
        return cls(**stored | {"features": features, "unused": frozenset(stored["unused"])})


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}


def _declared(column: Column, flag: str) -> Column:
    if flag == "--text" and column.kind in ("unknown", "text"):
        # Which numbers were padded is not known, so none may stand for its text.
        is_padded = column.has_padded_numbers or column.kind == "unknown"
        return replace(column, kind="text", missing_words="text", has_padded_numbers=is_padded)
    if flag == "--date" and column.kind in ("unknown", "datetime"):
        return replace(column, kind="datetime", missing_words="missing")
    if flag == "--text" and column.kind == "verbatim":
        return column
    raise DebiasError(
        f"{flag} names {column.name!r}, which the model knows as {column.kind}. Leave the flag out."
    )


def _plain(label: Any) -> Any:
    return label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label


def numbered(n_features: int) -> list[str]:
    return [f"feature {position + 1}" for position in range(n_features)]


def check_table_width(inputs: Inputs) -> None:
    if inputs.n_features > MAX_COLUMNS:
        raise UnsupportedModelError(
            f"The model has {inputs.n_features:,} features, and a data file or an export holds at "
            f"most {MAX_COLUMNS:,}. In Python, pass a sparse matrix to the patched model."
        )


def columns_of_trees(ensemble: Ensemble) -> Columns:
    """Read the record of a tree model, which its `Inputs` store."""
    inputs, trees = ensemble.inputs, ensemble.trees
    check_table_width(inputs)
    labels = dict(zip(inputs.labelled_features or (), inputs.label_tables, strict=False))
    largest = np.inf if inputs.allows_infinity else float(np.finfo(inputs.precision).max)
    lost = set(trees.feature[trees.is_categorical].tolist() if inputs.labels_are_lost else ())

    def column(feature: int, name: str) -> Column:
        if feature in labels:
            refuses_others = inputs.unknown_label == "refused"
            found = Column.of_labels(name, labels[feature], refuses_others=refuses_others)
            return found if inputs.takes_nan(feature) else replace(found, missing="refused")
        if inputs.labelled_features is None or feature in lost:
            # The model has labels, but it does not record whose they are, or what they are.
            known = (label for table in inputs.label_tables for label in table)
            return Column(name, "unknown", labels=tuple(v for v in known if isinstance(v, str)))
        takes_nan = inputs.takes_nan(feature)
        return Column(name, missing="not seen" if takes_nan else "refused", largest=largest)

    names = inputs.column_names or numbered(inputs.n_features)
    features = tuple(map(column, range(len(names)), names))
    # In an array, a category would be taken for a code.
    return Columns(
        features,
        bool(inputs.column_names),
        names_lose_spaces=inputs.names_lose_spaces and bool(inputs.names),
        container="pandas",
    )
