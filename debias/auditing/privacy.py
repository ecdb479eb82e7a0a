"""Takes out of a report whatever would tell a single audited row. `show_row` skips this.

A report is passed around, and its reader may have the model. So besides cells and row numbers,
a row's path and its weights go too: with the model, they give the cells back.
"""

from debias.auditing.comparison import Json, not_run
from debias.auditing.tallies.groups import describe_group

# A zone, a group or an audit of fewer rows says too much about each of them.
MIN_ROWS = 5
HOW_TO_SHOW = "To see everything, pass show_row=True or --show-row."
_STRAY_DUPLICATES = 0.01  # the share of audited rows that may repeat a training row
_COUNTS = ("rows", "rows_tied", "rows_changed", "decisions_flipped")


def withhold_rows(report: Json) -> Json:
    """Return the report without its details about single rows."""
    changes: Json = {"groups": [_pool_small_groups(column) for column in report["groups"]]}
    withheld = {
        "causes": lambda causes: _drop_audited_gap_ends(causes, report["training"]),
        "performance": lambda performance: performance,
        "worked_row": _drop_cells,
    }
    too_few = not_run(f"With under {MIN_ROWS} rows, it would tell their values. {HOW_TO_SHOW}")
    for name, withhold in withheld.items():
        if report[name]["status"] == "run":
            is_tiny = report["summary"]["rows"] < MIN_ROWS
            changes[name] = too_few if is_tiny else withhold(report[name])
    changes["unseen"] = _drop_small_counts(report["unseen"])
    return report | changes


def _drop_small_counts(unseen: Json) -> Json:
    """Name a feature only for enough rows, since that tells what those rows hold in it."""

    def shown(feature: Json) -> Json:
        is_few = {name: 0 < feature[name] < MIN_ROWS for name in ("rows_missing", "rows_changed")}
        is_few["mean_change"] = is_few["rows_changed"]
        return feature | {name: None for name in is_few if is_few[name]}

    if unseen["status"] != "run":
        return unseen
    features = map(shown, unseen["features"])
    return unseen | {"features": [f for f in features if f["rows_missing"] or f["rows_changed"]]}


def _drop_cells(worked: Json) -> Json:
    """Keep the row's scores and sums, at too few digits to solve for its path."""

    def rounded(value: float) -> float:
        return float(f"{value:.3g}")

    sides = ("original", "patched")
    lists = {name: list(map(rounded, worked[name])) for name in sides}
    lists |= {f"{name}_sum": list(map(rounded, worked[f"{name}_sum"])) for name in sides}
    outer = worked["outer"] and worked["outer"] | {n: rounded(worked["outer"][n]) for n in sides}
    return worked | lists | {"row": None, "fork": None, "outer": outer}


def _drop_audited_gap_ends(causes: Json, training: Json) -> Json:
    """The ends of a gap are cells of training rows, which may be audited rows too."""
    overlap = training["overlap"]
    ends_may_be_audited = (
        overlap["status"] == "not run"
        or overlap["is_above_chance"]
        or (overlap["rate"] > _STRAY_DUPLICATES and overlap["chance_rate"] == 0)
    )
    zones = [
        zone for zone in causes["zones"] if not (ends_may_be_audited and zone["kind"] == "gap")
    ]
    return causes | {"zones": zones}


def _pool_small_groups(column: Json) -> Json:
    """Merge the smallest groups into one without a label, until that is large enough itself."""
    kept, pooled = list(column["values"]), list[Json]()  # the largest group comes first
    while kept and (kept[-1]["rows"] < MIN_ROWS or 0 < sum(g["rows"] for g in pooled) < MIN_ROWS):
        pooled.append(kept.pop())
    if not pooled:
        return column
    n_rows, *counts = (sum(group[name] or 0 for group in pooled) for name in _COUNTS)
    n_tied, n_changed, n_flipped = counts
    pool = describe_group(
        "(pooled)",
        n_rows,
        None if pooled[0]["rows_tied"] is None else n_tied,
        n_changed,
        None if pooled[0]["decisions_flipped"] is None else n_flipped,
    )
    return column | {"values": [*kept, pool | {"groups_pooled": len(pooled)}]}
