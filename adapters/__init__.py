"""The only code that knows how a library stores its trees.

An adapter turns a model into an `Ensemble` and a `Source`. Optional libraries are imported only
when one of their objects is already at hand.
"""

from typing import Any

from debias.adapters.files import SavedModel, open_model
from debias.adapters.reading import library_of
from debias.errors import UnsupportedModelError
from debias.nodes import Ensemble, Source

__all__ = ["is_tree_model", "open_model", "read_model"]


def is_tree_model(model: Any) -> bool:
    """Whether the model is made of trees, even if of a kind that `read_model` refuses."""
    if library_of(model) == "sklearn":
        from debias.adapters import sklearn_estimators

        return sklearn_estimators.is_tree_model(model)
    return isinstance(model, SavedModel) or library_of(model) is not None


def read_model(model: Any, n_iterations: int | None = None) -> tuple[Ensemble, Source]:
    """Parse a fitted model, or a file that `open_model` opened."""
    if isinstance(model, SavedModel):
        return model.read(model.content, n_iterations)
    match library_of(model):
        case "xgboost":
            from debias.adapters import xgboost_objects

            return xgboost_objects.read(model, n_iterations)
        case "lightgbm":
            from debias.adapters import lightgbm_objects

            return lightgbm_objects.read(model, n_iterations)
        case "treelite":
            from debias.adapters import treelite_models

            return treelite_models.read(model, n_iterations)
        case "sklearn":
            from debias.adapters import sklearn_estimators

            return sklearn_estimators.read(model, n_iterations)
    raise UnsupportedModelError(
        f"Cannot patch a {type(model).__module__}.{type(model).__qualname__}. Pass a fitted "
        "scikit-learn, XGBoost, LightGBM or treelite tree model, or the path of a saved one."
    )
