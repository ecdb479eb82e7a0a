"""Estimators that hold other estimators. No other code looks inside one."""

from debias.composites.estimator import PatchedComposite
from debias.composites.members import FitsAndPatches, weight_parameter
from debias.composites.patching import patch_composite, refusal

__all__ = ["FitsAndPatches", "PatchedComposite", "patch_composite", "refusal", "weight_parameter"]
