"""Serves exported files as production would: `python stock_runtimes.py FOLDER`, without debias.

For each file NAME.EXT there, it reads the frame NAME.pkl, and writes the scores for the whole
frame and for its first rows one by one.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

N_SINGLE_ROWS = 5


def serve_xgboost(path):
    import xgboost

    booster = xgboost.Booster(model_file=path)
    return lambda frame: booster.predict(xgboost.DMatrix(frame, enable_categorical=True))


def serve_lightgbm(path):
    import lightgbm

    return lightgbm.Booster(model_file=path).predict


def serve_onnx(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    stored = session.get_modelmeta().custom_metadata_map
    metadata = {key: json.loads(text) for key, text in stored.items() if text.startswith("[")}
    dtype = {"tensor(float)": np.float32, "tensor(double)": np.float64}[
        session.get_inputs()[0].type
    ]
    return lambda frame: session.run(None, {"X": encode(frame, metadata).astype(dtype)})[-1]


def serve_treelite(path):
    import treelite

    model = treelite.Model.deserialize(path)
    metadata = json.loads(model.get_header_accessor().get_field("attributes"))
    return lambda frame: treelite.gtil.predict(model, encode(frame, metadata))


def encode(frame, metadata):
    """Only the file's own metadata says which column goes where, and what its codes are."""
    frame = frame[metadata["feature_names"]].copy()
    tables = zip(
        metadata.get("categorical_features", ()), metadata.get("categories", ()), strict=True
    )
    for feature, labels in tables:
        name = frame.columns[feature]
        frame[name] = frame[name].astype(object).map({x: code for code, x in enumerate(labels)})
    return frame.to_numpy(np.float64)


SERVERS = {
    ".json": serve_xgboost,
    ".ubj": serve_xgboost,
    ".txt": serve_lightgbm,
    ".onnx": serve_onnx,
    ".tl": serve_treelite,
}

if __name__ == "__main__":
    for path in sorted(Path(sys.argv[1]).iterdir()):
        if path.suffix in SERVERS:
            predict, frame = SERVERS[path.suffix](path), pd.read_pickle(path.with_suffix(".pkl"))
            singles = [np.ravel(predict(frame.iloc[[row]])) for row in range(N_SINGLE_ROWS)]
            np.savez(f"{path}.npz", batch=predict(frame).reshape(len(frame), -1), singles=singles)
    assert not any(name.partition(".")[0] == "debias" for name in sys.modules)
