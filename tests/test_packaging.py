"""What installing debias asks for, and that it works in the root of a clone."""

import os
import re
import site
import subprocess
import sys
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


def test_wrap_works_in_the_root_of_a_clone():
    """Python imports the clone's own folder there. `-S` keeps an editable install from helping."""
    program = (
        "import debias, sklearn.tree as t\n"
        "tree = t.DecisionTreeRegressor().fit([[60], [80]], [0, 1])\n"
        "print(debias.wrap(tree).predict([[70]]), debias.__file__)"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(site.getsitepackages())}
    command = [sys.executable, "-S", "-c", program]
    printed = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
    assert printed.strip() == f"[0.5] {ROOT / 'debias' / '__init__.py'}"
