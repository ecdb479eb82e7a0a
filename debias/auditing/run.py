"""One pass over the rows, and the document that comes of it."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich import progress
from rich.console import Console

from debias.auditing.advice import Commands, advise, advise_on_void
from debias.auditing.batches import Batch
from debias.auditing.comparing import OuterComparer, TreeComparer
from debias.auditing.comparison import SCHEMA_VERSION, Json, not_run
from debias.auditing.doubts import find_doubts
from debias.auditing.identity import DataHash, Provenance, identify
from debias.auditing.report import AuditReport
from debias.auditing.tallies.causes import combine_causes
from debias.auditing.tallies.changed_rows import ChangedRows, WorkedRow
from debias.auditing.tallies.decisions import Decisions
from debias.auditing.tallies.effects import Effects
from debias.auditing.tallies.estimate import Estimate
from debias.auditing.tallies.groups import Groups, wilson_interval
from debias.auditing.tallies.parity import Parity
from debias.auditing.tallies.performance import Performance
from debias.auditing.tallies.rivals import RivalEffects, with_gaps_alone
from debias.auditing.tallies.training import TrainingRows
from debias.auditing.verdict import Limits, relative_change, verdict
from debias.errors import DataError, DebiasError
from debias.patched import Patched

_OUT_OF_REACH = (
    "It covers a tree model, also at the end of a Pipeline or behind a calibrator or a threshold, "
    "and this model combines several."
)


class Plan(NamedTuple):
    cutoffs: tuple[float, ...]
    limits: Limits
    seed: int
    provenance: Provenance
    commands: Commands
    train_size: int | None
    keeps_rows: bool = True


def run_audit(
    model: Patched, batches: Iterable[Batch], plan: Plan, bar: progress.Progress
) -> AuditReport:
    if model.method == "native":
        raise DebiasError(
            "method='native' is the unpatched model, so an audit would compare it with itself. "
            "Choose another method, such as 'branches'."
        )
    n_outputs = max(part.patch.ensemble.outputs.n_outputs for part in model.parts)
    pieces = (piece for batch in batches for piece in batch.pieces(n_outputs))
    if (first := next(pieces, None)) is None:
        raise DataError("There are no rows to audit. Pass data with at least one row.")
    if first.weight and not first.truth:
        raise DebiasError(
            "Weights count only in the figures of accuracy, which need the targets. Pass those, "
            "as y or --target, or leave the weights out."
        )
    tallies = _Tallies(model, first, plan)
    with bar:
        for piece in chain([first], pieces):
            tallies.add(piece)
            bar.advance(bar.task_ids[0], piece.n_rows)
        document = tallies.document(bar)
    inputs = [Path(file["path"]).absolute() for file in plan.provenance.files]
    inputs += [part.source.path for part in model.parts if part.source.path]
    return AuditReport(document, tallies.changed.table() if tallies.changed else None, inputs)


def progress_bar(n_rows: int | None, *, is_shown: bool) -> progress.Progress:
    """On standard error, if that is a terminal."""
    console = Console(stderr=True, force_jupyter=False)
    bar = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,.0f}"),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (is_shown and console.is_terminal),
    )
    bar.add_task("Auditing rows", total=n_rows)
    return bar


class _Tallies:
    def __init__(self, model: Patched, first: Batch, plan: Plan) -> None:
        self.model, self.plan, targets = model, plan, model.targets
        gaps = with_gaps_alone(model)
        final = gaps.final_trees
        self.comparer = TreeComparer(gaps, final) if final else OuterComparer(gaps)
        self.rivals = RivalEffects(model, plan.cutoffs)
        self.parity = Parity(model)
        self.effects = Effects(targets)
        self.decisions = Decisions(targets, plan.cutoffs)
        self.groups = {name: Groups(name) for name in first.groups}
        self.performance = Performance(targets, plan.seed)
        self.worked = WorkedRow(targets)
        self.changed = ChangedRows(targets) if plan.keeps_rows else None
        self.data = DataHash()
        self.training = TrainingRows(model)
        self.estimate = Estimate(model, first, plan.cutoffs, plan.train_size, plan.seed)

    def add(self, batch: Batch) -> None:
        start = self.effects.n_rows
        try:
            prepared = batch.prepared_by(self.model)
            rows = self.rivals.complete(self.comparer.compare(prepared), prepared)
        except DataError as error:
            if start:
                raise DataError(f"In the batch that starts at row {start:,}: {error}") from error
            raise
        if len(unfit := np.flatnonzero(~np.isfinite(rows.size + rows.spread))):
            raise DataError(
                f"The model's score for row {start + unfit[0]:,} is not finite, so its change "
                "cannot be measured. Correct or drop that row."
            )
        is_flipped = self.decisions.add(rows)
        self.effects.add(rows)
        self.parity.add(batch, rows.original.scores, start)
        for name, groups in self.groups.items():
            groups.add(batch.groups[name], rows, is_flipped)
        if batch.truth:
            self.performance.add(batch, rows)
        self.worked.add(batch, rows, is_flipped, start)
        if self.changed:
            self.changed.add(batch, rows, is_flipped, start)
        self.data.add(batch)
        self.training.add(batch, prepared)
        self.estimate.add(batch)

    def document(self, bar: progress.Progress) -> Json:
        model, effects, parity = self.model, self.effects.result(), self.parity.result()
        summary = self._summary(effects)
        training = self.training.result(summary["rows"])
        doubts = find_doubts(model, summary, training)
        limits = self.plan.limits.judge(summary, parity, doubts)
        members = [causes.result() for causes in self.comparer.causes]
        return {
            "schema_version": SCHEMA_VERSION,
            "verdict": verdict(summary, effects, parity, limits, doubts),
            "advice": advise_on_void()
            if parity["status"] == "fail"
            else advise(model, summary, limits, doubts, self.plan.commands),
            "limits": limits,
            "parity": parity,
            "training": training,
            "doubts": [{"kind": d.kind, "reason": d.reason, "remedy": d.remedy} for d in doubts],
            "summary": summary,
            "estimate": self.estimate.result(),
            "effects": effects,
            "decisions": self.decisions.result(summary["rows"]),
            "causes": combine_causes(members, is_outer=model.final_trees is None)
            if members
            else not_run(_OUT_OF_REACH),
            "rivals": self.rivals.result(),
            "groups": [groups.result() for groups in self.groups.values()],
            "performance": self.performance.result(
                lambda resamples: bar.track(resamples, description="Resampling")
            ),
            "worked_row": self.worked.result(model) if members else not_run(_OUT_OF_REACH),
            "identity": identify(model, self.data, self.plan.provenance),
        }

    def _summary(self, effects: Json) -> Json:
        n_rows, n_flipped = self.effects.n_rows, self.decisions.n_flipped
        patches = [part.patch for part in self.model.parts]
        # In such an export every zone has its two sides still, and the model takes both.
        is_balanced = self.model.method in ("operators", "alternate") and all(
            patch.ensemble.correction.method == patch.method for patch in patches
        )
        moved = ("rows_tied", "rows_changed", "max_change", "mean_absolute_change")
        return {
            "rows": n_rows,
            **{name: effects.pop(name) for name in moved},
            "relative_change": relative_change(effects, counts_spread=not is_balanced),
            "decisions_flipped": n_flipped,
            "flip_rate": None if n_flipped is None else n_flipped / n_rows,
            "flip_interval": None if n_flipped is None else wilson_interval(n_flipped, n_rows),
            "splits": sum(int(patch.ensemble.trees.is_numeric.sum()) for patch in patches),
            "splits_unjudged": sum(patch.n_unsettled for patch in patches),
            "models_unjudged": list(self.model.unexamined),
        }
