"""A user's script, which strict mypy must accept with the types that it asserts. It is not run."""

from typing import Any, assert_type

from numpy.typing import NDArray

import debias

Array = NDArray[Any]


def serve(model: Any, X_train: Any, X: Any, y: Any) -> Array:
    patched = debias.wrap(model, X_train, method="operators")
    assert_type(patched.predict(X, output_margin=True), Array)
    assert_type(patched.predict_log_proba(X), Array)
    assert_type(patched.decision_function(X), Array)
    assert_type(patched.score(X, y, sample_weight=y), float)
    assert_type(patched.classes_, Array)
    assert_type(patched.feature_names_in_, Array)
    assert_type(patched.n_features_in_, int)
    assert_type(patched.explain(X[0]).patched, tuple[float, ...])
    assert_type(debias.audit(patched, X, y).to_dict(), dict[str, Any])
    assert_type(debias.export(patched, "model.onnx").largest_difference, float)

    fitted = debias.DebiasedClassifier(model).fit(X_train, y)
    assert_type(fitted.patched_, debias.PatchedModel)
    assert_type(fitted.classes_, Array)
    assert_type(fitted.predict_proba(X), Array)
    assert_type(fitted.score(X, y), float)
    return assert_type(debias.load("model.debias").predict_proba(X), Array)[:, 1]
