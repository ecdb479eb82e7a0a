"""scikit-learn's tree estimators. It takes a second to import, so that waits for one of them."""

from importlib import import_module
from typing import Any

from debias.adapters.adapter import Adapter

_SPLITTERS = ("GroupKFold", "KFold", "StratifiedKFold", "TimeSeriesSplit")
# skops trusts these itself only beside a recent scikit-learn.
_LINKS = "HalfLogitLink IdentityLink Interval LogLink LogitLink MultinomialLogit"
_LOSSES = (
    "AbsoluteError ExponentialLoss HalfBinomialLoss HalfGammaLoss HalfMultinomialLoss "
    "HalfPoissonLoss HalfSquaredError HuberLoss PinballLoss"
)
_OLD_LOSSES = (
    "BinomialDeviance ExponentialLoss HuberLossFunction LeastAbsoluteError LeastSquaresError "
    "MultinomialDeviance QuantileLossFunction"
)


def _estimators() -> Any:
    return import_module("debias.adapters.sklearn.estimators")


ADAPTER = Adapter(
    "sklearn",
    lambda model, n_iterations: _estimators().read(model, n_iterations),
    lambda model: _estimators().is_tree_model(model),
    mlflow_key="pickled_model",
    trusted_types=(
        *(f"sklearn._loss.link.{link}" for link in _LINKS.split()),
        *(f"sklearn._loss.loss.{loss}" for loss in _LOSSES.split()),
        *(f"sklearn.ensemble._gb_losses.{loss}" for loss in _OLD_LOSSES.split()),
        "sklearn.calibration._CalibratedClassifier",
        "sklearn.calibration._SigmoidCalibration",
        "sklearn.ensemble._hist_gradient_boosting.binning._BinMapper",
        "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
        "sklearn.metrics._scorer._PassthroughScorer",
        *(f"sklearn.model_selection._split.{splitter}" for splitter in _SPLITTERS),
        "sklearn.tree._tree.Tree",
        "sklearn.utils._bunch.Bunch",
        "sklearn.utils.validation.check_array",
    ),
)
