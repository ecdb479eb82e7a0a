"""Every form of rows gives the same predictions, or a clear error."""

import decimal
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import zoo
from releases import has, since
from scipy import sparse
from sklearn.tree import DecisionTreeRegressor

import debias

NUMERIC_FORMS = {
    "array": pd.DataFrame.to_numpy,
    "fortran order": lambda X: np.asfortranarray(X.to_numpy()),
    "strided": lambda X: np.repeat(X.to_numpy(), 2, axis=1)[:, ::2],
    "big-endian": lambda X: X.to_numpy().astype(">f8"),
    "objects": lambda X: X.to_numpy(object),
    "masked": lambda X: np.ma.array(X.to_numpy(), mask=X > 3),
    "lists": lambda X: X.to_numpy().tolist(),
    "lists with None": lambda X: X.astype(object).where(X.notna(), None).to_numpy().tolist(),
    "nullable": pd.DataFrame.convert_dtypes,
    "arrow-backed": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "unnamed frame": lambda X: pd.DataFrame(X.to_numpy()),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "arrow batch": pa.RecordBatch.from_pandas,
    "reordered, with extras": lambda X: X[X.columns[::-1]].assign(note="text"),
}
LABELLED_FORMS = {
    "strings": lambda X: X.astype({"city": "string"}),
    "objects": lambda X: X.astype({"city": object}),
    "other order": lambda X: X.assign(city=X.city.cat.reorder_categories(list("abcdef"))),
    "polars categorical": pl.from_pandas,
    "polars enum": lambda X: pl.from_pandas(X).cast({"city": pl.Enum(list("zabcdef"))}),
    "polars strings": lambda X: pl.from_pandas(X).cast({"city": pl.String}),
    "arrow dictionary": pa.Table.from_pandas,
    "arrow chunks": lambda X: pa.concat_tables(map(pa.Table.from_pandas, (X[:9], X[9:]))),
}


@pytest.mark.parametrize("family", ["forest", "histogram", "xgboost", "lightgbm"])
def test_every_form_of_numbers(family):
    model, X_train, X = zoo.fit(family, missing=0.1)
    patched = debias.wrap(model, X_train)
    for name, convert in NUMERIC_FORMS.items():
        np.testing.assert_array_equal(patched.predict(convert(X)), patched.predict(X), name)
        again = debias.wrap(model, convert(X_train))
        np.testing.assert_array_equal(again.predict(X), patched.predict(X), name)


@pytest.mark.parametrize("family", [n for n, f in zoo.FAMILIES.items() if f.categories])
def test_every_form_of_labels(family):
    if "xgboost" in family and not has(xgboost="3.1"):
        pytest.skip("XGBoost stores no labels yet.")
    model, _, X = zoo.fit(family, missing=0.1, labels=True)
    patched = debias.wrap(model)
    for name, convert in LABELLED_FORMS.items():
        np.testing.assert_array_equal(patched.predict(convert(X)), patched.predict(X), name)


def test_decimals_become_the_nearest_double():
    X = pd.DataFrame({"price": [0.2, 0.4] * 5})
    model = zoo.FAMILIES["lightgbm"].make("regression").fit(X, [0, 1] * 5)
    rows = pa.table({"price": [decimal.Decimal("0.3")]})
    assert debias.wrap(model).predict(rows) == pytest.approx([0.5])


@pytest.mark.parametrize("family", ["adaboost", "forest", "xgboost", "lightgbm linear"])
def test_no_rows_in_gives_no_rows_out(family):
    model, X, _ = zoo.fit(family, "multiclass")
    patched = debias.wrap(model)
    for empty in (X[:0], X.to_numpy()[:0], [], pl.from_pandas(X[:0])):
        assert patched.predict(empty).shape == (0,)
        assert patched.predict_proba(empty).shape == (0, 3)


def test_the_callers_rows_are_not_modified():
    X = np.array([[-999.0], [1], [3]])
    model = zoo.FAMILIES["xgboost"].make("regression", missing=-999).fit(X, [0, 1, 2])
    debias.wrap(model, X).predict(X)
    assert X.tolist() == [[-999], [1], [3]]


def test_wide_sparse_rows_are_never_dense_all_at_once():
    X = sparse.random(20_000, 100_000, 2e-5, "csr", random_state=np.random.default_rng(0))
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    model = DecisionTreeRegressor(max_depth=12).fit(X[:500], np.arange(500))
    patched = debias.wrap(model, X[:500], method="native")
    patched.predict(X[:100])
    tracemalloc.start()
    found = patched.predict(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_array_equal(found, model.predict(X))
    assert peak < 50e6


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X: X.to_numpy()[:, :3], "3 features, but the model is expecting 4"),
        (lambda X: X.to_numpy()[0], r"shape \(4,\)"),
        (lambda X: [[1, 2, 3, 4], [1]], "differ in length"),
        (lambda X: X.drop(columns="rate"), "'rate' is missing"),
        (lambda X: X.rename(columns={"rate": "rates"}), "which has 'rates'"),
        (lambda X: pd.concat([X, X.age], axis=1), "repeats a column"),
        (lambda X: X.assign(age="old"), "'age' holds 'old' in row 0"),
        (lambda X: X.assign(age=pd.Timestamp("2020-01-01")), "'age' has type Datetime"),
        (lambda X: X.assign(rate=np.nan), "'rate' holds NaN in row 0"),
        (lambda X: X.assign(rate=1e39), "'rate' holds infinity"),
        (lambda X: X.assign(rate=1e39).to_numpy()[:1], "'rate' holds infinity"),
        (lambda X: X.to_numpy() * 1j, "complex"),
        (lambda X: pl.from_pandas(X).lazy(), "lazy"),
        (lambda X: None, r"shape \(\)"),
    ],
)
def test_bad_rows(spoil, message):
    model, X, _ = zoo.fit("gradient boosting")
    with pytest.raises(debias.DataError, match=message):
        debias.wrap(model).predict(spoil(X))


@pytest.mark.parametrize("family", ["tree", "histogram", "xgboost", "lightgbm"])
def test_a_masked_value_is_what_the_source_takes_it_for(family):
    if family == "xgboost" and has(xgboost="3.5"):
        pytest.skip("It takes no masked array.")
    rows = np.repeat([[1.0], [2], [np.nan]], 30, axis=0)
    model = zoo.FAMILIES[family].make("regression").fit(rows, np.repeat([1, 2, 9], 30))
    masked = np.ma.array([[2.0]], mask=True)
    zoo.assert_close(debias.wrap(model, method="native").predict(masked), model.predict(masked))


@since(sklearn="1.4")
@pytest.mark.parametrize(
    "labels",
    [
        pd.cut([1, 5, 9], 3),
        pd.period_range("2024", periods=3, freq="M"),
        pd.date_range("2024", periods=3),
    ],
)
def test_categories_may_be_any_objects(labels):
    rows = pd.DataFrame({"band": pd.Categorical(labels).repeat(30)})
    model = zoo.FAMILIES["histogram"].make("regression", categorical_features=["band"])
    model.fit(rows, np.repeat([1, 9, 4], 30))
    zoo.assert_close(debias.wrap(model, rows).predict(rows), model.predict(rows))
    assert debias.audit(model, rows).to_dict()["parity"]["status"] == "pass"
