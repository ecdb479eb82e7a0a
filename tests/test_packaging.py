"""What installing debias asks for."""

import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
ASKED = [
    Requirement(line)
    for lines in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    for line in lines
    if not line.startswith("tree-debias")
]


def test_every_lower_bound_is_in_the_oldest_stack():
    oldest = dict(re.findall(r"^([\w-]+).*==(.+)", (ROOT / ".ci/oldest.txt").read_text(), re.M))
    for requirement in ASKED:
        (bound,) = requirement.specifier
        assert (bound.operator, Version(bound.version)) == (">=", Version(oldest[requirement.name]))


def test_nothing_is_asked_for_that_another_distribution_also_installs():
    names = [requirement.name for requirement in ASKED]
    assert not [n for n in names if n.startswith(("xgboost", "onnxruntime", "polars", "pyspark"))]
