"""`debias.audit`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from debias.auditing.batches import read_batches
from debias.auditing.identity import Provenance, model_files
from debias.auditing.report import AuditReport
from debias.auditing.run import Plan, progress_bar, run_audit
from debias.auditing.tallies.decisions import read_cutoffs
from debias.auditing.verdict import Limits
from debias.errors import DebiasError
from debias.inputs import count_rows
from debias.wrapping import WrapOptions, patch_model
from debias.zones import Method, Thresholds


def audit(
    model: Any,
    X: Any,
    y: Any = None,
    X_train: Any = None,
    *,
    cutoffs: float | Sequence[float] | None = None,
    groups: Any = None,
    keep: Any = None,
    max_flip_rate: float | None = None,
    max_change: float | None = None,
    seed: int = 0,
    progress: bool = True,
    method: Method | None = None,
    thresholds: Thresholds = "auto",
    n_iterations: int | None = None,
    n_jobs: int | None = None,
    check_train: bool = True,
    allow_pickle: bool = False,
) -> AuditReport:
    """Measure what the arbitrary sides of a model's splits do to its predictions on X.

    An exceeded limit or a failed parity check raises nothing: the report says so.

    Parameters
    ----------
    model : estimator, Pipeline, Booster or path
    X : table, or iterable of tables that is read once
        Fresh rows, since a tree never changes on a row that it was fitted on.
    y : array or str
        The targets, or the name of their column in X, for the change in accuracy.
    X_train : table, or iterable of tables
        The rows that the model was fitted on. With them a split's zone is its whole gap.
    cutoffs : float or list of float
        Decisions are `score >= cutoff`. Without any, a classifier's is its predicted class.
    groups : str, list of str, frame, series or dict
        ArrowColumns to count by: names of columns of X, or a frame, series or dict of values.
    keep : as groups
        ArrowColumns for `report.rows()`, given in the same ways.
    max_flip_rate, max_change : float
        Limits on the share of rows with a flipped decision, and on the largest change of a score.
    seed : int
        For the bootstrap.
    progress : bool
        Show a progress bar, if standard error is a terminal.
    method, thresholds, n_iterations, n_jobs, check_train, allow_pickle
        As in `debias.wrap`.

    Returns
    -------
    AuditReport

    Examples
    --------
    >>> debias.audit(tree, [[65], [70]]).to_dict()["summary"]["rows_changed"]
    1
    """
    cutoffs, limits = read_cutoffs(cutoffs), Limits(max_flip_rate, max_change)
    if not isinstance(seed, int) or seed < 0:
        raise DebiasError(f"seed is {seed!r}. Pass a whole number, 0 or more.")
    options = WrapOptions(method, thresholds, n_iterations, n_jobs, check_train, allow_pickle)
    patched = patch_model(model, X_train, options)

    tables = {"y": y, "X_train": X_train, "groups": groups, "keep": keep}
    settings = {"cutoffs": list(cutoffs) or None, **vars(limits), "seed": seed, **vars(options)}
    arguments = [f"{name}=..." for name, table in tables.items() if table is not None]
    arguments += [f"{name}={value!r}" for name, value in _not_default(settings).items()]
    provenance = Provenance(
        f"debias.audit({', '.join(['model', 'X', *arguments])})",
        model_files(Path(model)) if isinstance(model, str | os.PathLike) else [],
    )
    return run_audit(
        patched,
        read_batches(patched, X, y, groups, keep),
        Plan(cutoffs, limits, seed, provenance),
        progress_bar(count_rows(X) if hasattr(X, "shape") else None, is_shown=progress),
    )


def _not_default(options: dict[str, Any]) -> dict[str, Any]:
    defaults = audit.__kwdefaults__ or {}
    return {name: value for name, value in options.items() if value != defaults[name]}
