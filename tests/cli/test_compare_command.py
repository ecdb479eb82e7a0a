"""`debias compare`."""

import json
from pathlib import Path

import pytest
from audit_cases import forest, loans
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import debias

X_TRAIN, Y = loans(150, seed=0)
X, _ = loans(600, seed=1)
RELEASED = Path(__file__).parents[1] / "fixtures" / "released_program" / "audit.json"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    debias.audit(forest(), X, max_flip_rate=0.2).save("forest.json")


def words(text):
    return " ".join(text.split())


def test_models_are_ranked_by_effect(cli):
    stump = DecisionTreeClassifier(max_depth=1).fit(X_TRAIN, Y)
    debias.audit(stump, X + 0.25).save("stump.json")
    debias.audit(forest(), X, X_train=X_TRAIN).save("gaps.json")
    debias.audit(XGBClassifier(tree_method="hist").fit(X_TRAIN, Y), X).save("booster.json")
    ranked = ["gaps.json", "forest.json", "booster.json", "stump.json"]
    done = cli("compare", *sorted(ranked), "-o", "all.txt")
    assert done.code == 0
    assert sorted(ranked, key=done.out.rindex) == ranked
    assert "4 audits: 2 affected, 1 undetermined, 1 unaffected." in words(done.out)
    assert Path("all.txt").read_text() == done.out


def test_one_model_is_shown_by_date_with_what_changed(cli):
    earlier = debias.audit(forest(), X + 0.25, max_flip_rate=0.2).to_dict()
    earlier["identity"]["date"] = "2020-01-31"
    Path("january.json").write_text(json.dumps(earlier))
    shown = words(cli("compare", "forest.json", "january.json").out)
    assert shown.index("january.json") < shown.index("forest.json")
    assert "outcome from unaffected to affected" in shown


def test_a_released_report_is_read(cli):
    done = cli("compare", RELEASED, "forest.json", "-o", "all.html")
    summary = json.loads(RELEASED.read_text())["summary"]
    assert done.code == 0
    assert f"{summary['rows']:,}" in done.out
    assert "audit.json" in Path("all.html").read_text()


def test_reports_of_the_last_release_keep_their_outcomes(cli):
    folder = RELEASED.parents[1] / "released_reports"
    done = cli("compare", folder / "no_rows.json", folder / "rivals.json")
    assert done.code == 0
    assert "First audit: undetermined. Last audit: affected." in done.out
    assert "max_flip_rate from not run to fail" in words(done.out)


def test_a_patched_model_is_ranked_by_what_remains(cli):
    debias.audit(debias.wrap(forest(), X_TRAIN), X).save("patched.json")
    assert "unaffected 600 0% 0% nothing" in words(cli("compare", "patched.json").out)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_that_an_editor_saved_again(cli, encoding):
    before = cli("compare", "forest.json")
    Path("forest.json").write_text(Path("forest.json").read_text(), encoding, newline="\r\n")
    assert cli("compare", "forest.json") == before


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not a whole audit report"),
        ("[1]", "not a whole audit report"),
        ('{"schema_version": 1}', "it lacks 'summary'"),
        ('{"schema_version": 9}', "Upgrade"),
    ],
)
def test_any_other_file_is_refused_by_name(cli, content, message):
    Path("other.json").write_text(content)
    done = cli("compare", "forest.json", "other.json", "-o", "all.html")
    assert done.code == 2
    assert "other.json" in done.err
    assert message in done.err
    assert not Path("all.html").exists()


def test_it_never_replaces_a_report(cli):
    assert "would replace the input" in cli("compare", "forest.json", "-o", "forest.json").err
