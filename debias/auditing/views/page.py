"""The report as one HTML page, which runs no script and asks for nothing."""

from base64 import b64encode

import jinja2

from debias.auditing.views.blocks import Chart, Document
from debias.auditing.views.charts import to_svg
from debias.text import printable

_HEADLINES = {
    "affected": "Affected",
    "unaffected": "Practically unaffected",
    "undetermined": "Cannot be judged",
    "void": "Void",
}


def to_page(document: Document) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("debias.auditing.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"text": printable, "image": _image, "kind": _kind}
    headline = _HEADLINES.get(document.outcome)
    return environment.get_template("page.html").render(**vars(document), headline=headline)


def _kind(block: object) -> str:
    return type(block).__name__


def _image(chart: Chart, inches: float) -> str:
    return "data:image/svg+xml;base64," + b64encode(to_svg(chart, inches).encode()).decode()
