"""How kernels are compiled."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Numba checks a cached kernel against its own file only, though it holds code from the others.
# A name that depends on all of them keeps an upgrade or an edit from running stale code.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_FINGERPRINT = hashlib.sha256(_SOURCES).hexdigest()[:8]

# No fastmath: results depend on exact comparisons and on NaN. No `parallel`: it aborts when two
# threads call one kernel, so kernels release the GIL and Python threads share out the rows.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """A function that Python calls. It is compiled on first use and cached on disk."""
    function.__qualname__ += f"_{_FINGERPRINT}"
    try:
        return cast(_Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # nowhere to write: neither the install nor the user's cache folder
        return cast(_Function, numba.njit(**_OPTIONS)(function))


def helper(function: _Function) -> _Function:
    """A function that only kernels call."""
    return cast(_Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def leaf_helper(function: _Function) -> _Function:
    """A helper that allocates nothing, so it can skip the reference counting of its arrays."""
    options = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}
    return cast(_Function, numba.njit(**options)(function))


def untyped(decorator: Any) -> Callable[[Any], Any]:
    """For Numba's decorators whose result has another signature than the function it is made of."""
    return cast(Callable[[Any], Any], decorator)


class _Announcer(event.Listener):  # type: ignore[misc]
    announce: Callable[[], None] | None = None

    def on_start(self, _: Any) -> None:
        announce, self.announce = self.announce, None
        if announce:
            announce()

    def on_end(self, _: Any) -> None:
        pass


_ANNOUNCER = _Announcer()
event.register("numba:compile", _ANNOUNCER)


def announce_compiling(announce: Callable[[], None]) -> None:
    """Call `announce` once, when a kernel is next compiled and not found in the cache."""
    _ANNOUNCER.announce = announce
