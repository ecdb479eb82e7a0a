"""A model whose rivals show its training rows is not written, unless the user allows it."""

import pickle
import re

import joblib
import numpy as np
import pandas as pd
import pytest
import twin
from lightgbm import LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, VotingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

import debias
from debias.engine.disclosure import describe_disclosure
from debias.patched import require_patched

RNG = np.random.default_rng(0)
X = RNG.permutation(80 * 6).reshape(80, 6).astype(float)
Y = RNG.normal(size=80)
TWINS = np.column_stack([X[:, 0], -X[:, 0]])  # every split has a rival


def n_shown(patched):
    found = re.search(r"at least (\d+) training row", describe_disclosure(require_patched(patched)))
    return int(found[1]) if found else 0


def rows_by_hand(patched):
    """The rows that are alone in a leaf, below a split with three or more of the six features."""
    trees, rows = require_patched(patched).parts[0].patch.ensemble.trees, set()
    for tree in range(trees.n_trees):
        n_rivals = np.bincount(
            [node for node, _ in twin.rivals_at(trees, tree, X)], minlength=trees.n_nodes
        )
        for node, at_node in twin.rows_at_nodes(trees, tree, X).items():
            if len(at_node) == 1 and n_rivals[trees.parent[node]] >= 2:
                rows.add(int(at_node[0]))
    return rows


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeRegressor(random_state=0),
        XGBRegressor(n_estimators=6, tree_method="hist"),
        LGBMRegressor(n_estimators=3, min_child_samples=1, min_data_in_bin=1, verbose=-1),
    ],
)
def test_each_shown_row_is_counted_once(model):
    patched = debias.wrap(model.fit(X, Y), X, rivals=True)
    expected = len(rows_by_hand(patched))
    # Two halves that share no feature cannot be told to be of different rows.
    assert 0 < 0.8 * expected <= n_shown(patched) <= expected
    assert n_shown(pickle.loads(pickle.dumps(patched))) == n_shown(patched)


@pytest.mark.parametrize(
    ("model", "rows", "rivals"),
    [
        (DecisionTreeRegressor(random_state=0), X, False),
        (DecisionTreeRegressor(random_state=0), X, [0]),
        (DecisionTreeRegressor(min_samples_leaf=2), TWINS, True),
        (XGBRegressor(n_estimators=5, min_child_weight=2), TWINS, True),
        (XGBClassifier(n_estimators=5), TWINS, True),
    ],
)
def test_a_model_that_shows_no_row_is_written(model, rows, rivals, tmp_path):
    patched = debias.wrap(model.fit(rows, Y > 0), rows, rivals=rivals)
    patched.save(tmp_path / "model.debias")
    assert n_shown(debias.load(tmp_path / "model.debias")) == 0


def test_a_heavy_row_does_not_pass_for_several():
    model = XGBRegressor(n_estimators=3).fit(X, Y, sample_weight=np.full(len(X), 3.0))
    patched = debias.wrap(model, X, train_weight=np.full(len(X), 3.0), rivals=True)
    assert n_shown(patched) >= 0.8 * len(rows_by_hand(patched)) > 0


def test_composites_and_the_users_columns_are_seen():
    vote = VotingRegressor(
        [("a", DecisionTreeRegressor(max_depth=1)), ("b", DecisionTreeRegressor())]
    )
    assert n_shown(debias.wrap(vote.fit(X, Y), X, rivals=True)) > 20
    frame = pd.DataFrame(X).add_prefix("x").assign(city=[f"c{row % 20}" for row in range(len(X))])
    encoder = make_column_transformer(
        (OneHotEncoder(), ["city"]), remainder="passthrough", sparse_threshold=0
    )
    model = make_pipeline(encoder, DecisionTreeRegressor(random_state=0)).fit(frame, Y)
    assert n_shown(debias.wrap(model, frame, rivals=True)) > 20


def test_the_command_and_export_say_how_many_rows(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = RandomForestClassifier(5, random_state=0).fit(X, Y > 0)
    patched = debias.wrap(model, X, rivals=True)
    message = f"at least {n_shown(patched)} training rows"
    with pytest.raises(debias.DebiasError, match=message):
        debias.export(patched, "model.onnx")

    joblib.dump(model, "model.pkl")
    pd.DataFrame(X).add_prefix("x").to_csv("train.csv", index=False)
    patch = ("patch", "model.pkl", "--allow-pickle", "--train", "train.csv", "--rivals")
    done = cli(*patch, "-o", "model.debias")
    assert (done.code, (tmp_path / "model.debias").exists()) == (2, False)
    assert message in done.err
    assert cli(*patch, "-o", "model.debias", "--allow-training-rows").code == 0
    assert message in cli("patch", "model.debias", "-o", "copy.debias").err
