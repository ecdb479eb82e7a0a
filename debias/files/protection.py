"""Which existing files an output may replace."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from debias.errors import DebiasError


class FileKind(NamedTuple):
    """A kind of file that debias writes. A new file of that kind may replace an older one."""

    name: str  # with its article, as in "an audit report"
    recognises: Callable[[Path], bool]


def check_replaceable(
    output: Path, inputs: Iterable[Path | None], *, overwrite: bool, kind: FileKind | None = None
) -> None:
    """Refuse to replace an existing output, unless it is of `kind` or `overwrite` is set.

    An input is never replaced, nor a folder that holds one, nor a file in an input folder.
    """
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
    if kind is None:
        if not overwrite:
            raise DebiasError(f"{output} exists. Choose another name, or pass --overwrite.")
        return
    check_is_file(output)
    # An empty file, as mktemp makes, holds nothing to lose.
    if not overwrite and output.stat().st_size and not kind.recognises(output):
        raise DebiasError(
            f"{output} exists, and is not {kind.name}. Choose another name, or replace it with "
            "--overwrite (overwrite=True)."
        )


def check_is_file(output: Path) -> None:
    """Refuse an output that exists and is no regular file."""
    if output.exists() and not output.is_file():
        found = "a folder" if output.is_dir() else "a pipe or a device"
        raise DebiasError(f"Cannot write {output}: it is {found}. Give a file name.")


def _lies_in(inner: Path, outer: Path) -> bool:
    return any(map(outer.samefile, [inner, *inner.resolve().parents]))
