"""The one reader behind `score`, `audit` and `--train`."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from debias.errors import warn
from debias.files import check_interrupted
from debias.inputs import Column
from debias.inputs.names import fold, match_names
from debias.tables.cells import Converter
from debias.tables.delimited import DelimitedFile
from debias.tables.files import DataFile
from debias.tables.matching import Matcher
from debias.tables.opening import open_bytes
from debias.tables.parquet import ParquetFile
from debias.tables.request import Cells, Notify, ReadOptions, Request


class TableBatch(NamedTuple):
    """Columns have the names and the order of the request."""

    features: pa.Table
    extra: pa.Table
    file: DataFile
    bytes_read: int  # of that file, so far

    def all_columns(self) -> pa.Table:
        """The features, and then each extra column that is not one of them."""
        table = self.features
        for name, column in zip(self.extra.column_names, self.extra.columns, strict=True):
            if name not in table.column_names:
                table = table.append_column(name, column)
        return table


class TableReader:
    """Every file gives at least one batch, so that even one without rows shows its types."""

    def __init__(self, request: Request, options: ReadOptions, notify: Notify = warn) -> None:
        self._request, self._options, self._notify = request, options, notify
        self._matcher = Matcher(request, options.ignore, notify)

    def read(self, files: Iterable[DataFile]) -> Iterator[TableBatch]:
        for file in files:
            check_interrupted()
            with ExitStack() as cleanup:
                opened = cleanup.enter_context(open_bytes(file))
                yield from self._read(
                    file,
                    ParquetFile(opened, file, cleanup)
                    if opened.is_parquet
                    else DelimitedFile(
                        opened, file.name, self._request, self._options, self._notify
                    ),
                )

    @property
    def found_names(self) -> tuple[str, ...] | None:
        """The features' names: the model's own, or else those of the first file with a header."""
        return self._matcher.feature_names

    def _take_all(self, source: DelimitedFile | ParquetFile) -> None:
        names = self._matcher.unignored(source.header, source.implied)
        features = tuple(Column(name, "either") for name in names)
        self._request = replace(self._request, features=features, is_named=source.has_header)
        self._matcher = Matcher(self._request, self._options.ignore, self._notify)

    def _give_up_absent(self, header: list[str], where: str) -> None:
        request = self._request
        if absent := request.optional.difference(
            match_names(list(request.optional), header, where)
        ):
            extra = tuple(column for column in request.extra if column.name not in absent)
            self._request = replace(request, extra=extra, found_names=self.found_names)
            self._matcher = Matcher(self._request, self._options.ignore, self._notify)

    def _read(self, file: DataFile, source: DelimitedFile | ParquetFile) -> Iterator[TableBatch]:
        if not self._request.features:
            self._take_all(source)
        if self._request.optional and source.header:
            self._give_up_absent([*source.header, *file.partitions], file.name)
        columns = self._request.columns
        names, n_features = [column.name for column in columns], len(self._request.features)
        if source.header:
            stored = set(map(fold, source.header))
            partitions = {k: text for k, text in file.partitions.items() if fold(k) not in stored}
            header, implied = [*source.header, *partitions], {*source.implied, *partitions}
            found = self._matcher.locate(header, implied, file.name, has_header=source.has_header)
            batches = _with_partitions(source, list(partitions.values()), found)
            # Messages call a column what the file calls it.
            columns = tuple(replace(c, name=header[i]) for c, i in zip(columns, found, strict=True))
        else:
            self._notify(f"{file.name} is empty.")
            batches = iter([Cells([pa.array([], pa.string())] * len(columns), str, file.size or 0)])

        converter = Converter(file.name, columns, self._options, source.delimiter, self._notify)
        for cells in batches:
            arrays = converter.convert(cells)
            yield TableBatch(
                pa.table(arrays[:n_features], names[:n_features]),
                pa.table(arrays[n_features:], names[n_features:]),
                file,
                cells.bytes_read,
            )
            check_interrupted()


def _with_partitions(
    source: DelimitedFile | ParquetFile, partitions: list[str | None], positions: list[int]
) -> Iterator[Cells]:
    """Positions beyond the file's own columns are those of its partitions."""
    width = len(source.header)
    for cells in source.batches([position for position in positions if position < width] or [0]):
        stored, n_rows = iter(cells.columns), len(cells.columns[0])
        yield cells._replace(
            columns=[
                next(stored)
                if position < width
                else pa.repeat(pa.scalar(partitions[position - width], pa.string()), n_rows)
                for position in positions
            ]
        )
