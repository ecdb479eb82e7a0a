"""Estimators that hold other estimators. No other code looks inside one."""

from debias.composites.members import FitsAndPatches, weight_parameter
from debias.composites.model import patch_composite, refusal

__all__ = ["FitsAndPatches", "patch_composite", "refusal", "weight_parameter"]
