"""The files inside a saved model's compression and archive, read only as far as is needed."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple, TypeAlias

from debias.errors import DebiasError, InvalidModelError, UnsupportedModelError

MAX_FILE_BYTES = 2**33
_START_BYTES = 2**16
_CHUNK_BYTES = 2**24
_MAX_NESTING = 3
_MAX_MEMBERS = 1000
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]": bz2.open,
    rb"\xfd7zXZ|\x5d\0\0": lzma.open,
    rb"\x78[\x01\x5e\x9c\xda]": lambda stream: _open_zlib(stream),
}
# By these, a zip archive is itself a model: a skops file, or a .debias file.
_MODEL_HEADERS = {"schema.json", "debias.json"}
_DAMAGE = (EOFError, OSError, RuntimeError, ValueError, lzma.LZMAError, zlib.error)

Opening: TypeAlias = Callable[[], AbstractContextManager[IO[bytes]]]


class InnerFile(NamedTuple):
    name: str
    start: bytes
    opening: Opening
    max_bytes: int
    is_model_archive: bool = False

    def read(self) -> bytes:
        chunks, size = [], 0
        with _reading(self.name), self.opening() as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                chunks.append(chunk)
                if (size := size + len(chunk)) > self.max_bytes:
                    raise _too_large(self.name, f"unpacks to over {self.max_bytes:,} bytes")
        return b"".join(chunks)


def unpacked_limit(n_bytes: int) -> int:
    """The most that a model of this packed size is believed to hold."""
    return min(MAX_FILE_BYTES, 2**26 + 200 * n_bytes)


def list_members(path: Path) -> list[InnerFile]:
    """A plain file is its own only member."""
    with _reading(str(path)):
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise _too_large(str(path), f"has {size:,} bytes")
        opening: Opening = partial(_open, path)
        if not path.is_file():  # a pipe, which can be read only once
            content = path.read_bytes()
            opening, size = partial(io.BytesIO, content), len(content)
        return list(_members(str(path), opening, unpacked_limit(size), 0))


def _members(name: str, opening: Opening, max_bytes: int, depth: int) -> Iterator[InnerFile]:
    with opening() as stream:
        member = InnerFile(name, stream.read(_START_BYTES), opening, max_bytes)
    if depth == _MAX_NESTING:
        yield member
        return
    for magic, decompress in _DECOMPRESSORS.items():
        if re.match(magic, member.start):
            yield from _members(name, partial(_within, opening, decompress), max_bytes, depth + 1)
            return
    if member.start.startswith(b"PK\x03\x04"):
        with opening() as stream, zipfile.ZipFile(stream) as archive:
            names, extract = archive.namelist(), _from_zip
        if _MODEL_HEADERS.intersection(names):
            yield member._replace(is_model_archive=True)
            return
    elif member.start.startswith(b"ustar", 257):
        names, extract = _list_tar(member), _from_tar
    else:
        yield member
        return
    if len(names) > _MAX_MEMBERS:
        raise _too_large(name, f"holds over {_MAX_MEMBERS:,} files")
    for inner in names:
        if not (inner.endswith("/") or PurePosixPath(inner).name.startswith("._")):  # from macOS
            inner_opening = partial(_within, opening, partial(extract, inner))
            yield from _members(f"{inner} in {name}", inner_opening, max_bytes, depth + 1)


def _list_tar(member: InnerFile) -> list[str]:
    names = []
    with member.opening() as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
        for entry in islice(archive, _MAX_MEMBERS + 1):
            if entry.offset_data + entry.size > member.max_bytes:
                raise _too_large(member.name, f"unpacks to over {member.max_bytes:,} bytes")
            names.append(entry.name if entry.isfile() else f"{entry.name}/")
    return names


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def _open_zlib(stream: IO[bytes]) -> Any:
    from joblib.compressor import BinaryZlibFile  # slow to import, and only joblib writes these

    return BinaryZlibFile(stream)


@contextmanager
def _within(opening: Opening, unpack: Callable[[Any], Any]) -> Iterator[IO[bytes]]:
    with opening() as outer, unpack(outer) as inner:
        yield inner


def _from_zip(name: str, stream: IO[bytes]) -> Any:
    return zipfile.ZipFile(stream).open(name)


def _from_tar(name: str, stream: IO[bytes]) -> Any:
    archive = tarfile.TarFile(fileobj=stream)
    return archive.extractfile(next(entry for entry in archive if entry.name == name))


def _too_large(name: str, found: str) -> DebiasError:
    return UnsupportedModelError(
        f"{name} {found}, which is beyond the limit for a model. Check that it is the model and "
        f"not the data. If so, unpack it yourself: the limit is then {MAX_FILE_BYTES:,} bytes."
    )


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except DebiasError:
        raise
    except MemoryError:
        raise DebiasError(f"{name} does not fit in memory. Check that it is the model.") from None
    except (*_DAMAGE, tarfile.TarError, zipfile.BadZipFile) as error:
        if reason := getattr(error, "strerror", None):
            raise DebiasError(f"Cannot read {name}: {reason}. Check the path.") from error
        raise InvalidModelError(
            f"{name} is truncated or damaged ({error}). Copy it again, or save it again."
        ) from error
