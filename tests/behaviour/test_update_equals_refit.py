"""The rows that a model keeps are the rows as they were given, so that an update equals one fit to all of them."""

import datetime as dt
import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stratagp import DataWarning, DeepGPClassifier, DeepGPRegressor, InputError, load

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"max_steps": 10}


def eventful_table(seed, n_rows=60):
    """Late rows bring a new site and a new oven. There are outliers, failed runs, empty cells and weightless rows."""
    generator, rows = np.random.default_rng(seed), np.arange(n_rows)
    a, b = generator.uniform(0, 4, (2, n_rows))
    site = np.where(rows < 30, "north", generator.choice(["north", "south", "east"], n_rows))
    oven = np.where(rows < 45, 40.0, 80.0)
    y = np.sin(a) + 0.3 * b + 2 * (site == "south") + oven / 80 + 0.05 * generator.normal(size=n_rows)
    y[generator.choice(n_rows, 2, replace=False)] += 500
    weight = generator.uniform(0.5, 2, n_rows) * (generator.random(n_rows) > 0.05)
    b[generator.random(n_rows) < 0.05] = np.nan
    results = np.where(a > 3.4, "failed", np.where(generator.random(n_rows) < 0.05, "", y.astype(str)))
    return pl.DataFrame({"a": a, "b": b, "site": site, "oven": oven}), results, weight


def assert_updates_equal_one_fit(seed, cuts, classifies, folder):
    X, y, weight = eventful_table(seed)
    if classifies:
        y = np.where(X["a"] > 2, "high", np.where((X["site"] == "east").to_numpy(), "eastern", "low"))
    kind = DeepGPClassifier if classifies else DeepGPRegressor
    model = kind(**QUICK)
    for rows in np.split(np.arange(len(X)), sorted(cuts)):
        model.partial_fit(X[rows], y[rows], sample_weight=weight[rows]).save(folder / "m.gp")
        model = load(folder / "m.gp")
    refit, new = kind(**QUICK).fit(X, y, sample_weight=weight), eventful_table(seed + 1)[0]
    if classifies:
        np.testing.assert_allclose(model.predict_proba(new), refit.predict_proba(new), atol=1e-3)
    else:
        np.testing.assert_allclose(model.predict(new, return_std=True), refit.predict(new, return_std=True), atol=1e-3)
        np.testing.assert_allclose(model.chance_of_failure(new), refit.chance_of_failure(new), atol=1e-3)


def test_an_update_equals_one_fit(tmp_path):
    assert_updates_equal_one_fit(0, [25], False, tmp_path)


@pytest.mark.slow
@settings(max_examples=8)
@given(st.integers(0, 1000), st.sets(st.sampled_from(range(20, 60, 5)), min_size=1, max_size=3), st.booleans())
def test_any_sequence_of_updates_equals_one_fit(tmp_path_factory, seed, cuts, classifies):
    assert_updates_equal_one_fit(seed, cuts, classifies, tmp_path_factory.mktemp("updates"))


@pytest.mark.slow
def test_rows_that_were_set_aside_are_judged_again():
    generator = np.random.default_rng(0)
    x = np.r_[generator.uniform(0, 3, 60), generator.uniform(3.1, 3.3, 5)][:, None]
    y = np.sin(x[:, 0]) + 7 * (x[:, 0] > 3.05) + 0.05 * generator.normal(size=65)
    model = DeepGPRegressor().fit(x[:60], y[:60])
    for row in range(60, 65):
        model.partial_fit(x[[row]], y[[row]])
    assert model.predict([[3.2]]) == pytest.approx(DeepGPRegressor().fit(x, y).predict([[3.2]]), abs=1e-6)
    assert model.predict([[3.2]]) == pytest.approx(6.94, abs=0.5)


