"""The section on rivals."""

from collections.abc import Iterator

from debias.auditing.comparison import Json
from debias.auditing.views.blocks import Block, Table, Text
from debias.auditing.views.sections_effect import table_of_differences
from debias.text import count, whole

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
    yield table_of_differences({"Gaps change": found["gaps"], "Rivals add": found["added"]})
    if pairs := [[*pair["features"], whole(pair["splits"])] for pair in found["pairs"]]:
        yield Table(["Feature", "Stands in with", "Splits"], pairs[:_MAX_PAIRS], "llr")
    if found["brought_in"]:
        yield Text(
            f"Only rivals bring in {', '.join(found['brought_in'])}: the source never uses them. "
            "If one must have no say, name the features that may stand in."
        )
