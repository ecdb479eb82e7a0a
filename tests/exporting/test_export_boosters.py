"""What carries over into XGBoost's and LightGBM's own formats."""

import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
import treelite
import xgboost
import zoo
from releases import has, since

import debias

X, SIGNAL = zoo.make_table(0, missing=0.1)
FRESH, FRESH_SIGNAL = zoo.make_table(0, missing=0.1, fresh=True)
TARGETS = {
    "real": SIGNAL,
    "positive": np.exp(SIGNAL / 2),
    "binary": (SIGNAL > 0).astype(int),
    "classes": np.digitize(SIGNAL, [-0.5, 0.5]),
    "several": np.column_stack([SIGNAL, SIGNAL**2]),
    "labels": np.column_stack([SIGNAL > 0, SIGNAL > 1]).astype(int),
}


def export_everywhere(booster, folder, *names):
    """`export` holds each file to the patched model itself, on FRESH too."""
    patched = debias.wrap(booster, X, method="operators")
    for name in (*names, "m.onnx", "m.tl"):
        report = debias.export(patched, folder / name, verify_on=FRESH)
        assert report.n_rows > len(FRESH)
    return patched


@pytest.mark.parametrize(
    ("target", "parameters"),
    [
        ("positive", {"objective": "reg:tweedie", "tweedie_variance_power": 1.2}),
        ("real", {"objective": "reg:pseudohubererror", "huber_slope": 2}),
        ("binary", {"objective": "binary:hinge"}),
        ("binary", {"objective": "binary:logitraw"}),
        ("classes", {"objective": "multi:softmax", "num_class": 3}),
        ("labels", {"objective": "binary:logistic"}),
        ("several", {}),
        ("several", {"multi_strategy": "multi_output_tree"}),
        (
            "classes",
            {"objective": "multi:softprob", "num_class": 3, "multi_strategy": "multi_output_tree"},
        ),
    ],
)
def test_xgboost_objectives(tmp_path, target, parameters):
    booster = xgboost.train({"max_depth": 3} | parameters, xgboost.DMatrix(X, TARGETS[target]), 3)
    patched = export_everywhere(booster, tmp_path, "m.json", "m.ubj")
    served = xgboost.Booster(model_file=tmp_path / "m.json")
    zoo.assert_close(served.predict(xgboost.DMatrix(FRESH)), patched.predict(FRESH))
    before, after = (json.loads(b.save_raw("json"))["learner"] for b in (booster, served))
    for key in ("objective", "feature_names", "feature_types", "learner_model_param"):
        assert after[key] == before[key]


