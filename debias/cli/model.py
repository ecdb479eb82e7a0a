"""The flags that are options of `debias.wrap`, and opening the model that they describe."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from debias.cli.data import DataFlags, read_batches
from debias.errors import DebiasWarning
from debias.terminal import say

if TYPE_CHECKING:
    from debias.patched import PatchedModel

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


@contextmanager
def hiding_unsettled_splits() -> Iterator[None]:
    """For a command that is about to settle those splits, or reports them itself."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* splits are left as they are", DebiasWarning)
        yield


def open_patched(path: Path, flags: ModelFlags, data_flags: DataFlags) -> "PatchedModel":
    """The patched model, with gaps if there are training rows."""
    from debias.kernel.compiling import announce_compiling
    from debias.wrapping import wrap

    announce_compiling(
        lambda: say("Compiling for this machine. It takes a few seconds, and the result is cached.")
    )
    options: dict[str, Any] = {
        "method": flags.method,
        "thresholds": flags.thresholds,
        "n_iterations": flags.n_iterations,
        "n_jobs": flags.n_jobs,
        "allow_pickle": flags.allow_pickle,
    }
    if not flags.train:
        return wrap(path, **options)
    # The model comes first, because it says which columns to read.
    with hiding_unsettled_splits():
        with_ties = wrap(path, **options)
    batches = (batch.features for batch in read_batches(flags.train, with_ties, data_flags))
    return wrap(with_ties, batches, check_train=flags.check_train)
