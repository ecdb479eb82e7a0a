"""Outputs that appear whole or not at all, and never in the place of an input."""

import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from debias.errors import DebiasError


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A hidden file beside `path` to write to. It takes that name only if the block succeeds."""
    if path.is_dir():
        raise DebiasError(f"Cannot write {path}: it is a folder. Give a file name.")
    partial = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        partial.touch(exist_ok=False)
    except OSError as error:
        raise DebiasError(
            f"Cannot write {path}: {error.strerror}. Choose a folder that exists and is writable."
        ) from error
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_replaceable(output: Path, inputs: Iterable[Path | None], *, overwrite: bool) -> None:
    """Refuse to replace an input, a folder that holds one, or a file in an input folder."""
    if not output.exists():
        return
    with suppress(OSError):  # standard input may be closed
        if os.path.samestat(os.fstat(0), output.stat()) and output.is_file():
            raise DebiasError(f"{output} is also standard input. Choose another output.")
    for path in filter(None, inputs):
        if path.exists() and (_lies_in(path, output) or _lies_in(output, path)):
            raise DebiasError(
                f"Writing {output} would replace the input {path}. Choose another output."
            )
    if not overwrite:
        raise DebiasError(f"{output} exists. Choose another name, or pass --overwrite.")


def _lies_in(inner: Path, outer: Path) -> bool:
    return any(map(outer.samefile, [inner, *inner.resolve().parents]))


def files_of(model: Path) -> list[Path]:
    """A saved model is one file, or a folder of them."""
    return sorted(filter(Path.is_file, model.rglob("*"))) if model.is_dir() else [model]


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
