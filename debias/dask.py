"""Score a Dask DataFrame, or find gaps from one."""

import pickle
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from debias.errors import DataError, warn
from debias.inputs import Column
from debias.inputs.labels import is_missing
from debias.patched import Patched, PatchedModel
from debias.patched.offsets import OffsetColumns
from debias.scoring import cluster
from debias.scoring.batch import Scorer
from debias.scoring.reasons import Explaining
from debias.training.candidates import RivalsOption
from debias.training.gaps import GapSummary
from debias.wrapping import WrapOptions
from debias.zones import Method, Thresholds

try:
    import dask
    import dask.dataframe as dd
    import pandas as pd
except ImportError as error:
    raise ImportError(
        f"debias.dask cannot import Dask ({error}). Run `pip install 'dask[dataframe]'`, or to "
        "keep an old pyarrow, `pip install 'dask[dataframe]==2025.5.1'`."
    ) from error

__all__ = ["score", "wrap"]

_SUMMARIES_A_MERGE = 4
_BOOLEANS = {"False": False, "True": True}


def score(
    patched: PatchedModel,
    frame: dd.DataFrame,
    *,
    keep: str | Sequence[str] = (),
    with_original: bool = False,
    offset: str | Sequence[str] | None = None,
    exposure: str | None = None,
    contributions: bool = False,
    reasons: int | None = None,
) -> dd.DataFrame:
    """A lazy frame with the index and partitions of `frame`, and the columns of `debias score`.

    Parameters
    ----------
    patched : PatchedModel
    frame : DataFrame
    keep : str or list of str
        The columns to copy.
    with_original : bool
        Add the unpatched scores.
    offset, exposure : str
        The column of each row's starting margin (a list, for several outputs), or of a number
        whose logarithm that is.
    contributions : bool
        Add each feature's SHAP value, and their base.
    reasons : int
        Add this many features that raised the score most, with their amounts.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> rows = dd.from_dict({"income": [70]}, npartitions=1)
    >>> debias.dask.score(debias.wrap(tree), rows).compute()["prediction"].tolist()
    [0.5]
    """
    kept = cluster.kept_columns(_columns(frame), keep)
    explaining = Explaining(contributions, reasons)
    scorer = Scorer(patched, kept, with_original, 1, OffsetColumns.of(offset, exposure), explaining)
    offsets = cluster.kept_columns(frame.columns, scorer.offsets.names, "offset or exposure")
    features = cluster.feature_columns(scorer.model, _columns(frame), kept + offsets)
    needed = frame[list(dict.fromkeys([*kept, *features, *offsets]))]
    return needed.map_partitions(
        _score_partition,
        _shared(scorer),
        features,
        kept,
        _converts_objects(),
        meta=_score_partition(dd.utils.make_meta(needed), scorer, features, kept, False),
    )


def wrap(
    model: Any,
    X_train: dd.DataFrame,
    *,
    method: Method | None = None,
    thresholds: Thresholds = "auto",
    n_iterations: int | None = None,
    check_train: bool = True,
    allow_pickle: bool = False,
    trusted: Sequence[str | type] = (),
    rivals: RivalsOption = None,
) -> PatchedModel:
    """As `debias.wrap`, with training rows that stay on the workers. It computes at once.

    Parameters
    ----------
    model, X_train, method, thresholds, n_iterations, check_train, allow_pickle, trusted, rivals
        As in `debias.wrap`, except that `X_train` is a Dask DataFrame.

    Returns
    -------
    PatchedModel

    Examples
    --------
    >>> rows = dd.from_dict({"income": [60, 80]}, npartitions=1)
    >>> debias.dask.wrap(tree, rows).predict([[75]])
    array([0.75])
    """
    options = WrapOptions(
        method, thresholds, n_iterations, None, check_train, allow_pickle, trusted, rivals
    )
    search = cluster.start_search(model, options)
    features = cluster.feature_columns(search.model, _columns(X_train))
    shared = _shared(search.model)
    summaries = [
        dask.delayed(_summarise)(shared, part, _converts_objects())
        for part in X_train[features].to_delayed()
    ]
    while len(summaries) > 1:
        summaries = [
            dask.delayed(reduce)(cluster.merge, summaries[start : start + _SUMMARIES_A_MERGE])
            for start in range(0, len(summaries), _SUMMARIES_A_MERGE)
        ]
    search.merge(summaries[0].compute())
    return search.finish(check=check_train)


