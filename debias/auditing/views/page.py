"""The report as one HTML page, which runs no script and asks for nothing."""

from base64 import b64encode

import jinja2

from debias.auditing.comparison import Json
from debias.auditing.views.blocks import Chart
from debias.auditing.views.charts import to_svg
from debias.auditing.views.sections import scope, sections
from debias.text import number, percent, printable, whole

_HEADLINES = {
    "affected": "Affected",
    "unaffected": "Practically unaffected",
    "undetermined": "Cannot be judged",
    "void": "Void",
}


def to_page(report: Json) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("debias.auditing.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"text": printable, "image": _image, "kind": _kind}
    outcome = report["verdict"]["outcome"]
    return environment.get_template("page.html").render(
        verdict=report["verdict"],
        headline=_HEADLINES[outcome],
        model=report["identity"]["model"],
        scope=scope(report),
        # Beside any other verdict, large zeros would read as a clean bill.
        figures=_figures(report["summary"]) if outcome in ("affected", "unaffected") else [],
        sections=sections(report),
    )


def _kind(block: object) -> str:
    return type(block).__name__


def _image(chart: Chart, inches: float) -> str:
    return "data:image/svg+xml;base64," + b64encode(to_svg(chart, inches).encode()).decode()


def _figures(summary: Json) -> list[tuple[str, str, str]]:
    def rows(name: str, n_rows: int | None) -> tuple[str, str, str]:
        share = "" if n_rows is None else f"{percent(n_rows / summary['rows'])} of rows"
        return name, whole(n_rows), share

    return [
        rows("Rows exposed", summary["rows_tied"]),
        rows("Rows changed", summary["rows_changed"]),
        rows("Decisions flipped", summary["decisions_flipped"]),
        ("Largest change", number(summary["max_change"]), "in a score"),
    ]
