"""The section on rivals."""

from collections.abc import Iterator

from debias.auditing.comparison import Json
from debias.auditing.views.blocks import Block, Table, Text
from debias.text import count, number, whole

_MAX_PAIRS = 10


def rivals(report: Json) -> Iterator[Block]:
    found = report["rivals"]
    if found["status"] == "not run":
        if report["identity"]["training_rows"]:
            yield Text(found["reason"])
        return
    splits = count(report["summary"]["splits"], "numeric split")
    if not found["splits"]:
        yield Text(f"In {splits}, no other feature parts the training rows in the same way.")
        return
    yield Text(
        f"At {found['splits']:,} of {splits}, another feature parts the training rows in the same "
        "way, and only the order of the columns or a seed chose between them. The causes and the "
        "spread in this report are those of the gaps."
    )
    rows = [
        [
            name,
            whole(change["rows_changed"]),
            whole(change["decisions_flipped"]),
            number(change["mean_absolute_change"]),
            number(change["max_change"]),
        ]
        for name, change in (("Gaps change", found["gaps"]), ("Rivals add", found["added"]))
    ]
    yield Table(["", "Rows", "Decisions", "Mean change", "Largest"], rows, "lrrrr")
    if pairs := [[*pair["features"], whole(pair["splits"])] for pair in found["pairs"]]:
        yield Table(["Feature", "Stands in with", "Splits"], pairs[:_MAX_PAIRS], "llr")
    if found["brought_in"]:
        yield Text(
            f"Only rivals bring in {', '.join(found['brought_in'])}: the source never uses them. "
            "If one must have no say, name the features that may stand in."
        )
