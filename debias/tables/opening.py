"""A file's bytes, decompressed. Content decides what a file is, since pipes have no extension."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

from debias.adapters.compression import DAMAGE, decompressor_for
from debias.adapters.signatures import describe_as_data
from debias.errors import DataError
from debias.tables.files import DataFile

_START_BYTES = 512


class Opened(NamedTuple):
    stream: BinaryIO
    start: bytes  # the stream's first bytes, which it will give again
    is_direct: bool  # the stream is the file on disk, as it stands
    bytes_read: Callable[[], int]  # of the file on disk

    @property
    def is_parquet(self) -> bool:
        # The magic bytes alone could begin a header, but the structure after them could not.
        return re.match(rb"PAR1[\x00-\x08\x15]", self.start) is not None


class _Rewound(io.RawIOBase):
    """Looks at the start of a stream that cannot seek."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self.start = self._unread = stream.read(_START_BYTES)
        self.n_bytes, self._stream = 0, stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # `read` would wait for more from a pipe, even after Ctrl-C.
        data = self._unread[: len(buffer)] or self._stream.read1(len(buffer))
        self._unread = self._unread[len(data) :]
        buffer[: len(data)] = data
        self.n_bytes += len(data)
        return len(data)


@contextmanager
def open_bytes(file: DataFile) -> Iterator[Opened]:
    try:
        with open(file.path or 0, "rb", closefd=file.path is not None) as source:
            raw = plain = _Rewound(source)
            if decompress := decompressor_for(raw.start):
                plain = _Rewound(decompress(io.BufferedReader(raw)))
            if other_format := describe_as_data(file.name, plain.start):
                raise DataError(other_format)
            is_direct = plain is raw and file.size is not None
            yield Opened(io.BufferedReader(plain), plain.start, is_direct, lambda: raw.n_bytes)
    except DAMAGE as error:
        if reason := getattr(error, "strerror", None):
            raise DataError(f"Cannot read {file.name}: {reason}.") from error
        raise damaged(file, error) from error


def damaged(file: DataFile, error: Exception) -> DataError:
    return DataError(f"{file.name} is truncated or damaged ({error}). Copy or save it again.")
