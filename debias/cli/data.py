"""The flags that say how to read data files, and the batches that every command reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import typer

if TYPE_CHECKING:
    from debias.patched import PatchedModel
    from debias.tables import ReadOptions

DataPaths = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA...",
        help="CSV, TSV or Parquet files, globs or folders; - is standard input.",
    ),
]

_MARKS: dict[str | None, Literal[".", ","]] = {"point": ".", "comma": ","}


@dataclass(frozen=True)
class DataFlags:
    delimiter: Annotated[
        str | None,
        typer.Option(metavar="CHAR", help="What separates cells, or 'tab'. Found by default."),
    ] = None
    decimal: Annotated[
        Literal["point", "comma"] | None,
        typer.Option(help="The decimal mark, where the cells do not show it."),
    ] = None
    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Needed unless it is UTF-8, UTF-16 or Windows-1252."),
    ] = None
    header: Annotated[
        bool | None,
        typer.Option(
            "--header/--no-header",
            help="Whether the first row holds names, where that is unclear.",
            show_default=False,
        ),
    ] = None
    missing: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="One more spelling of a missing value. Repeatable."),
    ] = None
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COL",
            help="A column that is no feature, where columns go by position. Repeatable.",
        ),
    ] = None
    keep_blank_rows: Annotated[
        bool,
        typer.Option("--keep-blank-rows", help="Read a row of empty cells as missing values."),
    ] = False

    def to_options(self) -> "ReadOptions":
        from debias.tables import ReadOptions

        return ReadOptions(
            delimiter="\t" if self.delimiter in ("tab", "\\t") else self.delimiter,
            decimal=_MARKS.get(self.decimal),
            encoding=self.encoding,
            header=self.header,
            missing=tuple(self.missing or ()),
            ignore=tuple(self.ignore or ()),
            keep_blank_rows=self.keep_blank_rows,
        )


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
    from debias.scoring.features import as_input, request_for
    from debias.tables import TableReader, list_files

    reader = TableReader(request_for(model, text, numbers), flags.to_options())
    empty = None
    has_rows = False
    for batch in reader.read(list_files(paths)):
        converted = Batch(as_input(model, batch.features), batch.extra)
        if len(batch.features):
            has_rows = True
            yield converted
        else:
            empty = converted
    # scikit-learn's transformers refuse a batch without rows, so one comes only if it is all.
    if empty and not has_rows:
        yield empty
