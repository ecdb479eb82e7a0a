"""A document as a file, by the extension of its name."""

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
