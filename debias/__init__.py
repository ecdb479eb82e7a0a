"""Remove the arbitrary side of every split from a fitted tree model.

The names here are the whole public interface. They load on first use, so that importing debias
costs neither Numba nor scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from debias.auditing import AuditReport, audit
    from debias.errors import (
        DataError,
        DebiasError,
        DebiasWarning,
        InvalidModelError,
        ParityError,
        UnsupportedModelError,
    )
    from debias.exporting import ExportReport, export
    from debias.meta import DebiasedClassifier, DebiasedRegressor
    from debias.patched import PatchedModel
    from debias.wrapping import load, wrap

__all__ = [
    "AuditReport",
    "DataError",
    "DebiasError",
    "DebiasWarning",
    "DebiasedClassifier",
    "DebiasedRegressor",
    "ExportReport",
    "InvalidModelError",
    "ParityError",
    "PatchedModel",
    "UnsupportedModelError",
    "audit",
    "export",
    "load",
    "wrap",
]
__version__ = "0.1.0"

_HOMES = {
    "AuditReport": "auditing",
    "DataError": "errors",
    "DebiasError": "errors",
    "DebiasWarning": "errors",
    "DebiasedClassifier": "meta",
    "DebiasedRegressor": "meta",
    "ExportReport": "exporting",
    "InvalidModelError": "errors",
    "ParityError": "errors",
    "PatchedModel": "patched",
    "UnsupportedModelError": "errors",
    "audit": "auditing",
    "export": "exporting",
    "load": "wrapping",
    "wrap": "wrapping",
}

if not TYPE_CHECKING:  # so that a misspelt name is still a type error

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'debias' has no attribute {name!r}")
        return getattr(import_module(f"debias.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
