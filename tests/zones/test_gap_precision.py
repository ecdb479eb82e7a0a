"""Gaps are trimmed at the precision that the rows really have."""

import numpy as np
import pytest
import zoo
from zoo import FAMILIES, assert_close

import debias
from debias.patched import require_patched

FINE_FEATURES = {
    "dates": lambda rng, n: 20240100 + 100 * rng.integers(0, 12, n) + rng.integers(1, 29, n),
    "unix times": lambda rng, n: 1_700_000_000 + rng.integers(0, 20_000, n),
    "unix times over years": lambda rng, n: 1_600_000_000 + rng.integers(0, 10**8, n),
    "coordinates": lambda rng, n: rng.normal(47.37, 0.0003, n).round(6),
}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("family", ["histogram", "lightgbm"])
@pytest.mark.parametrize(
    ("low", "middle", "high"),
    [
        (20240114, 20240115, 20240116),
        (1_700_000_000, 1_700_000_030, 1_700_000_060),
        (47.376886, 47.376887, 47.376888),
    ],
)
def test_a_narrow_gap_keeps_its_middle(low, middle, high, family, sign):
    rows = sign * np.repeat([[low], [high]], 30, axis=0).astype(float)
    model = FAMILIES[family].make("regression", learning_rate=1).fit(rows, np.repeat([0, 10], 30))
    asked = sign * np.array([[low], [middle], [high]], float)
    assert debias.wrap(model, rows).predict(asked) == pytest.approx([0, 5, 10], abs=1e-6)
    assert debias.audit(model, asked, X_train=rows).to_dict()["verdict"]["outcome"] == "affected"


@pytest.mark.parametrize(("shift", "scale"), [(0, -1), (-47, 1), (0, 1 / 86_400), (3, -0.3)])
@pytest.mark.parametrize("family", ["histogram", "lightgbm"])
@pytest.mark.parametrize("feature", FINE_FEATURES)
def test_units_and_sign_do_not_matter_on_fine_features(feature, family, shift, scale):
    rng = np.random.default_rng(0)
    values = FINE_FEATURES[feature](rng, 3200).astype(float)[:, None]
    rows, y = values[:200], rng.normal(size=200)
    step = 1e-6 if feature == "coordinates" else 1
    fresh = np.vstack([values[200:], rows + step, rows - step])
    found = []
    for convert in (lambda v: v, lambda v: (v + shift) * scale):
        model = FAMILIES[family].make("regression").fit(convert(rows), y)
        patched = debias.wrap(model, convert(rows))
        found.append((model.predict(convert(rows)), patched.predict(convert(fresh))))
    assert_close(found[1][0], found[0][0])  # the two fits part the rows alike
    # The conversion itself rounds to 1e-16 of values that are up to 1e9 times their gaps.
    assert_close(found[1][1], found[0][1], 1e-6)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("offset", [0, 16_000_000, 1_700_000_000])
def test_training_rows_take_no_tie_away_that_holds_none_of_them(family, offset):
    rows, y = zoo.make_table(0)
    rows = rows.assign(age=rows.age + offset)
    model = FAMILIES[family].make("regression").fit(rows, y)
    ties, gaps = (
        require_patched(debias.wrap(model, X_train)).patch.zones for X_train in (None, rows)
    )
    has_tie = ties.kind.astype(bool) & ~np.isinf(gaps.right_above) & ~np.isnan(gaps.left_up_to)
    assert (gaps.left_up_to <= ties.left_up_to)[has_tie].all()
    assert (gaps.right_above >= ties.right_above)[has_tie].all()
