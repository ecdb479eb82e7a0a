"""One peer runtime in a process of its own. `speed.py` starts it, and it never imports debias.

It converts the model in FOLDER, saves its answers there for checking, and then times a prediction
for each line "ROWS THREADS CALLS" on standard input.
"""

import json
import os
import pickle
import sys
import time
from pathlib import Path

import numpy as np

N_CHECKED_ROWS = 2000


def load(folder, library):
    if library == "lightgbm":
        import lightgbm

        return lightgbm.Booster(model_file=folder / "model.txt")
    model = pickle.loads((folder / "model.pickle").read_bytes())
    return model.get_booster() if library == "xgboost" else model


def to_treelite(folder, library):
    import treelite

    if library == "sklearn":
        return treelite.sklearn.import_model(load(folder, library))
    return getattr(treelite.frontend, f"from_{library}")(load(folder, library))


def treelite_peer(folder, facts):
    from treelite import gtil

    model = to_treelite(folder, facts["library"])
    return lambda X, threads: gtil.predict(model, X, nthread=threads)


def onnxruntime_peer(folder, facts):
    from sklearn import linear_model

    # skl2onnx 1.20 imports two classes that scikit-learn 1.10 removed. No tree needs them.
    for name in ("PassiveAggressiveClassifier", "PassiveAggressiveRegressor"):
        vars(linear_model).setdefault(name, type(name, (), {}))
    import onnxmltools
    import onnxruntime
    import skl2onnx
    from onnxmltools.convert.common.data_types import FloatTensorType

    model, shape = load(folder, facts["library"]), [None, facts["n_features"]]
    if facts["library"] == "sklearn":
        options = {"zipmap": False} if hasattr(model, "classes_") else None
        graph = skl2onnx.to_onnx(model, np.zeros((1, shape[1]), np.float32), options=options)
    elif facts["library"] == "xgboost":
        graph = onnxmltools.convert_xgboost(model, initial_types=[("X", FloatTensorType(shape))])
    else:
        types = [("X", FloatTensorType(shape))]
        graph = onnxmltools.convert_lightgbm(model, initial_types=types, zipmap=False)

    sessions = {}
    for threads in (1, 2):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        # Idle threads that spin would take time from whoever is measured next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        sessions[threads] = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    scores = [graph.graph.output[-1].name]
    return lambda X, threads: sessions[threads].run(scores, {"X": np.asarray(X, np.float32)})[0]


def daal4py_peer(folder, facts):
    import daal4py

    read = to_treelite if facts["library"] == "sklearn" else load
    model, in_use = daal4py.mb.convert_model(read(folder, facts["library"])), []
    call = getattr(model, "predict_proba", model.predict)

    def predict(X, threads):
        if in_use != [threads]:
            daal4py.daalinit(threads)
            in_use[:] = [threads]
        return call(X)

    return predict


def lleaves_peer(folder, facts):
    import lleaves

    if facts["library"] != "lightgbm":
        raise NotImplementedError("it takes only LightGBM models")
    model = lleaves.Model(model_file=str(folder / "model.txt"))
    model.compile()
    return lambda X, threads: model.predict(X, n_jobs=threads)


def seconds_a_call(predict, X, threads, n_calls):
    """One thread is timed in CPU time, which other work on the machine changes less."""
    clock = time.process_time if threads == 1 else time.perf_counter
    start = clock()
    for _ in range(n_calls):
        predict(X, threads)
    return (clock() - start) / n_calls


def main():
    name, folder = sys.argv[1], Path(sys.argv[2])
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries chatter
    X = np.load(folder / "rows.npy")
    try:
        predict = globals()[f"{name}_peer"](folder, json.loads((folder / "facts.json").read_text()))
        np.save(folder / f"{name}.npy", predict(X[:N_CHECKED_ROWS], 1))
    except Exception as error:
        print(" ".join(f"{type(error).__name__}: {error}".split())[:150], file=replies)
        return
    print("ready", file=replies)
    for line in sys.stdin:
        n_rows, threads, n_calls = map(int, line.split())
        print(seconds_a_call(predict, X[:n_rows], threads, n_calls), file=replies)


if __name__ == "__main__":
    main()
