"""The one reader behind `score`, `audit` and `--train`."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

import pyarrow as pa

from debias.errors import warn
from debias.tables.cells import Converter
from debias.tables.delimited import DelimitedFile
from debias.tables.files import DataFile
from debias.tables.matching import Matcher, fold
from debias.tables.opening import open_bytes
from debias.tables.parquet import ParquetFile
from debias.tables.request import Cells, Notify, ReadOptions, Request


class TableBatch(NamedTuple):
    """Columns have the names and the order of the request."""

    features: pa.Table
    extra: pa.Table
    file: DataFile
    bytes_read: int  # of that file, so far


class TableReader:
    """Every file gives at least one batch, so that even one without rows shows its types."""

    def __init__(self, request: Request, options: ReadOptions, notify: Notify = warn) -> None:
        self._request, self._options, self._notify = request, options, notify
        self._matcher = Matcher(request, options.ignore, notify)
        self._columns = request.columns

    def read(self, files: Iterable[DataFile]) -> Iterator[TableBatch]:
        for file in files:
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

    def _read(self, file: DataFile, source: DelimitedFile | ParquetFile) -> Iterator[TableBatch]:
        converter = Converter(
            file.name, self._columns, self._options, source.delimiter, self._notify
        )
        n_features = len(self._request.features)
        names = [column.name for column in self._columns]
        for cells in self._cells(file, source):
            arrays = converter.convert(cells)
            yield TableBatch(
                pa.table(arrays[:n_features], names[:n_features]),
                pa.table(arrays[n_features:], names[n_features:]),
                file,
                cells.bytes_read,
            )

    def _cells(self, file: DataFile, source: DelimitedFile | ParquetFile) -> Iterator[Cells]:
        if not source.header:
            self._notify(f"{file.name} is empty.")
            yield Cells([pa.array([], pa.string())] * len(self._columns), str, file.size or 0)
            return
        stored = set(map(fold, source.header))
        partitions = {key: text for key, text in file.partitions.items() if fold(key) not in stored}
        header = [*source.header, *partitions]
        positions = self._matcher.locate(
            header, {*source.implied, *partitions}, file.name, has_header=source.has_header
        )
        in_file = [position for position in positions if position < len(source.header)]
        for cells in source.batches(in_file or [0]):
            arrays, n_rows = iter(cells.columns), len(cells.columns[0])
            yield cells._replace(
                columns=[
                    next(arrays)
                    if position < len(source.header)
                    else pa.repeat(pa.scalar(partitions[header[position]], pa.string()), n_rows)
                    for position in positions
                ]
            )
