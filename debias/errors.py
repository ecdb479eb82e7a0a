"""What debias raises and warns. A message says what was found, what was expected and what to do."""

import sys
import warnings


class DebiasError(ValueError):
    """Bad usage or input. The base of every error that debias raises on purpose."""


class UnsupportedModelError(DebiasError):
    """The model may be sound, but debias cannot read it exactly."""


class InvalidModelError(DebiasError):
    """The model is unfitted, truncated or inconsistent."""


class DataError(DebiasError):
    """The rows do not fit the model."""


class ParityError(DebiasError):
    """Two results that must agree do not."""


class DebiasWarning(UserWarning):
    """The patch does less than, or other than, the caller may expect."""


def warn(message: str) -> None:
    """Warn at the caller's own line, however deep in debias the cause was found."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] == "debias":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DebiasWarning, stacklevel=level)


def missing_package(package: str, extra: str, purpose: str) -> DebiasError:
    """The error for an optional library that is not installed."""
    return DebiasError(
        f"{purpose} needs the package {package}, which is not installed. "
        f"Run `pip install {package}`, or install debias with its '{extra}' extra."
    )