@pytest.mark.slow
@pytest.mark.parametrize("memory", [None, 30, 0])
def test_updates_from_elsewhere_do_not_forget_where_runs_fail(memory):
    generator = np.random.default_rng(0)
    x = np.r_[generator.uniform(0, 4, (50, 2)), generator.uniform(0, 2, (20, 2))]
    y = np.where(x[:, 0] > 3.2, "failed", (np.sin(x[:, 0]) + x[:, 1] + 0.05 * generator.normal(size=70)).astype(str))
    model, places = DeepGPRegressor(memory=memory, **QUICK).fit(x[:50], y[:50]), [[3.7, 2], [1, 2]]
    before = model.chance_of_failure(places)
    for rows in np.split(np.arange(50, 70), 4):
        model.partial_fit(x[rows], y[rows])
    after = model.chance_of_failure(places)
    assert after[0] > max(before[0] - 0.1, 0.6)
    assert after[1] < 0.1


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("north", "south"),
        *(
            pytest.param(*pair, marks=pytest.mark.slow)
            for pair in [(40, 80), (True, False), (dt.date(2024, 1, 1), dt.date(2024, 6, 1)), (None, "south")]
        ),
    ],
)
def test_an_update_without_rows_knows_what_a_constant_column_held(first, second):
    generator = np.random.default_rng(0)
    X = pl.DataFrame({"x": generator.uniform(-1, 1, 60), "site": [first] * 30 + [second] * 30})
    y = 2 + X["x"].to_numpy() + 5 * (np.arange(60) >= 30) + 0.05 * generator.normal(size=60)
    model = pickle.loads(pickle.dumps(DeepGPRegressor(**QUICK).fit(X[:30], y[:30]))).partial_fit(X[30:], y[30:])
    np.testing.assert_allclose(model.predict(X[[0, -1]].with_columns(x=0.0)), [2, 7], atol=0.15)


def test_an_update_remembers_rare_levels_that_a_sample_would_miss():
    generator, rare = np.random.default_rng(0), [f"rare {number}" for number in range(4)]
    X = pl.DataFrame(generator.normal(size=(610, 12))).with_columns(site=pl.Series([*rare * 3, *["a", "b"] * 299]))
    y = X["column_0"].to_numpy() + 2 * X["site"].is_in(rare).to_numpy() + 0.1 * generator.normal(size=610)
    model = DeepGPRegressor(memory=48, max_steps=30, effort="quick", batch_size=64).fit(X[:600], y[:600])
    assert len(kept := model.rows_.coreset) == 48
    assert kept.stands_for.sum() == pytest.approx(600)
    assert kept.inputs["site"].cast(pl.String).is_in(rare).sum() == 12
    np.testing.assert_allclose(model.partial_fit(X[600:], y[600:]).predict(X[:12]), y[:12], atol=0.7)


@pytest.mark.slow
def test_a_sample_that_favours_a_rare_class_does_not_make_it_common():
    generator = np.random.default_rng(0)
    x, labels = generator.normal(size=(1510, 2)), generator.random(1510) < 0.1
    model = DeepGPClassifier(memory=600, **QUICK).fit(x[:1500], labels[:1500]).partial_fit(x[1500:], labels[1500:])
    assert model.predict_proba(x)[:, 1].mean() == pytest.approx(labels.mean(), abs=0.03)


@pytest.mark.slow
def test_an_updates_messages_count_the_new_rows():
    generator = np.random.default_rng(0)
    x = generator.uniform(1, 3, (50, 2))
    y = x[:, 0] + 0.05 * generator.normal(size=50) + 900 * np.isin(np.arange(50), [7, 42])
    with pytest.warns(DataWarning, match=r"in row 3 \(counting from 1\) and 1 earlier row"):
        DeepGPRegressor(**QUICK).fit(x[:40], y[:40]).partial_fit(x[40:], y[40:])
    model = DeepGPRegressor(exposure=1, **QUICK).fit(x[:40], generator.poisson(3, 40))
    with pytest.raises(InputError, match="row 2 "):
        model.partial_fit(x[40:43], [1, -1, 1])


@pytest.mark.slow
def test_without_its_rows_a_model_of_curves_updates_and_one_of_fidelities_is_refused():
    x = np.random.default_rng(0).random((140, 2))
    y = np.sin(np.outer(3 + x[:, 0], np.linspace(0, 3, 24))) * (1 + x[:, 1:])
    curves = pickle.loads(pickle.dumps(DeepGPRegressor().fit(x[:30], y[:30])))
    assert curves.partial_fit(x[30:40], y[30:40]).score(x[40:], y[40:]) > 0.95
    levels = pickle.loads(pickle.dumps(DeepGPRegressor().fit(x[:30], y[:30, 9], fidelity=np.arange(30) < 8)))
    with pytest.raises(InputError, match="only with its rows"):
        levels.partial_fit(x[30:40], y[30:40, 9], fidelity=np.zeros(10))
