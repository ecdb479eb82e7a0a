"""Writing a file under a hidden name, which takes the place of the old one in one step."""

import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from debias.errors import DebiasError
from debias.files.interrupts import check_interrupted
from debias.files.locks import hidden_beside, locked, unwritable


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A hidden file beside `path` to write to. It takes that name only if the block succeeds."""
    with locked(path), replacing(path) as partial:
        yield partial


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """As `whole_file`, where the run already holds the lock on the file or on its folder."""
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe or a device"
        raise DebiasError(f"Cannot write {path}: it is {kind}. Give a file name.")
    target = Path(os.path.realpath(path))
    partial = hidden_beside(target, f"{secrets.token_hex(4)}.partial")
    try:
        try:
            partial.touch(exist_ok=False)
        except OSError as error:
            raise unwritable(path, error) from error
        # What replaces a private file is private from its first byte.
        copy_access(target, partial, adding=stat.S_IRUSR | stat.S_IWUSR)
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        copy_access(target, partial)
        check_interrupted()
        partial.replace(target)
    finally:
        with suppress(OSError):  # it was published, or was never made
            partial.unlink()


def copy_access(old: Path, new: Path, *, adding: int = 0) -> None:
    """Give `new` the mode of `old`, if that exists, and its group and owner where allowed."""
    if not old.exists():
        return
    found = old.stat()
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(new, -1, found.st_gid)
            os.chown(new, found.st_uid, -1)
    with suppress(PermissionError):  # some mounted drives have no modes
        new.chmod(stat.S_IMODE(found.st_mode) | adding)
