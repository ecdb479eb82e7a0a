"""Runs an ONNX file as a user would, and compares it with the patched model."""

import numpy as np
import onnx
import onnxruntime
import zoo

import debias


def feeds(session, X):
    """One matrix, or each column under its name, with the empty string for missing text."""
    found = {}
    for declared in session.get_inputs():
        cells = X if declared.name == "X" else X[[declared.name]]
        if declared.type == "tensor(string)":
            found[declared.name] = cells.astype(object).fillna("").to_numpy(object)
        else:
            found[declared.name] = np.asarray(cells, "f4" if "float" in declared.type else "f8")
    return found


def export(patched, folder, **options):
    debias.export(patched, folder / "m.onnx", **options)
    onnx.checker.check_model(folder / "m.onnx", full_check=True)
    return onnxruntime.InferenceSession(folder / "m.onnx")


def assert_serves(session, patched, X, *, inputs=None, in_float32=False):
    """The scores agree to float32's rounding, and so do the labels, unless classes draw.

    With `in_float32`, the patched model's own arithmetic rounds to float32 several times.
    """
    rounding = np.finfo(np.float32).eps * (4 if in_float32 else 1)
    *labels, scores = session.run(None, feeds(session, X if inputs is None else inputs))
    expected = zoo.scores(patched, X).reshape(len(scores), -1)
    # A probability near 0 may be one minus a probability near 1, and then has that one's rounding.
    size = 1 if labels else abs(expected) + 1e-8 * abs(expected).max()
    assert (abs(scores - expected) <= rounding * size).all()
    if labels:
        differs = labels[0] != patched.predict(X)
        best = np.sort(expected[differs], axis=1)
        # Rounding alone can part two classes that draw.
        assert (best[:, -1] - best[:, -2] < (rounding if in_float32 else 1e-12)).all()
        assert differs.mean() < 0.02
