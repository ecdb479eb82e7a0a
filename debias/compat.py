"""What differs between releases of scikit-learn, outside its trees. Importing this imports it.

sklearn-compat would serve for the tags, but its upper bound would replace the newest scikit-learn.
"""

from importlib import import_module
from typing import Any

import numpy as np
import sklearn
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array

_VERSION = tuple(map(int, sklearn.__version__.split(".")[:2]))


def _added(module: str, name: str, since: tuple[int, int]) -> Any:
    """Import a class. Before the release that added it, give one that has no instances."""
    return getattr(import_module(module), name) if since <= _VERSION else type(name, (), {})


FixedThresholdClassifier = _added("sklearn.model_selection", "FixedThresholdClassifier", (1, 5))
TunedThresholdClassifierCV = _added("sklearn.model_selection", "TunedThresholdClassifierCV", (1, 5))
FrozenEstimator = _added("sklearn.frozen", "FrozenEstimator", (1, 6))
# Older transformers take no Arrow table, and the oldest know no frame but pandas'.
FRAME_LIBRARIES = [
    library for library, since in (("polars", (1, 4)), ("pyarrow", (1, 7))) if since <= _VERSION
]
# From 1.10 on, a calibrator prefers probabilities to margins, and turns them into logits itself.
CALIBRATES_LOGITS = _VERSION >= (1, 10)


def as_matrix(X: Any) -> Any:
    """Turn a table into an array or a CSR matrix, whatever values it holds."""
    finite = "ensure_all_finite" if _VERSION >= (1, 6) else "force_all_finite"
    return check_array(X, accept_sparse="csr", dtype=None, **{finite: False})


def scaler_rounds_its_constants() -> bool:
    """Say whether StandardScaler rounds its mean and scale for float32 rows, as later ones do."""
    scaler = StandardScaler().set_output(transform="default").fit([[0.0], [0.2]])
    return not scaler.transform(np.array([[0.1]], np.float32)).any()


def get_tags(estimator: Any) -> Any:
    """Get an estimator's tags for `__sklearn_tags__`, which is asked from 1.6 on."""
    return import_module("sklearn.utils").get_tags(estimator)


def get_old_tags(estimator: Any) -> dict[str, Any]:
    """Get an estimator's tags for `_more_tags`, which is asked before 1.6."""
    return dict(getattr(estimator, "_get_tags", dict)())
