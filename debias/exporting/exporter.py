"""`export`: lower, write, verify, and only then name the file."""

import os
from pathlib import Path
from typing import Any

from debias.adapters.writing import PlainModel
from debias.atomic import whole_file
from debias.errors import DebiasError, ParityError, UnsupportedModelError, warn
from debias.exporting.columns import Columns
from debias.exporting.formats import TARGETS, Format, Target, choose_format
from debias.exporting.lowering import check_exportable, lower
from debias.exporting.probes import Probes
from debias.exporting.report import Comparison, ExportReport
from debias.exporting.verifying import TOLERANCE, Verifier, given_blocks
from debias.patch import Patch
from debias.patched import PatchedModel, PatchedTrees

# Rounding is worth a warning once it blurs this share of the range of the scores.
_NOTICEABLE_SHARE = 1e-3


def export(
    patched: PatchedModel,
    path: str | os.PathLike[str],
    *,
    format: Format | None = None,
    verify_on: Any = None,
) -> ExportReport:
    """Write a corrected model that XGBoost, LightGBM, ONNX Runtime or treelite loads unchanged.

    The file is first loaded in that runtime and compared with `patched`, on rows at and beside
    the edges of zones. A mismatch raises `ParityError` and leaves `path` as it was.

    Parameters
    ----------
    patched
        One tree model from `debias.wrap` or `debias.load`, with any method but "branches".
    path
        Its extension names the format: .json, .ubj, .txt, .onnx or .tl.
    format
        For any other extension: "xgboost-json", "xgboost-ubj", "lightgbm", "onnx" or "treelite".
    verify_on
        More rows to compare on, or an iterable of batches of them.
    """
    path = Path(path)
    format = choose_format(path, format)
    model, target = bare_model(patched), TARGETS[format]
    patch = model._patch
    source = model._source.path
    if source and path.exists() and path.resolve().is_relative_to(source):
        raise DebiasError(f"Writing {path} would replace the source model. Choose another name.")
    check_exportable(patch)
    target.check_source(patch.ensemble)
    runtime_name = target.runtime_version()

    columns = Columns(patch.ensemble.inputs)
    plain = lower(patch, columns)
    n_trees = plain.ensemble.trees.n_trees
    with whole_file(path) as partial:
        partial.write_bytes(target.write(plain))
        try:
            runtime = target.load(partial.read_bytes(), plain.ensemble)
        except Exception as error:  # each runtime has exceptions of its own
            reason = str(error).partition("\n")[0][:300]
            raise ParityError(
                f"{runtime_name} cannot load the model as {target.title} ({reason}). No file was "
                "written. Upgrade it; if that does not help, please report this."
            ) from error
        verifier = Verifier(patch, columns, target, runtime, n_trees, model.n_jobs)
        probes = Probes(patch.ensemble, patch.zones).blocks()
        comparisons = [verifier.compare(probes, "those at zone edges")]
        if verify_on is not None:
            given = given_blocks(patch.ensemble, verify_on)
            comparisons.append(verifier.compare(given, "verify_on"))
        _warn_of_rounding(target, comparisons[0])

    return ExportReport(
        format=format,
        n_trees=n_trees,
        n_rows=sum(comparison.n_rows for comparison in comparisons),
        largest_difference=max(comparison.largest_difference for comparison in comparisons),
        mean_from_branches=comparisons[-1].mean_from_branches,
        largest_from_branches=comparisons[-1].largest_from_branches,
        lines=(
            *_describe_file(path, target, patch, plain),
            *_describe_checks(target, patch, comparisons),
        ),
    )


def bare_model(patched: Any) -> PatchedTrees:
    """The one tree model that a file can hold."""
    name = type(patched).__name__
    if not isinstance(patched, PatchedModel):
        remedy = "Pass debias.wrap(model, X_train, method='operators')."
        if hasattr(patched, "patched_"):
            remedy = "Pass its patched_ attribute."
        raise DebiasError(f"export takes a patched model, and this is a {name}. {remedy}")
    if not isinstance(patched, PatchedTrees):
        name = type(patched.estimator_).__name__  # type: ignore[attr-defined]
        remedy = "Wrap and export each tree model inside it, and serve the rest yourself."
        if name == "Pipeline":
            remedy = (
                "Export its final step, and run the other steps before it when you serve: "
                "debias.wrap(pipeline[-1], pipeline[:-1].transform(X_train), method='operators')."
            )
        elif name.endswith("SearchCV"):
            remedy = "Wrap and export its best_estimator_."
        raise UnsupportedModelError(f"An export holds one tree model, not a {name}. {remedy}")
    if (start_model := patched._source.start_model) is not None:
        raise UnsupportedModelError(
            f"The model starts from another estimator (init={type(start_model).__name__}), and an "
            "export holds only trees. Fit it with the default init, or pickle the patched model."
        )
    return patched


def _warn_of_rounding(target: Target, edges: Comparison) -> None:
    limit = min(TOLERANCE * edges.scale, _NOTICEABLE_SHARE * edges.spread)
    if target.float32 and edges.spread and edges.largest_difference > limit:
        warn(
            f"The runtime for {target.title} rounds its {target.float32} to float32, which moves "
            f"this model's scores by up to {edges.largest_difference:.2g}, where they span "
            f"{edges.spread:.3g}. A treelite checkpoint (.tl) keeps float64."
        )


def _describe_file(path: Path, target: Target, patch: Patch, plain: PlainModel) -> list[str]:
    trees, inputs = patch.ensemble.trees, plain.ensemble.inputs
    lines = [
        f"Wrote {path} as {target.title}, with method {patch.method!r}.",
        f"Splits with a zone: {patch.zones.kind.astype(bool).sum():,} of "
        f"{trees.is_numeric.sum():,}. Trees: {plain.ensemble.trees.n_trees:,}, "
        f"from {trees.n_trees:,}.",
    ]
    if inputs.label_tables and target.only_from is None:
        lines.append(
            "Pass each label of a categorical column as its position in that column's list, "
            "under 'categories' in the file's metadata."
        )
    return lines


def _describe_checks(target: Target, patch: Patch, comparisons: list[Comparison]) -> list[str]:
    edges, last = comparisons[0], comparisons[-1]
    has_given = len(comparisons) > 1
    difference = max(comparison.largest_difference for comparison in comparisons)
    scale = max(comparison.scale for comparison in comparisons)
    lines = [
        f"Verified in {target.runtime_version()} on {edges.n_rows:,} rows at zone edges"
        + (f" and {last.n_rows:,} of yours" if has_given else "")
        + f": the largest difference is {difference:.2g}, in scores up to {scale:.3g}."
    ]
    if target.float32 and patch.ensemble.outputs.precision == "float64":
        lines.append(
            f"The source gives float64, and {target.title} rounds its results to float32, "
            f"here by up to {difference:.2g}."
        )
    if not patch.zones.kind.any():
        return [*lines, "No split has a zone, so the file predicts as its source does."]
    rows = "your rows" if has_given else "the rows at zone edges, which overstate it"
    lines.append(
        f"On {rows}, {patch.method!r} lies {last.mean_from_branches:.2g} from 'branches' on "
        f"average, and {last.largest_from_branches:.2g} at most."
    )
    return lines
