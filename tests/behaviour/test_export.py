"""The exported graph, under onnxruntime, against the library's own predictions."""

import datetime as dt
import json

import numpy as np
import onnx
import polars as pl
import pytest
from exporting import assert_same_numbers, served
from samples import base, quick_regressor, slow
from scipy.special import expit

from stratagp import DataWarning, DeepGPClassifier, DeepGPRegressor, ExactGPRegressor, InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TARGETS = {
    "plain": (lambda f: f, None),
    "skewed": (lambda f: np.exp(1.5 * f), None),
    "bounded": (lambda f: 100 * expit(3 * f), (0, 100)),
    "piled": (lambda f: np.maximum(f, 0), None),
    "two": (lambda f: np.c_[f, np.exp(-1.5 * f)], None),
}


def table(n_rows, seed):
    generator, (x, f) = np.random.default_rng(seed), base(n_rows, seed=seed)
    site, days = generator.integers(30, size=n_rows), generator.uniform(0, 900, n_rows)
    X = pl.DataFrame(
        {
            "heat": x[:, 0],
            "rate": np.where(generator.random(n_rows) < 0.1, np.nan, x[:, 1]),
            "site": [f"s{number}" for number in site],
            "salt": generator.choice(["a", "b", "é", None], n_rows).tolist(),
            "day": [dt.datetime(2020, 1, 1) + dt.timedelta(days=day) for day in days],
            "constant": 1,
        }
    )
    return X, f + 0.3 * np.sin(site) + 0.3 * np.sin(days * 2 * np.pi / 365)


def new_rows():
    """With gaps of each kind, a new category, and a row far outside."""
    X = table(40, 1)[0]
    heat, site = X["heat"].scatter([0, 1], [np.nan, 9.0]), X["site"].scatter([2, 3], ["new", None])
    return X.with_columns(heat, site, X["day"].scatter(4, None))


@pytest.mark.parametrize("kind", ["skewed", "plain", "bounded", "piled", "two"])
@pytest.mark.slow
def test_a_regression_agrees(kind, tmp_path):
    (X, f), (shape, bounds) = table(200, 0), TARGETS[kind]
    model = DeepGPRegressor(bounds=bounds, max_steps=20).fit(X, shape(f))
    # Each kind must reach the part of the graph that it is here for.
    if kind == "piled":
        assert model.predict_distribution(X).quantile(0.05).min() == 0
    else:
        assert bool(model.logged_) == (kind != "plain")
    assert_same_numbers(model, tmp_path / "m.onnx", new_rows())


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [20, 900])
def test_tiny_tables_and_local_experts_agree(n_rows, tmp_path):
    model = DeepGPRegressor(max_steps=20).fit(*table(n_rows, 0))
    assert n_rows < 100 or len(model.model_.committees[0].members[0].centres) > 1
    assert_same_numbers(model, tmp_path / "m.onnx", new_rows())


def special_table(kind, n_rows, seed=0):
    """The inputs, the target, the estimator's arguments, those of `fit`, and what the summary must say."""
    generator, (x, f) = np.random.default_rng(seed), base(n_rows, seed=seed)
    X, level = pl.DataFrame(x, ["a", "b"]), generator.integers(40, size=n_rows)
    effect, day = 2 * np.sin(level**3), np.arange(n_rows) + n_rows * seed
    dates = [dt.datetime(2020, 1, 1) + dt.timedelta(days=int(each)) for each in day]
    season, size = 3 * np.sin(2 * np.pi * day / 7) + day / 40, 5.0 + level
    return {
        "forecast": (X.with_columns(t=day), f + season, {}, {"time": "t"}, "a season of"),
        "dates": (X.with_columns(t=pl.Series(dates)), f + season, {}, {"time": "t"}, "a season of"),
        "cycles": (X, np.sin(25 * x[:, 0]) + f / 5, {}, {}, "cycles"),
        "many levels": (X.with_columns(shop=pl.Series([f"s{n}" for n in level])), f + effect, {}, {}, "category"),
        "coded numbers": (X.with_columns(code=level), f + effect, {}, {}, "effect of its own"),
        "groups": (X, f + effect, {}, {"groups": level}, "between groups"),
        "monotone": (X, f, {"monotonic_cst": {"b": 1}}, {}, "monotone"),
        "exposure": (X.with_columns(n=size), generator.poisson(size * np.exp(f)), {"exposure": "n"}, {}, "exposure"),
        "lifetimes": (X, np.exp(f), {}, {"event": level > 9}, "lifetimes"),
        "angles": (X, f % 2, {"circular": {"y": 2}}, {}, "circular"),
        "two modes": (X, f + 3 * (level % 2), {}, {}, "two branches"),
        "three modes": (X, f + 3 * (level % 3), {}, {}, "three branches"),
        "modes in one target": (X, np.c_[f + 3 * (level % 3), f], {"max_steps": 100}, {}, "calibrated"),
        "rating": (X, np.rint(f) / 10, {}, {}, "steps of 0.1"),
        "zeros": (X, (level % 2) * (9 + f), {}, {}, "lies on a bound"),
        "cliff in one target": (X, np.c_[f, f + 8 * (x[:, 1] > 0.3)], {}, {}, "cliff"),
        "one layer": (X, f, {"n_layers": 1, "likelihood": "gaussian"}, {}, "1 layer"),
        "rows kept": (X, f, {"keep_rows": True}, {"noise_std": level / 100}, "holds training rows"),
    }[kind]


