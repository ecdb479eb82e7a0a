"""What unseen values cost: the source library beside debias, on rows with blank cells.

python benchmarks/blanks.py [--model NAME]...

The times are CPU milliseconds on one thread, the best of several interleaved rounds.
"""

import argparse
import time
from collections import defaultdict

import numpy as np
import workloads

import debias

N_ROWS, N_ROUNDS = 20_000, 5
BLANK_SHARES = (0, 0.01, 0.1, 0.3)
SECONDS_A_CELL = 1.5


def fit_categorical(X, y):
    """Fit the lightgbm workload with five of its whole-number features as categories."""
    from lightgbm import LGBMRegressor

    model = LGBMRegressor(n_estimators=300, num_leaves=63, n_jobs=1, verbose=-1)
    return model.fit(X, y, categorical_feature=[1, 2, 3, 4, 5])


MODELS = workloads.MODELS | {"categorical": fit_categorical}


def best_times(engines, X):
    times = defaultdict(list)
    for _ in range(N_ROUNDS):
        for index, engine in enumerate(engines):
            if sum(times[index]) < SECONDS_A_CELL:
                start = time.process_time()
                engine.predict(X)
                times[index].append(time.process_time() - start)
    return [1000 * min(own) for own in times.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=MODELS)
    X_train, y = workloads.make_rows(workloads.N_TRAINING_ROWS, 0)
    complete, _ = workloads.make_rows(N_ROWS, 1)
    draws = np.random.default_rng(2).random(complete.shape)
    print("| Model | Blank cells | Source | `unseen=False` | Default | Speed over the source |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in parser.parse_args().model or MODELS:
        model = MODELS[name](X_train, y)
        patched = debias.wrap(model, X_train)
        engines = model, debias.wrap(patched, unseen=False), patched
        for engine in engines[1:]:
            engine.compile()
        for share in BLANK_SHARES:
            X = np.where(draws < share, np.nan, complete)
            times = best_times(
                engines, X.astype(np.float32) if name in ("forest", "xgboost") else X
            )
            cells = " | ".join(f"{milliseconds:,.0f}" for milliseconds in times)
            print(f"| {name} | {share:.0%} | {cells} | {times[0] / times[2]:.2g} |", flush=True)


if __name__ == "__main__":
    main()
