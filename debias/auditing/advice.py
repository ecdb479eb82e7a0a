"""What to do next, with the command that does it."""

from typing import Protocol

from debias.adapters import EXPORT_FORMATS
from debias.auditing.comparison import Json
from debias.auditing.doubts import Doubt
from debias.patched import Patched
from debias.text import percent

# Without limits of the user's own, an effect above either of these is worth patching.
WORTH_FLIP_RATE = 1e-3
WORTH_CHANGE = 1e-2  # root mean square, as a share of the score's standard deviation


class Commands(Protocol):
    """The next steps, in the form in which the audit was asked for: a command line, or Python."""

    def patch(self, method: str, extension: str) -> str: ...

    def audit_with_training_rows(self) -> str: ...

    def audit_fresh_rows(self) -> str: ...


def advise(
    model: Patched, summary: Json, limits: list[Json], doubts: list[Doubt], commands: Commands
) -> Json:
    thresholds = _thresholds(summary, limits)
    exceeded = [t for t in thresholds if t["observed"] > t["threshold"]]
    basis = "your limits" if thresholds[0]["source"] == "limit" else "the default thresholds"
    is_shipped = all(part.source.came_patched == part.patch.correction_kind for part in model.parts)

    def advice(action: str, sentence: str, command: str | None = None) -> Json:
        return {
            "action": action,
            "sentence": sentence,
            "command": command,
            "thresholds": thresholds,
        }

    # Gaps from the wrong rows must not be shipped.
    if exceeded and not is_shipped and not any(doubt.kind == "overlap" for doubt in doubts):
        sentence = f"Patch the model: the effect is above {basis}. {_serving(model)}"
        sentence += "".join(
            f" Part of the model is still unjudged. {doubt.remedy}" for doubt in doubts[:1]
        )
        return advice("patch", sentence, commands.patch(model.method, _extension(model)))
    if doubts:
        again = {
            "get_training_rows": commands.audit_with_training_rows(),
            "get_fresh_rows": commands.audit_fresh_rows(),
        }
        return advice(doubts[0].action, doubts[0].remedy, again.get(doubts[0].action))
    if is_shipped:
        sentence = (
            "This model is patched already, and the figures show what that changed from its source."
        )
        return advice("none", f"Nothing to do. {sentence}")
    flips = (
        f" It flips {percent(summary['flip_rate'])} of the decisions."
        if summary["flip_rate"]
        else ""
    )
    return advice("none", f"Nothing to do: on these rows the effect is within {basis}.{flips}")


def advise_on_void() -> Json:
    sentence = (
        "Use none of these figures. Please report the failure, with the versions listed here."
    )
    return {"action": "investigate", "sentence": sentence, "command": None, "thresholds": []}


def _thresholds(summary: Json, limits: list[Json]) -> list[Json]:
    def listed(source: str, *rows: tuple[str, float]) -> list[Json]:
        return [
            {"name": name, "threshold": threshold, "observed": summary[name], "source": source}
            for name, threshold in rows
            if summary[name] is not None
        ]

    names = {"max_flip_rate": "flip_rate", "max_change": "max_change"}
    own = listed("limit", *((names[limit["name"]], limit["limit"]) for limit in limits))
    return own or listed(
        "default", ("flip_rate", WORTH_FLIP_RATE), ("relative_change", WORTH_CHANGE)
    )


def _extension(model: Patched) -> str:
    """The source library's own format, if that can hold the model with the audited method."""
    ensemble = model.parts[0].patch.ensemble
    fits = model.composite is None and model.method != "branches"
    if not fits or ensemble.inputs.missing_value is not None:
        return ".debias"
    own = (f.extension for f in EXPORT_FORMATS.values() if f.only_from == ensemble.origin.library)
    return next(own, ".debias")


def _serving(model: Patched) -> str:
    if _extension(model) != ".debias":
        return f"The export has method {model.method!r}, and loads in the stock library."
    sentence = f"The file has method {model.method!r}, and debias.load serves it."
    if model.method == "branches" and model.composite is None and not model.has_rivals:
        sentence += " To serve without debias, audit method 'operators', which can be exported."
    return sentence
