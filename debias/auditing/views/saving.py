"""Renders a document for a file, by the extension of its name, or for a notebook."""

import html
from collections.abc import Sequence
from pathlib import Path

from debias.auditing.views.blocks import Document
from debias.auditing.views.console import to_text
from debias.errors import DebiasError


def check_name(path: Path, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise DebiasError(
            f"Cannot tell what kind of report {path} should be. "
            f"End its name with one of {', '.join(suffixes)}."
        )


def render(document: Document, suffix: str) -> str:
    if suffix.lower() != ".html":
        return to_text(document)
    from debias.auditing.views.page import to_page  # matplotlib takes most of a second to import

    return to_page(document)


def in_notebook(document: Document, height: str) -> str:
    """Put the page in a frame, so that its styles and the notebook's MathJax stay apart."""
    page = html.escape(render(document, ".html"))
    return (
        f'<iframe sandbox title="{html.escape(document.title)}" srcdoc="{page}" '
        f'style="width: 100%; height: {height}; border: 1px solid #d5d9e0"></iframe>'
    )
