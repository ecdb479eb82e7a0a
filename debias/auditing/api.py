"""`debias.audit`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from debias.auditing.batches import read_batches
from debias.auditing.decisions import read_cutoffs
from debias.auditing.identity import Provenance, model_files
from debias.auditing.report import AuditReport
from debias.auditing.run import Plan, progress_bar, run_audit
from debias.auditing.verdict import Limits
from debias.errors import DebiasError
from debias.patched import PatchedModel
from debias.wrapping import wrap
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
    model
        Anything that `debias.wrap` takes.
    X
        The rows to audit, or an iterable of batches of them, which is read once. A tree never
        changes on a row that it was fitted on, so use fresh rows.
    y
        The targets, or the name of their column in X, for the change in accuracy.
    X_train
        The rows that the model was fitted on. With them a split's zone is its whole gap.
    cutoffs
        Decisions are `score >= cutoff`. Without any, a classifier's is its predicted class.
    groups
        Columns to count by: names of columns of X, or a frame, series or dict of values.
    keep
        Columns for `report.rows()`, given in the same ways.
    max_flip_rate, max_change
        Limits on the share of rows with a flipped decision, and on the largest change of a score.
    seed
        For the bootstrap.
    progress
        Show a progress bar, if standard error is a terminal.
    method, thresholds, n_iterations, n_jobs, check_train, allow_pickle
        As in `debias.wrap`.
    """
    cutoffs, limits = read_cutoffs(cutoffs), Limits(max_flip_rate, max_change)
    if not isinstance(seed, int) or seed < 0:
        raise DebiasError(f"seed is {seed!r}. Pass a whole number, 0 or more.")
    options: dict[str, Any] = {
        "method": method,
        "thresholds": thresholds,
        "n_iterations": n_iterations,
        "n_jobs": n_jobs,
        "check_train": check_train,
        "allow_pickle": allow_pickle,
    }
    # A model that is patched as asked keeps the kernels that it has laid out.
    is_ready = isinstance(model, PatchedModel) and X_train is None and not _not_default(options)
    patched = model if is_ready else wrap(model, X_train, **options)

    tables = {"y": y, "X_train": X_train, "groups": groups, "keep": keep}
    settings = {"cutoffs": list(cutoffs) or None, **vars(limits), "seed": seed, **options}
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
        progress_bar(next(iter(getattr(X, "shape", ())), None), is_shown=progress),
    )


def _not_default(options: dict[str, Any]) -> dict[str, Any]:
    defaults = audit.__kwdefaults__ or {}
    return {name: value for name, value in options.items() if value != defaults[name]}
