"""Recognise a compressed stream by its first bytes, for models and for data files alike."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable
from typing import IO, Any

# What a decompressor raises on a truncated or damaged stream.
DAMAGE = (EOFError, OSError, lzma.LZMAError, zlib.error)


class _ZlibReader(io.RawIOBase):
    """Reads a zlib stream. joblib's own reader takes one that lacks its checksum for whole."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._inflater, self._position = stream, zlib.decompressobj(), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not (data or self._inflater.eof):
            packed = self._inflater.unconsumed_tail or self._stream.read(io.DEFAULT_BUFFER_SIZE)
            data = self._inflater.decompress(packed, len(buffer))
            if not (packed or data):
                raise EOFError("the compressed stream ends early")
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seekable(self) -> bool:
        return self._stream.seekable()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Move by reading on, or by starting again. An archive inside the stream needs this."""
        while whence == io.SEEK_END and self.read(io.DEFAULT_BUFFER_SIZE):
            pass
        target = offset if whence == io.SEEK_SET else self._position + offset
        if target < self._position:
            self._stream.seek(0)
            self._inflater, self._position = zlib.decompressobj(), 0
        while self._position < target and self.read(min(target - self._position, 2**20)):
            pass
        return self._position


_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\0|\x5d\0\0": lzma.open,
    # "x^" could also begin a line of text, but no text has these control characters.
    rb"\x78([\x01\x9c\xda]|\x5e.*?[\0-\x08\x0e-\x1f])": lambda s: io.BufferedReader(_ZlibReader(s)),
}


def decompressor_for(start: bytes) -> Callable[[Any], Any] | None:
    """Choose the function that opens a stream with this start, or None if it is not compressed."""
    matches = (way for magic, way in _DECOMPRESSORS.items() if re.match(magic, start, re.DOTALL))
    return next(matches, None)
