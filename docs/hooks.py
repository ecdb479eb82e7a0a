"""Adds to the site what lies outside docs/: the changelog, the commands' help, and linked code.

The pages link to those files by their paths in the repository, so they also work as plain files.
"""

import contextlib
import io
import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

from debias.cli import app, main

ROOT = Path(__file__).parents[1]
_LINK_OUT = re.compile(r"\]\((\.\./[^)#]+)")


def _outside(page, link):
    """Give the repository path of a link's target, or None if that lies in docs/."""
    path = posixpath.normpath(posixpath.join("docs", posixpath.dirname(page), link))
    return None if path.startswith("docs/") else path


def _page_of(path):
    return "changelog.md" if path == "CHANGELOG.md" else f"source/{path.lstrip('.')}.md"


def _help_of(command):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        main([command, "--help"])
    return f"## debias {command}\n\n```text\n{text.getvalue()}```\n"


def on_files(files, config):
    commands = (command.callback.__name__ for command in app.registered_commands)
    pages = {
        "changelog.md": (ROOT / "CHANGELOG.md").read_text().replace("](docs/", "]("),
        "reference/commands.md": "\n".join(["# Commands\n", *map(_help_of, commands)]),
    }
    for page in files.documentation_pages():
        for link in _LINK_OUT.findall(page.content_string):
            if path := _outside(page.src_uri, link):
                language, code = Path(path).suffix[1:].lower(), (ROOT / path).read_text()
                pages.setdefault(_page_of(path), f"# `{path}`\n\n````{language}\n{code}````\n")
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown, page, config, files):
    def to_page(link):
        path = _outside(page.file.src_uri, link[1])
        folder = posixpath.dirname(page.file.src_uri) or "."
        return f"]({posixpath.relpath(_page_of(path), folder)}" if path else link[0]

    return _LINK_OUT.sub(to_page, markdown)