def _columns(frame: Any) -> list[Any]:
    if not isinstance(frame, dd.DataFrame):
        raise DataError(
            f"The rows are a {type(frame).__name__}, and a Dask DataFrame is needed. "
            "For rows in memory, use debias.wrap and the patched model's own methods."
        )
    return list(frame.columns)


def _shared(value: Any) -> Any:
    """One task that all others depend on, so each worker holds a single copy."""
    return dask.delayed(pickle.loads)(pickle.dumps(value))


def _converts_objects() -> bool:
    """By default Dask turns every object in a column into text, such as True into "True"."""
    return dask.config.get("dataframe.convert-string", None) is not False


def _as_input(model: Patched, rows: pd.DataFrame, converts_objects: bool) -> pd.DataFrame:
    """The rows as pandas held them before Dask gave them its type for text."""
    columns = model.columns
    rows = rows.set_axis(columns.names if columns.is_named else rows.columns, axis=1)
    known = columns.features or [Column("", "either")] * rows.shape[1]
    for position, (dtype, column) in enumerate(zip(rows.dtypes, known, strict=True)):
        if isinstance(dtype, pd.StringDtype):
            codes, distinct = pd.factorize(rows.iloc[:, position])
            name = rows.columns[position]
            values = _restored(list(distinct), column, name) if converts_objects else distinct
            # scikit-learn cannot compare pd.NA, and tells None from NaN.
            missing = None if column.missing_is_none or None in column.labels else np.nan
            cells = np.array([*values, missing], object)[codes]
            rows.isetitem(position, pd.Series(cells, rows.index, object))
    return rows


def _restored(cells: list[str], column: Column, name: Any) -> list[Any]:
    """The objects behind some text, as far as the model shows them."""
    if column.kind == "either":
        return _guessed(cells, name)
    if column.kind == "number":
        return list(map(_as_number, cells))
    labels = {str(label): label for label in column.labels if not is_missing(label)}
    has_numbers = bool(labels) and all(isinstance(v, int | float) for v in labels.values())
    return [labels.get(cell, _as_number(cell) if has_numbers else cell) for cell in cells]


def _guessed(cells: list[str], name: Any) -> list[Any]:
    """Where the model shows nothing, text such as "7" or "True" may have been text all along."""
    are_booleans = _BOOLEANS.keys() >= set(cells)
    if any(isinstance(_as_number(cell), float) for cell in cells):
        warn(
            f"Column {name!r} holds text that Dask may have made from numbers or booleans, and "
            "the model does not show which it takes. It is given "
            f"{'booleans' if are_booleans else 'the text'}. To leave nothing to guess, call "
            'dask.config.set({"dataframe.convert-string": False}) before you build the frame.'
        )
    return [_BOOLEANS[cell] for cell in cells] if are_booleans else cells


def _as_number(cell: str) -> Any:
    with suppress(ValueError):
        return float(_BOOLEANS.get(cell, cell))
    return cell  # for the model to refuse


def _score_partition(
    rows: pd.DataFrame, scorer: Scorer, features: list[Any], kept: list[str], converts_objects: bool
) -> pd.DataFrame:
    X = _as_input(scorer.model, rows[features], converts_objects)
    scores = scorer.scores(X, [rows[name] for name in scorer.offsets.names]).to_pandas(
        use_threads=False
    )
    return rows[kept].assign(**{name: column.array for name, column in scores.items()})


def _summarise(model: Patched, rows: pd.DataFrame, converts_objects: bool) -> list[GapSummary]:
    return cluster.summarise(model, [_as_input(model, rows, converts_objects)])
