"""A tree that saw incomes of 60k and 80k meets an applicant with 70k."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import debias

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path(__file__).with_name("output"))
output = parser.parse_args().output

incomes = np.array([[40_000], [50_000], [60_000], [80_000], [90_000], [100_000]])
decisions = ["refuse"] * 3 + ["approve"] * 3
tree = DecisionTreeClassifier().fit(incomes, decisions)
# "alternate" needs a forest, so it gets the same tree twice.
twins = RandomForestClassifier(2, bootstrap=False).fit(incomes, decisions)
approve = list(tree.classes_).index("approve")
grid = np.arange(50_000, 90_001, 2_500)[:, None]

methods = ("native", "left", "right", "alternate", "operators", "branches")
figure, panels = plt.subplots(2, len(methods), figsize=(11, 4.2), sharex=True, sharey=True)
print("Probability of approval at an income of 70,000")
for row, (zones, X_train) in zip(panels, (("ties", None), ("gaps", incomes)), strict=True):
    row[0].set_ylabel(f"P(approve), with {zones}")
    for axes, method in zip(row, methods, strict=True):
        patched = debias.wrap(twins if method == "alternate" else tree, X_train, method=method)
        applicant = patched.predict_proba([[70_000]])[0, approve]
        print(f"  {zones}, {method:9}  {applicant:.2f}")
        axes.axvspan(60, 80, color="0.93")
        axes.plot(grid / 1000, patched.predict_proba(grid)[:, approve], ".")
        axes.plot(70, applicant, "o", color="tab:red")
        axes.set_title(method)
figure.supxlabel("Income in thousands. Training saw nothing inside the grey band.")
figure.tight_layout()

output.mkdir(parents=True, exist_ok=True)
figure.savefig(output / "loan_tree.png", dpi=100)
print(f"Wrote {output / 'loan_tree.png'}")
