"""A number given to --missing is missing however a file spells or stores it."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shop
from shop import values, write
from xgboost import XGBClassifier, XGBRegressor

from debias.inputs import Column
from debias.tables import ReadOptions, Request, TableReader, list_files

NUMBER, UNKNOWN = Column("a"), Column.unknown("a")


def read(path, column, *missing):
    request = Request((column,), is_named=True)
    (batch,) = TableReader(request, ReadOptions(missing=missing)).read(list_files([path]))
    return values(batch.features)[0]


@pytest.mark.parametrize("column", [NUMBER, UNKNOWN])
@pytest.mark.parametrize(
    ("missing", "cells", "other"),
    [
        ("0", "0 0.0 0e0 -0.0 00", "0.5"),
        ("0", "0,0 0 FALSE", "0,5"),
        ("0.0", "0 0,00", "0,5"),
        ("-999", "-999.0 -9.99e2 \N{MINUS SIGN}999", "0.5"),
        ("-999.0", "-999 -999.0 -999,0", "0,5"),
        ("-99,5", "-99.50", "0.5"),
        ("9999", "9,999.0", "0.5"),
        ("inf", "Infinity +inf", "0.5"),
    ],
)
def test_in_text(missing, cells, other, column, tmp_path):
    text = "a;b\n" + "".join(f"{cell};1\n" for cell in [*cells.split(), other])
    found = read(write(tmp_path / "a.csv", text), column, missing)
    assert found == [None] * len(cells.split()) + [0.5]


def test_an_ambiguous_number_has_the_files_decimal_mark(tmp_path):
    path = write(tmp_path / "a.csv", "a;b\n9,9990;1\n9999;1\n")
    assert read(path, NUMBER, "9,999") == [None, 9999]


@pytest.mark.parametrize("column", [NUMBER, UNKNOWN])
@pytest.mark.parametrize(
    ("missing", "array", "other"),
    [
        ("0", pa.array([-0.0, 2]), 2),
        ("-9.0", pa.array([-9, 2], pa.int8()), 2),
        ("-999.9", pa.array([-999.9, 2], pa.float32()), 2),
        ("-99.9", pa.array(np.array([-99.9, 2], np.float16)), 2),
        ("-999.9", pa.array([Decimal("-999.90"), Decimal(2)]), 2),
        ("0", pa.array([False, True]), 1),
    ],
)
def test_in_parquet(missing, array, other, column, tmp_path):
    pq.write_table(pa.table({"a": array}), tmp_path / "a")
    assert read(tmp_path / "a", column, missing) == [None, other]


def test_a_number_that_float32_cannot_hold_matches_nothing(tmp_path):
    pq.write_table(pa.table({"a": pa.array([np.inf, 0], pa.float32())}), tmp_path / "a")
    assert read(tmp_path / "a", NUMBER, "1e300", "1e-300") == [np.inf, 0]


@pytest.mark.parametrize("form", ["csv", "text", "dictionary"])
def test_among_labels_the_models_own_win(form, tmp_path):
    cells = pa.array(["-9.0", "Unknown", "0", "x"])
    if form == "csv":
        write(tmp_path / "a", "\n".join(["a", *cells.to_pylist()]))
    else:
        array = cells if form == "text" else cells.dictionary_encode()
        pq.write_table(pa.table({"a": array}), tmp_path / "a")
        assert read(tmp_path / "a", UNKNOWN, "-9", "unknown") == [None, None, "0", "x"]
    column = Column.of_labels("a", ("0", "x"))
    assert read(tmp_path / "a", column, "-9", "unknown", "0") == [None, None, "0", "x"]


def test_among_numeric_labels_too(tmp_path):
    path = write(tmp_path / "a.csv", "a\n0\n0.0\n-9.0\n")
    assert read(path, Column.of_labels("a", (0, 1)), "0", "-9") == [0, 0, None]


@pytest.fixture
def counts():
    return pd.DataFrame(np.random.default_rng(0).integers(-2, 3, (200, 2)), None, ["a", "b"], float)


@pytest.mark.parametrize("save", ["to_csv", "to_parquet"])
def test_the_command_gives_the_wrappers_values(save, cli, counts, tmp_path):
    model = XGBRegressor(n_estimators=4, missing=0).fit(counts, counts.a + 9 * (counts.b == 0))
    model.get_booster().save_model(tmp_path / "m.json")
    getattr(counts, save)(tmp_path / "data")
    words = ("score", tmp_path / "m.json", tmp_path / "data", "-o", "-", "--keep", "b")
    scores = shop.parse(cli(*words, "--missing", "0").out)
    np.testing.assert_allclose(scores.prediction, model.predict(counts), rtol=1e-6, atol=1e-6)
    assert list(scores.b) == list(counts.b)


def test_an_audit_keeps_the_targets_that_are_class_0(cli, counts, tmp_path):
    rows = counts.replace(0, 3).assign(y=np.where(counts.a + counts.b > 0, 1, 0))
    XGBClassifier(n_estimators=2).fit(rows[["a", "b"]], rows.y).save_model(tmp_path / "m.json")
    data = write(tmp_path / "data.csv", rows.to_csv(index=False))

    def performance(*flags):
        cli("audit", tmp_path / "m.json", data, "--target", "y", "-o", tmp_path / "a.json", *flags)
        return json.loads((tmp_path / "a.json").read_text())["performance"]

    assert performance("--missing", "0") == performance()