@since(xgboost="2.0")
def test_xgboost_quantiles_keep_their_order(tmp_path):
    parameters = {"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5, 0.55]}
    booster = xgboost.train(parameters, xgboost.DMatrix(X, SIGNAL), 4)
    patched = debias.wrap(booster, X, method="operators")
    debias.export(patched, tmp_path / "m.onnx", verify_on=FRESH)
    debias.export(patched, tmp_path / "m.ubj")
    served = xgboost.Booster(model_file=tmp_path / "m.ubj")
    zoo.assert_close(served.inplace_predict(FRESH), patched.predict(FRESH))


@pytest.mark.parametrize(
    ("target", "parameters"),
    [
        ("positive", {"objective": "regression", "reg_sqrt": True}),
        ("positive", {"objective": "poisson", "monotone_constraints": [1, 0, 0, 0]}),
        ("binary", {"objective": "binary", "sigmoid": 0.7}),
        ("binary", {"objective": "cross_entropy_lambda"}),
        ("classes", {"objective": "multiclassova", "num_class": 3, "sigmoid": 2}),
        ("real", {"objective": lambda margin, data: (margin - data.label, np.ones(len(margin)))}),
        ("real", {"objective": "regression", "min_data_in_leaf": 100}),  # one leaf
    ],
)
def test_lightgbm_objectives(tmp_path, target, parameters):
    if callable(parameters["objective"]) and not has(lightgbm="4.0"):
        pytest.skip("LightGBM takes a custom objective in another way.")
    small = {"verbose": -1, "min_data_in_leaf": 5, "num_leaves": 6}
    booster = lightgbm.train(small | parameters, lightgbm.Dataset(X, TARGETS[target]), 3)
    patched = export_everywhere(booster, tmp_path, "m.txt")
    served = lightgbm.Booster(model_file=tmp_path / "m.txt")
    for raw_score in (False, True):
        expected = patched.predict(FRESH, raw_score=raw_score)
        zoo.assert_close(served.predict(FRESH, raw_score=raw_score), expected)
    before, after = booster.dump_model(), served.dump_model()
    for key in ("objective", "feature_names", "feature_infos", "monotone_constraints"):
        assert after.get(key) == before.get(key)


def test_nan_keeps_its_side_where_a_lightgbm_gap_holds_zero(tmp_path):
    rows = np.repeat([[-1.0], [3.0]], 10, axis=0)
    model = zoo.FAMILIES["lightgbm"].make("regression").fit(rows, rows[:, 0])
    debias.export(debias.wrap(model, rows, method="right"), tmp_path / "m.txt")
    served = lightgbm.Booster(model_file=tmp_path / "m.txt").predict([[np.nan], [0.0]])
    zoo.assert_close(served, model.predict([[np.nan], [3.0]]))


@pytest.fixture(scope="module")
def stopped_xgboost():
    model = xgboost.XGBRegressor(n_estimators=60, learning_rate=0.7, early_stopping_rounds=4)
    model.fit(X, SIGNAL, eval_set=[(FRESH, FRESH_SIGNAL)], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    return model


@since(xgboost="2.0")
@pytest.mark.parametrize("name", ["m.json", "m.ubj"])
@pytest.mark.parametrize(
    ("source", "booster_gives", "wrapper_gives"),
    [
        ("wrapper", "best", "best"),
        ("file", "best", "best"),
        ("booster", "all", "best"),  # as the source's own file would
        ("wrapper, all rounds", "all", "all"),
        ("booster, one round", "first", "first"),
    ],
)
def test_early_stopped_xgboost(
    stopped_xgboost, tmp_path, name, source, booster_gives, wrapper_gives
):
    model, booster = stopped_xgboost, stopped_xgboost.get_booster()
    rounds = {"first": 1, "best": model.best_iteration + 1, "all": booster.num_boosted_rounds()}
    model.save_model(tmp_path / "source.json")
    given, n_iterations = {
        "wrapper": (model, None),
        "file": (tmp_path / "source.json", None),
        "booster": (booster, None),
        "wrapper, all rounds": (model, rounds["all"]),
        "booster, one round": (booster, 1),
    }[source]
    patched = debias.wrap(given, X, method="operators", n_iterations=n_iterations)
    debias.export(patched, tmp_path / name)

    def expected(which):
        return debias.wrap(booster, X, method="operators", n_iterations=rounds[which]).predict(
            FRESH
        )

    served = xgboost.XGBRegressor()
    served.load_model(tmp_path / name)
    zoo.assert_close(served.predict(FRESH), expected(wrapper_gives))
    zoo.assert_close(served.get_booster().inplace_predict(FRESH), expected(booster_gives))
    if wrapper_gives == "best":
        assert served.best_iteration == model.best_iteration


@pytest.mark.parametrize("source", ["wrapper", "booster"])
def test_early_stopped_lightgbm(tmp_path, source):
    parameters = {"objective": "l2", "learning_rate": 0.9, "verbose": -1, "min_child_samples": 3}
    stopping = [lightgbm.early_stopping(4, verbose=False)]
    model = lightgbm.train(
        parameters,
        lightgbm.Dataset(X, SIGNAL),
        valid_sets=[lightgbm.Dataset(FRESH, FRESH_SIGNAL)],
        callbacks=stopping,
        keep_training_booster=True,
    )
    best = model.best_iteration
    assert best < model.num_trees()
    if source == "wrapper":
        model = lightgbm.LGBMRegressor(**parameters)
        model.fit(X, SIGNAL, eval_set=[(FRESH, FRESH_SIGNAL)], callbacks=stopping)
    patched = debias.wrap(model, X, method="operators")
    debias.export(patched, tmp_path / "m.txt")
    served = lightgbm.Booster(model_file=tmp_path / "m.txt")
    assert served.num_trees() == 2 * best
    zoo.assert_close(served.predict(X), model.predict(X))
    zoo.assert_close(served.predict(FRESH), patched.predict(FRESH))


@since(xgboost="3.1")
@pytest.mark.parametrize("name", ["m.json", "m.ubj"])
def test_xgboost_names_labels_and_attributes_stay_text(tmp_path, name):
    codes = np.arange(60) % 3
    frame = pd.DataFrame(
        {
            'größe "net"\t\\': np.arange(60) % 4 * 2,
            "code": pd.Categorical.from_codes(codes, np.array([200, 7, 30], np.uint8)),
            "city": pd.Categorical.from_codes(np.arange(60) % 2, ['a"b', "c\nd"]),
        }
    )
    model = xgboost.XGBClassifier(
        n_estimators=3, enable_categorical=True, tree_method="hist", min_child_weight=0
    )
    model.fit(frame, (codes == 1) | (frame.iloc[:, 0] > 4))
    model.get_booster().set_attr(owner='"},\nø')
    patched = debias.wrap(model, frame, method="operators")
    debias.export(patched, tmp_path / name)

    served = xgboost.XGBClassifier(enable_categorical=True)
    served.load_model(tmp_path / name)
    assert served.feature_names_in_.tolist() == frame.columns.tolist()
    assert served.get_booster().attr("owner") == '"},\nø'
    frame["code"] = frame["code"].cat.reorder_categories(np.array([7, 30, 200], np.uint8))
    frame.iloc[:, 0] += 1
    zoo.assert_close(served.predict_proba(frame), patched.predict_proba(frame))


def test_feature_contributions_add_up_to_the_corrected_prediction(tmp_path):
    patched = debias.wrap(zoo.fit("xgboost", missing=0.1)[0], X, method="operators")
    debias.export(patched, tmp_path / "m.json")
    served = xgboost.Booster(model_file=tmp_path / "m.json")
    contributions = served.predict(xgboost.DMatrix(FRESH), pred_contribs=True)
    zoo.assert_close(contributions.sum(axis=1), patched.predict(FRESH))

    patched = debias.wrap(zoo.fit("lightgbm", missing=0.1)[0], X, method="operators")
    debias.export(patched, tmp_path / "m.txt")
    served = lightgbm.Booster(model_file=tmp_path / "m.txt")
    zoo.assert_close(served.predict(FRESH, pred_contrib=True).sum(axis=1), patched.predict(FRESH))


@pytest.mark.parametrize(
    ("family", "name", "load"),
    [
        ("xgboost", "m.json", treelite.frontend.load_xgboost_model),
        ("xgboost forest", "m.ubj", treelite.frontend.load_xgboost_model),
        ("lightgbm", "m.txt", treelite.frontend.load_lightgbm_model),
    ],
)
def test_a_third_partys_parser_reads_the_exports(tmp_path, family, name, load):
    model, rows, fresh = zoo.fit(family, "multiclass", missing=0.1)
    patched = debias.wrap(model, rows, method="operators")
    debias.export(patched, tmp_path / name)
    given = fresh.to_numpy(np.float32 if "xgboost" in family else np.float64)
    served = treelite.gtil.predict(load(tmp_path / name), given)[:, 0]
    zoo.assert_close(served, patched.predict_proba(given), 1e-5)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("xgb0_legacy_agaricus.bin", "m.onnx"),
        ("xgb14_toy_categorical.json", "m.ubj"),
        ("xgb16_best_iteration.json", "m.json"),
        ("xgb32_categorical.json", "m.json"),
        ("lgb2_dart_breast_cancer.txt", "m.txt"),
        ("lgb3_poisson.txt", "m.txt"),
    ],
)
def test_published_models_give_their_publishers_values(
    request, shared_data, tmp_path, source, name
):
    if not has(xgboost="3.2") and "xgb32" in request.node.name:
        pytest.skip("The runtime is older than the model.")
    source = shared_data / "models" / source
    rows = np.genfromtxt(source.with_suffix(".input.csv"), delimiter=",")
    expected = np.genfromtxt(source.with_suffix(".expected.csv"), delimiter=",")
    debias.export(debias.wrap(source, method="native"), path := tmp_path / name, verify_on=rows)
    zoo.assert_close(np.ravel(serve(path, rows)), expected, 1e-5)


