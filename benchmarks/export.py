"""What an export costs in size and speed: python benchmarks/export.py

Each export is compared with the uncorrected model in the same format and runtime, on one thread.
The two are timed in turn, in CPU time, and the median ratio is reported.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import statistics
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import onnxruntime
import treelite
import xgboost
from workloads import MODELS, N_TRAINING_ROWS, make_rows

import debias

EXPORTS = {
    "xgboost": [("operators", extension) for extension in (".json", ".ubj", ".onnx", ".tl")],
    "lightgbm": [("operators", extension) for extension in (".txt", ".onnx", ".tl")],
    "forest": [
        (m, extension) for m in ("operators", "alternate") for extension in (".onnx", ".tl")
    ],
}
N_ROWS, N_SINGLE_ROWS, N_TURNS = 2_000, 100, 7


def serve(path):
    if path.suffix == ".txt":
        booster = lightgbm.Booster(model_file=path)
        return lambda X: booster.predict(X, num_threads=1)
    if path.suffix == ".tl":
        model = treelite.Model.deserialize(path)
        return lambda X: treelite.gtil.predict(model, X, nthread=1)
    if path.suffix == ".onnx":
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        dtype = np.float32 if "float" in session.get_inputs()[0].type else np.float64
        return lambda X: session.run(None, {"X": X.astype(dtype)})[0]
    return xgboost.Booster({"nthread": 1}, model_file=path).inplace_predict


def seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def slowdown(before, after, batches):
    def run(predict):
        for batch in batches:
            predict(batch)

    return statistics.median(seconds(run, after) / seconds(run, before) for _ in range(N_TURNS))


def measure(model, with_gaps, method, path, rows):
    """The uncorrected file is the library's own where it has one."""
    original = path.with_stem("original")
    if path.suffix in (".json", ".ubj", ".txt"):
        (getattr(model, "booster_", None) or model.get_booster()).save_model(original)
    elif not original.exists():
        debias.export(debias.wrap(with_gaps, method="native"), original)
    patched = debias.wrap(with_gaps, method=method)
    writing = seconds(debias.export, patched, path)

    before, after = serve(original), serve(path)
    for predict, reference in ((before, model), (after, patched)):
        expected = reference.predict(rows)
        tolerance = 1e-5 * abs(expected).max()
        np.testing.assert_allclose(predict(rows).ravel(), expected, rtol=0, atol=tolerance)
    size = path.stat().st_size
    return (
        f"{size / 1e6:.1f} MB",
        f"{size / original.stat().st_size:.2f}",
        f"{slowdown(before, after, [rows]):.2f}",
        f"{slowdown(before, after, rows[:N_SINGLE_ROWS, None]):.2f}",
        f"{writing:.1f} s",
    )


def main():
    X, y = make_rows(N_TRAINING_ROWS, seed=0)
    rows, _ = make_rows(N_ROWS, seed=1)
    ratios = " | ".join(f"{cost} ratio" for cost in ("Size", "Batch time", "One-row time"))
    print(f"| Model | Method | File | Size | {ratios} | Export |")
    print("|---|---|---|---|---|---|---|---|")
    for name, exports in EXPORTS.items():
        model = MODELS[name](X, y)
        with_gaps = debias.wrap(model, X)
        with tempfile.TemporaryDirectory() as folder:
            for method, extension in exports:
                cells = measure(model, with_gaps, method, Path(folder, f"export{extension}"), rows)
                print("|", " | ".join([name, method, extension, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
