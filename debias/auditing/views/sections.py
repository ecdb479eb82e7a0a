"""The report's words, in the order that a validator asks."""

from collections.abc import Callable, Iterator

from debias.auditing.comparison import Json
from debias.auditing.views import sections_effect, sections_evidence
from debias.auditing.views.blocks import Block, Section, Status, Table, Text
from debias.text import count, number, percent

_LIMITS: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "max_flip_rate": ("Flip rate", percent),
    "max_change": ("Largest change", number),
}
_MAX_FILES = 20


def sections(report: Json) -> list[Section]:
    """Everything that follows the verdict's sentence."""
    writers = {
        "Limits": _limits,
        "Parity with the source library": _parity,
        "Exposure and effect": sections_effect.effects,
        "Decisions": sections_effect.decisions,
        "Causes": sections_effect.causes,
        "Groups": sections_effect.groups,
        "Accuracy": sections_evidence.accuracy,
        "One row, worked through": sections_evidence.worked_row,
        "Identity": _identity,
        "What this report does not show": _caveats,
    }
    if report["verdict"]["outcome"] == "void":  # numbers that nobody should quote are not shown
        writers = {title: w for title, w in writers.items() if w in (_limits, _parity, _identity)}
    return [Section(title, list(write(report))) for title, write in writers.items()]


def scope(report: Json) -> str:
    """What the verdict rests on."""
    identity, summary = report["identity"], report["summary"]
    basis = "Without the training rows only ties are audited, not the wider gaps around them."
    if n_rows := identity["training_rows"]:
        basis = f"Zones are whole gaps, found from {count(n_rows, 'training row')}."
    elif summary["splits_unjudged"]:
        basis = (
            f"The figures leave out {count(summary['splits_unjudged'], 'split')}, so a zero is no "
            "evidence. Pass the training rows, as X_train or --train."
        )
    if report["parity"]["status"] == "not run":
        basis += " Parity with the source library was not checked."
    return (
        f"{identity['model']}, {count(identity['trees'], 'tree')}, "
        f"method {identity['method']}. {basis}"
    )


def _limits(report: Json) -> Iterator[Block]:
    if not report["limits"]:
        yield Text("No limits were set, so this report gives no ruling on them.")
        return
    rows: list[list[str | Status]] = []
    for limit in report["limits"]:
        name, write = _LIMITS[limit["name"]]
        allowed, observed = write(limit["limit"]), write(limit["observed"])
        if allowed == observed:  # rounding must not hide which is larger
            allowed, observed = repr(limit["limit"]), repr(limit["observed"])
        rows.append([name, allowed, observed, Status(limit["status"])])
    yield Table(["Limit", "At most", "Observed", "Result"], rows, "lrrl")
    for reason in dict.fromkeys(limit["reason"] for limit in report["limits"] if "reason" in limit):
        yield Text(f"Not run: {reason}", "note")


def _parity(report: Json) -> Iterator[Block]:
    parity = report["parity"]
    if parity["status"] == "not run":
        yield Text(f"Not run. {parity['reason']}")
        return
    yield Text(
        "With the patch switched off, debias must give the library's own scores. "
        f"They were compared on {parity['sample']}."
    )
    difference = parity["max_difference"]
    row: list[str | Status] = [
        f"{parity['rows']:,}",
        "not a number" if difference is None else number(difference),
        number(parity["tolerance"]),
        Status(parity["status"]),
    ]
    yield Table(["Rows", "Largest difference", "Tolerance", "Result"], [row], "rrrl")


def _identity(report: Json) -> Iterator[Block]:
    identity = report["identity"]
    files = identity["files"]
    rows = [
        ["Model", identity["model"]],
        ["Method", identity["method"]],
        *(
            [f"{file['role'].capitalize()} file", f"{file['path']} {file['sha256'] or 'not run'}"]
            for file in files[:_MAX_FILES]
        ),
        ["Patched model", identity["model_sha256"] or "not run: it cannot be pickled"],
        ["Audited values", identity["data_sha256"]],
        ["Versions", ", ".join(map(" ".join, identity["versions"].items()))],
        ["Command", identity["command"]],
    ]
    yield Table([], rows, "lc")
    more = f" The JSON report lists all {len(files):,} files." if files[_MAX_FILES:] else ""
    yield Text(f"Hashes are SHA-256.{more}", "note")


def _caveats(report: Json) -> Iterator[Block]:
    yield Text(
        "This is no fairness test. It shows where an arbitrary side moves a score, not whether "
        "the model treats any group justly."
    )
    yield Text(
        "The better-scoring operator is no safer choice. Which of all-left and all-right is "
        "lucky changes with the training rows."
    )
    yield Text("Existing SHAP values describe the unpatched model.")
    yield Text(
        "The figures hold for rows like these. A tree never changes on a row that it was fitted "
        "on, so an audit of training rows understates the effect."
    )
