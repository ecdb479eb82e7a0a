"""Estimators that hold other estimators. No other code looks inside one."""

from debias.composites.members import FitsAndPatches
from debias.composites.model import patch_composite

__all__ = ["FitsAndPatches", "patch_composite"]
