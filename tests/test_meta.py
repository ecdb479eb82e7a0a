"""DebiasedRegressor and DebiasedClassifier."""

import numpy as np
import pytest
import zoo
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import debias
from debias import DebiasedClassifier, DebiasedRegressor


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [
        DebiasedRegressor(DecisionTreeRegressor(random_state=0)),
        DebiasedClassifier(DecisionTreeClassifier(random_state=0)),
        DebiasedRegressor(
            RandomForestRegressor(4, bootstrap=False, random_state=0),
            method="alternate",
            gaps=False,
        ),
        DebiasedClassifier(
            RandomForestClassifier(4, bootstrap=False, max_features=None, random_state=0)
        ),
    ]
)
def test_scikit_learns_checks(estimator, check, monkeypatch):
    # An old OpenBLAS takes a new processor for a Prescott. On seeing that name, scikit-learn 1.3's
    # helper refuses to memory-map any estimator, and its pickle check fails before it starts.
    monkeypatch.setattr("sklearn.utils._testing.threadpool_info", list, raising=False)
    check(estimator)


@pytest.mark.parametrize("gaps", [True, False])
@pytest.mark.parametrize("family", ["forest", "xgboost", "lightgbm"])
def test_it_is_fit_and_then_wrap(family, gaps):
    model, X_train, X = zoo.fit(family, "multiclass")
    _, y = zoo.make_table(0, task="multiclass")
    found = DebiasedClassifier(model, gaps=gaps).fit(X_train, y).predict_proba(X)
    expected = debias.wrap(model, X_train if gaps else None).predict_proba(X)
    np.testing.assert_array_equal(found, expected)


def test_rows_of_zero_weight_do_not_narrow_a_gap():
    model = DebiasedRegressor(DecisionTreeRegressor())
    model.fit([[1], [2], [5]], [0, 0, 1], sample_weight=[1, 0, 1])
    assert model.predict([[2]]) == pytest.approx([0.25])


def test_cross_validation_refits_and_searches_reach_both_levels():
    X, y = zoo.make_table(0)
    model = DebiasedRegressor(DecisionTreeRegressor(random_state=0))
    assert abs(cross_val_predict(model, X, y) - y).mean() > 0.1
    grid = {"method": ["branches", "native"], "estimator__max_depth": [1, 6]}
    assert len(set(GridSearchCV(model, grid).fit(X, y).cv_results_["mean_test_score"])) >= 3


def test_a_pipelines_rows_of_zero_weight_do_not_narrow_a_gap():
    steps = [("scale", StandardScaler()), ("t", DecisionTreeRegressor())]
    rows, y, weights = [[0], [4], [10]], [0, 0, 1], [1, 0, 1]
    model = DebiasedRegressor(Pipeline(steps))
    assert model.fit(rows, y, t__sample_weight=weights).predict([[5]]) == pytest.approx([0.5])
    assert model.fit(rows, y, scale__sample_weight=weights).predict([[5]]) == pytest.approx([1 / 6])


@pytest.mark.parametrize("family", ["lightgbm", "histogram", "xgboost"])
def test_zero_weights_follow_the_rule_of_wrap(family):
    (X_train, y), (X, _) = zoo.make_table(0), zoo.make_table(0, fresh=True)
    weights = np.arange(len(y)) % 3
    model = DebiasedRegressor(zoo.FAMILIES[family].make("regression")).fit(X_train, y, weights)
    wrapped = debias.wrap(model.estimator_, X_train, train_weight=weights)
    np.testing.assert_array_equal(model.predict(X), wrapped.predict(X))
    if family != "xgboost":  # the other two bin and count rows of zero weight
        unweighted = debias.wrap(model.estimator_, X_train)
        np.testing.assert_array_equal(model.predict(X), unweighted.predict(X))
