"""How far two fits of one model differ, after a change that should not matter."""

from debias.auditing.refits.api import stability
from debias.auditing.refits.report import StabilityReport

__all__ = ["StabilityReport", "stability"]