@pytest.mark.parametrize(
    "kind",
    [
        "forecast",
        *map(slow, ["dates", "cycles", "many levels", "coded numbers", "groups", "monotone", "exposure", "lifetimes"]),
        *map(slow, ["angles", "two modes", "three modes", "modes in one target", "zeros", "rating"]),
        *map(slow, ["cliff in one target", "one layer", "rows kept"]),
    ],
)
def test_each_kind_of_default_model_agrees(kind, tmp_path):
    X, y, arguments, extras, words = special_table(kind, 240)
    model = quick_regressor(**{"max_steps": 30} | arguments).fit(X, y, **extras)
    new = special_table(kind, 30, seed=1)[0]
    assert words in model.summary()
    assert kind != "many levels" or model.model_.committees[0].columns.lookups
    assert kind != "modes in one target" or model.model_.likelihood.shapes[0].tables.shape[2] > 1
    new = new.with_columns(new["a"].scatter([0, 1], [np.nan, 9.0]))
    if kind == "coded numbers":
        new = new.with_columns(new["code"].scatter(2, 77))
    assert_same_numbers(model, tmp_path / "m.onnx", new)


def test_a_cliff_agrees(tmp_path):
    x, f = base(80)
    model = DeepGPRegressor().fit(X := pl.DataFrame(x, ["a", "b"]), f + 8 * (x[:, 1] > 0.3))
    assert "cliff" in model.summary()
    assert_same_numbers(model, tmp_path / "m.onnx", X.with_columns(b=0.3 + pl.col("b") / 10))


@pytest.mark.slow
def test_three_layers_agree(tmp_path):
    assert_same_numbers(DeepGPRegressor(n_layers=3, max_steps=20).fit(*table(100, 0)), tmp_path / "m.onnx", new_rows())


@pytest.mark.parametrize(
    ("n_rows", "classes"), [(90, ["low", "mid", "high"]), pytest.param(2100, [7, 2, 5], marks=pytest.mark.slow)]
)
def test_a_classification_agrees(n_rows, classes, tmp_path):
    X, f = table(n_rows, 0)
    model = DeepGPClassifier(max_steps=20).fit(X, np.array(classes)[np.digitize(f, [-0.5, 0.5])])
    model.export(tmp_path / "m.onnx")
    label, probabilities, is_new = served(tmp_path / "m.onnx", new_rows(), ["label", "probabilities", "new_level"])
    assert (
        np.flatnonzero(is_new).tolist()
        == np.flatnonzero(~new_rows()["site"].is_in(X["site"].to_list()).fill_null(True)).tolist()
        != []
    )
    np.testing.assert_allclose(probabilities, model.predict_proba(new_rows()), atol=1e-3)
    assert label.tolist() == model.predict(new_rows()).tolist()
    facts = {fact.key: json.loads(fact.value) for fact in onnx.load(tmp_path / "m.onnx").metadata_props}
    assert facts["classes"] == sorted(classes)


@pytest.mark.slow
@pytest.mark.parametrize(("likelihood", "rate"), [("poisson", 3), ("negative_binomial", 50_000)])
def test_counts_agree(likelihood, rate, tmp_path):
    (x, f), new = base(60), pl.DataFrame(np.r_[base(30, seed=1)[0], [[np.nan, 0]]], ["a", "b"])
    counts = np.random.default_rng(0).poisson(rate * np.exp(f))
    model = DeepGPRegressor(likelihood=likelihood, max_steps=100).fit(pl.DataFrame(x, ["a", "b"]), counts)
    assert_same_numbers(model, tmp_path / "m.onnx", new)


