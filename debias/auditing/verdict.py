"""The limits, and the one sentence that sums up."""

import math
from dataclasses import dataclass

from debias.auditing.comparison import Json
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

    def judge(self, summary: Json, parity: Json) -> list[Json]:
        return [
            {"name": name, "limit": float(limit), "observed": observed}
            | _status(limit, observed, summary, parity)
            for name, limit, observed in (
                ("max_flip_rate", self.max_flip_rate, summary["flip_rate"]),
                ("max_change", self.max_change, summary["max_change"]),
            )
            if limit is not None
        ]


def _status(limit: float, observed: float | None, summary: Json, parity: Json) -> Json:
    if parity["status"] == "fail":
        return {"status": "not run", "reason": "Parity failed."}
    if observed is None:
        return {"status": "not run", "reason": "There is no decision to flip without a cutoff."}
    if observed > limit:
        return {"status": "fail"}
    if summary["splits_unjudged"]:
        return {"status": "not run", "reason": "Some splits need the training rows to be judged."}
    return {"status": "pass"}


def verdict(summary: Json, effects: Json, parity: Json, limits: list[Json]) -> Json:
    if parity["status"] == "fail":
        sentence = (
            "This report is void: debias does not reproduce the source library's own scores on "
            "these rows, so none of its numbers can be trusted."
        )
        return {"outcome": "void", "sentence": sentence}
    found, n_unjudged = _findings(summary, effects), summary["splits_unjudged"]
    unjudged = f"{n_unjudged:,} of its {count(summary['splits'], 'numeric split')}"
    if _is_material(summary, effects) or any(limit["status"] == "fail" for limit in limits):
        more = f", and {unjudged} cannot be judged without the training rows" if n_unjudged else ""
        return {"outcome": "affected", "sentence": f"The model is affected: {found}{more}."}
    if n_unjudged:
        sentence = (
            f"The model cannot be judged without the training rows: {unjudged} may hide an "
            "arbitrary side that only those rows can show."
        )
        return {"outcome": "undetermined", "sentence": sentence}
    sentence = f"The model is practically unaffected on this data: {found}."
    return {"outcome": "unaffected", "sentence": sentence}


def _is_material(summary: Json, effects: Json) -> bool:
    scores = effects["scores"]
    # "left" or "right" may be the source's own side, and then only the spread shows the bias.
    widest = max(score["standard_deviation"] for score in scores)
    return (summary["flip_rate"] or 0) >= NEGLIGIBLE_FLIP_RATE or (
        effects["spread"]["mean"] / 2 > NEGLIGIBLE_CHANGE * widest + 1e-12
        or any(s["rms_change"] > NEGLIGIBLE_CHANGE * s["standard_deviation"] for s in scores)
    )


def _findings(summary: Json, effects: Json) -> str:
    n_rows, n_changed = summary["rows"], summary["rows_changed"]
    found = f"the patch changes none of {count(n_rows, 'row')}"
    if n_changed:
        found = (
            f"the patch changes {n_changed:,} of {count(n_rows, 'row')} "
            f"({percent(n_changed / n_rows)}), by up to {number(summary['max_change'])}"
        )
    elif effects["spread"]["rows"]:
        found += f", though the other side would change {effects['spread']['rows']:,}"
    if n_flipped := summary["decisions_flipped"]:
        return f"{found}, and flips a decision for {n_flipped:,} ({percent(n_flipped / n_rows)})"
    return f"{found}, and flips no decision" if n_changed and n_flipped == 0 else found
