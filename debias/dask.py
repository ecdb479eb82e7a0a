"""Score a Dask DataFrame, or find gaps from one."""

import pickle
from collections.abc import Sequence
from functools import reduce
from typing import Any

import pyarrow as pa

from debias.errors import DataError, missing_package
from debias.patched import PatchedModel, PatchedTrees
from debias.scoring import training
from debias.scoring.batch import Scorer
from debias.scoring.features import as_input
from debias.scoring.frames import feature_columns, kept_columns
from debias.zones import Method, Thresholds

try:
    import dask
    import dask.dataframe as dd
    import pandas as pd
except ImportError as error:
    raise ImportError(missing_package("dask[dataframe]", "dask", "debias.dask")) from error

__all__ = ["score", "wrap"]

_SUMMARIES_A_MERGE = 4


def score(
    patched: PatchedModel,
    frame: dd.DataFrame,
    *,
    keep: str | Sequence[str] = (),
    with_original: bool = False,
) -> dd.DataFrame:
    """A lazy frame with the index and partitions of `frame`, and the columns of `debias score`.

    `keep` names the columns to copy, and `with_original` adds the unpatched scores.
    """
    kept = kept_columns(_columns(frame), keep)
    scorer = Scorer(patched, kept, with_original, n_jobs=1)
    features = feature_columns(patched, _columns(frame), kept)
    needed = frame[list(dict.fromkeys([*kept, *features]))]
    return needed.map_partitions(
        _score_partition,
        _shared(scorer),
        features,
        kept,
        meta=_score_partition(needed._meta, scorer, features, kept),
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
) -> PatchedModel:
    """As `debias.wrap`, with training rows that stay on the workers. It computes at once."""
    search = training.GapSearch(model, method, thresholds, n_iterations, check_train, allow_pickle)
    features = feature_columns(search.model, _columns(X_train), ())
    shared = _shared(search.model)
    summaries = [dask.delayed(_summarise)(shared, part) for part in X_train[features].to_delayed()]
    while len(summaries) > 1:
        summaries = [
            dask.delayed(reduce)(training.merge, summaries[start : start + _SUMMARIES_A_MERGE])
            for start in range(0, len(summaries), _SUMMARIES_A_MERGE)
        ]
    return search.finish(summaries[0].compute())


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


def _as_input(model: PatchedModel, features: pd.DataFrame) -> Any:
    if isinstance(model, PatchedTrees):
        return features
    # Dask gives text a type whose missing value, pd.NA, scikit-learn cannot compare.
    table = pa.Table.from_pandas(features, preserve_index=False, nthreads=1)
    return as_input(model, table.replace_schema_metadata())


def _score_partition(
    rows: pd.DataFrame, scorer: Scorer, features: list[Any], kept: list[str]
) -> pd.DataFrame:
    scores = scorer.scores(_as_input(scorer.model, rows[features])).to_pandas(use_threads=False)
    return rows[kept].assign(**{name: column.array for name, column in scores.items()})


def _summarise(model: PatchedModel, rows: pd.DataFrame) -> list[training.Seen]:
    return training.summarise(model, [_as_input(model, rows)])
