"""The section on unseen values."""

from collections.abc import Iterator

from debias.auditing.comparison import Json
from debias.auditing.views.blocks import Block, Table, Text
from debias.auditing.views.sections_effect import table_of_differences
from debias.engine.missing import describe_new_blank
from debias.text import number, percent, whole

_MAX_FEATURES = 10


def unseen(report: Json) -> Iterator[Block]:
    found = report["unseen"]
    if found["status"] == "not run":
        if sentence := not_looked_at(report):
            yield Text(f"{sentence} {found['reason']}")
        return
    if not (found["added"]["rows_changed"] or found["features"]):
        yield Text("No row changes by a missing value or a category that a split never saw.")
        return
    yield Text(
        "A split that never saw a missing value, or some category, sends it to the side that its "
        "library happens to prefer. The patch sends it down both, in the shares of the training "
        "rows. The causes and the spread elsewhere in this report are those of the gaps."
    )
    yield table_of_differences({"Unseen values add": found["added"]})
    yield from map(Text, new_blanks(report)[:_MAX_FEATURES])
    if rows := list(map(_line, found["features"][:_MAX_FEATURES])):
        yield Table(["Feature", "Rows missing", "Rows changed", "Their mean change"], rows, "lrrr")
        yield Text("A row with unseen values in several features counts for each.", "note")


def _line(feature: Json) -> list[str]:
    counts = feature["rows_missing"], feature["rows_changed"]
    change = "" if feature["mean_change"] is None else number(feature["mean_change"])
    return [feature["feature"], *("a few" if n is None else whole(n) for n in counts), change]


def new_blanks(report: Json) -> list[str]:
    """Write a sentence for each feature that is missing here and never was in training."""
    return [
        describe_new_blank(feature["feature"], feature["rows_missing"] / report["summary"]["rows"])
        for feature in report["unseen"].get("features", ())
        if feature["rows_missing"] and not feature["missing_in_training"]
    ]


def not_looked_at(report: Json) -> str:
    """Say how many incomplete rows were not judged. The sentence is empty if there are none."""
    if not (n_rows := report["unseen"]["rows_unjudged"]):
        return ""
    share = percent(n_rows / report["summary"]["rows"])
    return f"Unseen values were not looked at, though {share} of the rows are incomplete."
