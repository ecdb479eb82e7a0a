"""The flags that are options of `debias.wrap`, and opening the model that they describe."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from debias.cli.data import DataFlags, read_batches
from debias.text import say

if TYPE_CHECKING:
    from debias.patched import Patched

ModelPath = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL",
        help="An XGBoost, LightGBM, treelite, skops, pickle or .debias file, or an MLflow folder.",
    ),
]


@dataclass(frozen=True)
class ModelFlags:
    train: Annotated[
        list[str] | None,
        typer.Option(
            metavar="DATA",
            help="The rows that the model was fitted on, so that zones are whole gaps. Repeatable.",
        ),
    ] = None
    method: Annotated[
        Literal["branches", "operators", "alternate", "left", "right", "native"] | None,
        typer.Option(help="What happens inside a zone. Default: branches; for exports, operators."),
    ] = None
    thresholds: Annotated[
        Literal["auto", "midpoint", "observed"],
        typer.Option(help="Where training put the thresholds, if you know."),
    ] = "auto"
    n_iterations: Annotated[
        int | None, typer.Option(metavar="N", help="Use only the first N rounds or trees.")
    ] = None
    n_jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Threads for prediction; -1 is every core.")
    ] = None
    check_train: Annotated[
        bool, typer.Option(help="Refuse --train rows that cannot be the fitted ones.")
    ] = True
    allow_pickle: Annotated[
        bool,
        typer.Option(
            "--allow-pickle", help="Open a pickle or joblib file, which can run any code."
        ),
    ] = False


def open_patched(
    path: Path, flags: ModelFlags, data_flags: DataFlags, *, is_audit: bool = False
) -> "Patched":
    """The patched model, with gaps if there are training rows."""
    from debias.inputs import batches_of
    from debias.kernel.compiling import announce_compiling
    from debias.wrapping import WrapOptions, add_gaps, patch_ties

    announce_compiling(
        lambda: say("Compiling for this machine. It takes a few seconds, and the result is cached.")
    )
    given = {name: value for name, value in vars(flags).items() if name != "train"}
    options = WrapOptions(**given, exports_keep_method=is_audit)
    patched = patch_ties(path, options, gaps_follow=bool(flags.train))
    if not flags.train:
        return patched
    batches = (batch.features for batch in read_batches(flags.train, patched, data_flags))
    return add_gaps(patched, batches_of(batches), options)
