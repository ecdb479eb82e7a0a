"""The experiment from Timár and Kovács's article: one forest on X, and one on -X."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track
from scipy import stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import r2_score
from sklearn.model_selection import RepeatedKFold

import debias

N_SPLITS = 5


def score_fold(X_train, y_train, X_test, y_test, seed):
    forest = RandomForestRegressor(max_depth=11, random_state=seed).fit(X_train, y_train)
    mirror = RandomForestRegressor(max_depth=11, random_state=seed).fit(-X_train, y_train)
    halves = [tree.predict(X_test) for tree in forest.estimators_[:50]]
    halves += [tree.predict(-X_test) for tree in mirror.estimators_[50:]]
    predictions = {
        "original": forest.predict(X_test),
        "mirrored": mirror.predict(-X_test),
        "half of each": np.mean(halves, axis=0),
    }
    patched = debias.wrap(forest)
    for method in ("left", "right", "alternate", "operators", "branches"):
        predictions[method] = debias.wrap(patched, method=method).predict(X_test)
    predictions["branches, with gaps"] = debias.wrap(patched, X_train).predict(X_test)
    return {name: r2_score(y_test, predicted) for name, predicted in predictions.items()}


def draw(change, error, path):
    figure, axes = plt.subplots(figsize=(6.5, 3.2), layout="constrained")
    axes.errorbar(change, change.index, xerr=error, fmt="o")
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("Mean r² minus the original forest's, with 95% intervals")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10, help="of 5 folds; the article has 400")
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("output"))
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more")

    table = pd.read_csv(Path(__file__).with_name("cpu_performance.csv"))
    X, y = table.drop(columns="target").to_numpy(float), table["target"].to_numpy()
    folds = RepeatedKFold(n_splits=N_SPLITS, n_repeats=arguments.repeats, random_state=5)
    progress = track(list(folds.split(X)), "Cross-validating", console=Console(stderr=True))
    scores = pd.DataFrame(
        score_fold(X[train], y[train], X[test], y[test], seed)
        for seed, (train, test) in enumerate(progress)
    )

    # Folds of one repeat share their rows, so the intervals treat a repeat as one observation.
    changes = scores.sub(scores["original"], axis=0).groupby(scores.index // N_SPLITS).mean()
    error = changes.sem() * stats.t.ppf(0.975, len(changes) - 1)
    summary = {"mean r²": scores.mean(), "change": changes.mean(), "±": error}
    print(pd.DataFrame(summary).to_string(float_format="{:.4f}".format))
    for first, second in (("original", "mirrored"), ("left", "right")):
        test = stats.wilcoxon(scores[first], scores[second], zero_method="zsplit")
        print(f"Wilcoxon, {first} against {second}, {len(scores)} folds: p = {test.pvalue:.2g}")
    draw(changes.mean(), error, path := arguments.output / "cpu_performance.png")
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()
