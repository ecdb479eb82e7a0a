"""The flags that are options of `debias.wrap`, and opening the model that they describe."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import typer

from debias.cli.data import DataFlags, read_batches
from debias.errors import DebiasError
from debias.text import say

if TYPE_CHECKING:
    from debias.patched import Patched

ModelPath = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="An XGBoost, LightGBM, treelite, skops, pickle or .debias file, an MLflow folder, or "
        "an MLflow URI such as models:/NAME/1.",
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
    train_target: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COL",
            help="The target's column in --train, for a Pipeline with a resampler or a target "
            "encoder. One for each output.",
        ),
    ] = None
    rivals: Annotated[
        bool | None,
        typer.Option(
            "--rivals/--no-rivals",
            help="Also average over the features that part a node's rows as its split does, so "
            "that the order of the columns stops mattering. It needs --train.",
            show_default=False,
        ),
    ] = None
    rival: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="As --rivals, but only these may stand in. Repeatable."),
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
    trust: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TYPE", help="A further type that a .debias or skops file may hold. Repeatable."
        ),
    ] = None


class ModelFile(NamedTuple):
    """MODEL, on this machine."""

    path: Path
    uri: str = ""  # if MLflow fetched it

    def name(self, file: Path) -> str:
        """One of its files, by a name that does not depend on where it was fetched to."""
        return f"{self.uri}/{file.relative_to(self.path)}" if self.uri else str(file)


@contextmanager
def at_hand(model: str) -> Iterator[ModelFile]:
    if not model.startswith(("models:/", "runs:/", "file:/")):
        yield ModelFile(Path(model))
        return
    from debias.mlflow.fetching import fetched

    with fetched(model) as folder:
        yield ModelFile(folder, model)


class OpenedModel(NamedTuple):
    patched: "Patched"
    train_target: list[str]  # the columns that served as such


def open_patched(model: ModelFile, flags: ModelFlags, data_flags: DataFlags) -> "Patched":
    """The patched model, with gaps if there are training rows."""
    return _open(model, flags, data_flags, None).patched


def open_for_audit(
    model: ModelFile, flags: ModelFlags, data_flags: DataFlags, target: list[str]
) -> OpenedModel:
    """Its `target` stands in for --train-target, where the training files have it."""
    return _open(model, flags, data_flags, target)


def _open(
    model: ModelFile, flags: ModelFlags, data_flags: DataFlags, audit_target: list[str] | None
) -> OpenedModel:
    from debias.inputs import batches_of
    from debias.kernel.compiling import announce_compiling
    from debias.patched.training_targets import TrainingTargets
    from debias.wrapping import WrapOptions, add_gaps, patch_ties

    if flags.train_target and not flags.train:
        raise DebiasError("--train-target names a column of --train. Add --train DATA.")
    if flags.rival and flags.rivals is False:
        raise DebiasError("--rival and --no-rivals contradict each other. Leave one out.")
    announce_compiling(
        lambda: say("Compiling for this machine. It takes a few seconds, and the result is cached.")
    )
    others = ("train", "train_target", "trust", "rivals", "rival")
    options = WrapOptions(
        **{name: value for name, value in vars(flags).items() if name not in others},
        rivals=flags.rival or flags.rivals,
        trusted=flags.trust or (),
        is_as_logged=bool(model.uri),
        exports_keep_method=audit_target is not None,
    )
    patched = patch_ties(model.path, options, gaps_follow=bool(flags.train))
    if not flags.train:
        return OpenedModel(patched, [])

    y_train, needs_targets = TrainingTargets(), patched.needs_replay
    optional = (audit_target or []) if needs_targets and not flags.train_target else []
    names = flags.train_target or optional
    text, numbers = (names, []) if patched.targets.has_text_labels else ([], names)
    batches = read_batches(
        flags.train, patched, data_flags, text=text, numbers=numbers, optional=optional
    )

    def features() -> Iterator[Any]:
        for batch in batches:
            if needs_targets:
                y_train.add([column.to_numpy() for column in batch.extra.columns])
            yield batch.features

    patched = add_gaps(patched, batches_of(features()), y_train, options)
    return OpenedModel(patched, names if y_train.are_at_hand else [])
