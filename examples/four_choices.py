"""The four arbitrary choices of a split, side by side: a tie, a gap, a rival, an unseen value."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.tree import DecisionTreeRegressor

import debias

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path(__file__).with_name("output"))
output = parser.parse_args().output

# Thirty applicants with an income of 60 were declined, and ninety with 80 were approved.
incomes, y = np.repeat([[60.0], [80.0]], [30, 90], axis=0), np.repeat([0, 1], [30, 90])
tree = DecisionTreeRegressor().fit(incomes, y)
# Their savings, of 10 and 30, part them just as well.
both = np.hstack([incomes, incomes - 50])
by_income = DecisionTreeRegressor().fit(both * [1, 0], y)

grid = np.arange(55, 85.01, 0.25)[:, None]
figure, (tie, gap, rival, unseen) = plt.subplots(
    1, 4, figsize=(12, 3.4), sharey=True, layout="constrained"
)


def draw_curves(axes, patched, title):
    axes.plot(grid, tree.predict(grid), color="0.65", lw=5, label="As fitted")
    axes.plot(grid, patched.predict(grid), color="C0", lw=1.5, label="Patched")
    axes.plot([60, 80], [0, 1], "ks", label="Training rows")
    axes.set(title=title, xlabel="Income")


def draw_bars(axes, row, fitted, patched, title, label):
    scores = [fitted.predict([row])[0], patched.predict([row])[0]]
    axes.bar_label(axes.bar(["As fitted", "Patched"], scores, color=["0.65", "C0"], width=0.5))
    axes.set(title=title, xlabel=label)
    return scores[1]


with_ties, with_gaps = debias.wrap(tree), debias.wrap(tree, incomes)
draw_curves(tie, with_ties, "Tie\nexactly on the threshold")
tie.plot(70, tree.predict([[70]]), "o", color="0.5", markersize=9)
tie.plot(70, with_ties.predict([[70]]), "o", color="C0")
draw_curves(gap, with_gaps, "Gap\nbetween the training values")
gap.axvspan(60, 80, color="C0", alpha=0.08)
with_rivals = debias.wrap(by_income, both, rivals=True)
title = "Rival\nsavings part the rows just as well"
mixed = draw_bars(rival, [80, 10], by_income, with_rivals, title, "High income, low savings")
title = "Unseen value\nno training row was blank"
blank = draw_bars(unseen, [np.nan], tree, with_gaps, title, "A blank income")
tie.set(ylabel="Score", ylim=(-0.05, 1.12))
figure.legend(*tie.get_legend_handles_labels(), loc="outside lower center", ncols=3)

print(f"Tie at 70: {with_ties.predict([[70]])[0]}; gap at 65: {with_gaps.predict([[65]])[0]}")
print(f"Rival: {mixed}; unseen value: {blank}")
output.mkdir(parents=True, exist_ok=True)
figure.savefig(output / "four_choices.png", dpi=100)
