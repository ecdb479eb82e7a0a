"""Every caller asks the model for its columns, targets and parts, so they all agree."""

import pickle
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import shop
import sklearn
import zoo
from releases import has
from sklearn import compose, ensemble, model_selection, multiclass, multioutput
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import debias
from debias.compat import FixedThresholdClassifier
from debias.scoring.batch import Scorer

X_TRAIN, Y = zoo.make_table(0, missing=0.1)
X, _ = zoo.make_table(0, missing=0.1, fresh=True)
TWO = np.column_stack([Y, Y**2])
FLAGS = (TWO > 0.5).astype(int)
REGRESSOR = DecisionTreeRegressor(max_depth=4, random_state=0)
CLASSIFIER = DecisionTreeClassifier(max_depth=4, random_state=0)
XGBOOST = zoo.FAMILIES["xgboost"].make("binary")


def searched(model):
    return model_selection.GridSearchCV(model, {}, cv=2)


SHAPES = {
    "search of several regressions": (searched(multioutput.MultiOutputRegressor(REGRESSOR)), TWO),
    "search of several classes": (searched(multioutput.MultiOutputClassifier(CLASSIFIER)), FLAGS),
    "search of labels": (searched(multiclass.OneVsRestClassifier(CLASSIFIER)), FLAGS),
    "pipeline of several regressions": (make_pipeline(StandardScaler(), REGRESSOR), TWO),
    "pipeline of labels": (make_pipeline(StandardScaler(), XGBOOST), FLAGS),
    "transformed targets": (compose.TransformedTargetRegressor(REGRESSOR), TWO),
    "stack of labels": (
        ensemble.StackingClassifier([("a", CLASSIFIER)], CLASSIFIER, cv=2),
        FLAGS,
    ),
    "one against one": (
        make_pipeline(SimpleImputer(), multiclass.OneVsOneClassifier(CLASSIFIER)),
        FLAGS.sum(axis=1),
    ),
    "indicators": (
        make_pipeline(
            SimpleImputer(add_indicator=True),
            compose.make_column_transformer((StandardScaler(), [0]), remainder="passthrough"),
            REGRESSOR,
        ),
        Y,
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_the_command_the_audit_and_an_empty_table_agree_with_predict(name, cli, tmp_path):
    model, y = SHAPES[name]
    patched = debias.wrap(model := clone(model).fit(X_TRAIN, y))
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(model))
    X.to_parquet(tmp_path / "rows.parquet")
    arguments = tmp_path / "model.pkl", tmp_path / "rows.parquet", "--allow-pickle"
    assert cli("score", *arguments, "-o", tmp_path / "out.parquet").code == 0
    written = pd.read_parquet(tmp_path / "out.parquet")
    np.testing.assert_array_equal(written.filter(like="prediction").squeeze(), patched.predict(X))
    if hasattr(model, "predict_proba"):
        np.testing.assert_array_equal(written.filter(like="proba"), zoo.scores(patched, X))
    assert debias.audit(model, X).to_dict()["parity"]["status"] == "pass"

    for method in ("predict", "predict_proba", "decision_function"):
        if hasattr(model, method):
            expected = np.shape(getattr(model, method)(X))
            found = np.shape(getattr(patched, method)(X[:0]))
            assert found == tuple(0 if size == len(X) else size for size in expected)


@pytest.mark.parametrize("model", [REGRESSOR, make_pipeline(StandardScaler(), REGRESSOR)])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_frames_take_the_spellings_that_files_do(model, frame):
    patched = debias.wrap(clone(model).fit(X_TRAIN, Y), frame(X_TRAIN.rename(columns=str.title)))
    expected = patched.predict(X)
    for spelled in (X.rename(columns=str.upper), X.assign(AGE=0).iloc[:, ::-1]):
        np.testing.assert_array_equal(patched.predict(frame(spelled)), expected)
    with pytest.raises(debias.DataError, match="unclear which of 'Age', 'AGE' is 'age'"):
        patched.predict(frame(X.rename(columns={"age": "Age"}).assign(AGE=0)))


def test_a_dropped_column_does_not_stand_in_for_a_needed_one():
    rows = X_TRAIN.assign(AGE=0)
    steps = compose.make_column_transformer(("passthrough", ["age"])), clone(REGRESSOR)
    with pytest.raises(debias.DataError, match="'age' is missing"):
        debias.wrap(make_pipeline(*steps).fit(rows, Y)).predict(rows.drop(columns="age"))


def test_each_text_column_keeps_its_own_null():
    rows = pd.DataFrame({"a": ["x", None, "x"], "b": ["x", "x", np.nan]}, dtype=object)
    model = make_pipeline(OneHotEncoder(), clone(REGRESSOR)).fit(rows, [0, 1, 2])
    table = pa.table({"a": ["x", None, "x"], "b": ["x", "x", None]})
    assert debias.wrap(model).predict(table).tolist() == [0, 1, 2]


def test_keywords_of_predict_reach_the_trees():
    pipeline = make_pipeline(StandardScaler(), clone(XGBOOST)).fit(X_TRAIN, FLAGS[:, 0])
    found = debias.wrap(pipeline, method="native").predict(X, output_margin=True)
    zoo.assert_close(found, pipeline.predict(X, output_margin=True))

    model = debias.DebiasedRegressor(zoo.FAMILIES["xgboost"].make("regression"), method="native")
    margin = np.arange(len(X), dtype=float)
    found = model.fit(X_TRAIN, Y).predict(X, base_margin=margin)
    zoo.assert_close(found, model.estimator_.predict(X, base_margin=margin))


def test_metadata_is_routed_as_in_the_source():
    weights, y = np.arange(len(X_TRAIN)), FLAGS[:, 0]
    with sklearn.config_context(enable_metadata_routing=True):
        final = clone(XGBOOST).set_score_request(sample_weight=True)
        final.set_predict_request(output_margin=True)
        model = make_pipeline(FunctionTransformer(), final).fit(X_TRAIN, y)
        expected = model.score(X_TRAIN, y, sample_weight=weights)
        assert expected != model.score(X_TRAIN, y)
        patched = debias.wrap(model, X_TRAIN)
        for same in (patched, pickle.loads(pickle.dumps(patched))):
            assert same.score(X_TRAIN, y, sample_weight=weights) == expected
            margins = same.predict(X_TRAIN, output_margin=True)
            zoo.assert_close(margins, model.predict(X_TRAIN, output_margin=True))


@pytest.mark.parametrize("refit_on", [X, X[["age", "rate"]]], ids=["same columns", "others"])
@pytest.mark.parametrize("model", [REGRESSOR, make_pipeline(StandardScaler(), REGRESSOR)])
def test_an_audit_says_that_the_source_was_refitted(model, refit_on):
    patched = debias.wrap(model := clone(model).fit(X_TRAIN, Y))
    before = debias.audit(patched, X).to_dict()
    model.fit(refit_on, -Y)
    with pytest.warns(debias.DebiasWarning, match="source model has changed"):
        after = debias.audit(patched, X).to_dict()
    assert after["parity"]["status"] == "not run"
    assert "wrap it again" in after["parity"]["reason"]
    assert after["summary"] == before["summary"]


CALLS = []
THRESHOLDED = [partial(FixedThresholdClassifier, threshold=0.3)] if has(sklearn="1.5") else []


def counted(X):
    CALLS.append(len(X))
    return X


@pytest.mark.parametrize(
    "around",
    [lambda m: m, searched, *THRESHOLDED],
)
@pytest.mark.parametrize(
    "final", [CLASSIFIER, ensemble.VotingClassifier([("a", CLASSIFIER), ("b", XGBOOST)])]
)
def test_a_pipelines_transformers_run_once_for_a_batch(around, final):
    final = clone(final)
    final = final.set_params(voting="soft") if hasattr(final, "voting") else final
    model = around(make_pipeline(FunctionTransformer(counted), final)).fit(X_TRAIN, FLAGS[:, 0])
    CALLS.clear()
    patched = debias.wrap(model, X_TRAIN)
    scores = Scorer(patched, [], with_original=True, n_jobs=None).scores(pa.table(X[:70]))
    # The last three are samples, which show that a row's result is its own.
    assert [len(X_TRAIN), 70, 35, 1, 1] == CALLS
    np.testing.assert_array_equal(scores["prediction"], patched.predict(X[:70]))
    zoo.assert_close(scores["original_proba_1"], model.predict_proba(X[:70])[:, 1], 1e-5)


class Doubling(Pipeline):
    def predict(self, X):
        return 2 * super().predict(X)


def test_a_composite_with_its_own_predict_keeps_it():
    model = Doubling([("scale", StandardScaler()), ("tree", clone(REGRESSOR))]).fit(X_TRAIN, Y)
    scores = Scorer(debias.wrap(model), [], with_original=True, n_jobs=None).scores(pa.table(X))
    zoo.assert_close(scores["original_prediction"], model.predict(X))


LISTED = {
    *("predict", "predict_proba", "predict_log_proba", "decision_function", "score"),
    *("method", "compile", "save", "explain", "contributions", "steps", "named_steps"),
    *("classes_", "n_features_in_", "feature_names_in_"),
    *("fit", "get_params", "set_params", "get_metadata_routing"),
}


@pytest.mark.parametrize("kind", ["named", "classifier", "pipeline"])
def test_users_see_only_what_the_reference_lists(kind):
    names = {name for name in dir(shop.patched(kind)) if not name.startswith("_")}
    assert {name for name in names if not re.fullmatch(r"set_\w+_request", name)} <= LISTED
    reference = (Path(__file__).parents[2] / "docs" / "api.md").read_text("utf-8")
    assert [name for name in LISTED if not re.search(rf"[`.]{name}\b", reference)] == []
