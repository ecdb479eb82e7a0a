"""Decision boundaries on two integer features: as fitted, fitted on -X, and both patched."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.base import clone
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import debias

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path(__file__).with_name("output"))
output = parser.parse_args().output

SIDE = 17
rng = np.random.default_rng(1)
X = 2 * rng.integers(0, SIDE // 2 + 1, (70, 2))  # even values, so the odd ones are midpoints
y = np.hypot(*(X - SIDE // 2).T) + rng.normal(0, 0.5, len(X)) < 6.5
grid = np.argwhere(np.ones((SIDE, SIDE)))

models = {
    "One tree": DecisionTreeClassifier(random_state=0),
    "Bagged trees": BaggingClassifier(n_estimators=50, random_state=0),
    "Random forest": RandomForestClassifier(50, random_state=0),
    "AdaBoost": AdaBoostClassifier(n_estimators=30, random_state=0),
    "XGBoost": XGBClassifier(n_estimators=30),
}
titles = ("Original", "Mirrored", "Original, patched", "Mirrored, patched")
figure, panels = plt.subplots(len(titles), len(models), figsize=(10, 8), layout="constrained")
print("Mean difference in probability between the fits on X and on -X")
for column, (name, model) in zip(panels.T, models.items(), strict=True):
    original, mirrored = clone(model).fit(X, y), clone(model).fit(-X, y)
    surfaces = [
        original.predict_proba(grid)[:, 1],
        mirrored.predict_proba(-grid)[:, 1],
        debias.wrap(original, X).predict_proba(grid)[:, 1],
        debias.wrap(mirrored, -X).predict_proba(-grid)[:, 1],
    ]
    before, after = (abs(surfaces[i] - surfaces[i + 1]).mean() for i in (0, 2))
    print(f"  {name:13}  {before:.3f} as fitted, {after:.3f} patched")
    column[0].set_title(name)
    for axes, surface in zip(column, surfaces, strict=True):
        axes.imshow(surface.reshape(SIDE, SIDE).T, origin="lower", cmap="RdBu", vmin=0, vmax=1)
        axes.scatter(*X.T, c=np.where(y, "white", "black"), s=8, edgecolors="grey", linewidths=0.5)
        axes.set(xticks=[], yticks=[])
for axes, title in zip(panels[:, 0], titles, strict=True):
    axes.set_ylabel(title)

output.mkdir(parents=True, exist_ok=True)
figure.savefig(output / "boundaries.png", dpi=90)
print(f"Wrote {output / 'boundaries.png'}")
