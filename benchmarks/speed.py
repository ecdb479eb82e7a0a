"""debias beside the source library and its peers, interleaved, with every answer checked first.

python benchmarks/speed.py --data DATA [--workload NAME]... [--no-peers] [--chart FILE]
                           [--threads N] [--seconds S]

For the kernels of a processor with AVX2 alone, set NUMBA_CPU_NAME=haswell and
NUMBA_CPU_FEATURES=+avx2,+bmi2,+fma,+popcnt. That does not affect the peers.
"""

import argparse
import math
import os
import platform
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

os.environ["OMP_WAIT_POLICY"] = "passive"  # spinning threads would slow whoever is measured next

import matplotlib.pyplot as plt
import numpy as np
import workloads
from engines import PEERS, Engines

import debias

BATCHES = (1, 100, 50_000)
HEADLINE = 50_000, 1
N_ROUNDS = 15
SHORTEST_TIMING = 0.01


def measure(timers, most_threads, seconds_a_cell):
    """{(rows, threads): {engine: its best seconds}}."""
    best = defaultdict(dict)
    cells = [*((n_rows, 1) for n_rows in BATCHES), (HEADLINE[0], most_threads)]
    for n_rows, threads in dict.fromkeys(cells):
        cell, spent, n_calls = best[n_rows, threads], defaultdict(float), dict.fromkeys(timers, 1)
        for name, timer in timers.items() if n_rows < HEADLINE[0] else ():
            timer(n_rows, threads, 1)
            n_calls[name] = math.ceil(SHORTEST_TIMING / timer(n_rows, threads, 1))
        for _ in range(N_ROUNDS):
            for name in [name for name in n_calls if spent[name] < seconds_a_cell]:
                seconds = timers[name](n_rows, threads, n_calls[name])
                spent[name] += seconds * n_calls[name]
                cell[name] = min(seconds, cell.get(name, math.inf))
    return best


def duration(seconds):
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms")
    return f"{seconds * scale:,.{int(seconds * scale < 10)}f} {unit}"


def report(name, best, faults, frame_seconds):
    """Every engine's time, and then how many times as fast debias is: with ties / with gaps."""
    engines = list(best[HEADLINE])
    correct = [engine for engine in engines if engine in PEERS and engine not in faults]
    print(f"\n### {name}\n")
    print("| Rows | Threads |", " | ".join(engines), "| Source | Best correct peer |")
    print("|--:" * (len(engines) + 4) + "|")
    for (n_rows, threads), cell in best.items():
        peer = min((cell[p] for p in correct), default=math.nan)
        ratios = [
            [other / cell[ours] for other in (cell["source"], peer)]
            for ours in ("debias", "debias, gaps")
            if ours in cell
        ]
        texts = [" / ".join(f"{r:.1f}" for r in column) for column in zip(*ratios, strict=True)]
        times = [duration(cell[engine]) for engine in engines]
        print(f"| {n_rows:,} | {threads} |", " | ".join([*times, *texts]), "|")
    frames = ", ".join(f"{engine} {duration(seconds)}" for engine, seconds in frame_seconds.items())
    print(f"\n- One row as a frame: {frames}")
    print(*(f"- {peer}: {fault}" for peer, fault in faults.items()), sep="\n", flush=True)


def draw(results, path):
    n_columns = min(len(results), 3)
    n_lines = -(-len(results) // n_columns)
    figure = plt.figure(figsize=(3.4 * n_columns, 2.3 * n_lines + 0.3), layout="constrained")
    for index, (name, (best, faults)) in enumerate(results.items()):
        axes, cell = figure.add_subplot(n_lines, n_columns, index + 1), best[HEADLINE]
        labels = [engine + " (wrong)" * (engine in faults) for engine in cell]
        colours = ["tab:blue" if engine.startswith("debias") else "0.7" for engine in cell]
        bars = axes.barh(labels, cell["source"] / np.array(list(cell.values())), color=colours)
        axes.bar_label(bars, fmt="%.1f", padding=2)
        axes.set(title=name, xticks=[], xmargin=0.2)
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel("Speed as a multiple of the source library's: 50,000 rows, one thread")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder with tables/ and models/")
    parser.add_argument("--workload", action="append", choices=workloads.NAMES)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--threads", type=int, choices=(1, 2), default=2)
    parser.add_argument("--seconds", type=float, default=2.5, help="for each engine and batch")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", debias.DebiasWarning)
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")

    results = {}
    for name in arguments.workload or workloads.NAMES:
        if name in workloads.NEED_DATA and not arguments.data:
            print(f"\n{name} is not run: it needs --data.")
            continue
        model, X_train, X = workloads.prepare(name, max(BATCHES), arguments.data)
        peers = () if arguments.no_peers else PEERS
        with (
            tempfile.TemporaryDirectory() as folder,
            Engines((model, X_train), X, Path(folder), peers) as engines,
        ):
            best = measure(engines.timers, arguments.threads, arguments.seconds)
            results[name] = best, engines.faults
            frames = {
                engine: min(timer(20) for _ in range(N_ROUNDS))
                for engine, timer in engines.frame_timers.items()
            }
        report(name, *results[name], frames)
    if arguments.chart and results:
        draw(results, arguments.chart)


if __name__ == "__main__":
    main()
