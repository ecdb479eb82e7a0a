"""Two features part the same loans equally well, and the order of the columns picks one."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from xgboost import XGBRegressor

import debias

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path(__file__).with_name("output"))
output = parser.parse_args().output

X = np.array([[25, 30], [30, 45], [38, 38], [48, 75], [55, 65], [62, 85]])  # age, income
y = np.array([0, 0, 0, 1, 1, 1])
ages, incomes = np.meshgrid(np.linspace(20, 67, 200), np.linspace(22, 92, 200))
grid = np.column_stack([ages.ravel(), incomes.ravel()])

scores = {}
for first, step in (("Age", 1), ("Income", -1)):
    stump = XGBRegressor(n_estimators=1, learning_rate=1, reg_lambda=0, tree_method="hist")
    stump.fit(X[:, ::step], y)
    scores[f"{first} is the first column"] = stump.predict(grid[:, ::step])
    patched = debias.wrap(stump, X[:, ::step], rivals=True).predict(grid[:, ::step])
    difference = abs(scores.get("Either, with rivals", patched) - patched).max()
    scores["Either, with rivals"] = patched
print(f"With rivals the two fits differ by {difference:g}")

figure, panels = plt.subplots(1, 3, figsize=(10, 3.3), sharey=True, layout="constrained")
for axes, title in zip(panels, sorted(scores, key=lambda title: "rivals" in title), strict=True):
    colours = {"cmap": "coolwarm", "vmin": 0, "vmax": 1}
    mesh = axes.pcolormesh(ages, incomes, scores[title].reshape(ages.shape), **colours)
    axes.scatter(*X.T, c=y, edgecolors="white", s=60, **colours)
    axes.set(title=title, xlabel="Age")
panels[0].set_ylabel("Income in thousands")
figure.colorbar(mesh, label="Score")

output.mkdir(parents=True, exist_ok=True)
figure.savefig(output / "rivals.png", dpi=100)
print(f"Wrote {output / 'rivals.png'}")
