"""Whole processes with an empty cache of kernels, and then again with what the first run left.

python benchmarks/first_run.py [--model NAME]... [--rows N] [--python PATH]...

The times are CPU seconds. `--python` names the interpreter of another install to compare with.
"""

import argparse
import os
import pickle
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import workloads

QUICKSTART = Path(__file__).resolve().parent.parent / "examples" / "quickstart.py"
N_TRAINING_ROWS = 3000
COMMON = "model.pickle new.csv --allow-pickle --train train.csv"
COMMANDS = {
    "score": f"-m debias score {COMMON} --overwrite -o scores.csv",
    "audit": f"-m debias audit {COMMON} --target y -o audit.html",
}


def write_job(name, n_rows, folder):
    tables = {}
    for seed, (file, size) in enumerate({"train": N_TRAINING_ROWS, "new": n_rows}.items()):
        X, y = workloads.make_rows(size, seed)
        tables[file] = pd.DataFrame(X.round(4)).add_prefix("x").assign(y=y)
        tables[file].to_csv(folder / f"{file}.csv", index=False)
    model = workloads.MODELS[name](tables["train"].drop(columns="y"), tables["train"]["y"])
    (folder / "model.pickle").write_bytes(pickle.dumps(model))


def cpu_seconds(command, folder, cache):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    environment = os.environ | {"NUMBA_CACHE_DIR": cache, "OMP_NUM_THREADS": "1"}
    subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def report(title, words, folder, pythons):
    cells = []
    for python in pythons:
        cache = tempfile.mkdtemp(dir=folder)
        first, second = (cpu_seconds([python, *words], folder, cache) for _ in range(2))
        n_compiled = len(list(Path(cache).rglob("*.nbc")))
        cells.append(f"{first:.1f} | {second:.1f} | {n_compiled}")
    print(f"| {title} |", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=workloads.MODELS)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--python", action="append", default=[sys.executable])
    arguments = parser.parse_args()
    pythons = arguments.python
    print("| |" + " First run | Second run | Kernels compiled |" * len(pythons))
    print("|---|" + "--:|--:|--:|" * len(pythons))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        report("The quickstart", [QUICKSTART], folder, pythons)
        for name in arguments.model or workloads.MODELS:
            write_job(name, arguments.rows, folder)
            for command, words in COMMANDS.items():
                report(f"`{command}`, {name}", words.split(), folder, pythons)


if __name__ == "__main__":
    main()
