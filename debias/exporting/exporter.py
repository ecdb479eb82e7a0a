"""`debias.export`, which writes a file, verifies it, and only then gives it its name."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from debias.adapters.writing import ExportFormat, PlainModel
from debias.engine.disclosure import describe_disclosure
from debias.errors import DebiasError, ParityError, UnsupportedModelError, warn
from debias.exporting.columns import ExportColumns
from debias.exporting.formats import check_source, choose_format
from debias.exporting.lowering import check_exportable, lower
from debias.exporting.probes import Probes
from debias.exporting.report import Agreement, ExportReport
from debias.exporting.stamp import EXPORT, check_corrects_something, with_stamp
from debias.exporting.verifying import TOLERANCE, Verifier, given_blocks
from debias.files import check_replaceable, whole_file
from debias.inputs.columns import check_table_width
from debias.patched import Part, Patched, PatchedModel, Targets, require_patched
from debias.patched.cutoffs import check_cutoffs, read_cutoffs
from debias.text import count, percent
from debias.zones import Patch

# Rounding matters once it blurs this share of the range of the scores.
_NOTICEABLE_SHARE = 1e-3


def export(
    patched: PatchedModel,
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    verify_on: Any = None,
    cutoffs: float | Sequence[float] | None = None,
    overwrite: bool = False,
    allow_training_rows: bool = False,
) -> ExportReport:
    """Write a corrected model that XGBoost, LightGBM, ONNX Runtime or treelite loads unchanged.

    The file is first loaded in that runtime and compared with `patched`, on rows at and beside
    the edges of zones. A mismatch raises `ParityError` and leaves `path` as it was.

    Parameters
    ----------
    patched : PatchedModel
        One tree model, with any method but "branches".
    path : str or path
        Its extension names the format: .json, .ubj, .txt, .onnx or .tl.
    format : {"xgboost-json", "xgboost-ubj", "lightgbm", "onnx", "treelite"}
        For any other extension.
    verify_on : table, or iterable of tables
        More rows to compare on.
    cutoffs : float or list of float
        On `verify_on`, count the decisions `score >= cutoff` that differ from those of "branches".
        Without any, a classifier's decision is its predicted class.
    overwrite : bool
        Also replace a file that is no export. The source model's own file is never replaced.
    allow_training_rows : bool
        As in `PatchedModel.save`. No format holds rivals, so such a model is refused either way,
        but without this the refusal also says how many training rows they show.

    Returns
    -------
    ExportReport

    Examples
    --------
    >>> debias.export(debias.wrap(tree, method="operators"), "model.onnx").format
    'onnx'
    """
    path = Path(path)
    form = choose_format(path, format)
    model = require_patched(patched, "debias.wrap(model, X_train, method='operators')")
    _check_no_rivals(model, allow_training_rows=allow_training_rows)
    patch, source, n_jobs, *_ = _only_part(model)
    cutoffs = read_cutoffs(cutoffs)
    check_cutoffs(Targets.of(patch.ensemble.outputs), cutoffs)
    if cutoffs and verify_on is None:
        raise DebiasError(
            "A cutoff counts decisions on your rows. Pass them as verify_on (--verify-on)."
        )
    check_replaceable(path, [source.path], overwrite=overwrite, kind=EXPORT)
    check_exportable(patch)
    check_table_width(patch.ensemble.inputs)
    check_source(form, patch.ensemble.origin)
    check_corrects_something(model)
    runtime_name = form.runtime_version()

    columns = ExportColumns(patch.ensemble.inputs)
    plain = with_stamp(lower(patch, columns), patch)
    n_trees = plain.ensemble.trees.n_trees
    with whole_file(path) as partial:
        partial.write_bytes(form.write(plain))
        try:
            runtime = form.load(partial.read_bytes(), plain.ensemble)
        except Exception as error:  # each runtime has exceptions of its own
            reason = str(error).partition("\n")[0][:300]
            raise ParityError(
                f"{runtime_name} cannot load the model as {form.title} ({reason}). No file was "
                "written. Upgrade it; if that does not help, please report this."
            ) from error
        verifier = Verifier(patch, columns, form, runtime, n_trees, n_jobs, cutoffs)
        probes = Probes(patch.ensemble, patch.zones).blocks()
        agreements = [verifier.compare(probes, "those at zone edges")]
        if verify_on is not None:
            given = given_blocks(patch.ensemble, verify_on)
            agreements.append(verifier.compare(given, "verify_on", counts_unseen=True))
        _check_rounding(form, patch, agreements[0])

    return ExportReport(
        format=form.name,
        n_trees=n_trees,
        n_rows=sum(agreement.n_rows for agreement in agreements),
        largest_difference=max(agreement.largest_difference for agreement in agreements),
        mean_from_branches=agreements[-1].mean_from_branches,
        largest_from_branches=agreements[-1].largest_from_branches,
        lines=(
            *_describe_file(path, form, patch, plain),
            *_describe_checks(form, patch, agreements),
        ),
        decisions_from_branches=None if verify_on is None else agreements[-1].n_other_decisions,
    )


def _check_no_rivals(model: Patched, *, allow_training_rows: bool) -> None:
    if not model.has_rivals:
        return
    disclosure = "" if allow_training_rows else describe_disclosure(model)
    raise UnsupportedModelError(
        "The model has rivals, and no runtime has a split that looks at several features. Save "
        "it as a .debias file, or log it with debias.mlflow; or export it with rivals=False."
        + (disclosure and f" {disclosure} So keeping them needs allow_training_rows=True.")
    )


def _only_part(model: Patched) -> Part:
    """Return the one tree model that a file can hold, and refuse a model that has more."""
    if model.composite is not None:
        name = type(model.composite).__name__
        remedy = "Wrap and export each tree model inside it, and serve the rest yourself."
        if name == "Pipeline":
            remedy = (
                "Export its final step, and run the other steps before it when you serve: "
                "debias.wrap(pipeline[-1], pipeline[:-1].transform(X_train), method='operators')."
            )
        elif name.endswith("SearchCV"):
            remedy = "Wrap and export its best_estimator_."
        raise UnsupportedModelError(
            f"An export holds one tree model, not a {name}. {remedy} Or save it as .debias."
        )
    if (start_model := model.parts[0].source.start_model) is not None:
        raise UnsupportedModelError(
            f"The model starts from another estimator (init={type(start_model).__name__}), and an "
            "export holds only trees. Fit it with the default init, or save a .debias file."
        )
    return model.parts[0]


def _check_rounding(form: ExportFormat, patch: Patch, edges: Agreement) -> None:
    """Refuse float32 results that blur a float64 model, and warn of lesser rounding."""
    if not (form.float32 and edges.spread):
        return
    found = (
        f"The runtime for {form.title} rounds its {form.float32} to float32, which moves "
        f"this model's scores by up to {edges.largest_difference:.2g}, where they span "
        f"{edges.spread:.3g}. A treelite checkpoint (.tl) keeps float64."
    )
    is_blurred = edges.largest_difference > _NOTICEABLE_SHARE * edges.spread
    if is_blurred and patch.ensemble.outputs.precision == "float64":
        raise UnsupportedModelError(f"{found} No file was written.")
    if is_blurred or edges.largest_difference > TOLERANCE * edges.scale:
        warn(found)


def _describe_file(path: Path, form: ExportFormat, patch: Patch, plain: PlainModel) -> list[str]:
    trees, inputs = patch.ensemble.trees, plain.ensemble.inputs
    lines = [
        f"Wrote {path} as {form.title}, with method {patch.method!r}.",
        f"Splits with a zone: {patch.zones.kind.astype(bool).sum():,} of "
        f"{trees.is_numeric.sum():,}. Trees: {plain.ensemble.trees.n_trees:,}, "
        f"from {trees.n_trees:,}.",
    ]
    if patch.wants_unseen and (inputs.allows_nan or trees.is_categorical.any()):
        lines.append(
            "Left uncorrected: a missing value or a category that a split never saw goes to the "
            "source's side. Only a .debias file with 'branches' and X_train corrects that."
        )
    if inputs.label_tables and form.only_from is None:
        lines.append(
            "Pass each label of a categorical column as its position in that column's list, "
            "under 'categories' in the file's metadata."
        )
    return lines


def _describe_checks(form: ExportFormat, patch: Patch, agreements: list[Agreement]) -> list[str]:
    edges, last = agreements[0], agreements[-1]
    has_given = len(agreements) > 1
    difference = max(agreement.largest_difference for agreement in agreements)
    scale = max(agreement.scale for agreement in agreements)
    lines = [
        f"Verified in {form.runtime_version()} on {edges.n_rows:,} rows at zone edges"
        + (f" and {last.n_rows:,} of yours" if has_given else "")
        + f": the largest difference is {difference:.2g}, in scores up to {scale:.3g}."
    ]
    if form.float32 and patch.ensemble.outputs.precision == "float64":
        lines.append(
            f"The source gives float64, and {form.title} rounds its results to float32, "
            f"here by up to {difference:.2g}."
        )
    if not (patch.zones.kind.any() or last.largest_from_branches):
        return [*lines, "No split has a zone, so the file predicts as its source does."]
    rows = "your rows" if has_given else "the rows at zone edges, which overstate it"
    lines.append(
        f"On {rows}, {patch.method!r} lies {last.mean_from_branches:.2g} from 'branches' on "
        f"average, and {last.largest_from_branches:.2g} at most."
    )
    if has_given and (n_other := last.n_other_decisions) is not None:
        lines.append(
            f"The export and 'branches' decide differently on {n_other:,} of your "
            f"{count(last.n_rows, 'row')} ({percent(n_other / last.n_rows)})."
        )
    return lines
