"""The flags that say how to read data files, and the batches that every command reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

if TYPE_CHECKING:
    from debias.patched import PatchedModel

DataPaths = Annotated[list[str], typer.Argument(metavar="DATA...", help="CSV or Parquet files.")]


@dataclass(frozen=True)
class DataFlags:
    delimiter: Annotated[str, typer.Option(help="What separates the cells of a CSV file.")] = ","


class Batch(NamedTuple):
    features: Any  # what the model's methods take
    extra: Any  # an Arrow table of the other columns that were asked for


def read_batches(
    paths: Sequence[str],
    model: "PatchedModel",
    flags: DataFlags,
    *,
    text: Sequence[str] = (),
    numbers: Sequence[str] = (),
) -> Iterator[Batch]:
    """The rows of all files, in order. From CSV, `text` columns stay as they were written."""
    from pyarrow import csv, parquet

    for path in paths:
        if path.endswith(".parquet"):
            table = as_text = parquet.read_table(path)
        else:
            dialect = csv.ParseOptions(delimiter=flags.delimiter)
            table = csv.read_csv(path, parse_options=dialect)
            types = csv.ConvertOptions(column_types=dict.fromkeys(text, "string"))
            as_text = csv.read_csv(path, parse_options=dialect, convert_options=types)
        named = hasattr(model, "feature_names_in_")
        features = table if named else table.drop_columns([*text, *numbers])
        yield Batch(features, as_text.select([*text, *numbers]))
