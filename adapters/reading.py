"""Checks that every adapter needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from debias.errors import DebiasError, InvalidModelError, UnsupportedModelError
from debias.nodes import Array

# The wrappers of the first two also inherit from scikit-learn's classes.
_LIBRARIES = ("xgboost", "lightgbm", "treelite", "sklearn")
_PREDICTION_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")


def _package(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def library_of(model: Any) -> str | None:
    """The supported library that the model's class descends from, without importing any."""
    packages = {_package(cls) for cls in type(model).__mro__}
    return next((library for library in _LIBRARIES if library in packages), None)


def prediction_methods(model: Any) -> tuple[str, ...]:
    """The model's prediction methods. A subclass that replaces one is refused."""
    methods = tuple(name for name in _PREDICTION_METHODS if hasattr(model, name))
    for cls in type(model).__mro__:
        replaced = [name for name in methods if name in vars(cls)]
        if replaced and _package(cls) not in _LIBRARIES:
            raise UnsupportedModelError(
                f"{cls.__qualname__} has its own {replaced[0]}(), which debias cannot reproduce "
                "from the trees. Wrap the plain model, and apply your own step to its result."
            )
    return methods


def iterations_to_use(requested: int | None, stored: int, best: int | None = None) -> int:
    """How many rounds (or trees of a forest) predict."""
    if requested is None:
        return stored if best is None else min(best, stored)
    if not 1 <= requested <= stored:
        raise DebiasError(
            f"n_iterations is {requested}, but the model has {stored}. Choose 1 to {stored}."
        )
    return requested


def set_bits(words: Array) -> Array:
    """The positions of the set bits in 32-bit words, lowest first."""
    as_bytes = np.ascontiguousarray(words, "<u4").view(np.uint8)
    return np.flatnonzero(np.unpackbits(as_bytes, bitorder="little"))


@contextmanager
def parsing(form: str) -> Iterator[None]:
    """Report whatever a malformed document trips over as a damaged model."""
    try:
        with np.errstate(all="ignore"):
            yield
    except DebiasError:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise InvalidModelError(
            f"The {form} is truncated or damaged ({fault}). "
            "Copy it again, or save it again from the library that trained it."
        ) from error


def is_fitted_wrapper(model: Any, wrapper: type, booster: type, a_library: str) -> bool:
    """True for a booster library's fitted wrapper, and False for its Booster. Refuses the rest."""
    name = type(model).__name__
    if isinstance(model, booster):
        return False
    if not issubclass(type(model), wrapper):
        raise UnsupportedModelError(
            f"Cannot patch {a_library} {name}. Pass a Booster or a scikit-learn wrapper."
        )
    if not model.__sklearn_is_fitted__():
        from debias.adapters.sklearn_estimators import UnfittedModelError

        raise UnfittedModelError(name)
    return True
