"""One run at a time for each output. The system holds the lock, so it ends with its process."""

import errno
import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from debias.errors import DebiasError, warn

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_MAX_NAME_BYTES = 200
_held: set[tuple[int, Path]] = set()  # by thread


@contextmanager
def locked(output: Path) -> Iterator[None]:
    """Refuse every other writer of a file or folder, by any name. The same thread may nest it."""
    path = hidden_beside(output, "debias-lock")
    if (holder := (threading.get_ident(), path)) in _held:
        yield
        return
    with ExitStack() as on_exit:
        _acquire(path, output, on_exit)
        on_exit.callback(_held.discard, holder)
        _held.add(holder)
        yield


def _acquire(path: Path, output: Path, on_exit: ExitStack) -> None:
    import filelock  # which --help has no need to wait for

    try:
        path.parent.stat()  # or filelock would make the folder
        # A soft lock is a mere file, which would outlive a killed run.
        on_exit.enter_context(filelock.FileLock(path, blocking=False, fallback_to_soft=False))
    except filelock.Timeout:
        raise DebiasError(
            f"Another run is writing {output}. Wait for it to end, or choose another output."
        ) from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise unwritable(output, error) from error
        warn(f"The file system of {output} has no locks. See that no other run writes it.")
    # Remove the lock file while it is still held: filelock never locks a file that was removed.
    on_exit.callback(_remove, path)


def _remove(path: Path) -> None:
    with suppress(OSError):  # Windows refuses, and there filelock removes it
        path.unlink()


def hidden_beside(output: Path, ending: str) -> Path:
    """Make a hidden name beside the output, or beside its target if it is a symbolic link."""
    folder, name = os.path.split(os.path.realpath(output))
    if len(spelled := os.fsencode(name)) > _MAX_NAME_BYTES:
        name = hashlib.sha256(spelled).hexdigest()
    return Path(folder, f".{name}.{ending}")


def unwritable(output: Path, error: OSError) -> DebiasError:
    """Make the error for an output that the system refuses to write."""
    if error.errno in NO_ROOM:
        reason = os.strerror(error.errno)  # Arrow puts a longer text of its own in the error
        return DebiasError(f"Cannot write {output}: {reason}. Make room, or write elsewhere.")
    return DebiasError(
        f"Cannot write {output}: {error.strerror}. Choose a folder that exists and is writable."
    )
