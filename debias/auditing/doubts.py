"""Why a small effect may prove nothing. With any doubt, no limit passes and no model is cleared."""

from typing import Literal, NamedTuple, TypeAlias

from debias.auditing.comparison import Json
from debias.patched import Patched
from debias.text import count, percent

# The way out of a doubt.
Remedy: TypeAlias = Literal["get_training_rows", "get_fresh_rows", "investigate"]


class Doubt(NamedTuple):
    kind: Literal["overlap", "splits", "models"]
    reason: str  # a clause
    remedy: str  # a sentence
    action: Remedy


def find_doubts(model: Patched, summary: Json, training: Json) -> list[Doubt]:
    """The gravest first."""
    doubts = [_of_overlap(model, summary, training), _of_splits(model, summary), _of_models(model)]
    return [doubt for doubt in doubts if doubt]


def _of_overlap(model: Patched, summary: Json, training: Json) -> Doubt | None:
    overlap = training["overlap"]
    if overlap["status"] == "not run":
        # The first release did not record whether rows were confirmed, which is no cause for doubt.
        is_unconfirmed = any(part.patch.evidence.is_confirmed is False for part in model.parts)
        if training["status"] == "absent" or (summary["rows_changed"] and not is_unconfirmed):
            return None
        return Doubt(
            "overlap",
            "the audited rows may be among those that gave the gaps, and such rows cannot change",
            "Pass the rows that the model was fitted on, as X_train or --train, so that the audit "
            "can count them.",
            "get_training_rows",
        )
    if not overlap["is_above_chance"]:
        return None
    reason = (
        f"{'' if overlap['is_exact'] else 'about '}{overlap['rows']:,} of the "
        f"{count(summary['rows'], 'audited row')} are also in X_train ({percent(overlap['rate'])}, "
        f"where chance explains {percent(overlap['chance_rate'])}), and such rows "
        "cannot show the bias"
    )
    if training["status"] == "confirmed":
        return Doubt(
            "overlap", reason, "Audit rows that the model was not fitted on.", "get_fresh_rows"
        )
    remedy = (
        "Pass only the rows that the model was fitted on, as X_train or --train, not the whole "
        "table, and audit other rows."
    )
    return Doubt("overlap", reason, remedy, "get_training_rows")


def _of_splits(model: Patched, summary: Json) -> Doubt | None:
    if not (parts := [part for part in model.parts if part.patch.n_unsettled]):
        return None
    splits = f"{summary['splits_unjudged']:,} of its {count(summary['splits'], 'numeric split')}"
    reason = f"{splits} may hide an arbitrary side that only the training rows can show"
    open_to_rows = [part.patch for part in parts if not part.is_out_of_fold]
    if not open_to_rows:
        remedy = (
            "They are in a stack's final estimator, which was fitted on out-of-fold predictions. "
            "Make that a DebiasedClassifier or DebiasedRegressor at the next fit."
        )
        return Doubt("splits", reason, remedy, "investigate")
    if refusal := max(patch.ensemble.training.gaps_refusal for patch in open_to_rows):
        return Doubt("splits", reason, f"X_train cannot settle it: {refusal}.", "investigate")
    remedy = "Pass all the rows that the model was fitted on, as X_train or --train."
    return Doubt("splits", reason, remedy, "get_training_rows")


def _of_models(model: Patched) -> Doubt | None:
    if not model.unexamined:
        return None
    reason = f"{', '.join(model.unexamined)} has a say in its predictions, and was not examined"
    remedy = (
        "debias cannot read that part. Judge it in another way, or audit the others one by one."
    )
    return Doubt("models", reason, remedy, "investigate")
