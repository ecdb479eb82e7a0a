"""One table, fitted by R's rpart and by scikit-learn. They grow one tree, and part ways at ties.

r_and_python.R wrote the R model. Reading it needs the extra `r`, and no R.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor

import debias

HERE = Path(__file__).parent
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--output", type=Path, default=HERE / "output")
output = parser.parse_args().output

computers = pd.read_csv(HERE / "cpu_performance.csv")
X, y = computers.iloc[:, :6], computers.target
X_train, y_train, fresh = X[::3], y[::3], X[X.index % 3 > 0]

in_r = HERE / "r_and_python.rds"
in_python = DecisionTreeRegressor(max_depth=6, min_samples_leaf=2, random_state=0)
in_python.fit(X_train, y_train)

figure, panels = plt.subplots(1, 2, figsize=(8, 4), sharey=True, layout="constrained")
methods = {"As fitted": "native", "Patched": "branches"}
for axes, (title, method) in zip(panels, methods.items(), strict=True):
    models = [debias.wrap(model, method=method) for model in (in_r, in_python)]
    on_training, on_fresh = ([model.predict(rows) for model in models] for rows in (X_train, fresh))
    differs = ~np.isclose(*on_fresh)
    print(
        f"{title}: R and Python differ on {np.sum(~np.isclose(*on_training))} training rows, "
        f"and on {differs.sum()} of {len(fresh)} fresh rows"
    )
    axes.scatter(*on_fresh, c=np.where(differs, "tab:red", "0.6"))
    axes.set(title=title, xlabel="rpart", xscale="log", yscale="log")
panels[0].set_ylabel("scikit-learn")

output.mkdir(parents=True, exist_ok=True)
figure.savefig(output / "r_and_python.png", dpi=100)
print(f"Wrote {output / 'r_and_python.png'}")
