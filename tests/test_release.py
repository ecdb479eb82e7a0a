"""A user's program against the release 5e57f94. It must keep passing as it stands.

That release wrote everything in `fixtures/released_program`. Later ones may add to it.
"""

import inspect
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import debias

RECORDED = Path(__file__).with_name("fixtures") / "released_program"
WRAP = "method=None, thresholds='auto', n_iterations=None"
TRUST = "check_train=True, allow_pickle=False"
META = "estimator, *, method='branches', gaps=True, thresholds='auto', n_jobs=None"
SIGNATURES = {
    "debias.wrap": f"model, X_train=None, *, {WRAP}, n_jobs=None, {TRUST}",
    "debias.load": "path, *, n_jobs=None",
    "debias.audit": "model, X, y=None, X_train=None, *, cutoffs=None, groups=None, keep=None, "
    f"max_flip_rate=None, max_change=None, seed=0, progress=True, {WRAP}, n_jobs=None, {TRUST}",
    "debias.export": "patched, path, *, format=None, verify_on=None",
    "debias.DebiasedRegressor": META,
    "debias.DebiasedClassifier": META,
    "debias.dask.score": "patched, frame, *, keep=(), with_original=False",
    "debias.dask.wrap": f"model, X_train, *, {WRAP}, {TRUST}",
    "debias.spark.score": "patched, frame, *, keep=(), with_original=False",
    "debias.spark.wrap": f"model, X_train, *, {WRAP}, {TRUST}",
}
SHARED_FLAGS = (
    "--train --method --thresholds --n-iterations --n-jobs --check-train --no-check-train "
    "--allow-pickle --delimiter --decimal --encoding --header --no-header --missing --ignore "
    "--keep-blank-rows -h --help"
)
FLAGS = {
    "inspect": "",
    "score": "-o --output --keep --with-original --format --raw-text --overwrite --resume "
    "--scheduler",
    "audit": "--target --cutoff --group -o --output --rows --keep --max-flip-rate --max-change "
    "--seed",
    "patch": "-o --output --verify-on",
}
# Their values depend on the machine, or are text for people.
FREE_VALUES = {"versions", "debias", "sentence", "max_difference", "model_sha256", "parts/sha256"}


@pytest.fixture
def folder(monkeypatch, tmp_path):
    for name in ("model.json", "train.csv", "new.csv"):
        shutil.copy(RECORDED / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def assert_holds(found, recorded, path=""):
    """Every recorded key is there, with its recorded value."""
    if path.endswith(tuple(f"/{key}" for key in FREE_VALUES)):
        assert type(found) is type(recorded), path
    elif isinstance(recorded, dict):
        for key, value in recorded.items():
            assert_holds(found[key], value, f"{path}/{key}")
    elif isinstance(recorded, list):
        for ours, theirs in zip(found, recorded, strict=True):
            assert_holds(ours, theirs, path)
    elif isinstance(recorded, float):
        assert found == pytest.approx(recorded, rel=1e-6), path
    else:
        assert found == recorded, path


def assert_same_table(found, recorded):
    tables = (pd.read_csv(path, dtype={"id": str}) for path in (found, RECORDED / recorded))
    pd.testing.assert_frame_equal(*tables, rtol=1e-6)


@pytest.mark.parametrize("name", SIGNATURES)
def test_arguments(name, needs):
    module, _, attribute = name.rpartition(".")
    try:
        found = inspect.signature(getattr(import_module(module), attribute)).parameters
    except ImportError as error:
        needs(False, str(error))
    released = inspect.signature(eval(f"lambda {SIGNATURES[name]}: None")).parameters
    for place, parameter in enumerate(released.values()):
        assert found[parameter.name].default == parameter.default
        assert parameter.kind is parameter.KEYWORD_ONLY or list(found)[place] == parameter.name
    assert all(found[new].default is not inspect.Parameter.empty for new in found - released.keys())


def test_errors_and_warnings(folder):
    assert issubclass(debias.DebiasError, ValueError)
    for name in ("DataError", "InvalidModelError", "ParityError", "UnsupportedModelError"):
        assert issubclass(getattr(debias, name), debias.DebiasError)
    assert issubclass(debias.DebiasWarning, UserWarning)
    with warnings.catch_warnings():
        warnings.simplefilter("error", debias.DebiasWarning)
        with pytest.raises(debias.DebiasWarning):
            debias.wrap("model.json")
    assert isinstance(debias.__version__, str)


@pytest.mark.parametrize(
    "around", [lambda tree: tree, lambda t: make_pipeline(StandardScaler(), t)]
)
def test_the_patched_model(around):
    X, middle = pd.DataFrame({"income": [60, 80]}), pd.DataFrame({"income": [75]})
    patched = debias.wrap(around(DecisionTreeClassifier()).fit(X, ["no", "yes"]), X)
    for model in (patched, pickle.loads(pickle.dumps(patched))):
        assert isinstance(model, debias.PatchedModel)
        assert (model.method, model.n_features_in_) == ("branches", 1)
        assert (list(model.classes_), list(model.feature_names_in_)) == (["no", "yes"], ["income"])
        assert model.predict(middle).tolist() == ["yes"]
        assert model.predict_proba(middle).tolist() == [[0.25, 0.75]]
        np.testing.assert_allclose(model.predict_log_proba(middle), np.log([[0.25, 0.75]]))
        assert model.fit(X, ["yes", "no"]).score(middle, ["yes"]) == 1

    explained = patched.explain({"income": 75})
    assert (explained.original, explained.patched) == ((0, 1), (0.25, 0.75))
    assert (explained.original_sum, explained.patched_sum) == ((0, 1), (0.25, 0.75))
    assert explained.formula == explained.to_dict()["formula"] == "sum"
    (fork,) = explained.forks
    assert (fork.path, [leaf.weight for leaf in fork.leaves]) == ((), [0.25, 0.75])


def test_the_meta_estimators():
    regressor = debias.DebiasedRegressor(DecisionTreeRegressor()).fit([[60], [80]], [0, 1])
    assert regressor.predict([[75]]) == regressor.patched_.predict([[75]]) == 0.75
    assert regressor.estimator_.predict([[75]]) == 1
    classifier = debias.DebiasedClassifier(DecisionTreeClassifier(), gaps=False)
    assert classifier.fit([[60], [80]], [0, 1]).predict_proba([[70]]).tolist() == [[0.5, 0.5]]


def test_saving_loading_and_exporting(folder):
    X_train, X = pd.read_csv("train.csv"), pd.read_csv("new.csv")
    debias.wrap("model.json", X_train).save("model.debias")
    patched = debias.load("model.debias", n_jobs=2)
    recorded = pd.read_csv(RECORDED / "scores" / "part-00000.csv")["proba_1"]
    np.testing.assert_allclose(patched.predict(X), recorded, rtol=1e-6)
    margins = patched.predict(X, output_margin=True, base_margin=np.zeros(len(X)))
    assert margins.shape == (len(X),)

    operators = debias.wrap(patched, method="operators")
    for name in ("xgboost-json", "xgboost-ubj", "onnx", "treelite"):
        report = debias.export(operators, "exported", format=name, verify_on=X)
        assert isinstance(report, debias.ExportReport)
        assert (report.format, report.n_trees) == (name, 8)
        assert report.n_rows > len(X)
        assert report.largest_difference < 1e-5
        assert 0 < report.mean_from_branches < report.largest_from_branches
        assert str(report) == "\n".join(report.lines)


def test_the_audit_in_python(folder):
    X_train, X = pd.read_csv("train.csv"), pd.read_csv("new.csv")
    limits = {"max_flip_rate": 0.5, "max_change": 0.9}
    report = debias.audit(
        "model.json", X, "default", X_train, cutoffs=0.5, groups="region", keep="id", **limits
    )
    assert isinstance(report, debias.AuditReport)
    recorded = json.loads((RECORDED / "audit.json").read_text())
    assert report.to_dict()["identity"].keys() >= recorded.pop("identity").keys()
    assert_holds(report.to_dict(), recorded)
    assert report.rows().column_names == list(pd.read_csv(RECORDED / "changed.csv"))
    for name in ("audit.html", "audit.json", "audit.txt"):
        report.save(name)
        assert "affected" in Path(name).read_text("utf-8")


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command, cli):
    listed = cli(command, "--help").out.replace(",", " ").split()
    assert set(f"{SHARED_FLAGS} {FLAGS[command]}".split()) <= set(listed)
    assert cli("--version").out.startswith("debias ")


