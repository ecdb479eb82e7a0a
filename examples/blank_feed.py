"""The feed of incomes goes blank, and the sign of that column decides every applicant's score."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from xgboost import XGBRegressor

import debias

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path(__file__).with_name("output"))
output = parser.parse_args().output

rng = np.random.default_rng(0)
X = rng.integers((20, 0), (120, 60), (3000, 2)).astype(float)  # income and debt, in thousands
risk = 1 / (1 + np.exp((X[:, 0] - 50) / 15 - (X[:, 1] - 30) / 12))
y = risk + rng.normal(0, 0.05, len(X))
X_train, y_train, fresh = X[:2000], y[:2000], X[2000:]
blank = fresh * [np.nan, 1]

figure, panels = plt.subplots(1, 2, figsize=(9, 3.5), sharey=True, layout="constrained")
order, scores = np.argsort(fresh[:, 1]), {"As fitted": [], "Patched": []}
for name, sign, line in (("income", 1, "-"), ("-income", -1, "--")):
    model = XGBRegressor(n_estimators=60, max_depth=3, tree_method="hist")
    model.fit(X_train * [sign, 1], y_train)
    patched = debias.wrap(model, X_train * [sign, 1])
    for axes, title, predictor in zip(panels, scores, (model, patched), strict=True):
        scores[title].append(predictor.predict(blank))
        axes.plot(fresh[order, 1], scores[title][-1][order], line, lw=2, label=f"Fitted on {name}")

for axes, (title, (first, second)) in zip(panels, scores.items(), strict=True):
    errors = " and ".join(f"{np.mean((s - risk[2000:]) ** 2):.3f}" for s in (first, second))
    print(f"{title}: the fits differ by {abs(first - second).max():.3f}; squared errors {errors}")
    axes.scatter(fresh[:, 1], risk[2000:], s=4, color="0.8", label="True risk", zorder=0)
    axes.set(title=f"{title}, with every income blank", xlabel="Debt in thousands")
panels[0].set_ylabel("Risk")
figure.legend(*panels[1].get_legend_handles_labels(), loc="outside lower center", ncols=3)

output.mkdir(parents=True, exist_ok=True)
figure.savefig(output / "blank_feed.png", dpi=100)
print(f"Wrote {output / 'blank_feed.png'}")
