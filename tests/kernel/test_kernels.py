"""Every kernel against the slow twin, on random trees that no library would fit."""

import numpy as np
import pytest
import twin
from hypothesis import given
from hypothesis import strategies as st

from debias.kernel import Kernel
from debias.nodes import (
    Ensemble,
    Inputs,
    MissingRule,
    Origin,
    Outputs,
    Placement,
    RawTree,
    Source,
    Training,
    assemble,
)
from debias.patched import build
from debias.zones import METHODS, Patch, ZoneKind, Zones, find_ties, routings

N_FEATURES, N_OUTPUTS = 4, 3


def random_tree(rng, n_leaves, n_levels, width, categorical):
    left = np.full(2 * n_leaves - 1, -1)
    for child in range(1, len(left), 2):
        left[rng.choice(np.flatnonzero(left[:child] < 0))] = child
    threshold = rng.integers(-n_levels, n_levels, len(left)) / 2
    threshold[rng.random(len(left)) < 0.02] = np.inf
    listed = np.flatnonzero((left >= 0) & (rng.random(len(left)) < 0.3 * categorical))
    return RawTree(
        left=left,
        right=left + 1,
        feature=rng.integers(0, N_FEATURES, len(left)),
        threshold=threshold,
        value=rng.normal(size=(len(left), width)),
        missing_goes_left=rng.random(len(left)) < 0.5,
        placement=rng.choice([Placement.MIDPOINT, Placement.OBSERVED], len(left)),
        equal_goes_left=rng.random(len(left)) < 0.5,
        missing_rule=np.where(
            (rng.random(len(left)) < 0.1) & ~np.isin(np.arange(len(left)), listed),
            MissingRule.NAN_AND_ZERO,
            MissingRule.NAN,
        ),
        output=int(rng.integers(0, N_OUTPUTS - width + 1)),
        categories={int(node): rng.integers(0, 6, rng.integers(0, 5)) for node in listed},
    )