def serve(path, rows):
    if path.suffix == ".txt":
        return lightgbm.Booster(model_file=path).predict(rows)
    if path.suffix == ".onnx":
        import onnxruntime

        outputs = onnxruntime.InferenceSession(path).run(None, {"X": rows.astype(np.float32)})
        return outputs[-1][:, -1]
    return xgboost.Booster(model_file=path).inplace_predict(rows, validate_features=False)


def test_lightgbm_gaps_that_reach_into_its_band_around_zero(tmp_path):
    rows = np.repeat([[-1e-30], [0.0], [1e-30]], 10, axis=0)
    model = zoo.FAMILIES["lightgbm"].make("regression").fit(rows, np.sign(rows[:, 0]))
    patched = debias.wrap(model, rows, method="operators")
    debias.export(patched, tmp_path / "m.txt")
    fresh = np.arange(-2, 3)[:, None] * 0.5e-30
    served = lightgbm.Booster(model_file=tmp_path / "m.txt")
    zoo.assert_close(served.predict(fresh), patched.predict(fresh))


@since(xgboost="3.0")
def test_float32_sums_behind_a_steep_link_warn_with_the_measured_difference(tmp_path):
    model = xgboost.XGBRegressor(objective="reg:gamma", n_estimators=200, max_depth=1)
    patched = debias.wrap(model.fit(X, 1e15 * TARGETS["positive"]), X, method="operators")
    with pytest.warns(debias.DebiasWarning, match="rounds its sums to float32, which moves"):
        debias.export(patched, tmp_path / "m.ubj")
