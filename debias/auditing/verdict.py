"""The limits, and the one sentence that sums up."""

import math
from dataclasses import dataclass

from debias.auditing.comparison import DRAW, Json
from debias.auditing.doubts import Doubt
from debias.errors import DebiasError
from debias.text import count, number, percent

# Below both of these a model is practically unaffected.
NEGLIGIBLE_FLIP_RATE = 1e-4
NEGLIGIBLE_CHANGE = 1e-3  # root mean square, as a share of the score's standard deviation


@dataclass(frozen=True)
class Limits:
    max_flip_rate: float | None = None
    max_change: float | None = None

    def __post_init__(self) -> None:
        if self.max_flip_rate is not None and not 0 <= self.max_flip_rate <= 1:
            raise DebiasError(
                f"The limit on the flip rate is {self.max_flip_rate}. "
                "Pass a share from 0 to 1: 0.01 is one row in a hundred."
            )
        if self.max_change is not None and not 0 <= self.max_change < math.inf:
            raise DebiasError(
                f"The limit on the change is {self.max_change}. Pass a finite number, 0 or more."
            )

    def judge(self, summary: Json, parity: Json, doubts: list[Doubt]) -> list[Json]:
        return [
            {"name": name, "limit": float(limit), "observed": observed, "interval": interval}
            | _status(limit, observed, parity, doubts)
            for name, limit, observed, interval in (
                (
                    "max_flip_rate",
                    self.max_flip_rate,
                    summary["flip_rate"],
                    summary["flip_interval"],
                ),
                ("max_change", self.max_change, summary["max_change"], None),
            )
            if limit is not None
        ]


def _status(limit: float, observed: float | None, parity: Json, doubts: list[Doubt]) -> Json:
    if parity["status"] == "fail":
        return {"status": "not run", "reason": "Parity failed."}
    if observed is None:
        return {"status": "not run", "reason": "There is no decision to flip without a cutoff."}
    if observed > limit:
        return {"status": "fail"}
    if doubts:
        return {"status": "not run", "reason": f"It proves nothing, as {doubts[0].reason}."}
    return {"status": "pass"}


def relative_change(effects: Json, *, counts_spread: bool) -> float:
    """The largest root mean square change of a score, as a share of its standard deviation."""
    pairs = [(score["rms_change"], score["standard_deviation"]) for score in effects["scores"]]
    # "left" or "right" may be the source's own side, and then only the spread shows the bias.
    if counts_spread and effects["spread"]["mean"] > 2 * DRAW:
        pairs.append((effects["spread"]["mean"] / 2, max(deviation for _, deviation in pairs)))
    # Where the scores do not vary, any change is all of their variation.
    return max(
        change / deviation if deviation else float(change > 0) for change, deviation in pairs
    )


def verdict(
    summary: Json, effects: Json, parity: Json, limits: list[Json], doubts: list[Doubt]
) -> Json:
    if parity["status"] == "fail":
        sentence = (
            "This report is void: debias does not reproduce the source library's own scores on "
            "these rows, so none of its numbers can be trusted."
        )
        return {"outcome": "void", "sentence": sentence}
    found = _findings(summary, effects, is_whole=not doubts)
    reasons = "; and ".join(doubt.reason for doubt in doubts)
    if (
        (summary["flip_rate"] or 0) >= NEGLIGIBLE_FLIP_RATE
        or summary["relative_change"] > NEGLIGIBLE_CHANGE
        or any(limit["status"] == "fail" for limit in limits)
    ):
        more = f" There may be more: {reasons}." if doubts else ""
        return {"outcome": "affected", "sentence": f"The model is affected: {found}.{more}"}
    if doubts:
        lacks_rows = doubts[0].kind == "splits" and doubts[0].action == "get_training_rows"
        how = "without the training rows" if lacks_rows else "by this audit"
        return {
            "outcome": "undetermined",
            "sentence": f"The model cannot be judged {how}: {reasons}.",
        }
    sentence = f"The model is practically unaffected on this data: {found}."
    return {"outcome": "unaffected", "sentence": sentence}


def _findings(summary: Json, effects: Json, *, is_whole: bool) -> str:
    n_rows, n_changed = summary["rows"], summary["rows_changed"]
    found = f"the patch changes none of {count(n_rows, 'row')}"
    if n_changed:
        found = (
            f"the patch changes {n_changed:,} of {count(n_rows, 'row')} "
            f"({percent(n_changed / n_rows)}), by up to {number(summary['max_change'])}"
        )
    elif effects["spread"]["rows"] and summary["relative_change"] > NEGLIGIBLE_CHANGE:
        found += f", though the other side would change {effects['spread']['rows']:,}"
    if n_flipped := summary["decisions_flipped"]:
        return f"{found}, and flips a decision for {n_flipped:,} ({percent(n_flipped / n_rows)})"
    return f"{found}, and flips no decision" if n_changed and n_flipped == 0 and is_whole else found
