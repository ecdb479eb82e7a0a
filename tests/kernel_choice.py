"""Decide whether models that are made inside a `with` block run compiled kernels."""

from contextlib import contextmanager
from functools import cache

import pytest

from debias.kernel import demand


@contextmanager
def compiled():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demand, "PATIENCE", 0)
        patch.setattr(demand.OnDemand, "any_is_loaded", True)
        yield


@contextmanager
def first_run(patience=demand.PATIENCE):
    """Act as a new process with an empty cache. It yields the names of the kernels that load."""
    loaded, load = [], demand.OnDemand.load

    def noted(self):
        if not self.run:
            loaded.append(self._kernel.__name__)
        load(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demand, "PATIENCE", patience)
        patch.setattr(demand, "_of_signature", cache(demand.OnDemand))
        patch.setattr(demand, "is_cached", lambda *_: False)
        patch.setattr(demand.OnDemand, "any_is_loaded", False)
        patch.setattr(demand.OnDemand, "load", noted)
        yield loaded


@contextmanager
def in_numpy():
    """Compile only where NumPy gives up."""
    with first_run(patience=1e9) as loaded, pytest.MonkeyPatch.context() as patch:
        patch.setattr(demand, "_CALLS", 1e12)
        yield loaded
