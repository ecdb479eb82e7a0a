"""The main job, done by an install that has no optional library.

`prepare FOLDER` saves a model and its rows. `check FOLDER` runs in the install under test.
"""

import csv
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from sklearn.tree import DecisionTreeRegressor

import debias

INCOMES, APPROVED = [[60_000.0], [80_000.0]], [0, 1]


def prepare():
    import pandas as pd
    from xgboost import XGBRegressor

    X = pd.DataFrame(INCOMES, columns=["income"])
    XGBRegressor(n_estimators=1, learning_rate=1, reg_lambda=0).fit(X, APPROVED).save_model(
        "m.json"
    )
    X.to_csv("train.csv", index=False)
    Path("new.csv").write_text("id,income\n007,70000\n")


def check():
    package = Path(debias.__file__).parent
    assert package.is_relative_to(sys.prefix)
    assert (package / "py.typed").exists()
    for absent in ("adapters", "xgboost", "lightgbm", "treelite", "pandas"):
        assert not importlib.util.find_spec(absent), absent
    assert debias.wrap(DecisionTreeRegressor().fit(INCOMES, APPROVED)).predict([[70_000]]) == 0.5

    for output in Path().glob("out.*"):
        output.unlink()
    for arguments in (
        "inspect m.json",
        "patch m.json --train train.csv -o out.debias",
        "score out.debias new.csv --keep id -o out.csv",
        "audit m.json new.csv --train train.csv --show-row -o out.html",
    ):
        command = [Path(sys.executable).with_name("debias"), *arguments.split()]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    (row,) = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert (row["id"], float(row["prediction"])) == ("007", 0.5)
    assert "income" in Path("out.html").read_text()
    print(f"The install in {sys.prefix} works.")


if __name__ == "__main__":
    action, folder = sys.argv[1:]
    Path(folder).mkdir(exist_ok=True)
    os.chdir(folder)
    {"prepare": prepare, "check": check}[action]()
