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
from debias.files.locks import NO_ROOM, hidden_beside, locked, unwritable
from debias.files.protection import check_is_file


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Give a hidden file to write to, which becomes `path` only if the block succeeds."""
    with locked(path), replacing(path) as partial:
        yield partial


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Do as `whole_file` does, for a run that already holds the lock on the file or its folder."""
    check_is_file(path)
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
    except (OSError, DebiasError) as error:
        # Where one such block holds another, the inner error names our hidden file.
        cause = error.__cause__ if isinstance(error, DebiasError) else error
        if isinstance(cause, OSError) and cause.errno in NO_ROOM:
            raise unwritable(path, cause) from cause
        raise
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
