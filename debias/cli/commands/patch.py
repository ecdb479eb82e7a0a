"""`debias patch`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from debias.cli.data import DataFlags, read_batches
from debias.cli.model import ModelFlags, ModelPath, at_hand, open_patched
from debias.errors import DebiasError
from debias.files import FileKind, check_replaceable, locked, whole_file
from debias.text import printable, say

if TYPE_CHECKING:
    from debias.patched import Patched


def patch(
    model: ModelPath,
    *,
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="By its extension: .debias, or an export for XGBoost (.json, .ubj), "
            "LightGBM (.txt), ONNX Runtime (.onnx) or treelite (.tl).",
        ),
    ],
    verify_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="DATA", help="Rows on which OUT must match the patched model. Repeatable."
        ),
    ] = None,
    cutoff: Annotated[
        list[float] | None,
        typer.Option(
            metavar="P",
            help="With --verify-on, count the decisions score >= P on which an export and "
            "'branches' differ. Repeatable.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Let OUT replace another kind of file.")
    ] = False,
    allow_training_rows: Annotated[
        bool,
        typer.Option(
            "--allow-training-rows", help="Write rivals even if they show whole training rows."
        ),
    ] = False,
    flags: ModelFlags,
    data_flags: DataFlags,
) -> None:
    """Write the corrected model: a .debias file, or one that a stock runtime loads unchanged.

    An export is verified in its runtime first, and its default method is 'operators'.
    """
    from debias.engine.disclosure import check_no_training_rows
    from debias.exporting import export
    from debias.exporting.formats import EXTENSIONS
    from debias.exporting.stamp import EXPORT, check_corrects_something
    from debias.patched.storage import is_debias_file
    from debias.tables import list_files
    from debias.wrapping import for_users

    extension = output.suffix.lower()
    if extension not in (known := (".debias", *EXTENSIONS)):
        raise DebiasError(
            f"The extension of {output} names no format. End it in {', '.join(known)}."
        )
    files = list_files([*(flags.train or ()), *(verify_on or ())])
    kind = FileKind("a .debias file", is_debias_file) if extension == ".debias" else EXPORT

    with locked(output), at_hand(model) as file:
        check_replaceable(
            output, [file.path, *(data.path for data in files)], overwrite=overwrite, kind=kind
        )
        patched = open_patched(file, flags, data_flags)
        batches = None
        if verify_on:
            batches = (batch.features for batch in read_batches(verify_on, patched, data_flags))
        if extension == ".debias":
            check_corrects_something(patched)
            check_no_training_rows(patched, allow_training_rows=allow_training_rows)
            if cutoff:
                say("--cutoff is for exports. A .debias file decides as the patched model does.")
            lines = _save(patched, output, batches)
        else:
            if flags.method is None and patched.method == "branches" and not patched.has_rivals:
                say(
                    "Using --method operators, because 'branches' has no compact form in a runtime."
                )
                patched = patched.with_method("operators")
            report = export(
                for_users(patched),
                output,
                verify_on=batches,
                cutoffs=cutoff,
                overwrite=overwrite,
                allow_training_rows=allow_training_rows,
            )
            lines = list(report.lines)
    for line in lines:
        print(printable(line))


def _save(patched: "Patched", output: Path, batches: Iterator[Any] | None) -> list[str]:
    """Write a .debias file, check it on the batches, and return the lines to print."""
    from debias.exporting.verifying import compare_with_saved
    from debias.patched import require_patched
    from debias.patched.public import write
    from debias.wrapping import for_users, load

    lines = [f"Wrote {output}: {patched!r}."]
    with whole_file(output) as partial:
        if types := write(for_users(patched), partial, allow_training_rows=True):
            flags = " ".join(f"--trust {name}" for name in types)
            lines.append(f"It holds types beyond debias's fixed list, so open it with: {flags}")
        if batches is not None:
            saved = require_patched(load(partial, trusted=types))
            n_rows = compare_with_saved(patched, saved, batches)
            lines.append(f"Loaded again, it gives the same scores on your {n_rows:,} rows.")
    return lines
