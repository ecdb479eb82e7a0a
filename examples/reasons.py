"""The reasons for one applicant's score, before and after the patch. It needs the package shap."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import shap
from sklearn.ensemble import GradientBoostingClassifier

import debias

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=Path(__file__).with_name("output"))
output = parser.parse_args().output

# Incomes were recorded in steps of 20,000, so every split on them lies halfway between two.
rng = np.random.default_rng(0)
loans = pd.DataFrame(
    {
        "income": rng.integers(1, 7, 2000) * 20_000,
        "debt": rng.integers(0, 40, 2000) * 1_000,
        "late payments": rng.poisson(1, 2000),
        "years employed": rng.integers(0, 20, 2000),
    }
)
risk = 2.0 * (loans.income < 70_000) + loans.debt / 20_000 + loans["late payments"] / 2
defaulted = risk - loans["years employed"] / 15 + rng.logistic(size=2000) > 3
model = GradientBoostingClassifier(random_state=0).fit(loans, defaulted)

applicant = pd.DataFrame([[70_000, 30_000, 2, 12]], columns=loans.columns)
models = {"As fitted": debias.wrap(model, method="native"), "Patched": debias.wrap(model)}
pictures = []
for title, patched in models.items():
    found = patched.contributions(applicant)
    reasons = dict(zip(found.feature_names, found.values[0], strict=True))
    chance = patched.predict_proba(applicant)[0, 1]
    print(f"{title}: P(default) {chance:.2f}, first reason {max(reasons, key=reasons.get)}")
    print("  " + ", ".join(f"{name} {amount:+.2f}" for name, amount in reasons.items()))

    figure = plt.figure()  # shap's waterfall takes a whole one
    shap.plots.waterfall(found.to_shap()[0], show=False)
    figure.suptitle(f"{title}: log-odds of default, at a probability of {chance:.2f}")
    figure.tight_layout()
    figure.canvas.draw()
    pictures.append(np.array(figure.canvas.buffer_rgba()))
    plt.close(figure)

output.mkdir(parents=True, exist_ok=True)
plt.imsave(output / "reasons.png", np.vstack(pictures))
print(f"Wrote {output / 'reasons.png'}")
