"""Contributions against exact Shapley values, and Sobol indices against closed forms."""

import io
import itertools
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import simulators
from commanding import MODELS, run
from release.write_fixtures import table
from samples import base
from scipy import stats
from scipy.stats import qmc

import stratagp
from stratagp import DeepGPRegressor, InputError, sensitivity


def exact_shapley(predict, rows, background):
    """From every order of the columns, and every background row."""
    width = len(rows.columns)
    values = np.zeros((len(rows), width))

    def worth(row, given):
        return predict(background.with_columns(pl.lit(rows[row, k]).alias(rows.columns[k]) for k in given)).mean()

    for row in range(len(rows)):
        subsets = itertools.chain.from_iterable(itertools.combinations(range(width), k) for k in range(width + 1))
        worths = {frozenset(given): worth(row, given) for given in subsets}
        for order in (orders := list(itertools.permutations(range(width)))):
            values[row, order] += np.diff([worths[frozenset(order[:k])] for k in range(width + 1)]) / len(orders)
    return values


@pytest.fixture(scope="module")
def frame():
    a, b, c = qmc.LatinHypercube(3, rng=0).random(90).T
    return pl.DataFrame({"a": a, "b": b, "kind": np.resize(["p", "q", "r"], 90), "c": c})


@pytest.fixture(scope="module")
def model(frame):
    a, b, is_p = frame["a"], frame["b"], frame["kind"] == "p"
    return DeepGPRegressor(likelihood="noise_free").fit(frame, np.sin(3 * a) + 2 * a * b + is_p * (1 + a * b))


def test_contributions_are_shapley_values(model, frame):
    found, expected = model.explain(frame[:12]), exact_shapley(model.predict, frame[:12], frame)
    assert np.sqrt(np.mean((found - expected) ** 2) / np.mean(expected**2)) < 0.05
    assert np.abs(found[:, 3]).max() < 0.01
    np.testing.assert_allclose(found.sum(axis=1), model.predict(frame[:12]) - model.predict(frame).mean(), atol=1e-6)
    np.testing.assert_allclose(model.explain(frame[5:6]), found[5:6], atol=1e-6)


def test_the_default_model_is_explained_as_closely(base_model):
    x = pl.DataFrame(base_model.rows_.coreset.inputs)
    expected = exact_shapley(lambda rows: base_model.predict(rows.to_numpy()), x[:10], x)
    assert np.sqrt(np.mean((base_model.explain(x[:10].to_numpy()) - expected) ** 2) / np.mean(expected**2)) < 0.05


def test_a_class_is_explained_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = table("classes")
    pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y}).write_csv("t.csv")
    run("fit", "t.csv", "--target", "y", "--layers", 1, "--max-steps", 100, "--out", "m.gp")
    got = pl.read_csv(io.StringIO(run("predict", "m.gp", "t.csv", "--explain").stdout))
    highest = got.select(pl.max_horizontal("^y_prob_.*$")).to_series()
    np.testing.assert_allclose(got["y_average"] + got["y_from_a"] + got["y_from_b"], highest, atol=1e-5)
    assert stratagp.load("m.gp").explain(x).shape == (12, 3, 2)
    assert "Fit it again" in run("predict", MODELS / "sparse.gp", "t.csv", "--explain", code=2).stderr


def test_a_model_of_images_says_that_it_cannot_be_explained():
    model = stratagp.load(Path(__file__).parents[1] / "fixtures" / "format1_images.gp")
    with pytest.raises(InputError, match="a model of images keeps none"):
        model.explain(np.zeros((1, model.n_features_in_)))


@pytest.mark.slow
def test_indices_follow_the_stated_distributions(model):
    # With a = 1/2, y is a constant + b + [p] (1 + b/2).
    found = sensitivity(model, {"a": 0.5, "b": stats.norm(0.5, 0.1), "kind": ["p", "q"]})
    of_b, of_kind, of_both = 1.25**2 * 0.01, 1.25**2 / 4, 0.25 * 0.01 / 4
    assert found.std == pytest.approx(np.sqrt(of_b + of_kind + of_both), rel=0.02)
    expected = np.array([0, of_b, of_kind, 0]) / (of_b + of_kind + of_both)
    np.testing.assert_allclose([*found.first.values()], expected, atol=0.01)
    assert found.total["kind"].lower < found.total["kind"] < found.total["kind"].upper
    assert found.chance_above(np.sin(1.5) + 1.75) == pytest.approx(0.25, abs=0.02)
    assert found.chance_above(100) == 0 < found.chance_above(100).upper < 0.01


@pytest.mark.parametrize("inputs", [{"A2": (0, 1)}, {"a": (1, 0)}, {"kind": (0, 1)}, {"kind": ["p", "z"]}])
def test_bad_distributions_are_named(model, inputs):
    with pytest.raises(InputError, match=f"'{next(iter(inputs))}'"):
        sensitivity(model, inputs)


@pytest.mark.slow
def test_ishigamis_indices(tmp_path):
    x = qmc.LatinHypercube(3, rng=0).random(160)
    DeepGPRegressor(likelihood="noise_free").fit(x, simulators.ishigami(x)).save(tmp_path / "m.gp")
    bounds = [part for name in ("x0", "x1", "x2") for part in ("--bound", f"{name}=0:1")]
    found = json.loads(run("sensitivity", tmp_path / "m.gp", *bounds, "--threshold", 3.5, "--json").stdout)
    values = [[index["value"] for index in found[kind].values()] for kind in ("first", "total")]
    np.testing.assert_allclose(values, [[0.314, 0.442, 0], [0.558, 0.442, 0.244]], atol=0.03)
    assert found["output"]["chance_above"]["value"] == pytest.approx(0.5, abs=0.02)


def test_results_for_each_column_follow_the_order_of_x():
    x, y = base(30)
    X = pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "same": 1.0})
    model, other = DeepGPRegressor(max_steps=5).fit(X, y), X[:3].select("b", pl.lit("x").alias("extra"), "a")
    for by_column in (model.explain, model.predict_gradients, model.sample_functions(2).gradients):
        np.testing.assert_array_equal(by_column(other), np.asarray(by_column(X[:3]))[..., [1, 2, 0]])
