"""What follows from an XGBoost objective's loss: how a row counts, and how errors are measured."""

from typing import Any

import numpy as np

from debias.nodes import Outputs, Trees

_UNIT_HESSIAN = ("reg:squarederror", "reg:linear", "reg:absoluteerror", "reg:quantileerror")
_LOGISTIC = ("binary:logistic", "reg:logistic", "binary:logitraw")


def variance_power(objective: Any) -> float | None:
    if objective["name"] == "reg:tweedie":
        return float(
            objective.get("tweedie_regression_param", {}).get("tweedie_variance_power", 1.5)
        )
    return {"count:poisson": 1.0, "reg:gamma": 2.0}.get(objective["name"])


def count_rows(trees: Trees, objective: Any, outputs: Outputs) -> float | None:
    """XGBoost stores hessians, not counts. In the first round every row has the same one."""
    hessian = _first_hessian(objective, np.array(outputs.base))
    if not hessian or trees.leaf_width > 1:
        return None
    first = slice(trees.tree_start[1])
    n_rows = float(trees.count[first][trees.is_leaf[first]].sum() / hessian)
    return n_rows if np.isfinite(n_rows) else None


def _first_hessian(objective: Any, base: Any) -> Any:
    name = objective["name"]
    if name in _UNIT_HESSIAN:
        return 1.0
    if name in _LOGISTIC:
        share = 1 / (1 + np.exp(-base[0]))
        return share * (1 - share)
    if name.startswith("multi:"):
        share = 1 / np.exp(base - base[0]).sum()
        return 2 * share * (1 - share)
    if name == "count:poisson":
        step = objective.get("poisson_regression_param", {}).get("max_delta_step", 0.7)
        return np.exp(base[0] + float(step))
    power = variance_power(objective)
    # These depend on the target, so this is the mean hessian if boosting starts at its mean.
    return None if power is None else np.exp(base[0] * (2 - power))
