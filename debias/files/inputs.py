"""The files that a run reads: their checksums, and keeping outputs off them."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from debias.errors import DebiasError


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