def test_the_commands(folder, cli):
    def run(line):
        assert cli(*line.split(), "--train", "train.csv").code == 0

    run("inspect model.json")
    run("patch model.json -o model.debias --verify-on new.csv")
    run("score model.json new.csv --keep id --with-original -o scores/")
    run(
        "audit model.json new.csv --target default --cutoff 0.5 --group region --max-flip-rate 0.5 "
        "--max-change 0.9 --rows changed.csv --keep id -o audit.json"
    )
    for name in ("scores/part-00000.csv", "changed.csv"):
        assert_same_table(name, name)
    for name in ("scores/_manifest.json", "audit.json"):
        assert_holds(*(json.loads(path.read_text()) for path in (Path(name), RECORDED / name)))


@pytest.mark.parametrize(
    ("tree", "y", "columns"),
    [
        (DecisionTreeRegressor(), [0, 1], "prediction"),
        (DecisionTreeRegressor(), [[0, 1], [1, 0]], "prediction_0,prediction_1"),
        (DecisionTreeClassifier(), ["no", "yes"], "prediction,proba_no,proba_yes"),
        (
            DecisionTreeClassifier(),
            [[0, 5], [1, 7]],
            "prediction_0,prediction_1,proba_0_0,proba_0_1,proba_1_5,proba_1_7",
        ),
    ],
)
def test_output_columns(tree, y, columns, folder, cli):
    Path("model.pkl").write_bytes(pickle.dumps(tree.fit(pd.DataFrame({"age": [1, 3]}), y)))
    out = cli("score", "model.pkl", "new.csv", "-o", "-", "--allow-pickle").out
    assert out.splitlines()[0] == columns


class Interrupts:
    def __reduce__(self):
        return signal.raise_signal, (signal.SIGINT,)


def test_exit_codes(folder, cli, monkeypatch):
    audit = ("audit", "model.json", "new.csv", "--train", "train.csv")
    assert cli(*audit, "--max-change", 0).code == 1
    assert cli("audit", "model.json", "absent.csv").code == 2

    model = DecisionTreeRegressor().fit(pd.DataFrame({"age": [1, 3]}), [0, 1])
    model.predict = np.negative  # which its tree does not show
    Path("model.pkl").write_bytes(pickle.dumps(model))
    assert cli("audit", "model.pkl", "new.csv", "--allow-pickle").code == 3

    Path("interrupts.pkl").write_bytes(pickle.dumps(Interrupts()))
    assert cli("inspect", "interrupts.pkl", "--allow-pickle").code == 130

    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "debias", "score", "model.json", "new.csv", "-o", "-"]
    assert subprocess.run(command, stdout=writing).returncode == 141
    os.close(writing)

    monkeypatch.setattr(np, "unique", None)
    assert cli(*audit).code == 4