def test_an_infinite_input_gives_no_number(base_model, tmp_path):
    base_model.export(tmp_path / "m.onnx")
    results = served(tmp_path / "m.onnx", pl.DataFrame({"x0": [0.0, np.inf], "x1": [0.0, 0.0]}))
    assert np.isnan(results).tolist() == [[False, True]] * 4


def test_an_input_with_the_name_of_an_output_is_renamed(tmp_path):
    x, y = base(30)
    model = DeepGPRegressor(max_steps=20).fit(X := pl.DataFrame(x, ["mean", "b"]), y)
    with pytest.warns(DataWarning, match="'input_mean'"):
        model.export(tmp_path / "m.onnx")
    mean = served(tmp_path / "m.onnx", X.rename({"mean": "input_mean"}))[0]
    np.testing.assert_allclose(mean, model.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (ExactGPRegressor(max_steps=1), "ExactGP"),
        pytest.param(DeepGPRegressor(max_steps=1, latent_dim=1), "LatentLayer", marks=pytest.mark.slow),
    ],
)
def test_other_models_are_refused_by_name(model, name, tmp_path):
    x, y = base(30)
    with pytest.raises(InputError, match=f"uses {name}"):
        model.fit(x, np.abs(y).round()).export(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_labels_may_be_spelt_as_in_training_and_there_may_be_no_rows(tmp_path):
    (x, f), labels = base(48), ["basic   ", " cafe\u0301 noir", "3.0", None]
    X = pl.DataFrame({"heat": x[:, 0], "kind": labels * 12})
    model = DeepGPRegressor(max_steps=20).fit(X, f + 5 * (np.arange(48) % 4))
    assert_same_numbers(model, tmp_path / "m.onnx", X[:4])
    assert_same_numbers(model, tmp_path / "m.onnx", X[3:4])
    assert [result.shape for result in served(tmp_path / "m.onnx", X[:0])] == [(0,)] * 4
    assert all(node.name for node in onnx.load(tmp_path / "m.onnx").graph.node)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cliff", "curves", "fidelities"])
def test_an_emulator_agrees(kind, tmp_path):
    (x, f), is_costly = base(40, noise=0), np.arange(40) < 10
    y = {
        "cliff": f + 5 * (x[:, 1] > 0),
        "curves": np.sin(np.outer(f, np.linspace(0.1, 2, 20))),
        "fidelities": f + is_costly * np.abs(x[:, 0] - x[:, 1]),
    }
    X, new = (pl.DataFrame(rows, ["a", "b"]) for rows in (x, np.r_[base(20, seed=1)[0], [[np.nan, 0]]]))
    model = DeepGPRegressor(likelihood="noise_free").fit(
        X, y[kind], fidelity=is_costly if kind == "fidelities" else None
    )
    assert_same_numbers(model, tmp_path / "m.onnx", new)


@pytest.mark.parametrize("argument", ["exposure", "trials"])
def test_a_size_of_zero_gives_zero_and_one_that_python_refuses_gives_no_number(argument, tmp_path):
    generator = np.random.default_rng(0)
    X = pl.DataFrame({"x": generator.normal(size=30), "n": generator.integers(5, 20, 30).astype(float)})
    model = DeepGPRegressor(max_steps=5, **{argument: "n"}).fit(X, generator.binomial(X["n"].cast(int), 0.4))
    model.export(tmp_path / "m.onnx")
    new = pl.DataFrame({"x": 0.1, "n": [0, 7, -3, np.nan, 2.5]}, strict=False)
    results = np.array(served(tmp_path / "m.onnx", new))
    np.testing.assert_allclose(results[:, :2], model.predict_distribution(new[:2]).summary(0.95), rtol=1e-3, atol=1e-9)
    assert np.isnan(results[:, 2:4]).all()
    assert np.isnan(results[:, 4]).all() == (argument == "trials")


def test_padding_at_a_labels_ends_and_no_break_spaces_are_ignored(tmp_path):
    levels = ["a b", "a\u00a0b\u00a0c\u202fd", "c"]
    X = pl.DataFrame({"salt": levels * 8, "x": np.arange(24.0)})
    model = DeepGPRegressor(max_steps=5).fit(X, np.arange(24) % 3 + np.sin(np.arange(24)) / 9)
    ends = ["", "\t", "\u00a0", " \u3000\u00a0\u00a0 \r\n", "\ufeff\u200b"]
    cells = [start + label + end for label in [*levels, "a\tb", ""] for start in ends for end in ends]
    new = pl.DataFrame({"salt": cells, "x": 5.0})
    assert_same_numbers(model, tmp_path / "m.onnx", new)
    assert served(tmp_path / "m.onnx", new[:100], ["new_level"])[0].tolist() == [False] * 75 + [True] * 25
