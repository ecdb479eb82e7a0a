"""Score a Spark DataFrame, or find gaps from one."""

import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from debias.errors import DataError, missing_package
from debias.patched import PatchedModel
from debias.scoring import cluster
from debias.scoring.batch import Scorer
from debias.wrapping import WrapOptions
from debias.zones import Method, Thresholds

try:
    from pyspark.sql import DataFrame
    from pyspark.sql.pandas.types import from_arrow_schema
    from pyspark.sql.types import StructType
except ImportError as error:
    raise ImportError(missing_package("pyspark", "spark", "debias.spark")) from error

__all__ = ["score", "wrap"]


def score(
    patched: PatchedModel,
    frame: DataFrame,
    *,
    keep: str | Sequence[str] = (),
    with_original: bool = False,
) -> DataFrame:
    """A lazy frame with one row for each row of `frame`, and the columns of `debias score`.

    Parameters
    ----------
    patched : PatchedModel
    frame : DataFrame
    keep : str or list of str
        The columns to copy.
    with_original : bool
        Add the unpatched scores.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> rows = spark.createDataFrame([[70]], ["income"])
    >>> debias.spark.score(debias.wrap(tree), rows).toArrow()["prediction"].to_pylist()
    [0.5]
    """
    kept = cluster.kept_columns(_columns(frame), keep)
    scorer = Scorer(patched, kept, with_original, n_jobs=1)
    features = cluster.feature_columns(scorer.model, frame.columns, kept)
    needed = list(dict.fromkeys([*kept, *features]))
    shared = frame.sparkSession.sparkContext.broadcast(scorer)
    # Spark has no unsigned integers, which class labels may be.
    schema = pa.schema(
        field.with_type(pa.int64()) if pa.types.is_unsigned_integer(field.type) else field
        for field in scorer.schema
    )

    def score_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            rows = pa.table(batch).rename_columns(needed)
            scores = shared.value.scores(rows.select(features)).cast(schema)
            columns = [*rows.select(kept).columns, *scores.columns]
            yield from pa.table(columns, [*kept, *schema.names]).to_batches()

    fields = [*(frame.schema[name] for name in kept), *from_arrow_schema(schema)]
    return _select(frame, needed).mapInArrow(score_batches, StructType(fields))


def wrap(
    model: Any,
    X_train: DataFrame,
    *,
    method: Method | None = None,
    thresholds: Thresholds = "auto",
    n_iterations: int | None = None,
    check_train: bool = True,
    allow_pickle: bool = False,
) -> PatchedModel:
    """As `debias.wrap`, with training rows that stay on the executors. It runs a job at once.

    Parameters
    ----------
    model, X_train, method, thresholds, n_iterations, check_train, allow_pickle
        As in `debias.wrap`, except that `X_train` is a Spark DataFrame.

    Returns
    -------
    PatchedModel

    Examples
    --------
    >>> rows = spark.createDataFrame([[60], [80]], ["income"])
    >>> debias.spark.wrap(tree, rows).predict([[75]])
    array([0.75])
    """
    options = WrapOptions(method, thresholds, n_iterations, None, check_train, allow_pickle)
    search = cluster.start_search(model, options)
    features = cluster.feature_columns(search.model, _columns(X_train))
    shared = X_train.sparkSession.sparkContext.broadcast(search.model)

    def summarise(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        tables = (pa.table(batch).rename_columns(features) for batch in batches)
        yield pa.record_batch({"summary": [pickle.dumps(cluster.summarise(shared.value, tables))]})

    try:
        rows = _select(X_train, features).mapInArrow(summarise, "summary binary").rdd
        summaries = rows.map(lambda row: pickle.loads(row.summary))
        search.merge(summaries.treeAggregate([], cluster.merge, cluster.merge))
    finally:
        shared.destroy()
    return search.finish(check=check_train)


def _columns(frame: Any) -> list[str]:
    if not (isinstance(frame, DataFrame) and hasattr(frame, "_jdf")):
        raise DataError(
            f"The rows are a {type(frame).__module__}.{type(frame).__name__}. Pass a DataFrame of "
            "a classic Spark session; Spark Connect cannot broadcast a model."
        )
    return list(frame.columns)


def _select(frame: DataFrame, names: list[str]) -> DataFrame:
    """The columns under their numbers, since `mapInArrow` reads a dot in a name as a path."""
    quoted = [f"`{name.replace('`', '``')}`" for name in names]
    return frame.select(quoted).toDF(*(f"_{position}" for position in range(len(names))))
