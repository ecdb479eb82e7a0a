"""Decide whether models that are made inside a `with` block run compiled kernels."""

from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

from debias.kernel import demand
from debias.patched import require_patched


@contextmanager
def compiled():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demand, "PATIENCE", 0)
        patch.setattr(demand.OnDemand, "any_is_loaded", True)
        yield


@contextmanager
def first_run(patience=1.5, n_calls=300):
    """Act as a new process with an empty cache. It yields the names of the kernels that load."""
    loaded, load = [], demand.OnDemand.load

    def noted(self):
        if not self.run and self not in demand._TINY:
            loaded.append(self._kernel.__name__)
        load(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demand, "PATIENCE", patience)
        patch.setattr(demand, "_CALLS", n_calls)
        patch.setattr(demand, "_of_signature", cache(demand.OnDemand))
        patch.setattr(demand, "is_cached", lambda *_: False)
        patch.setattr(demand.OnDemand, "any_is_loaded", False)
        patch.setattr(demand.OnDemand, "load", noted)
        yield loaded


def in_numpy():
    """Compile only where NumPy gives up."""
    return first_run(patience=1e9, n_calls=1e12)


def node_by_node(model, X, n_outputs):
    """The sums of a model with no base score, by lists, whether or not those suit it."""
    predictor, sums = require_patched(model).predictor, np.zeros((len(X), n_outputs))
    (kernel,), (block,) = predictor.kernels, predictor.reader.blocks(X)
    kernel._lister.scoring.load()
    kernel._lister.add_scores(block, sums)
    return sums
