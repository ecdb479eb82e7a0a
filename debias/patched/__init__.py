"""Patched models: the interface that all of them have, and those that are one model's trees."""

import copyreg
from typing import Any

from debias.engine.parts import Part
from debias.engine.targets import Predictions, Targets
from debias.nodes import Array, Source
from debias.patched.interface import Patched, PatchedModel, require_patched
from debias.patched.trees import PatchedTrees, from_state
from debias.zones import Patch

__all__ = ["Part", "Patched", "PatchedModel", "Predictions", "Targets", "build", "require_patched"]


def build(patch: Patch, source: Source, n_jobs: int | None) -> PatchedTrees:
    """The model of the class that suits its source."""
    kind = PatchedTrees
    if (role := patch.ensemble.outputs.role) != "booster":
        from debias.patched.estimators import ESTIMATORS  # scikit-learn takes a second to import

        kind = ESTIMATORS[role]
    copyreg.pickle(kind, _reduce)  # `restore` needs every class, so no class can name it
    return kind(patch, source, n_jobs)


def _reduce(model: PatchedTrees) -> tuple[Any, ...]:
    return restore, tuple(model.__getstate__().values())


def restore(
    header: dict[str, Any], arrays: dict[str, Array], extras: dict[str, Any]
) -> PatchedTrees:
    """Pickles name this function, so it must keep its place and its arguments."""
    return build(*from_state(header, arrays, extras))
