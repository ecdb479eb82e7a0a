"""XGBoost's Booster, its scikit-learn wrappers and its saved files."""

import codecs
import json
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from debias.adapters.reading import is_fitted_wrapper, prediction_methods
from debias.adapters.xgboost import document
from debias.errors import InvalidModelError, warn
from debias.nodes import Ensemble, Outputs, Source


def read_file(content: bytes, n_iterations: int | None) -> tuple[Ensemble, Source]:
    content = content.removeprefix(codecs.BOM_UTF8)
    ensemble = document.parse(
        document.decode(content),
        name="UBJSON file" if document.is_ubjson(content) else "JSON file",
        n_iterations=n_iterations,
        stop_at_best=True,
        tree_method="auto",
    )
    used, stored = ensemble.origin.n_iterations, ensemble.origin.n_iterations_stored
    if n_iterations is None and used < stored:
        warn(
            f"The file records a best iteration, so {used} of its {stored} rounds predict. "
            f"Pass n_iterations={stored} (--n-iterations) to use all, as XGBoost's Booster does."
        )

    @cache
    def load_booster() -> Any:
        import xgboost

        return xgboost.Booster(model_file=bytearray(content))

    return ensemble, Source(scores=scores_of(load_booster, ensemble))


def read(model: Any, n_iterations: int | None) -> tuple[Ensemble, Source]:
    import xgboost

    name = type(model).__name__
    is_wrapper = is_fitted_wrapper(model, xgboost.XGBModel, xgboost.Booster, "an XGBoost")
    booster = model.get_booster() if is_wrapper else model
    try:
        content, config = bytes(booster.save_raw("ubj")), json.loads(booster.save_config())
    except xgboost.core.XGBoostError as error:
        raise InvalidModelError(f"This {name} is not fitted. Train it, then wrap it.") from error

    settings = config["learner"]["gradient_booster"]
    settings = settings.get("gbtree", settings).get("gbtree_train_param", {})
    ensemble = document.parse(
        document.decode(content),
        name=name,
        n_iterations=n_iterations,
        stop_at_best=is_wrapper,
        tree_method=settings.get("tree_method", "auto"),
    )
    outputs = replace(ensemble.outputs, methods=prediction_methods(model, "xgboost"))
    if is_wrapper:
        missing = None if model.missing is None or np.isnan(model.missing) else model.missing
        ensemble = replace(
            ensemble,
            inputs=replace(ensemble.inputs, missing_value=missing and float(np.float32(missing))),
        )
        outputs = _wrapper_outputs(model, outputs)
    ensemble = replace(ensemble, outputs=outputs)
    return ensemble, Source(scores=scores_of(lambda: booster, ensemble))


def _wrapper_outputs(model: Any, outputs: Outputs) -> Outputs:
    import xgboost

    if not isinstance(model, xgboost.XGBClassifier):
        is_ranker = isinstance(model, xgboost.XGBRanker)
        return replace(
            outputs, role="ranker" if is_ranker else "regressor", classes=(), decision="none"
        )
    classes = np.array(model.classes_)
    is_multilabel = len(classes) <= 2 and outputs.n_outputs > 1 and not outputs.predicts_class_index
    return replace(
        outputs,
        role="classifier",
        classes=(classes if len(classes) > 1 else np.arange(2),),
        decision="each_score" if is_multilabel else "largest_score",
    )


def scores_of(get_booster: Callable[[], Any], ensemble: Ensemble) -> Callable[[Any], Any]:
    missing = ensemble.inputs.missing_value

    def scores(X: Any) -> Any:
        # multi:softmax gives only the class, so its probabilities come from the margins.
        from_margins = ensemble.outputs.predicts_class_index
        result = get_booster().inplace_predict(
            X,
            iteration_range=(0, ensemble.origin.n_iterations),
            predict_type="margin" if from_margins else "value",
            missing=np.nan if missing is None else missing,
            validate_features=False,
        )
        if from_margins:
            from scipy.special import softmax

            return softmax(result, axis=1)
        return result

    return scores