def random_gaps(rng, trees, n_levels):
    is_gap = trees.is_numeric & np.isfinite(trees.threshold) & (rng.random(trees.n_nodes) < 0.6)
    is_one_sided = trees.is_numeric & ~is_gap & (rng.random(trees.n_nodes) < 0.2)
    low = trees.threshold - rng.integers(1, 2 + n_levels // 3, trees.n_nodes) / 2
    high = trees.threshold + rng.integers(1, 2 + n_levels // 3, trees.n_nodes) / 2
    cut = np.where(is_one_sided, rng.choice([np.inf, np.nan], trees.n_nodes), trees.native_cut)
    return Zones(
        kind=(is_gap * ZoneKind.GAP + is_one_sided * ZoneKind.ONE_SIDED).astype(np.uint8),
        left_up_to=np.where(is_gap, low + 1e-6, cut),
        right_above=np.where(is_gap, high - 1e-6, cut),
        low=np.where(is_gap, low, np.nan),
        high=np.where(is_gap, high, np.nan),
    )


def random_case(
    seed, *, max_leaves, n_levels, width, categorical, gaps, precision, n_trees=6, n_rows=70
):
    rng = np.random.default_rng(seed)
    sizes = [max_leaves, *rng.integers(1, max_leaves + 1, n_trees - 1)]
    trees = assemble([random_tree(rng, size, n_levels, width, categorical) for size in sizes])
    ensemble = Ensemble(
        trees,
        Inputs(N_FEATURES, precision),
        Outputs("booster", base=(0.0,) * N_OUTPUTS),
        Training("forest", counts_are_rows=False),
        Origin("test", "trees"),
    )
    X = rng.integers(-n_levels, n_levels + 1, (n_rows, N_FEATURES)) / 2
    odd = rng.random(X.shape) < 0.25
    X[odd] = rng.choice([np.nan, np.inf, -np.inf, 0, -0.0, 1e-40, 1, 2.7, -0.5, 3e38], odd.sum())
    beside = rng.random(X.shape) < 0.1
    X = X.astype(precision)
    X[beside] = np.nextafter(X[beside], rng.choice([-9e9, 9e9], beside.sum()).astype(precision))
    X = X.astype(float)
    return ensemble, random_gaps(rng, trees, n_levels) if gaps else find_ties(ensemble, "auto"), X


cases = st.builds(
    random_case,
    st.integers(0, 2**32),
    max_leaves=st.sampled_from([1, 2, 9, 64, 128, 129, 300]),
    n_levels=st.sampled_from([3, 12, 3000]),
    width=st.sampled_from([1, 2, N_OUTPUTS]),
    categorical=st.booleans(),
    gaps=st.booleans(),
    precision=st.sampled_from(["float32", "float64"]),
)


def patched(ensemble, zones, method="branches", n_jobs=None):
    return build(Patch(ensemble, zones, method, "auto", 0), Source(), n_jobs)


@pytest.mark.parametrize("method", METHODS)
@given(case=cases)
def test_scores_match_the_twin_in_a_batch_and_row_by_row(case, method):
    ensemble, zones, X = case
    model = patched(ensemble, zones, method)
    expected = twin.sums(ensemble.trees, zones, X, method, N_OUTPUTS)
    np.testing.assert_allclose(model.predict(X), expected, rtol=0, atol=1e-12)
    for size in (1, 3):
        parts = [model.predict(X[start : start + size]) for start in range(0, len(X), size)]
        np.testing.assert_array_equal(np.vstack(parts), model.predict(X))


@pytest.mark.parametrize("is_watched", [False, True])
@pytest.mark.parametrize("n_rows", [2, 70])
@given(case=cases)
def test_visits_reach_the_leaves_that_the_twin_reaches(case, n_rows, is_watched):
    ensemble, zones, X = case
    trees, X = ensemble.trees, X[:n_rows]
    (routing,) = routings(trees, zones, "branches")
    visits = Kernel(trees, trees.feature, routing, zones if is_watched else None).visits(X)
    found = {(row, leaf): w for row, leaf, w in zip(*visits.at_leaves(trees.is_leaf), strict=True)}
    assert found == pytest.approx(
        {
            (index, leaf): weight
            for index, row in enumerate(X)
            for tree in range(trees.n_trees)
            for leaf, weight in twin.tree_leaves(trees, zones, tree, row, "branches").items()
        }
    )


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(("max_leaves", "width"), [(30, 1), (30, 3), (200, 1)])
def test_neither_batch_size_nor_threads_change_a_bit(max_leaves, width, gaps):
    ensemble, zones, X = random_case(
        1,
        max_leaves=max_leaves,
        n_levels=900,
        width=width,
        categorical=True,
        gaps=gaps,
        precision="float32",
        n_trees=41,
        n_rows=20_011,
    )
    whole = patched(ensemble, zones).predict(X)
    sample = slice(None, None, 499)
    expected = twin.sums(ensemble.trees, zones, X[sample], "branches", N_OUTPUTS)
    np.testing.assert_allclose(whole[sample], expected, rtol=0, atol=1e-12)
    np.testing.assert_array_equal(patched(ensemble, zones, n_jobs=3).predict(X), whole)
    model = patched(ensemble, zones)
    for size in (1, 7, 23, 24, 100, 129, 2049):
        np.testing.assert_array_equal(model.predict(X[-size:]), whole[-size:])


@pytest.mark.parametrize("depth", [6, 11])
def test_rows_that_tie_at_every_node_get_the_mean_of_all_leaves(depth):
    nodes = np.arange(2 ** (depth + 1) - 1)
    left = np.where(nodes < 2**depth - 1, 2 * nodes + 1, -1)
    tree = RawTree(
        left, left + 1, 0 * nodes, 0.5 + 0 * nodes, np.sqrt(nodes), False, Placement.MIDPOINT
    )
    ensemble = Ensemble(
        assemble([tree] * 3),
        Inputs(1, "float64"),
        Outputs("booster", base=(0.0,)),
        Training("boosted", counts_are_rows=False),
        Origin("test", "trees"),
    )
    model = patched(ensemble, find_ties(ensemble, "auto"))
    for n_rows in (1, 3000):
        found = model.predict(np.full((n_rows, 1), 0.5))
        np.testing.assert_allclose(found, 3 * np.sqrt(nodes[left < 0]).mean())
