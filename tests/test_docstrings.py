"""Every public name is documented with an example that runs."""

import pytest
from docstrings import check_docstring

import debias

METHODS = [
    getattr(debias.PatchedModel, name)
    for name in ("predict", "compile", "save", "explain", "contributions")
]


@pytest.mark.parametrize(
    "public",
    [*(getattr(debias, name) for name in debias.__all__), *METHODS],
    ids=lambda p: p.__name__,
)
def test_docstring(public, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    check_docstring(public)
